"""The Python interface. It writes no file, and reads a config file only if asked to."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from onnxlint.engine.files import garbage_collector_paused, open_check_session
from onnxlint.engine.jobs import IN_MEMORY_PATH, JobFactory
from onnxlint.engine.options import Options
from onnxlint.engine.run import Job
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, model_from_bytes, open_model
from onnxlint.report import formats
from onnxlint.report.finding import Finding
from onnxlint.report.results import FileReport, Report
from onnxlint.repository.config import Config, ConfigFinder, read_explicit_config
from onnxlint.repository.errors import MissingFileError, SettingsError

if TYPE_CHECKING:
    import onnx


SampleLike: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
ConfigLike: TypeAlias = "str | os.PathLike[str] | bool | None"
ModelLike: TypeAlias = (
    "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto | _TorchExport | _IrModel"
)


class _TorchExport(Protocol):
    """The part of `torch.onnx.ONNXProgram` that identifies it, for type hints without importing torch."""

    @property
    def model_proto(self) -> "onnx.ModelProto": ...


class _IrModel(Protocol):
    """The part of `onnx_ir.Model` that identifies it, for type hints without importing onnx_ir."""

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
        """Whether no unfixed finding is left; for `convert`, whether the conversion succeeded.

        A conversion fails, for example, if its outputs are not within the tolerance.
        """
        if self._report.conversion:
            return not self._report.conversion.failure
        return all(finding.fixed for finding in self.findings)

    @property
    def checks(self) -> tuple[Mapping[str, str | None], ...]:
        """The status of each requested check, such as `types` or `load`, as dicts of `name`, `status` and `reason`.

        These are the entries of the JSON report's `checks`.
        """
        return tuple(check.to_json_dict() for check in self._report.checks)

    @property
    def measured(self) -> Mapping[str, Any] | None:
        """The JSON report's `measured` object, with the model's output errors; None if they were not measured."""
        return self._report.measured.to_json_dict() if self._report.measured else None

    @property
    def changes(self) -> Mapping[str, Any] | None:
        """How the model differs from its earlier version, as the JSON report's `changes`; None without `against`."""
        return self._report.changes.to_json_dict() if self._report.changes else None

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert check(model)` fails if a finding is left."""
        return self.ok

    def __str__(self) -> str:
        return formats.render("full", Report([self._report])).rstrip()


@dataclass(frozen=True, kw_only=True)
class FixResult(Result):
    """The result of `fix` or `convert`: the findings, and the repaired or converted model.

    Repaired findings stay in `findings`, with `fixed` set.
    """

    changed: bool
    verified: tuple[str, ...]
    not_verified: tuple[str, ...] = ()
    data: bytes = field(repr=False)
    """The repaired model, serialised. Its external data is still that of the original."""

    @property
    def conversion(self) -> Mapping[str, Any] | None:
        """The JSON report's `conversion` object; None unless this is the result of `convert`."""
        return self._report.conversion.to_json_dict() if self._report.conversion else None

    @cached_property
    def model(self) -> "onnx.ModelProto":
        """The repaired model, parsed."""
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
    provider: str | None = None,
    custom_ops: "Iterable[str | os.PathLike[str]]" = (),
    against: "ModelLike | None" = None,
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> Result:
    """Lint a path, bytes, a `ModelProto` or what an exporter returns. Raises `ModelError` if it cannot be read."""
    options = _make_common_options(
        select, extend_select, ignore, expect, target, runtime, inputs, tolerance, provider, custom_ops
    )
    job = _make_job(_with_comparison_options(options, measure, reference, against), model, config, path)
    with _open_path_or_in_memory_model(model) as (opened, name), open_check_session(opened, job, name) as run:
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
    provider: str | None = None,
    custom_ops: "Iterable[str | os.PathLike[str]]" = (),
    against: "ModelLike | None" = None,
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> FixResult:
    """Repair a copy of anything that `check` takes, and verify it. The argument never changes."""
    from onnxlint.model.writer import to_bytes

    options = _make_common_options(
        select, extend_select, ignore, expect, target, runtime, inputs, tolerance, provider, custom_ops
    )
    options = options._replace(mode="fix", unsafe=unsafe, retype_outputs=retype_outputs)
    job = _make_job(_with_comparison_options(options, measure, reference, against), model, config, path)
    with _open_path_or_in_memory_model(model) as (opened, name), open_check_session(opened, job, name) as run:
        repaired, report = run.repair()
        return _make_fix_result(report, to_bytes(repaired.model if repaired else opened))


def convert(
    model: ModelLike,
    to: str,
    *,
    convert_io: bool = False,
    keep_float32: Iterable[str] = (),
    unsafe: bool = False,
    retype_outputs: bool = False,
    select: Iterable[str] | None = None,
    extend_select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    runtime: bool = False,
    measure: bool = True,
    inputs: "SampleLike | Iterable[SampleLike] | None" = None,
    tolerance: float | None = None,
    provider: str | None = None,
    custom_ops: "Iterable[str | os.PathLike[str]]" = (),
    expect: str | None = None,
    target: Iterable[str] = (),
    config: "ConfigLike" = False,
    path: "str | os.PathLike[str] | None" = None,
) -> FixResult:
    """Make a "float16" or "bfloat16" copy of a float32 model, and compare its outputs with the original's.

    The comparison is made even if `measure` is False. If no conversion is found that is within the tolerance, the
    result is not `ok`, and holds the original model.
    """
    from onnxlint.engine.conversion.pipeline import open_converted_model
    from onnxlint.model.writer import to_bytes

    options = _make_common_options(
        select, extend_select, ignore, expect, target, runtime, inputs, tolerance, provider, custom_ops
    )
    options = options._replace(mode="fix", unsafe=unsafe, retype_outputs=retype_outputs)
    options = options._replace(convert=str(to), convert_io=convert_io, keep_float32=tuple(_as_list(keep_float32)))
    job = _make_job(options, model, config, path)
    with (
        _open_path_or_in_memory_model(model) as (opened, name),
        open_converted_model(opened, job, name) as (result, report, _),
    ):
        return _make_fix_result(report, to_bytes(result or opened))


def _make_fix_result(report: FileReport, data: bytes) -> FixResult:
    return FixResult(
        findings=report.findings,
        unchecked_nodes=report.unchecked_nodes,
        changed=report.changed,
        verified=report.verified,
        not_verified=report.not_verified,
        data=data,
        _report=report,
    )


def _make_common_options(
    select: Iterable[str] | None,
    extend_select: Iterable[str],
    ignore: Iterable[str],
    expect: str | None,
    target: Iterable[str],
    runtime: bool,
    inputs: Any,
    tolerance: float | None,
    provider: str | None,
    custom_ops: Any,
) -> Options:
    """Build an `Options` from the arguments that `check`, `fix` and `convert` all take."""

    return Options(
        select=None if select is None else _as_list(select),
        extend_select=_as_list(extend_select),
        ignore=_as_list(ignore),
        expect=expect,
        target=_as_list(target),
        runtime=runtime,
        measure=inputs is not None,
        inputs=_normalize_samples(inputs),
        tolerance=tolerance,
        provider=provider,
        custom_ops=tuple(map(os.fsdecode, _as_list(custom_ops))),
    )


def _as_list(names: Any) -> list[Any]:
    """The names as a list. A single name or path becomes a list of one."""
    return [names] if isinstance(names, str | os.PathLike) else list(names)


def _with_comparison_options(options: Options, measure: bool, reference: Any, against: Any) -> Options:
    """Return a copy of the options with `reference` and `against` set, and `measure` turned on if asked.

    Models in memory are serialised.
    """
    if reference is not None:
        reference = os.fsdecode(reference) if isinstance(reference, str | os.PathLike) else _serialize_model(reference)
    if against is not None and not isinstance(against, str | os.PathLike):
        against = _serialize_model(against)
    return options._replace(measure=measure or options.measure, reference=reference, against=against)


def _normalize_samples(inputs: Any) -> tuple[str | Mapping[str, Any], ...]:
    is_one = isinstance(inputs, str | os.PathLike | Mapping)
    samples = [] if inputs is None else [inputs] if is_one else list(inputs)
    for sample in samples:
        if not isinstance(sample, str | os.PathLike | Mapping):
            raise TypeError(f"a sample is a path, or a mapping from input names to arrays, not {type(sample).__name__}")
    return tuple(sample if isinstance(sample, Mapping) else os.fsdecode(sample) for sample in samples)


def _make_job(options: Options, model: ModelLike, config: "ConfigLike", path: "str | os.PathLike[str] | None") -> Job:
    name = _path_or_placeholder(path or model)
    file = None if _path_or_placeholder(model) == IN_MEMORY_PATH else _path_or_placeholder(model)
    try:
        jobs = JobFactory(options._replace(reads_default_baseline=bool(config)), _option_as_keyword_text)
        jobs.validate_options_for_models([file])
        if config is True:
            found = ConfigFinder(warnings.warn).config_for_model(name)
        else:
            found = read_explicit_config(os.fsdecode(config), warnings.warn) if config else Config()
        job = jobs.make_job(found, name, file)
    except MissingFileError as error:
        raise ModelError(f"{_path_or_placeholder(model)}: {error}") from None
    except SettingsError as error:
        raise ValueError(str(error)) from None
    return job._replace(rules=frozenset()) if found.excludes(name) else job


def _option_as_keyword_text(option: str) -> str:
    return f"{option}=True" if option in ("runtime", "measure") else f"{option.replace('-', '_')}="


def _path_or_placeholder(model: ModelLike) -> str:
    return os.fsdecode(model) if isinstance(model, str | os.PathLike) else IN_MEMORY_PATH


@contextmanager
def _open_path_or_in_memory_model(model: ModelLike) -> Iterator[tuple[Model, str]]:
    name = _path_or_placeholder(model)
    try:
        with garbage_collector_paused():
            if isinstance(model, str | os.PathLike):
                with open_model(name) as opened:
                    yield opened, name
            else:
                yield model_from_bytes(_serialize_model(model)), name
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None


def _serialize_model(model: Any) -> bytes:
    from google.protobuf.message import EncodeError

    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    try:
        return bytes(_to_model_proto(model).SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("is over protobuf's 2 GiB limit; save it with external data, and pass the path") from error


def _to_model_proto(model: Any) -> Any:
    """Return the `ModelProto` of a `torch.onnx.ONNXProgram` or an `onnx_ir.Model`, or a `ModelProto` as it is.

    Nothing is imported, since a caller who has such an object has loaded its package already.
    """
    if type(model).__name__ == "ModelProto":
        return model
    if hasattr(type(model), "model_proto"):
        return model.model_proto
    if (ir := sys.modules.get("onnx_ir")) and isinstance(model, ir.Model):
        return ir.to_proto(model)
    kinds = "a path, bytes, an onnx.ModelProto, an onnx_ir.Model or an ONNXProgram"
    raise TypeError(f"expected {kinds}, not {type(model).__name__}")
