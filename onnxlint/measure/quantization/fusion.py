"""Check that a quantised model computes the same once ONNX Runtime has fused it."""

from onnxlint.compare.comparator import BEYOND_NOISE
from onnxlint.measure.measurement import quantization_measurer
from onnxlint.measure.request import Request
from onnxlint.measure.sample_files import read_samples
from onnxlint.runtime.emulation.cuts import bytes_of, weights_of
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.typecheck.checker import Typing

_LEAST_NOISE = 0.05  # a fused product with float data may quantise that data itself
_MOST_WEIGHT_BYTES = 1 << 30  # the optimiser holds them in memory


def why_fused_otherwise(typing: Typing, request: Request | None) -> str | None:
    """Fused kernels round some steps the other way, which may draw all the model's noise anew, but no more.

    Raises `RunError` if there is nothing to compare.
    """
    if (size := bytes_of(weights_of(typing.program.main.nodes))) > _MOST_WEIGHT_BYTES:
        raise RunError(Cause.LARGE, f"it has {size / 2**20:,.0f} MiB of weights")
    samples = list(read_samples(request, typing.program)) if request else []
    measurer = quantization_measurer(typing, samples, Request(), None)
    trials, floats = measurer.trials, measurer.twin.on_samples(samples, has_angles=False)
    plain = trials.exact(floats.cases)
    measurer.twin.demand_numbers(plain, is_own=False)
    # Generated inputs are often clipped, which is no noise.
    unrounded = trials.exact(floats.cases, measurer.twin.variant._replace(keeps_ranges=True))
    noise = trials.compare(unrounded, plain.outputs).error
    try:
        fused = trials.exact(floats.cases, Variant(is_optimized=True))
    except RunError as error:
        if error.failure.cause not in (Cause.RUN_FAILED, Cause.REFUSED):
            raise
        return f"with ONNX Runtime's optimisations on, it fails: {error.failure.detail}"
    gap = trials.compare(plain, fused.outputs).error
    is_noise = gap <= max(_LEAST_NOISE, BEYOND_NOISE * noise)
    return None if is_noise else f"with ONNX Runtime's optimisations on, the outputs move by {gap:.2g}"
