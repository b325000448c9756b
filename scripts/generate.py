"""Regenerate the stored descriptor, the signature table and docs/rules.md: `python scripts/generate.py`."""

import json
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parent.parent


def descriptor() -> bytes:
    return onnx.ModelProto.DESCRIPTOR.file.serialized_pb


def signatures() -> str:
    """JSON with one operator to a line, so that an update can be reviewed."""
    from onnxlint.analysis.schemas import build_table

    table = build_table()
    operators = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in table.pop("operators").items())
    return f'{json.dumps(table, indent=0)[:-2]},\n"operators": {{\n{operators}\n}}\n}}\n'


if __name__ == "__main__":
    (ROOT / "onnxlint/model/onnx.desc").write_bytes(descriptor())
    (ROOT / "onnxlint/analysis/signatures.json").write_text(signatures(), "utf-8", newline="\n")
