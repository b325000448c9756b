"""GitHub Actions workflow commands, which become annotations."""

from onnxlint.report.families import FindingsOfOneCause, group_findings_across_models
from onnxlint.report.repository import path_from_repository_root
from onnxlint.report.results import Report
from onnxlint.report.summary import finding_as_one_line
from onnxlint.report.terminal import model_table_lines, summary_and_accept_command_lines
from onnxlint.report.text import sanitize_text


def render(report: Report) -> str:
    # The log shows only the message, so each repeats the path.
    lines, by_path = [], dict[str, list[FindingsOfOneCause]]()
    for cause in group_findings_across_models(report.files):
        by_path.setdefault(cause.file.path, []).append(cause)
    for file in report.files:
        if file.error:
            lines.append(format_annotation("error", f"{file.path}: {file.error}", file.path))
        if file.skipped:
            lines.append(format_annotation("notice", f"{file.path} was skipped: it {file.skipped}", file.path))
        if file.changes and file.changes.reason:
            lines.append(format_annotation("notice", f"{file.path} {file.changes.status_phrase}", file.path))
        lines += (line for cause in by_path.get(file.path, ()) for line in _annotations_for_finding_group(cause))
    if not report.quiet:
        lines += model_table_lines(report._replace(color=False)) + summary_and_accept_command_lines(report)
    return "".join(f"{line}\n" for line in lines)


def _annotations_for_finding_group(cause: FindingsOfOneCause) -> list[str]:
    file, likewise = cause.file, "".join(f"; {label}: {text}" for label, text in cause.lines_naming_other_models())
    left = (finding for finding in cause.group.findings if not finding.fixed)
    return [
        format_annotation(f.severity, finding_as_one_line(file, f) + likewise, file.path, f"onnxlint ({f.rule})")
        for f in left
    ]


def format_annotation(level: str, message: str, path: str | None = None, title: str = "onnxlint") -> str:
    """Format a workflow command that makes GitHub show a message, on a file if `path` is given."""
    file = path and _escape_for_workflow_command(path_from_repository_root(path)).replace(":", "%3A").replace(
        ",", "%2C"
    )
    return f"::{level} {f'file={file},line=1,' if file else ''}title={title}::{_escape_for_workflow_command(message)}"


def _escape_for_workflow_command(text: str) -> str:
    return sanitize_text(text).replace("%", "%25")
