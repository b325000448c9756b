"""Decide whether a repaired model is valid enough to be written. `outputs.py` judges its outputs.

It has to load if the original did, or if no error is left. A failure under graph optimisation drops the fix if the
original passed there, and is reported otherwise. If ONNX Runtime alone refuses it, and the widest repair too, that is a
limit of the runtime: the fix is written, and `onnxruntime` is not verified.
"""

import math
import re
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import NamedTuple

from onnxlint.analysis.targets.versions import find_exceeded_version_limits
from onnxlint.model.dtypes import HALVES
from onnxlint.model.model import Model
from onnxlint.rules.lint import LintResult, Problem, ProblemKey
from onnxlint.rules.registry import AGAINST_RULES, DRIFT_RULES, TARGET_RULES
from onnxlint.runtime import checks
from onnxlint.runtime.failures import FailureCause, RunFailure

OUTPUT_CHECK_NAMES = ("outputs", "region-outputs")  # the checks of a whole model's numbers, and of a part's
FUSED_OUTPUTS_CHECK = "fused-outputs"  # of a quantised model, with ONNX Runtime's optimisations on
MOST_OPTIMIZED_NODES = 20_000
_TYPE_ERROR_PATTERN = r"TypeInferenceError|inconsistent type|unsupported type|onnxlint_"  # in the checker's words


class Verification(NamedTuple):
    """Which checks a repair has passed, which could not run, and why it failed, if it did."""

    passed: tuple[str, ...] = ()
    skipped: tuple[tuple[str, str], ...] = ()  # the checks that could not run, with the reason
    difference: float | None = None
    failure: str | None = None
    is_whole_model: bool = False  # the failure cannot be traced to one fix
    only_when_optimized: bool = False  # the failure shows only with graph optimisation on
    refusal: RunFailure | None = None  # by ONNX Runtime, of a model that the ONNX checker finds no fault in

    def with_passed_or_skipped_check(self, name: str, why_not_run: str | None = None) -> "Verification":
        """A copy with the named check added: as passed, or as skipped if `why_not_run` is given."""
        if why_not_run:
            return self._replace(skipped=(*self.skipped, (name, why_not_run)))
        return self._replace(passed=(*self.passed, name))

    def with_measurement(self, lint: LintResult) -> "Verification":
        """A copy that records the result of measuring the repaired model, if it was measured."""
        if (measurement := lint.measurement) is None:
            return self
        return self.with_passed_or_skipped_check(
            "measured", "the outputs are still wrong" if measurement.has_failed else measurement.why_skipped
        )

    def merged_with_earlier(self, earlier: "Verification | None") -> "Verification":
        """Combine this with the verification of the fixes that were applied before.

        The outputs count as compared only if both verifications compared them.
        """
        if earlier is None:
            return self
        doubts = [(name, reason) for name, reason in earlier.skipped if name.startswith(OUTPUT_CHECK_NAMES)]
        extents = [set(verification.passed).intersection(OUTPUT_CHECK_NAMES) for verification in (earlier, self)]
        compared = [max(extents[0] | extents[1], key=OUTPUT_CHECK_NAMES.index)] if all(extents) else []
        differences = [verification.difference or 0.0 for verification in (earlier, self)]
        return self._replace(
            passed=(*(name for name in self.passed if name not in OUTPUT_CHECK_NAMES), *compared),
            skipped=tuple(dict.fromkeys((*self.skipped, *doubts))),
            difference=sum(differences) if compared else None,
        )


def input_declarations_and_output_names(model: Model, *, with_defaults: bool = True) -> tuple[list[bytes], list[str]]:
    """The serialised declarations of a model's inputs, and the names of its outputs.

    An input that has an initializer is included only if `with_defaults` is set and the model lets callers override it.
    """
    graph = model.proto.graph
    stored = (
        set()
        if model.allows_overriding_initializers and with_defaults
        else {tensor.name for tensor in graph.initializer}
    )
    return [v.SerializeToString() for v in graph.input if v.name not in stored], [v.name for v in graph.output]


def _output_types(model: Model) -> list[int]:
    return [value.type.tensor_type.elem_type for value in model.proto.graph.output]


def validity_error_keys(problems: Collection[Problem]) -> set[ProblemKey]:
    """The keys of the problems that make a model invalid, whatever runtime loads it."""
    return {p.key for p in _problems_of_model_alone(problems) if p.severity == "error" and p.rule != "missing-kernel"}


def _problems_of_model_alone(problems: Collection[Problem]) -> list[Problem]:
    """The problems that depend neither on a deployment target nor on the model's last version."""
    return [problem for problem in problems if problem.rule not in TARGET_RULES | AGAINST_RULES | DRIFT_RULES]


def count_target_refusals_and_problems(lint: LintResult) -> tuple[int, int]:
    """Count the nodes that the deployment targets refuse, and those that they run with some other problem.

    Each version limit that the model exceeds counts as a refusal. Returns (refused, others).
    """
    troubles = [placement.troubles for placement in lint.placements]
    too_new = find_exceeded_version_limits(lint.typing, lint.options.versioned_targets)
    return sum(each.refused for each in troubles) + len(too_new), sum(each.others for each in troubles)


