"""GitHub Actions workflow commands, which become annotations."""

from onnxlint.report.repository import repository_path
from onnxlint.report.results import Report
from onnxlint.report.summary import measurement, sentence, summary
from onnxlint.report.text import plain


def render(report: Report) -> str:
    lines = []
    for file in report.files:
        # The log shows only the message, so it repeats the path.
        if file.error:
            lines.append(annotation("error", f"{file.path}: {file.error}", file.path))
        if file.skipped:
            lines.append(annotation("notice", f"{file.path} was skipped: it {file.skipped}", file.path))
        if file.changes and file.changes.reason:
            lines.append(annotation("notice", f"{file.path} {file.changes.headline}", file.path))
        lines += [annotation(f.severity, sentence(file, f), file.path, f"onnxlint ({f.rule})") for f in file.remaining]
        if (line := measurement(file)) and not report.quiet:
            lines.append(plain(f"measured {file.path} {line}"))
    return "".join(f"{line}\n" for line in (*lines, *([] if report.quiet else summary(report))))


def annotation(level: str, message: str, path: str | None = None, title: str = "onnxlint") -> str:
    file = path and _escape(repository_path(path)).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} {f'file={file},line=1,' if file else ''}title={title}::{_escape(message)}"


def _escape(text: str) -> str:
    return plain(text).replace("%", "%25")
