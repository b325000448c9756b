"""What one fuzzed input goes through. Any exception that leaves `exercise` is a bug."""

import zlib
from contextlib import suppress
from pathlib import Path

from onnxlint.engine import Job, Run
from onnxlint.ir.build import build
from onnxlint.model.errors import ModelError
from onnxlint.model.model import open_model
from onnxlint.report import formats
from onnxlint.report.graph_text import graph_text
from onnxlint.report.results import FileReport, Report
from onnxlint.rules.registry import DEFAULT_RULES, MEASURED_RULES, RULES, RUNTIME_RULES
from onnxlint.typecheck.checker import typecheck

DATA_FILE = "weights.bin"
_TEXT_STARTS = {b"<": ".onnxtxt", b"{": ".json", b"i": ".textproto"}
_ALL_RULES = frozenset(RULES) - RUNTIME_RULES - MEASURED_RULES


def exercise(data: bytes, folder: Path) -> str:
    """Read, lint, fix and report the input as a file in `folder`. Returns how far it got."""
    path = folder / f"model{_TEXT_STARTS.get(data[:1], '.onnx')}"
    path.write_bytes(data)
    (folder / DATA_FILE).write_bytes(bytes(range(64)) * 1024)
    # The options follow from the input, so that a saved input is a plain model file.
    choice = zlib.crc32(data)
    job = Job(_ALL_RULES if choice & 1 else DEFAULT_RULES, unsafe=bool(choice & 6), retype_outputs=bool(choice & 8))
    try:
        report = _fix(str(path), job)
    except ModelError:
        assert path.read_bytes() == data, "a refused file was changed"
        return "refused"
    for name in formats.FORMATS if choice >> 4 & 7 == 0 else ("full",):
        formats.render(name, Report([report])).encode()
    if not report.changed:
        assert path.read_bytes() == data, "a file was changed without a word"
        return "findings" if report.findings else "clean"
    with open_model(str(path)) as model:  # a ModelError here means that the fix broke the file
        Run(model, job, str(path))
    return "fixed"


def _fix(path: str, job: Job) -> FileReport:
    """Beneath `run_file`, which would turn an exception into a report."""
    with open_model(path) as model:
        with suppress(ModelError):
            graph_text(typecheck(build(model)), checksums=True)
        return Run(model, job, path).fix_file(path, None)
