"""The Python interface. It writes no file, and reads a config file only if asked to."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from onnxlint.config.errors import SettingsError
from onnxlint.config.file import Config, ConfigFinder, read_named
from onnxlint.config.names import precision_name, rule_names, target_names
from onnxlint.engine import collector_paused, start_run
from onnxlint.jobs import Choices, Jobs, file_or_revision
from onnxlint.model.dtypes import HALVES
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.report import formats
from onnxlint.report.finding import Finding
from onnxlint.report.results import FileReport, Report
from onnxlint.run import Job

if TYPE_CHECKING:
    import onnx

    from onnxlint.history.previous import Against
    from onnxlint.measure.request import Request

SampleLike: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
ConfigLike: TypeAlias = "str | os.PathLike[str] | bool | None"
ModelLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | _TorchExport | _IrModel"
)
_IN_MEMORY = "<model>"


class _TorchExport(Protocol):
    """`torch.onnx.ONNXProgram`."""

    @property
    def model_proto(self) -> "onnx.ModelProto": ...


class _IrModel(Protocol):
    """`onnx_ir.Model`."""

    @property
    def opset_imports(self) -> Mapping[str, int]: ...


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `check` found. `str(result)` is the report that the command line prints."""

    findings: tuple[Finding, ...]
    unchecked_nodes: int
    _report: FileReport = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether no finding is left. For a conversion, whether it is within the tolerance."""
        if self._report.conversion:
            return not self._report.conversion.failure
        return all(finding.fixed for finding in self.findings)

    @property
    def measured(self) -> Mapping[str, Any] | None:
        """The keys of the JSON report's `measured`; None if the model was not run."""
        return self._report.measured.public() if self._report.measured else None

    @property
    def changes(self) -> Mapping[str, Any] | None:
        """The keys of the JSON report's `changes`; None without `against`."""
        return self._report.changes.public() if self._report.changes else None

    def __bool__(self) -> bool:
        """The same as `ok`, so that `assert check(model)` can fail."""
        return self.ok

    def __str__(self) -> str:
        return formats.render("full", Report([self._report])).rstrip()


@dataclass(frozen=True, kw_only=True)
class FixResult(Result):
    """What `fix` found and made. Repaired findings stay in `findings`, with `fixed` set."""

    changed: bool
    verified: tuple[str, ...]
    not_verified: tuple[str, ...] = ()
    data: bytes = field(repr=False)
    """The repaired model, serialised. Its external data is still that of the original."""

    @cached_property
    def model(self) -> "onnx.ModelProto":
        import onnx

        return onnx.ModelProto.FromString(self.data)


