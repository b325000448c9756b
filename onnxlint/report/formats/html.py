"""One self-contained page, with no script and no request to the network."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from onnxlint.report.finding import Finding
from onnxlint.report.formats.full import chain_lines
from onnxlint.report.plot import plot
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import advice, measurement, summary, verification
from onnxlint.report.svg import svg
from onnxlint.report.text import plain

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>onnxlint report</title>"""


def render(report: Report) -> str:
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    lines = [
        _HEAD,
        f"<style>\n{style}</style>",
        "<h1>onnxlint report</h1>",
        f"<p>{_text(' '.join(summary(report)))}</p>",
    ]
    for file in report.files:
        if file.findings or file.error or file.skipped or file.measured:
            lines += _file(file)
    return "\n".join([*lines, "</html>", ""])


def _text(text: str) -> str:
    parts = escape(plain(text)).split("`")
    return "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts))


def _file(file: FileReport) -> Iterator[str]:
    yield f"<h2>{escape(plain(file.path))}</h2>"
    if why := file.error or file.skipped:
        level = "error" if file.error else "skipped"
        yield f'<article class="{level}"><h3><span>{level}</span> The file {_text(why)}</h3></article>'
    yield from (f"<p>{_text(line)}</p>" for line in verification(file))
    if file.measured:
        yield f"<p>Measured {escape(plain(measurement(file) or ''))}.</p>"
        yield plot(file.measured.points)
    if file.measured and file.measured.block_list:
        names = ", ".join(escape(plain(name)) for name in file.measured.block_list)
        title = "The nodes for a converter's <code>node_block_list</code>"
        yield f"<details><summary>{title}</summary><p>{names}</p></details>"
    for finding in file.findings:
        yield from _finding(finding)


def _finding(finding: Finding) -> Iterator[str]:
    level, steps = "fixed" if finding.fixed else finding.severity, finding._details.steps
    yield f'<article class="{level}"><div>'
    yield f"<h3><span>{level}: {finding.rule}</span> {_text(finding.message)}</h3>"
    if finding._details.place:
        yield f'<p class="place">{_text(finding._details.place)}</p>'
    if steps:
        chain = "<br>".join(f"{escape(code)}<i>{escape(remark)}</i>" for code, remark in chain_lines(steps))
        yield f"<pre>{chain}</pre>"
    yield from (f"<p><b>{label}:</b> {_text(line)}</p>" for label, line in advice(finding))
    yield f"</div>{svg(steps)}</article>"
