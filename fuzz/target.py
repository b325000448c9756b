"""What one fuzzed input goes through. Any exception that leaves `exercise` is a bug."""

import zlib
from contextlib import suppress
from pathlib import Path
from random import Random

from fuzz.samples import write_sample
from onnxlint.analysis.targets.registry import NAMES as TARGETS
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.engine.files import open_check_session
from onnxlint.engine.run import Job
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.ir.build import build_program
from onnxlint.model.errors import MeasurementInputError, ModelError
from onnxlint.model.model import open_model
from onnxlint.report import formats
from onnxlint.report.graph_text import graph_text_lines
from onnxlint.report.results import FileReport, Report
from onnxlint.rules.base import RuleOptions
from onnxlint.rules.registry import DEFAULT_RULES, EXPECT_RULES, MEASURED_RULES, RULES, RUNTIME_RULES, TARGET_RULES

DATA_FILE, DATA = "weights.bin", bytes(range(64)) * 1024
_TEXT_STARTS = {b"<": ".onnxtxt", b"{": ".json", b"i": ".textproto"}
_ALL_RULES = frozenset(RULES) - RUNTIME_RULES - MEASURED_RULES - TARGET_RULES - EXPECT_RULES


def exercise(data: bytes, folder: Path) -> str:
    """Read, lint, measure, fix and report the input as a file in `folder`. Returns how far it got."""
    path = folder / f"model{_TEXT_STARTS.get(data[:1], '.onnx')}"
    path.write_bytes(data)
    (folder / DATA_FILE).write_bytes(DATA)
    # The options follow from the input, so that a saved input is a plain model file.
    random = Random(zlib.crc32(data))
    job = _job(data, folder, random)
    try:
        report = _fix(str(path), job)
    except ModelError as error:
        assert path.read_bytes() == data, "a refused file was changed"
        return "misfit" if isinstance(error, MeasurementInputError) else "refused"
    for name in formats.FORMATS if job.wants_overview else ("full",):
        formats.render(name, Report([report])).encode()
    if not report.changed:
        assert path.read_bytes() == data, "a file was changed without a word"
        return "findings" if report.findings else "clean"
    with open_model(str(path)) as model, open_check_session(model, Job(), str(path)):
        return "fixed"  # a ModelError here means that the fix broke the file


def _job(data: bytes, folder: Path, random: Random) -> Job:
    rules, options = random.choice((_ALL_RULES, DEFAULT_RULES)), RuleOptions()
    retype_outputs = random.random() < 0.5
    if random.random() < 0.4:
        inputs = (str(write_sample(data, folder / "samples", random)),) if random.random() < 0.6 else ()
        request = MeasureRequest(
            inputs, reference=data if random.random() < 0.2 else None, retype_outputs=retype_outputs
        )
        rules, options = rules | MEASURED_RULES, options._replace(measure=request)
    if random.random() < 0.4:
        rules, options = (
            rules | TARGET_RULES,
            options._replace(targets=tuple(random.sample(TARGETS, random.randint(1, 2)))),
        )
    if random.random() < 0.2:
        rules, options = rules | EXPECT_RULES, options._replace(expect=random.choice(("float16", "int8")))
    unsafe, wants_overview = random.random() < 0.75, random.random() < 0.15
    return Job(rules, options=options, unsafe=unsafe, retype_outputs=retype_outputs, wants_overview=wants_overview)


def _fix(path: str, job: Job) -> FileReport:
    """Beneath `process_file`, which would turn an exception into a report."""
    with open_model(path) as model:
        with suppress(ModelError):
            graph_text_lines(typecheck(build_program(model)), checksums=True)
        with open_check_session(model, job, path) as run:
            return run.repair_and_write(path, None)
