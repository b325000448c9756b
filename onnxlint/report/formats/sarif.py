"""SARIF 2.1.0, within what GitHub code scanning accepts."""

import gzip
import re
from urllib.parse import quote

from onnxlint.report.finding import Finding
from onnxlint.report.formats.json import to_json_text
from onnxlint.report.repository import path_from_repository_root
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import finding_as_one_line
from onnxlint.report.table import measurement_as_one_line
from onnxlint.report.text import sanitize_text
from onnxlint.rules.registry import RULES, Rule
from onnxlint.version import VERSION

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_MOST_RESULTS = 25_000  # GitHub refuses a report with more, or with more than 10 MB when it is compressed
_MOST_BYTES = 9_000_000


def render(report: Report) -> str:
    findings, most = report.unfixed_findings(), _MOST_RESULTS
    while True:
        kept = findings if len(findings) <= most else sorted(findings, key=lambda pair: pair[1].severity)[:most]
        text = _render_sarif_log(report, kept, len(findings), most)
        if len(text) <= _MOST_BYTES or len(gzip.compress(text.encode(), 1)) <= _MOST_BYTES:
            return text
        most //= 2


def _render_sarif_log(report: Report, kept: list[tuple[FileReport, Finding]], total: int, most_notes: int) -> str:
    notifications: list[dict[str, object]] = [
        {
            "level": "error" if file.error else "note",
            "message": _message_object(f"{file.path}: {why}"),
            "locations": [_location_object(file)],
        }
        for file in report.files
        if (why := file.error or file.skipped)
    ]
    notifications += [
        {
            "level": "note",
            "message": _message_object(f"measured {file.path}: {line}"),
            "locations": [_location_object(file)],
        }
        for file in report.files
        if (line := measurement_as_one_line(file))
    ]
    del notifications[most_notes:]
    if len(kept) < total:
        cut = f"Only {len(kept):,} of {total:,} findings are listed, errors first, to stay within GitHub's limits."
        notifications.insert(0, {"level": "warning", "message": _message_object(cut)})
    run = {
        "tool": {
            "driver": {
                "name": "onnxlint",
                "version": VERSION,
                "rules": [_rule_descriptor(rule) for rule in RULES.values()],
            }
        },
        "invocations": [
            {
                "executionSuccessful": not any(file.error for file in report.files),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [_sarif_result_for_finding(file, finding) for file, finding in kept],
    }
    return to_json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule_descriptor(rule: Rule) -> dict[str, object]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(rule.explanation.partition("**Why:**")[0].split())[:1024]},
        "help": {"text": rule.explanation, "markdown": rule.explanation},
        "defaultConfiguration": {"level": rule.severity},
    }


def _sarif_result_for_finding(file: FileReport, finding: Finding) -> dict[str, object]:
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message_object(finding_as_one_line(file, finding)),
        "locations": [_location_object(file)],
        "partialFingerprints": {"primaryLocationLineHash": f"{finding.fingerprint}:1"},
    }


def _location_object(file: FileReport) -> dict[str, object]:
    uri = quote(path_from_repository_root(file.path), errors="surrogateescape")
    # A binary has no lines, but GitHub requires a region.
    region = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _message_object(text: str) -> dict[str, str]:
    """A SARIF message with the text escaped, since braces are placeholders there and square brackets make links."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", sanitize_text(text)))}
