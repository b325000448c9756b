"""GitLab's Code Quality report."""

import hashlib

from onnxlint.report.formats.json import to_json_text
from onnxlint.report.repository import path_from_repository_root
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import finding_as_one_line
from onnxlint.report.text import escape_invalid_utf8, sanitize_text

_SEVERITIES = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    items = [
        _code_quality_issue(f, "unreadable-file", "blocker", f"{f.path}: {f.error}", "")
        for f in report.files
        if f.error
    ]
    for file, finding in report.unfixed_findings():
        items.append(
            _code_quality_issue(
                file,
                finding.rule,
                _SEVERITIES[finding.severity],
                finding_as_one_line(file, finding),
                finding.fingerprint,
            )
        )
    return to_json_text(items)


def _code_quality_issue(
    file: FileReport, check: str, severity: str, description: str, fingerprint: str
) -> dict[str, object]:
    path = escape_invalid_utf8(path_from_repository_root(file.path))
    return {
        "description": sanitize_text(description),
        "check_name": check,
        # Equal fingerprints collapse into one entry, also across files.
        "fingerprint": hashlib.sha256(f"{path}\0{fingerprint}".encode()).hexdigest()[:32],
        "severity": severity,
        "location": {"path": path, "lines": {"begin": 1}},
    }
