"""GitHub Actions workflow commands, which become annotations."""

from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import sentence, summary
from onnxlint.report.text import plain, repository_path


def render(report: Report) -> str:
    lines = []
    for file in report.files:
        # The log shows only the message, so it repeats the path.
        if file.error:
            lines.append(_command("error", file, "onnxlint", f"{file.path}: {file.error}"))
        if file.skipped:
            lines.append(_command("notice", file, "onnxlint", f"{file.path} was skipped: it {file.skipped}"))
        lines += [_command(f.severity, file, f"onnxlint ({f.rule})", sentence(file, f)) for f in file.remaining]
    return "".join(f"{line}\n" for line in (*lines, *([] if report.quiet else summary(report))))


def _command(level: str, file: FileReport, title: str, message: str) -> str:
    path = _escape(repository_path(file.path)).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} file={path},line=1,title={title}::{_escape(message)}"


def _escape(text: str) -> str:
    return plain(text).replace("%", "%25")