def why_measured_worse(before: LintResult, after: LintResult) -> str | None:
    """Describe how a repair has made the measured error much worse, or the model unmeasurable; or return None.

    Much worse means that the error fails the tolerance and has grown by more than the tolerance.
    """
    old, new = before.measurement, after.measurement
    if old is None or old.failure or new is None:
        return None
    if new.failure:
        return f"the result cannot be measured, as {new.failure}"
    if new.is_float_arithmetic_wrong and new.verdict.worst_error > old.verdict.worst_error + new.tolerance:
        return f"measured again, the error grows from {old.error:.2g} to {new.error:.2g}"
    return None


def still_fails_with_halved_quant_error(before: LintResult, after: LintResult) -> bool:
    """Whether a quantised model still fails its tolerance, but with at most half its former error."""
    old, new = (lint.measurement.quantization if lint.measurement else None for lint in (before, after))
    if old is None or new is None or not new.verdict.failed:
        return False
    pairs = ((new.verdict.error, old.verdict.error), (new.verdict.worst_error, old.verdict.worst_error))
    return any(now < then if then == math.inf else 2 * now <= then for now, then in pairs)


def _remaining_quantization_error_note(lint: LintResult) -> str:
    """A message suffix such as "; the error would be 0.6" for a quantised model that still fails, or "".

    It tells the user which tolerance the repair would meet.
    """
    found = lint.measurement.quantization if lint.measurement else None
    return f"; the error would be {found.verdict.worst_error:.2g}" if found and found.verdict.failed else ""


def _is_too_slow_to_load(lint: LintResult) -> bool:
    """Whether the model has so many 16-bit nodes that ONNX Runtime would take minutes to load it.

    On the CPU it inserts Casts around them, which takes quadratic time.
    """
    types = lint.typing.types
    halves = (
        node for node in lint.typing.program.nodes() if node.outputs and types.actual_type(node.outputs[0]) in HALVES
    )
    return sum(1 for _ in halves) > MOST_OPTIMIZED_NODES


def includes_deployment_target_fix(applied: Collection[ProblemKey]) -> bool:
    """Whether any of the applied fixes is for a deployment target."""
    return any(rule in TARGET_RULES for rule, *_ in applied)


