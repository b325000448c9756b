"""Run a model on a real execution provider, and judge it as any other run is judged."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import earliest_bad
from onnxlint.evaluate.judge.verdict import Pair, Policy, Verdict, judge
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import EXACT, Baseline, RunCounter, Version
from onnxlint.evaluate.twin import Twin, cut_for
from onnxlint.ir.flow import has_random_nodes
from onnxlint.ir.graph import Value
from onnxlint.model.errors import ModelError
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.failures import Cause, Failure, RunError

log = logging.getLogger(__name__)
_SHIPPED_ON_CPU = Version(None, is_shipped=True)


class ProviderRun(NamedTuple):
    """How a model fares on a real execution provider."""

    provider: str
    tolerance: float
    verdict: Verdict = Verdict()
    nodes_taken: int = 0  # of the optimised graph
    nodes: int = 0
    refusal: Failure | None = None  # of a model that runs on the CPU
    not_run: Failure | None = None  # why there is no verdict
    is_wrong_in_float32: bool = False  # so it is the provider that is at fault, and not the model's types
    origin: Value | None = None  # the first value that is wrong there

    @property
    def has_failed(self) -> bool:
        return self.verdict.failed or self.refusal is not None

    def in_words(self, emulated: float | None) -> str:
        """The real error beside the emulated one, and how much of the model the provider has taken."""
        beside = "" if emulated is None else f" ({emulated:.2g} emulated)"
        taken = f"it has taken {self.nodes_taken:,} of {self.nodes:,} nodes"
        return f"on {self.provider} the error is {self.verdict.error:.2g}{beside}; {taken}"


def run_on_provider(typing: Typing, request: Request, reference: Reference | None) -> ProviderRun:
    """Run a model on the request's provider and judge it.

    Raises `ModelError` if the provider does not start, or leaves the whole model to the CPU.
    """
    assert request.provider
    policy = (policies.for_quantization if is_quantized(typing.program) else policies.for_floats)(typing, request)
    result, samples = ProviderRun(request.provider, policy.tolerance), list(read_samples(request, typing.program))
    try:
        evaluator = Evaluator(typing, cut_for(typing, samples), policy, RunCounter(request.progress))
        evaluator.begin(f"running on {request.provider}", is_search=False)
        twin = Twin(evaluator, wants_peaks=False)
        exact = twin.on_samples(samples)
        baseline = (
            reference.baseline(evaluator, exact.cases) if reference and not is_quantized(typing.program) else exact
        )
        twin.demand_numbers(baseline, is_own=False)
        return _judged(result, twin, baseline)
    except RunError as error:
        return result._replace(not_run=error.failure)


def _judged(result: ProviderRun, twin: Twin, baseline: Baseline) -> ProviderRun:
    evaluator, name = twin.evaluator, result.provider
    version = Version(None, Overrides(provider=name), is_shipped=True)
    try:
        # Returning inner values would keep the provider from fusing, so the first run is of the very file.
        with evaluator.runs.open(version, evaluator.cut) as runner:
            outputs = [evaluator.runs.run(runner, case.feeds) for case in baseline.cases]
            taken, nodes = runner.call("providers.node_counts", name)
    except RunError as error:
        if error.failure.cause is Cause.UNAVAILABLE:
            raise ModelError(f"cannot be run on {name}: {error.failure.detail}") from error
        if error.failure.cause not in (Cause.REFUSED, Cause.NO_KERNEL, Cause.RUN_FAILED):
            raise
        return result._replace(refusal=error.failure)
    if nodes and not taken:
        raise ModelError(f"was not run on {name}, which leaves all its {nodes:,} nodes to the CPU")
    plain = baseline._replace(outputs=[{key: each[key] for key in evaluator.outputs} for each in baseline.outputs])
    verdict = evaluator.verdict_on(plain, outputs)
    if verdict.failed and evaluator.watched.values:  # a near tie may excuse it
        with suppress(RunError):
            verdict = min(verdict, evaluator.verdict(baseline, version), key=lambda each: each.failed)
    result = result._replace(verdict=verdict, nodes_taken=taken, nodes=nodes)
    if not verdict.failed:
        return result
    if _is_random(evaluator, baseline.cases[0]):
        raise RunError(Cause.NO_RESULT, "it draws random numbers, and each provider draws its own")
    with suppress(RunError):  # the verdict stands
        result = result._replace(is_wrong_in_float32=_is_wrong_in_float32(evaluator, baseline, name))
        worst = max(zip(verdict.by_case, baseline.cases, strict=True), key=lambda each: each[0].harm)[1]
        result = result._replace(origin=_origin(twin, version, worst, verdict))
    return result


def _is_random(evaluator: Evaluator, case: Case) -> bool:
    """Whether two runs of one session on the CPU are too far apart to pass for each other."""
    if not has_random_nodes(evaluator.typing.program):
        return False
    with evaluator.runs.open(_SHIPPED_ON_CPU, evaluator.cut) as runner:
        first, second = (evaluator.runs.run(runner, case.feeds) for _ in range(2))
    return judge([Pair(case, first, second)], evaluator.outputs, Policy(evaluator.goal)).failed


def _is_wrong_in_float32(evaluator: Evaluator, baseline: Baseline, provider: str) -> bool:
    if not computes_in_16_bits(evaluator.typing.program, evaluator.typing.types):
        return True
    return evaluator.verdict(baseline, Version((), Overrides(provider=provider))).failed


def _origin(twin: Twin, version: Version, case: Case, verdict: Verdict) -> Value | None:
    """The first value of the main graph that is about as far off as the outputs."""
    evaluator, program = twin.evaluator, twin.typing.program
    policy = Policy(min(evaluator.tolerance, verdict.harm / 2))

    def wrong_in(tried: Version, values: Sequence[Value]) -> list[Value]:
        cut = evaluator.cut._replace(outputs=tuple(value.name for value in values))
        (expected,), (actual,) = (evaluator.runs.outputs(each, [case], cut) for each in (EXACT, tried))
        return [value for value in values if judge([Pair(case, expected, actual)], [value.name], policy).failed]

    def wrong_among(values: Sequence[Value]) -> list[Value]:
        wrong = wrong_in(version, values)
        # Random draws differ on the CPU too. They are not the cause, since the outputs do not vary with them.
        drawn = wrong_in(_SHIPPED_ON_CPU, wrong) if wrong and has_random_nodes(program) else []
        return [value for value in wrong if value not in drawn]

    evaluator.begin("finding the cause")
    masks = twin.typing.facts.idioms.masks  # their infinities differ, and do no harm
    visible = [value for value in twin.floats() if not masks.may_be_masked(value)]
    return earliest_bad(program, program.main.values[verdict.output], visible, wrong_among) if verdict.output else None
