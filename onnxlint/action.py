"""The GitHub Action's step: one run gives the annotations, the job summary, the outputs and the SARIF file."""

import glob
import os
import shlex
import sys

from onnxlint import console
from onnxlint.arguments import parse
from onnxlint.baseline import SettingsError
from onnxlint.cli import as_process, lint_paths, print_report
from onnxlint.report import formats
from onnxlint.report.results import Report
from onnxlint.report.text import plain

_SUMMARY_BYTES = 1_000_000  # GitHub drops a summary of over 1 MiB whole
_CUT = "\n\nThe summary is cut here to fit GitHub's limit. The step's log has every finding.\n"


def run() -> int:
    try:
        extra = shlex.split(os.environ.get("ONNXLINT_ARGS", ""))
        arguments = parse(["--output-format", "github", *extra, "--", *_paths(os.environ.get("ONNXLINT_PATHS", ""))])
        report, status = lint_paths(arguments)
        if arguments.output_format != "github" or arguments.output_file or arguments.diff:
            console.write(formats.render("github", report), as_utf8=True)
        print_report(arguments, report)
        if sarif := os.environ.get("ONNXLINT_SARIF_FILE"):
            console.write(formats.render("sarif", report), sarif)
    except (SettingsError, ValueError) as error:
        console.write(f"::error title=onnxlint::{plain(str(error)).replace('%', '%25')}\n", as_utf8=True)
        return 2
    _append("GITHUB_STEP_SUMMARY", _fitted(formats.render("markdown", report)))
    _append("GITHUB_OUTPUT", "".join(f"{name}={count}\n" for name, count in _outputs(report, status).items()))
    return status


def _paths(listed: str) -> list[str]:
    """One path to a line, or several with spaces between them. Globs are expanded as a shell would."""
    lines = [line.strip() for line in listed.splitlines()]
    words = [word for line in lines for word in ([line] if os.path.lexists(line) else shlex.split(line))]
    return [path for word in words for path in sorted(glob.glob(word, recursive=True)) or [word]]


def _outputs(report: Report, status: int) -> dict[str, int]:
    levels = [finding.severity for _, finding in report.remaining()]
    return {
        "findings": len(levels),
        "errors": levels.count("error"),
        "warnings": levels.count("warning"),
        "fixed": sum(finding.fixed for file in report.files for finding in file.findings),
        "unreadable": sum(bool(file.error) for file in report.files),
        "exit-code": status,
    }


def _fitted(markdown: str) -> str:
    if len(data := markdown.encode()) <= _SUMMARY_BYTES:
        return markdown
    kept = data[:_SUMMARY_BYTES].decode(errors="ignore").rpartition("\n")[0]
    return (kept.rpartition("\n### ")[0] or kept) + _CUT


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", newline="\n") as file:
            file.write(text)


if __name__ == "__main__":
    sys.exit(as_process(run))
