"""SARIF 2.1.0, within what GitHub code scanning accepts."""

import gzip
import re
from urllib.parse import quote

from onnxlint.report.finding import Finding
from onnxlint.report.formats.json import dump
from onnxlint.report.repository import repository_path
from onnxlint.report.results import FileReport, Report
from onnxlint.report.summary import sentence
from onnxlint.report.table import as_sentence
from onnxlint.report.text import plain
from onnxlint.rules.registry import RULES, Rule
from onnxlint.version import VERSION

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_MOST_RESULTS = 25_000  # GitHub refuses a report with more, or with more than 10 MB when it is compressed
_MOST_BYTES = 9_000_000


def render(report: Report) -> str:
    findings, most = report.remaining(), _MOST_RESULTS
    while True:
        kept = findings if len(findings) <= most else sorted(findings, key=lambda pair: pair[1].severity)[:most]
        text = _document(report, kept, len(findings), most)
        if len(text) <= _MOST_BYTES or len(gzip.compress(text.encode(), 1)) <= _MOST_BYTES:
            return text
        most //= 2


def _document(report: Report, kept: list[tuple[FileReport, Finding]], total: int, most_notes: int) -> str:
    notifications: list[dict[str, object]] = [
        {
            "level": "error" if file.error else "note",
            "message": _message(f"{file.path}: {why}"),
            "locations": [_location(file)],
        }
        for file in report.files
        if (why := file.error or file.skipped)
    ]
    notifications += [
        {"level": "note", "message": _message(f"measured {file.path}: {line}"), "locations": [_location(file)]}
        for file in report.files
        if (line := as_sentence(file))
    ]
    del notifications[most_notes:]
    if len(kept) < total:
        cut = f"Only {len(kept):,} of {total:,} findings are listed, errors first, to stay within GitHub's limits."
        notifications.insert(0, {"level": "warning", "message": _message(cut)})
    run = {
        "tool": {
            "driver": {
                "name": "onnxlint",
                "version": VERSION,
                "rules": [_rule(rule) for rule in RULES.values()],
            }
        },
        "invocations": [
            {
                "executionSuccessful": not any(file.error for file in report.files),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [_result(file, finding) for file, finding in kept],
    }
    return dump({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(rule: Rule) -> dict[str, object]:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(rule.explanation.partition("**Why:**")[0].split())[:1024]},
        "help": {"text": rule.explanation, "markdown": rule.explanation},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(file: FileReport, finding: Finding) -> dict[str, object]:
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(sentence(file, finding)),
        "locations": [_location(file)],
        "partialFingerprints": {"primaryLocationLineHash": f"{finding.fingerprint}:1"},
    }


def _location(file: FileReport) -> dict[str, object]:
    uri = quote(repository_path(file.path), errors="surrogateescape")
    # A binary has no lines, but GitHub requires a region.
    region = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1}
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _message(text: str) -> dict[str, str]:
    """Braces are placeholders in SARIF, and square brackets make links."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", plain(text)))}
