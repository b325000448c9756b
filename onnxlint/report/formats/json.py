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
    return to_json_text({"version": 1, "files": [_file_to_json_dict(file) for file in report.files]})


def _file_to_json_dict(file: FileReport) -> dict[str, object]:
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
        "measured": file.measured and _spell_out_infinity(file.measured.to_json_dict()),
        "changes": file.changes and _spell_out_infinity(file.changes.to_json_dict()),
        "conversion": file.conversion and file.conversion.to_json_dict(),
        "checks": [check.to_json_dict() for check in file.checks],
        "findings": [_finding_to_json_dict(finding) for finding in file.findings],
    }


def _spell_out_infinity(value: object) -> object:
    """Replace infinity by the string "Infinity", as protobuf's JSON does, also inside dicts.

    JSON has no infinite number, and null would read as "not measured".
    """
    if isinstance(value, dict):
        return {key: _spell_out_infinity(inner) for key, inner in value.items()}
    return "Infinity" if value == math.inf else value


def _finding_to_json_dict(finding: Finding) -> dict[str, object]:
    public = {name: value for name, value in vars(finding).items() if not name.startswith("_")}
    return {**public, "fix_dropped": finding._details.dropped}


def to_json_text(document: object) -> str:
    """Return a document as JSON text, escaped so that a CI runner finds no command in it."""
    # A runner obeys `##[command]` anywhere in a line, and `#` only occurs inside strings.
    return re.sub(r"#(?=#\w*\[)", r"\\u0023", json.dumps(document, indent=2)) + "\n"
