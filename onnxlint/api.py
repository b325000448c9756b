"""The Python interface. It reads no config file, and writes no file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from onnxlint.config.errors import SettingsError
from onnxlint.config.names import demand_runtime, rule_names
from onnxlint.engine import Job, Run, collector_paused, selection
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.report import formats
from onnxlint.report.finding import Finding
from onnxlint.report.results import FileReport, Report
from onnxlint.rules.registry import DEFAULT_RULES

if TYPE_CHECKING:
    import onnx

ModelLike: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `check` found. `str(result)` is the report that the command line prints."""

    findings: tuple[Finding, ...]
    unchecked_nodes: int
    _report: FileReport = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether no finding is left."""
        return all(finding.fixed for finding in self.findings)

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
) -> Result:
    """Lint a path, bytes or a `ModelProto`. Raises `ModelError` if it cannot be read."""
    job = Job(_rules(select, extend_select, ignore, runtime))
    with _opened(model) as (opened, name):
        report = Run(opened, job, name).report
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
) -> FixResult:
    """Repair a copy of a path, bytes or a `ModelProto`, and verify it. The argument never changes."""
    from onnxlint.model.writer import to_bytes

    job = Job(_rules(select, extend_select, ignore, runtime), unsafe=unsafe, retype_outputs=retype_outputs)
    with _opened(model) as (opened, name):
        repaired, report = Run(opened, job, name).repair()
        data = to_bytes(repaired.model if repaired else opened)
    return FixResult(
        findings=report.findings,
        unchecked_nodes=report.unchecked_nodes,
        changed=report.changed,
        verified=report.verified,
        data=data,
        _report=report,
    )


def _rules(select: Iterable[str] | None, extend: Iterable[str], ignore: Iterable[str], runtime: bool) -> frozenset[str]:
    def named(names: Iterable[str]) -> frozenset[str]:
        return rule_names([names] if isinstance(names, str) else names)

    try:
        rules, ignored = (DEFAULT_RULES if select is None else named(select)) | named(extend), named(ignore)
        if not runtime:
            demand_runtime(rules, "runtime=True")
    except SettingsError as error:
        raise ValueError(str(error)) from None
    return selection(rules, ignored, runtime=runtime)


@contextmanager
def _opened(model: ModelLike) -> Iterator[tuple[Model, str]]:
    name = os.fsdecode(model) if isinstance(model, str | os.PathLike) else "<model>"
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
    if type(model).__name__ != "ModelProto":
        raise TypeError(f"expected a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError) as error:
        raise ModelError("is over protobuf's 2 GiB limit; save it with external data, and pass the path") from error
