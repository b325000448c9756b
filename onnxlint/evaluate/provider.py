"""Run a model on a real execution provider, and judge it as any other run is judged."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import find_earliest_bad_value
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, OutputPair, Verdict, judge_output_pairs
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import EXACT, Baseline, RunConfiguration, RunCounter
from onnxlint.evaluate.twin import UnroundedModelRunner, slice_with_sampled_inputs
from onnxlint.ir.flow import has_random_nodes
from onnxlint.ir.graph import Value
from onnxlint.model.errors import ModelError
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure

log = logging.getLogger(__name__)
_SHIPPED_ON_CPU = RunConfiguration(None, is_shipped=True)


class ProviderRunResult(NamedTuple):
    """How a model fares on a real execution provider."""

    provider: str
    tolerance: float
    verdict: Verdict = Verdict()
    nodes_taken: int = 0  # of the optimised graph
    nodes: int = 0
    refusal: RunFailure | None = None  # of a model that runs on the CPU
    not_run: RunFailure | None = None  # why there is no verdict
    is_wrong_in_float32: bool = False  # so it is the provider that is at fault, and not the model's types
    origin: Value | None = None  # the first value that is wrong there

    @property
    def has_failed(self) -> bool:
        return self.verdict.failed or self.refusal is not None

    def describe(self, emulated: float | None) -> str:
        """Describe the error on the provider, the emulated error if given, and how many nodes the provider ran."""
        beside = "" if emulated is None else f" ({emulated:.2g} emulated)"
        taken = f"it has taken {self.nodes_taken:,} of {self.nodes:,} nodes"
        return f"on {self.provider} the error is {self.verdict.error:.2g}{beside}; {taken}"


def run_on_provider(
    typing: TypeCheckResult, request: MeasureRequest, reference: ReferenceModel | None
) -> ProviderRunResult:
    """Run a model on the request's provider and judge it.

    Raises `ModelError` if the provider does not start, or leaves the whole model to the CPU.
    """
    assert request.provider
    policy = (policies.quantization_policy if is_quantized(typing.program) else policies.float_rounding_policy)(
        typing, request
    )
    result, samples = ProviderRunResult(request.provider, policy.tolerance), list(read_samples(request, typing.program))
    try:
        evaluator = Evaluator(typing, slice_with_sampled_inputs(typing, samples), policy, RunCounter(request.progress))
        evaluator.begin_step(f"running on {request.provider}", is_search=False)
        twin = UnroundedModelRunner(evaluator, wants_peaks=False)
        exact = twin.run_samples_and_realistic_cases(samples)
        baseline = (
            reference.run_as_baseline(evaluator, exact.cases)
            if reference and not is_quantized(typing.program)
            else exact
        )
        twin.require_comparable_outputs(baseline, is_own=False)
        return _run_and_judge_on_provider(result, twin, baseline)
    except RunError as error:
        return result._replace(not_run=error.failure)


def _run_and_judge_on_provider(
    result: ProviderRunResult, twin: UnroundedModelRunner, baseline: Baseline
) -> ProviderRunResult:
    evaluator, name = twin.evaluator, result.provider
    version = RunConfiguration(None, EmulationOverrides(provider=name), is_shipped=True)
    try:
        # Returning inner values would keep the provider from fusing, so the first run is of the very file.
        with evaluator.runs.open_session(version, evaluator.cut) as runner:
            outputs = [evaluator.runs.run(runner, case.feeds) for case in baseline.cases]
            taken, nodes = runner.call_worker("providers.node_counts", name)
    except RunError as error:
        if error.failure.cause is FailureCause.UNAVAILABLE:
            raise ModelError(f"cannot be run on {name}: {error.failure.detail}") from error
        if error.failure.cause not in (FailureCause.REFUSED, FailureCause.NO_KERNEL, FailureCause.RUN_FAILED):
            raise
        return result._replace(refusal=error.failure)
    if nodes and not taken:
        raise ModelError(f"was not run on {name}, which leaves all its {nodes:,} nodes to the CPU")
    plain = baseline._replace(outputs=[{key: each[key] for key in evaluator.outputs} for each in baseline.outputs])
    verdict = evaluator.judge_outputs(plain, outputs)
    if verdict.failed and evaluator.watched.values:  # a near tie may excuse it
        with suppress(RunError):
            verdict = min(verdict, evaluator.run_and_judge(baseline, version), key=lambda each: each.failed)
    result = result._replace(verdict=verdict, nodes_taken=taken, nodes=nodes)
    if not verdict.failed:
        return result
    if _do_outputs_vary_between_runs(evaluator, baseline.cases[0]):
        raise RunError(FailureCause.NO_RESULT, "it draws random numbers, and each provider draws its own")
    with suppress(RunError):  # the verdict stands
        result = result._replace(is_wrong_in_float32=_is_also_wrong_in_float32(evaluator, baseline, name))
        worst = max(zip(verdict.by_case, baseline.cases, strict=True), key=lambda each: each[0].worst_error)[1]
        result = result._replace(origin=_first_wrong_value(twin, version, worst, verdict))
    return result


def _do_outputs_vary_between_runs(evaluator: Evaluator, case: InputCase) -> bool:
    """Whether two runs of one CPU session on the same case give clearly different outputs."""
    if not has_random_nodes(evaluator.typing.program):
        return False
    with evaluator.runs.open_session(_SHIPPED_ON_CPU, evaluator.cut) as runner:
        first, second = (evaluator.runs.run(runner, case.feeds) for _ in range(2))
    pair = OutputPair(case, first, second)
    return judge_output_pairs([pair], evaluator.outputs, ComparisonPolicy(evaluator.goal)).failed


def _is_also_wrong_in_float32(evaluator: Evaluator, baseline: Baseline, provider: str) -> bool:
    """Whether a model that failed on the provider also fails there in float32. True if it has no 16-bit ops."""
    if not computes_in_16_bits(evaluator.typing.program, evaluator.typing.types):
        return True
    return evaluator.run_and_judge(baseline, RunConfiguration((), EmulationOverrides(provider=provider))).failed


def _first_wrong_value(
    twin: UnroundedModelRunner, version: RunConfiguration, case: InputCase, verdict: Verdict
) -> Value | None:
    """The earliest tensor upstream of the worst output that is wrong on the execution provider, or None.

    Wrong means that its error is above the tolerance, or above half the outputs' error.
    """
    evaluator, program = twin.evaluator, twin.typing.program
    policy = ComparisonPolicy(min(evaluator.tolerance, verdict.worst_error / 2))

    def values_wrong_in_version(tried: RunConfiguration, values: Sequence[Value]) -> list[Value]:
        cut = evaluator.cut._replace(outputs=tuple(value.name for value in values))
        (expected,), (actual,) = (evaluator.runs.run_cases(each, [case], cut) for each in (EXACT, tried))
        return [
            value
            for value in values
            if judge_output_pairs([OutputPair(case, expected, actual)], [value.name], policy).failed
        ]

    def values_wrong_on_provider(values: Sequence[Value]) -> list[Value]:
        wrong = values_wrong_in_version(version, values)
        # Random draws differ on the CPU too. They are not the cause, since the outputs do not vary with them.
        drawn = values_wrong_in_version(_SHIPPED_ON_CPU, wrong) if wrong and has_random_nodes(program) else []
        return [value for value in wrong if value not in drawn]

    evaluator.begin_step("finding the cause")
    masks = twin.typing.facts.idiom_finder.mask_analysis  # their infinities differ, and do no harm
    visible = [value for value in twin.computed_float_values() if not masks.may_be_masked(value)]
    return (
        find_earliest_bad_value(program, program.main.values[verdict.output], visible, values_wrong_on_provider)
        if verdict.output
        else None
    )
