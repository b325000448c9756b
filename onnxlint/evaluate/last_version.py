"""Measure how far a model's outputs have moved since its last version, with both run as a GPU would run them."""

from typing import NamedTuple

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.excuses import mark_masked_positions
from onnxlint.evaluate.judge.verdict import OutputPair, Verdict, judge_output_pairs
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import describe_cases
from onnxlint.evaluate.run import DEPLOYED, RunCounter
from onnxlint.evaluate.twin import UnroundedModelRunner, slice_with_sampled_inputs
from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.emulation.cuts import GraphSlice, whole_model_slice
from onnxlint.runtime.failures import RunError


class OutputDriftResult(NamedTuple):
    """How much a model's outputs differ from those of its previous version."""

    tolerance: float
    verdict: Verdict = Verdict()
    movement: Verdict = Verdict()  # of all that is not masked, so that the figure does not depend on the tolerance
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    is_generated: bool = False
    failure: str | None = None  # why nothing was measured


def measure_output_drift(typing: TypeCheckResult, old: ReferenceModel, request: MeasureRequest) -> OutputDriftResult:
    """Run a model and its last version on the same inputs, and return how far their outputs differ.

    If either fails to run, the failure is returned and not raised: the new version may be the fix for it.
    """
    policy = policies.last_version_policy(typing, request)
    try:
        samples = list(read_samples(request, typing.program))
        cut = _restrict_to_shared_outputs(slice_with_sampled_inputs(typing, samples), old)
        evaluator = Evaluator(typing, cut, policy, RunCounter(request.progress))
        evaluator.begin_step("comparing with the last version", is_search=False)
        twin = UnroundedModelRunner(evaluator, wants_peaks=False)
        exact = twin.run_samples_and_realistic_cases(samples)
        baseline = old.run_as_baseline(evaluator, exact.cases, old.as_deployed)
        twin.require_comparable_outputs(baseline, is_own=False)
        rounds = computes_in_16_bits(typing.program, typing.types)
        outputs = evaluator.runs.run_cases(DEPLOYED, exact.cases) if rounds else exact.outputs
        verdict, _ = evaluator.judge_and_return_output_pairs(baseline, outputs, DEPLOYED)
    except MeasurementInputError as error:
        return OutputDriftResult(policy.tolerance, failure=error.problem)
    except RunError as error:
        return OutputDriftResult(policy.tolerance, failure=str(error))
    pairs = [
        mark_masked_positions(typing, cut.outputs, OutputPair(*each))
        for each in zip(exact.cases, baseline.outputs, outputs, strict=True)
    ]
    movement = judge_output_pairs(pairs, cut.outputs, policies.last_version_policy(typing, MeasureRequest()))
    if movement.unjudged:
        reason = f"`{movement.unjudged[0]}` changes its length or its timing, which only a sample can judge"
        return OutputDriftResult(policy.tolerance, verdict, failure=reason)
    return OutputDriftResult(policy.tolerance, verdict, movement, describe_cases(exact.cases), is_generated=not samples)


def _restrict_to_shared_outputs(cut: GraphSlice, old: ReferenceModel) -> GraphSlice:
    """A copy of `cut`, the part of the graph to run, with only the outputs that the old version has too.

    If they have no output name in common, all outputs stay.
    """
    known = whole_model_slice(old.typing.program).outputs
    return cut._replace(outputs=tuple(name for name in cut.outputs if name in known) or cut.outputs)
