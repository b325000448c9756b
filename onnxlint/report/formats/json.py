"""The JSON report. Keys may be added, and never removed."""

from __future__ import annotations

import json
import math
import re
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding


def render(report: Report) -> str:
    return dump({"version": 1, "files": [_file(file) for file in report.files]})


def _file(file: FileReport) -> dict[str, object]:
    return {
        "path": file.path,
        "error": file.error,
        "skipped": file.skipped,
        "changed": file.changed,
        "unchecked_nodes": file.unchecked_nodes,
        "suppressed": file.suppressed,
        "verified": file.verified,
        "not_verified": file.not_verified,
        "max_difference": file.max_difference if math.isfinite(file.max_difference or 0) else None,  # JSON has no inf
        "measured": file.measured and _number(file.measured.public()),
        "changes": file.changes and _number(file.changes.public()),
        "conversion": file.conversion and file.conversion.public(),
        "checks": [check.public() for check in file.checks],
        "findings": [_finding(finding) for finding in file.findings],
    }


def _number(value: object) -> object:
    """Null would read as "not measured", so an infinite error is spelled as protobuf's JSON has it."""
    if isinstance(value, dict):
        return {key: _number(inner) for key, inner in value.items()}
    return "Infinity" if value == math.inf else value


def _finding(finding: Finding) -> dict[str, object]:
    public = {name: value for name, value in vars(finding).items() if not name.startswith("_")}
    return {**public, "fix_dropped": finding._details.dropped}


def dump(document: object) -> str:
    """Write a document as JSON text."""
    # A runner obeys `##[command]` anywhere in a line, and `#` only occurs inside strings.
    return re.sub(r"#(?=#\w*\[)", r"\\u0023", json.dumps(document, indent=2)) + "\n"
