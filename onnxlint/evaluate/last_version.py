"""Measure how far a model's outputs have moved since its last version, with both run as a GPU would run them."""

from typing import NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.excuses import with_masks
from onnxlint.evaluate.judge.verdict import Pair, Verdict, judge
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.result import described
from onnxlint.evaluate.run import DEPLOYED, RunCounter
from onnxlint.evaluate.twin import Twin, cut_for
from onnxlint.model.errors import MisfitError
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.failures import RunError


class Drift(NamedTuple):
    """How far a model's outputs have moved since its last version."""

    tolerance: float
    verdict: Verdict = Verdict()
    movement: Verdict = Verdict()  # of all that is not masked, so that the figure does not depend on the tolerance
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    is_generated: bool = False
    failure: str | None = None  # why nothing was measured


def drift(typing: Typing, old: Reference, request: Request) -> Drift:
    """Compare a model's outputs with those of its last version.

    If either does not run, that is recorded and not raised, since the change may be the one that mends it.
    """
    policy = policies.for_last_version(typing, request)
    try:
        samples = list(read_samples(request, typing.program))
        cut = _with_common_outputs(cut_for(typing, samples), old)
        evaluator = Evaluator(typing, cut, policy, RunCounter(request.progress))
        evaluator.begin("comparing with the last version", is_search=False)
        twin = Twin(evaluator, wants_peaks=False)
        exact = twin.on_samples(samples)
        baseline = old.baseline(evaluator, exact.cases, old.as_deployed)
        twin.demand_numbers(baseline, is_own=False)
        rounds = computes_in_16_bits(typing.program, typing.types)
        outputs = evaluator.runs.outputs(DEPLOYED, exact.cases) if rounds else exact.outputs
        verdict, _ = evaluator.judged(baseline, outputs, DEPLOYED)
    except MisfitError as error:
        return Drift(policy.tolerance, failure=error.problem)
    except RunError as error:
        return Drift(policy.tolerance, failure=str(error))
    pairs = [
        with_masks(typing, cut.outputs, Pair(*each))
        for each in zip(exact.cases, baseline.outputs, outputs, strict=True)
    ]
    movement = judge(pairs, cut.outputs, policies.for_last_version(typing, Request()))
    if movement.unjudged:
        reason = f"`{movement.unjudged[0]}` changes its length or its timing, which only a sample can judge"
        return Drift(policy.tolerance, verdict, failure=reason)
    return Drift(policy.tolerance, verdict, movement, described(exact.cases), is_generated=not samples)


def _with_common_outputs(cut: Cut, old: Reference) -> Cut:
    """The cut, with only the outputs that the old version has too. With no name in common, all stay."""
    known = whole(old.typing.program).outputs
    return cut._replace(outputs=tuple(name for name in cut.outputs if name in known) or cut.outputs)
