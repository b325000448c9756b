"""SARIF 2.1.0, within what GitHub code scanning accepts."""

import re
from urllib.parse import quote

from onnxlint.report.finding import Finding
from onnxlint.report.repository import repository_path
from onnxlint.report.results import FileReport, Report
from onnxlint.report.serialize import dump
from onnxlint.report.summary import measurement, sentence
from onnxlint.report.text import plain
from onnxlint.rules.registry import RULES, Rule
from onnxlint.version import VERSION

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render(report: Report) -> str:
    notifications = [
        {
            "level": "error" if file.error else "note",
            "message": _message(f"{file.path}: {why}"),
            "locations": [_location(file)],
        }
        for file in report.files
        if (why := file.error or file.skipped)
    ]
    notifications += [
        {"level": "note", "message": _message(f"measured {file.path} {line}"), "locations": [_location(file)]}
        for file in report.files
        if (line := measurement(file))
    ]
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
        "results": [_result(file, finding) for file, finding in report.remaining()],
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
