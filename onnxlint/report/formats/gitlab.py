"""GitLab's Code Quality report."""

import hashlib

from onnxlint.report.formats.json import dump
from onnxlint.report.repository import repository_path
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import sentence
from onnxlint.report.text import plain, unicode

_SEVERITIES = {"error": "major", "warning": "minor"}


def render(report: Report) -> str:
    items = [_item(f, "unreadable-file", "blocker", f"{f.path}: {f.error}", "") for f in report.files if f.error]
    for file, finding in report.remaining():
        items.append(
            _item(
                file,
                finding.rule,
                _SEVERITIES[finding.severity],
                sentence(file, finding),
                finding.fingerprint,
            )
        )
    return dump(items)


def _item(file: FileReport, check: str, severity: str, description: str, fingerprint: str) -> dict[str, object]:
    path = unicode(repository_path(file.path))
    return {
        "description": plain(description),
        "check_name": check,
        # Equal fingerprints collapse into one entry, also across files.
        "fingerprint": hashlib.sha256(f"{path}\0{fingerprint}".encode()).hexdigest()[:32],
        "severity": severity,
        "location": {"path": path, "lines": {"begin": 1}},
    }
