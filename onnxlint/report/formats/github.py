"""GitHub Actions workflow commands, which become annotations."""

from onnxlint.report.families import Cause, causes
from onnxlint.report.repository import repository_path
from onnxlint.report.results import Report
from onnxlint.report.summary import sentence
from onnxlint.report.terminal import closing_lines, table_lines
from onnxlint.report.text import plain


def render(report: Report) -> str:
    # The log shows only the message, so each repeats the path.
    lines, by_path = [], dict[str, list[Cause]]()
    for cause in causes(report.files):
        by_path.setdefault(cause.file.path, []).append(cause)
    for file in report.files:
        if file.error:
            lines.append(annotation("error", f"{file.path}: {file.error}", file.path))
        if file.skipped:
            lines.append(annotation("notice", f"{file.path} was skipped: it {file.skipped}", file.path))
        if file.changes and file.changes.reason:
            lines.append(annotation("notice", f"{file.path} {file.changes.headline}", file.path))
        lines += (line for cause in by_path.get(file.path, ()) for line in _annotations(cause))
    if not report.quiet:
        lines += table_lines(report._replace(color=False)) + closing_lines(report)
    return "".join(f"{line}\n" for line in lines)


def _annotations(cause: Cause) -> list[str]:
    file, likewise = cause.file, "".join(f"; {label}: {text}" for label, text in cause.likewise())
    left = (finding for finding in cause.group.findings if not finding.fixed)
    return [annotation(f.severity, sentence(file, f) + likewise, file.path, f"onnxlint ({f.rule})") for f in left]


def annotation(level: str, message: str, path: str | None = None, title: str = "onnxlint") -> str:
    """One workflow command that puts a message on a file in GitHub's view."""
    file = path and _escape(repository_path(path)).replace(":", "%3A").replace(",", "%2C")
    return f"::{level} {f'file={file},line=1,' if file else ''}title={title}::{_escape(message)}"


def _escape(text: str) -> str:
    return plain(text).replace("%", "%25")
