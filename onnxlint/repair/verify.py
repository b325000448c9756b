"""Decide whether a repaired model may be written."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from onnxlint.model.model import Model
from onnxlint.rules.lint import Lint, Problem
from onnxlint.runtime import checks

# Refusals that say something about the installed ONNX Runtime, and nothing about the repair.
_BEYOND_RUNTIME = (
    rf"{checks.UNAVAILABLE}|NOT_IMPLEMENTED|not a registered function/op|No Op registered|Unsupported model IR"
    r"|only \*guarantees\* support|under development|bad_alloc|Failed to allocate|Invalid tensor data type"
)
_OLDEST_OPSET = 7  # that ONNX Runtime supports
_ABOUT_TYPES = r"TypeInferenceError|inconsistent type|unsupported type|onnxlint_"


class Verdict(NamedTuple):
    passed: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # the checks that could not run, with the reason
    difference: float | None = None
    failure: str | None = None
    is_whole_model: bool = False  # the failure cannot be traced to one fix


class _Failure(Exception):
    pass


def main_types(lint: Lint) -> dict[str, str]:
    values = lint.typing.program.main.values
    return {name: type_ for name, value in values.items() if (type_ := lint.typing.types.intended(value))}


def interface(model: Model) -> tuple[list[bytes], list[str]]:
    graph = model.proto.graph
    stored = set() if model.has_overridable_inputs else {tensor.name for tensor in graph.initializer}
    return [v.SerializeToString() for v in graph.input if v.name not in stored], [v.name for v in graph.output]


def _output_types(model: Model) -> list[int]:
    return [value.type.tensor_type.elem_type for value in model.proto.graph.output]


def _errors(problems: Collection[Problem]) -> set[tuple[str, ...]]:
    # This rule asks ONNX Runtime, which the verification does itself.
    return {p.key for p in problems if p.severity == "error" and p.rule != "missing-kernel"}


class Verifier:
    def __init__(self, lint: Lint, *, retype_outputs: bool) -> None:
        self.model = lint.model
        self.retype_outputs = retype_outputs
        self.errors, self.problem_count = _errors(lint.problems), len(lint.problems)
        self.types = main_types(lint)
        self.opset = lint.typing.program.main.opsets.get("", _OLDEST_OPSET)

    @cached_property
    def before(self) -> checks.Prepared:
        return checks.prepare(self.model)

    @cached_property
    def complaints(self) -> tuple[str | None, str | None]:
        return checks.check(self.before)

    @cached_property
    def loaded(self) -> bool:
        return checks.load(self.before) is None

    def verify(self, lint: Lint, applied: Collection[tuple[str, ...]], *, safe: bool) -> Verdict:
        model = lint.model
        if failure := self._lints_worse(model, lint, applied):
            return Verdict(failure=failure)
        after, is_clean = checks.prepare(model), not _errors(lint.problems)
        try:
            outcomes = {
                "onnx.checker": self._check(after, is_clean),
                "onnxruntime": self._load(after, is_clean),
            }
        except _Failure as error:
            return Verdict(failure=str(error), is_whole_model=is_clean and not self.loaded)
        difference = None
        if self.loaded:
            comparison = checks.compare(self.before, after, (self.types, main_types(lint)))
            if comparison.broken or (safe and not comparison.agrees):
                return Verdict(failure=comparison.broken or f"outputs differ by up to {comparison.difference:.3g}")
            name = "outputs" if comparison.scope != "the changed region" else "region-outputs"
            outcomes[name] = None if comparison.scope else "the original does not run repeatably on seeded inputs"
            difference = comparison.difference if comparison.scope else None
        else:
            outcomes["outputs"] = "the original does not load, so there is nothing to compare with"
        passed = ("lint", *(name for name, reason in outcomes.items() if reason is None))
        return Verdict(passed, tuple(f"{name}: {reason}" for name, reason in outcomes.items() if reason), difference)

    def _lints_worse(self, model: Model, lint: Lint, applied: Collection[tuple[str, ...]]) -> str | None:
        kept = zip(_output_types(self.model), _output_types(model), strict=False)
        if interface(model) != interface(self.model) or not (self.retype_outputs or all(a in (0, b) for a, b in kept)):
            return "it would change the model's inputs or outputs"
        if any(problem.key in applied for problem in lint.problems):
            return "the finding is still there afterwards"
        # A problem that stays may be known by a new name, so errors are counted and not matched.
        errors = _errors(lint.problems)
        if len(errors) > len(self.errors.difference(applied)):
            new = next(p for p in lint.problems if p.key in errors - self.errors)
            return f"it leads to {new.rule}: {new.diagnostic.message}"
        if len(errors) == len(self.errors) and len(lint.problems) >= self.problem_count:
            return "it leads to as many findings as it removes"
        return None

    def _check(self, after: checks.Prepared, is_clean: bool) -> str | None:
        plain, full = checks.check(after)
        if full is None:
            return None
        # It stops at its first complaint, so one behind the old one is only new if it is about types.
        was_plain, was_full = self.complaints
        if was_full is None or (plain and not was_plain) or (is_clean and not plain and re.search(_ABOUT_TYPES, full)):
            raise _Failure(f"onnx.checker objects: {full}")
        return f"it refuses the original too, and now says: {full}" if is_clean else "other errors remain"

    def _load(self, after: checks.Prepared, is_clean: bool) -> str | None:
        if not is_clean and not self.loaded:
            return "other errors remain"
        refusal = checks.load(after)
        if refusal and self.loaded:
            raise _Failure(f"ONNX Runtime refuses the result: {refusal}")
        if refusal and self.opset >= _OLDEST_OPSET and not re.search(_BEYOND_RUNTIME, refusal):
            raise _Failure(f"ONNX Runtime still refuses the model, for a fault that has to be mended first: {refusal}")
        return refusal
