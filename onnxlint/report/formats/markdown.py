"""Markdown: a table of every finding, then the first ones in detail with a Mermaid picture."""

import re
from collections.abc import Iterator

from onnxlint.report.finding import Finding
from onnxlint.report.mermaid import mermaid
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import advice, measurement, summary, verification
from onnxlint.report.text import plain

_MOST_PICTURES = 25  # a page with many more is slow to draw
# Left alone, so that the source stays readable: `_` inside a word, and `:` before a space.
_ACTIVE = re.compile(r"[^\w ,.;'=/():-]|(?<![^\W_])_|_(?![^\W_])|:(?! )|(?<=www)\.", re.IGNORECASE)


def render(report: Report) -> str:
    lines = ["## onnxlint", "", " ".join(summary(report)), ""]
    about_files = [line for file in report.files for line in _about_file(file)]
    lines += [*about_files, ""] if about_files else []
    findings = [(file, finding) for file in report.files for finding in file.findings]
    if findings:
        lines += ["| Level | Rule | Where | Finding | Fix |", "|---|---|---|---|---|"]
        lines += [*(_row(file, finding) for file, finding in findings), ""]
    for file, finding in sorted(findings, key=lambda pair: pair[1].fixed)[:_MOST_PICTURES]:
        lines += _details(file, finding)
    if len(findings) > _MOST_PICTURES:
        lines += [f"The other {len(findings) - _MOST_PICTURES:,} are drawn by `--output-format html`.", ""]
    return "\n".join(lines)


def inert(text: str) -> str:
    """Backticks mark names, which become code. All other punctuation loses its meaning."""
    parts = [_escape(part) for part in plain(text).split("`")]
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _escape(text: str) -> str:
    return _ACTIVE.sub(lambda match: f"&#{ord(match[0])};", text)


def _about_file(file: FileReport) -> Iterator[str]:
    if why := file.error or file.skipped:
        yield f"- **{'error' if file.error else 'skipped'}:** {inert(f'`{file.path}` {why}')}"
    if line := measurement(file):
        yield f"- **measured:** {inert(f'`{file.path}` {line}')}"
    if file.changed:
        yield f"- **fixed:** {inert(f'`{file.path}`; ' + '; '.join(verification(file)))}"


def _where(file: FileReport, finding: Finding) -> str:
    return ", ".join(filter(None, (f"<code>{_escape(plain(file.path))}</code>", inert(finding._details.place))))


def _row(file: FileReport, finding: Finding) -> str:
    level = "fixed" if finding.fixed else finding.severity
    cells = (
        level,
        finding.rule,
        _where(file, finding),
        inert(finding.message),
        finding.fix or "none",
    )
    return f"| {' | '.join(cells)} |"


def _details(file: FileReport, finding: Finding) -> Iterator[str]:
    yield from (
        f"### {finding.rule}{' (fixed)' if finding.fixed else ''}: {inert(finding.message)}",
        "",
        f"In {_where(file, finding)}",
        "",
    )
    if finding._details.steps:
        yield from ("```mermaid", *mermaid(finding._details.steps), "```", "")
    yield from (f"- **{label}:** {inert(line)}" for label, line in advice(finding))
    yield ""
