"""Regenerate the rules' documentation: `python scripts/generate.py`.

With `--tables`, also the stored descriptor and signatures, from the installed onnx and ONNX Runtime.
"""

import json
import sys
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parent.parent
_RULES_INTRODUCTION = """\
An **error** means that the model is invalid or will not load. A **warning** means that it loads, but is probably
wrong or slow. There is one finding for each origin, however many nodes it affects. If several rules fit a fault, the
first in this list reports it. If that is a warning rule and you ignore or allow it, the next one does: an invalid model
is still an error. The examples are in [ONNX text syntax](https://onnx.ai/onnx/repo-docs/Syntax.html),
where `to = 1` is float32 and `to = 10` is float16, whose numbers are written as bit patterns.
`onnxlint --explain RULE` prints a rule's section."""


def descriptor() -> bytes:
    return onnx.ModelProto.DESCRIPTOR.file.serialized_pb


def signatures() -> str:
    """JSON with one operator to a line, so that an update can be reviewed."""
    from onnxlint.ops.schemas import build_signature_table

    table = build_signature_table()
    operators = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in table.pop("operators").items())
    return f'{json.dumps(table, indent=0)[:-2]},\n"operators": {{\n{operators}\n}}\n}}\n'


def rules_page() -> str:
    from onnxlint.rules.registry import DEFAULT, RULES

    lines = [
        "# Rules",
        "",
        "<!-- Generated from onnxlint/rules/ by scripts/generate.py. -->",
        "",
        _RULES_INTRODUCTION,
        "",
    ]
    lines += [_rules_table(), ""]
    for rule in RULES.values():
        when = "" if rule.enabled_when == DEFAULT else f"*{rule.enabled_when[0].upper()}{rule.enabled_when[1:]}.* "
        lines += [f"## {rule.name}", "", when + rule.explanation, ""]
    return "\n".join(lines)


def _rules_table() -> str:
    from onnxlint.rules.registry import DEFAULT, RULES

    rows = ["| Rule | Level | Finds |", "|---|---|---|"]
    for rule in RULES.values():
        level = rule.severity if rule.enabled_when == DEFAULT else f"{rule.severity}, {rule.enabled_when}"
        rows.append(f"| [`{rule.name}`](#{rule.name}) | {level} | {rule.summary} |")
    return "\n".join(rows)


if __name__ == "__main__":
    if "--tables" in sys.argv:
        (ROOT / "onnxlint/model/onnx.desc").write_bytes(descriptor())
        (ROOT / "onnxlint/ops/signatures.json").write_text(signatures(), "utf-8", newline="\n")
    (ROOT / "docs/rules.md").write_text(rules_page(), "utf-8", newline="\n")
