"""Check that a quantised model computes the same once ONNX Runtime has fused it."""

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import RunConfiguration
from onnxlint.evaluate.twin import UnroundedModelRunner, slice_with_sampled_inputs
from onnxlint.runtime.emulation.cuts import stored_tensors_read_by, total_weight_bytes
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.quantizers import is_skippable_quantizer
from onnxlint.runtime.failures import FailureCause, RunError

_MOST_WEIGHT_BYTES = 1 << 30  # the optimiser holds them in memory


def describe_fusion_difference(typing: TypeCheckResult, request: MeasureRequest | None) -> str | None:
    """Describe how ONNX Runtime's graph optimisation breaks a quantised model or changes its outputs.

    None if the outputs agree apart from noise.

    Raises `RunError` if nothing can be compared.
    """
    if (size := total_weight_bytes(stored_tensors_read_by(typing.program.main.nodes))) > _MOST_WEIGHT_BYTES:
        raise RunError(FailureCause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
    samples = list(read_samples(request, typing.program)) if request else []
    evaluator = Evaluator(
        typing, slice_with_sampled_inputs(typing, samples), policies.graph_optimization_policy(typing)
    )
    # The quantisers still clip in this twin, since generated inputs are often clipped, which is no noise.
    twin = UnroundedModelRunner(
        evaluator,
        EmulationOverrides(
            unquantized=frozenset(filter(is_skippable_quantizer, typing.program.nodes())), keeps_ranges=True
        ),
    )
    unrounded = twin.run_samples_and_realistic_cases(samples)
    plain = evaluator.run_exact_baseline(unrounded.cases)._replace(exact=unrounded.outputs)
    twin.require_comparable_outputs(plain, is_own=False)
    try:
        fused = evaluator.runs.run_cases(RunConfiguration((), EmulationOverrides(is_optimized=True)), plain.cases)
    except RunError as error:
        if error.failure.cause not in (FailureCause.RUN_FAILED, FailureCause.REFUSED):
            raise
        return f"with ONNX Runtime's optimisations on, it fails: {error.failure.detail}"
    verdict = evaluator.judge_outputs(plain, fused)
    if verdict.unjudged and not verdict.failed:
        raise RunError(FailureCause.NO_RESULT, f"`{verdict.unjudged[0]}` changes its length or its timing")
    return (
        f"with ONNX Runtime's optimisations on, the outputs move by {verdict.worst_error:.2g}"
        if verdict.failed
        else None
    )
