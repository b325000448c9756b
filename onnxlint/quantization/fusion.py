"""Check that a quantised model computes the same once ONNX Runtime has fused it."""

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import Version
from onnxlint.evaluate.twin import Twin, cut_for
from onnxlint.runtime.emulation.cuts import bytes_of, weights_of
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.quantizers import can_leave_out
from onnxlint.runtime.failures import Cause, RunError

_MOST_WEIGHT_BYTES = 1 << 30  # the optimiser holds them in memory


def why_fused_otherwise(typing: Typing, request: Request | None) -> str | None:
    """How the outputs change with graph optimisation on, if they do. Raises `RunError` if nothing can be compared."""
    if (size := bytes_of(weights_of(typing.program.main.nodes))) > _MOST_WEIGHT_BYTES:
        raise RunError(Cause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
    samples = list(read_samples(request, typing.program)) if request else []
    evaluator = Evaluator(typing, cut_for(typing, samples), policies.for_fusion(typing))
    # The quantisers still clip in this twin, since generated inputs are often clipped, which is no noise.
    twin = Twin(
        evaluator, Overrides(unquantized=frozenset(filter(can_leave_out, typing.program.nodes())), keeps_ranges=True)
    )
    unrounded = twin.on_samples(samples)
    plain = evaluator.exact(unrounded.cases)._replace(exact=unrounded.outputs)
    twin.demand_numbers(plain, is_own=False)
    try:
        fused = evaluator.runs.outputs(Version((), Overrides(is_optimized=True)), plain.cases)
    except RunError as error:
        if error.failure.cause not in (Cause.RUN_FAILED, Cause.REFUSED):
            raise
        return f"with ONNX Runtime's optimisations on, it fails: {error.failure.detail}"
    verdict = evaluator.verdict_on(plain, fused)
    if verdict.unjudged and not verdict.failed:
        raise RunError(Cause.NO_RESULT, f"`{verdict.unjudged[0]}` changes its length or its timing")
    return f"with ONNX Runtime's optimisations on, the outputs move by {verdict.harm:.2g}" if verdict.failed else None