def check(
    model: ModelLike,
    *,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    runtime: bool = False,
    measure: bool = False,
    inputs: "SampleLike | Iterable[SampleLike] | None" = None,
    reference: "ModelLike | None" = None,
    tolerance: float | None = None,
    against: "ModelLike | None" = None,
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> Result:
    """Lint a path, bytes, a `ModelProto` or what an exporter returns. Raises `ModelError` if it cannot be read."""
    request = _request(measure, inputs, reference, tolerance, retype_outputs=False)
    with _as_value_error():
        choices = _choices(select, extend_select, ignore, expect, target)._replace(runtime=runtime, measure=request)
        choices = choices._replace(against=_against(against, has_path=_name(path or model) != _IN_MEMORY))
        job = _job(choices, config, _name(path or model))
    with _opened(model) as (opened, name), start_run(opened, job, name) as run:
        report = run.report
    return Result(findings=report.findings, unchecked_nodes=report.unchecked_nodes, _report=report)


def fix(
    model: ModelLike,
    *,
    unsafe: bool = False,
    retype_outputs: bool = False,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    runtime: bool = False,
    measure: bool = False,
    inputs: "SampleLike | Iterable[SampleLike] | None" = None,
    reference: "ModelLike | None" = None,
    tolerance: float | None = None,
    against: "ModelLike | None" = None,
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> FixResult:
    """Repair a copy of anything that `check` takes, and verify it. The argument never changes."""
    from onnxlint.model.writer import to_bytes

    request = _request(measure, inputs, reference, tolerance, retype_outputs=retype_outputs)
    with _as_value_error():
        choices = _choices(select, extend_select, ignore, expect, target)._replace(runtime=runtime, measure=request)
        choices = choices._replace(against=_against(against, has_path=_name(path or model) != _IN_MEMORY))
        job = _job(choices, config, _name(path or model))._replace(unsafe=unsafe, retype_outputs=retype_outputs)
    with _opened(model) as (opened, name), start_run(opened, job, name) as run:
        repaired, report = run.repair()
        return _fix_result(report, to_bytes(repaired.model if repaired else opened))


def convert(
    model: ModelLike,
    to: str,
    *,
    convert_io: bool = False,
    unsafe: bool = False,
    retype_outputs: bool = False,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    runtime: bool = False,
    measure: bool = True,
    inputs: "SampleLike | Iterable[SampleLike] | None" = None,
    tolerance: float | None = None,
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> FixResult:
    """Make a "float16" or "bfloat16" copy of a float32 model, and measure it against that, whatever `measure` says.

    If none is found that is within the tolerance, the result is not `ok`, and holds the model as it was.
    """
    from onnxlint.conversion.pipeline import converted
    from onnxlint.model.writer import to_bytes

    if to not in HALVES:
        raise ValueError(f"a model is converted to float16 or bfloat16, not to {to!r}")
    request = _request(True, inputs, None, tolerance, retype_outputs=retype_outputs)
    with _as_value_error():
        choices = _choices(select, extend_select, ignore, expect, target)._replace(runtime=runtime, measure=request)
        job = _job(choices, config, _name(path or model))._replace(unsafe=unsafe, retype_outputs=retype_outputs)
    job = job._replace(mode="fix", convert=to, converts_io=convert_io)
    with _opened(model) as (opened, name), converted(opened, job, name) as (result, report, _):
        return _fix_result(report, to_bytes(result or opened))


def _fix_result(report: FileReport, data: bytes) -> FixResult:
    return FixResult(
        findings=report.findings,
        unchecked_nodes=report.unchecked_nodes,
        changed=report.changed,
        verified=report.verified,
        not_verified=report.not_verified,
        data=data,
        _report=report,
    )


def _request(
    measure: bool, inputs: Any, reference: Any, tolerance: float | None, *, retype_outputs: bool
) -> "Request | None":
    if not measure and inputs is None and reference is None:
        if tolerance is not None:
            raise ValueError("tolerance needs measure=True")
        return None
    if tolerance is not None and not 0 < tolerance < float("inf"):
        raise ValueError("tolerance must be a number above 0")
    from onnxlint.measure.request import Request

    if reference is not None:
        reference = os.fsdecode(reference) if isinstance(reference, str | os.PathLike) else _serialized(reference)
    return Request(_samples(inputs), reference, tolerance, retype_outputs)


def _against(against: Any, *, has_path: bool) -> "Against | str | None":
    if against is None:
        return None
    from onnxlint.history.previous import Against

    if isinstance(against, os.PathLike):
        return Against(os.fsdecode(against), os.fsdecode(against))
    if not isinstance(against, str):
        return Against(_IN_MEMORY, _serialized(against))
    if isinstance(chosen := file_or_revision(against), str) and not has_path:
        raise ValueError(f"`{against}` is no file; to compare a model in memory with a revision, give its path=")
    return chosen


def _samples(inputs: Any) -> tuple[str | Mapping[str, Any], ...]:
    is_one = isinstance(inputs, str | os.PathLike | Mapping)
    samples = [] if inputs is None else [inputs] if is_one else list(inputs)
    for sample in samples:
        if not isinstance(sample, str | os.PathLike | Mapping):
            raise TypeError(f"a sample is a path, or a mapping from input names to arrays, not {type(sample).__name__}")
    return tuple(sample if isinstance(sample, Mapping) else os.fsdecode(sample) for sample in samples)


def _choices(
    select: Iterable[str] | None,
    extend: Iterable[str],
    ignore: Iterable[str],
    expect: str | None,
    target: Iterable[str],
) -> Choices:
    def listed(names: Iterable[str]) -> Iterable[str]:
        return [names] if isinstance(names, str) else names

    return Choices(
        select=None if select is None else rule_names(listed(select)),
        extend_select=rule_names(listed(extend)),
        ignore=rule_names(listed(ignore)),
        expect=None if expect is None else precision_name(expect),
        targets=target_names(listed(target)),
    )


def _job(choices: Choices, config: "ConfigLike", path: str) -> Job:
    if config is True:
        found = ConfigFinder(warnings.warn).nearest(os.path.dirname(path))
    else:
        found = read_named(os.fsdecode(config), warnings.warn) if config else Config()
    jobs = Jobs(choices, lambda option: f"{option}=True" if option in ("runtime", "measure") else f"{option}=")
    job = jobs.job(found, path)
    return job._replace(rules=frozenset()) if found.excludes(path) else job


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise ValueError(str(error)) from None


def _name(model: ModelLike) -> str:
    return os.fsdecode(model) if isinstance(model, str | os.PathLike) else _IN_MEMORY


@contextmanager
def _opened(model: ModelLike) -> Iterator[tuple[Model, str]]:
    name = _name(model)
    try:
        with collector_paused():
            if isinstance(model, str | os.PathLike):
                with open_model(name) as opened:
                    yield opened, name
            else:
                yield from_bytes(_serialized(model)), name
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None


def _serialized(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    try:
        return bytes(_proto(model).SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("is over protobuf's 2 GiB limit; save it with external data, and pass the path") from error


def _proto(model: Any) -> Any:
    """An exporter's package is loaded already if its object is here, so nothing is imported."""
    if type(model).__name__ == "ModelProto":
        return model
    if hasattr(type(model), "model_proto"):
        return model.model_proto
    if (ir := sys.modules.get("onnx_ir")) and isinstance(model, ir.Model):
        return ir.to_proto(model)
    kinds = "a path, bytes, an onnx.ModelProto, an onnx_ir.Model or an ONNXProgram"
    raise TypeError(f"expected {kinds}, not {type(model).__name__}")