class RepairVerifier:
    """Checks that the repairs of one model are at least as valid as the original."""

    def __init__(self, lint: LintResult, *, retype_outputs: bool, may_lack_kernels: bool = False) -> None:
        self._may_lack_kernels = may_lack_kernels or not lint.options.needs_cpu_kernels
        self.lint, self.model = lint, lint.model
        self.retype_outputs = retype_outputs
        self.errors = validity_error_keys(lint.problems)

    @cached_property
    def _serialized_original(self) -> checks.SerializedModel:
        return checks.serialize_for_checks(self.model)

    @cached_property
    def _original_checker_errors(self) -> tuple[str | None, str | None]:
        """The errors that `onnx.checker` finds in the original, as (plain check, full check); None for a pass."""
        return checks.run_onnx_checker(self._serialized_original)

    @cached_property
    def original_loads(self) -> bool:
        """Whether ONNX Runtime loads the unrepaired model. False, without trying, if it has a type conflict.

        If loading would take minutes, the verdict of `onnx.checker` is used instead.
        """
        if self.lint.typing.conflicts:
            return False
        return (
            not any(self._original_checker_errors)
            if _is_too_slow_to_load(self.lint)
            else checks.find_load_failure(self._serialized_original) is None
        )

    def verify(
        self, lint: LintResult, applied: Collection[ProblemKey], meanwhile: Callable[[], object] | None = None
    ) -> Verification:
        """Fail a repair if it has worse findings or a larger error than the original, or is less valid.

        `meanwhile` is called while ONNX Runtime loads it.
        """
        if failure := self._why_lint_is_worse(lint, applied) or why_measured_worse(self.lint, lint):
            return Verification(failure=failure)
        return self.check_validity(lint, meanwhile)

    def check_validity(self, lint: LintResult, meanwhile: Callable[[], object] | None = None) -> Verification:
        """Verify a repaired model with `onnx.checker`, and by loading it in ONNX Runtime.

        It fails if either finds a fault that the original did not have.
        """
        after, is_clean = checks.serialize_for_checks(lint.model), not validity_error_keys(lint.problems)
        plain, full = checks.run_onnx_checker(after)
        if full and self._is_new_checker_error(plain, full, is_clean=is_clean):
            return Verification(
                failure=f"onnx.checker objects: {full}", is_whole_model=is_clean and not self.original_loads
            )
        objection = full and (
            f"it refuses the original too, and now says: {full}" if is_clean else "other errors remain"
        )
        verification = Verification(("lint",)).with_passed_or_skipped_check("onnx.checker", objection)
        if not is_clean and not self.original_loads:
            return verification.with_passed_or_skipped_check("onnxruntime", "other errors remain")
        if _is_too_slow_to_load(lint):
            return verification.with_passed_or_skipped_check(
                "onnxruntime", "it takes minutes to load this many 16-bit nodes on the CPU"
            )
        if (refusal := checks.find_load_failure(after, meanwhile=meanwhile)) is None:
            # A second load of a huge graph takes seconds, which only a model that worked before is worth.
            is_huge = sum(len(scope.nodes) for scope in lint.typing.program.scopes) > MOST_OPTIMIZED_NODES
            if is_huge and not self.original_loads:
                return verification.with_passed_or_skipped_check("onnxruntime")
            return self._check_optimized_load(verification, after)
        if self.original_loads and not self.is_ignorable_load_failure(refusal):
            return Verification(failure=f"ONNX Runtime refuses the result: {refusal.detail}")
        # Both find a fault in the inference, such as a shape. Otherwise the runtime is at a limit of its own.
        if refusal.cause is FailureCause.REFUSED and full and not plain:
            failure = f"ONNX Runtime still refuses the model, for a fault that has to be mended first: {refusal.detail}"
            return Verification(failure=failure, is_whole_model=True)
        return verification.with_passed_or_skipped_check("onnxruntime", refusal.detail)._replace(refusal=refusal)

    def _check_optimized_load(self, verification: Verification, after: checks.SerializedModel) -> Verification:
        """Load the repaired model with graph optimisation on, and return the verification with the outcome.

        Users load it that way, and optimisation breaks some valid graphs. That fails the repair only if the original
        loaded.
        """
        try:
            refusal = checks.find_load_failure(after, optimize=True)
        except checks.ValidityUnknownError:  # as for a graph so large that optimising it takes too long
            return verification.with_passed_or_skipped_check(
                "onnxruntime", "it loads with graph optimisation off, and got no answer with it"
            )
        if refusal is None:
            return verification.with_passed_or_skipped_check("onnxruntime")
        if self.original_loads and checks.find_load_failure(self._serialized_original, optimize=True) is None:
            return Verification(
                failure=f"ONNX Runtime's optimiser refuses the result: {refusal.detail}", only_when_optimized=True
            )
        return verification.with_passed_or_skipped_check(
            "onnxruntime", f"it loads only with graph optimisation off: {refusal.detail}"
        )

    def is_ignorable_load_failure(self, refusal: RunFailure | None) -> bool:
        """Whether ONNX Runtime's failure to load or run the model can be ignored.

        That holds if the CPU merely lacks a kernel, and the model is meant for other targets.
        """
        if refusal is None or not self._may_lack_kernels:
            return False
        # In a kernel's place it tries the op's function body, whose own ops may not take bfloat16.
        return refusal.cause is FailureCause.NO_KERNEL or "Type 'tensor(bfloat16)' of input parameter" in refusal.detail

    def _is_new_checker_error(self, plain: str | None, full: str, *, is_clean: bool) -> bool:
        """Whether the repair is to blame for an error from `onnx.checker`.

        If the original failed the same check, its error may have hidden this one. Then only a type error counts.
        """
        was_plain, was_full = self._original_checker_errors
        is_about_types = is_clean and not plain and re.search(_TYPE_ERROR_PATTERN, full) is not None
        return was_full is None or (plain is not None and was_plain is None) or is_about_types

    def _why_lint_is_worse(self, lint: LintResult, applied: Collection[ProblemKey]) -> str | None:
        kept = zip(_output_types(self.model), _output_types(lint.model), strict=False)
        keeps_outputs = self.retype_outputs or all(old in (0, new) for old, new in kept)
        interface_of = partial(
            input_declarations_and_output_names, with_defaults=all(rule != "initializer-input" for rule, *_ in applied)
        )
        if interface_of(lint.model) != interface_of(self.model) or not keeps_outputs:
            return "it would change the model's inputs or outputs"
        before = _problems_of_model_alone(self.lint.problems)
        after = _problems_of_model_alone(lint.problems)
        if still_fails_with_halved_quant_error(self.lint, lint):
            after = [problem for problem in after if problem.rule != "quantization-loss"]
        if any(problem.key in applied for problem in after):
            return f"the finding is still there afterwards{_remaining_quantization_error_note(lint)}"
        # A problem that stays may be known by a new name, so errors are counted and not matched.
        errors = validity_error_keys(lint.problems)
        if len(errors) > len(self.errors.difference(applied)):
            new = next(p for p in lint.problems if p.key in errors - self.errors)
            return f"it leads to {new.rule}: {new.diagnostic.message}"
        if includes_deployment_target_fix(applied):
            is_better = count_target_refusals_and_problems(lint) < count_target_refusals_and_problems(self.lint)
            return None if is_better else "the targets have as much trouble afterwards"
        if (
            not self.errors
            and count_target_refusals_and_problems(lint)[0] > count_target_refusals_and_problems(self.lint)[0] == 0
        ):
            return "a target would refuse the result"
        if len(errors) == len(self.errors) and len(after) >= len(before):
            return f"it leads to as many findings as it removes{_remaining_quantization_error_note(lint)}"
        return None
