"""Measure a model's error from 16-bit arithmetic, from quantisation, or both, depending on its types."""

from collections.abc import Collection, Sequence

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.plan.sample_files import RawSample, read_samples
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import Measurement
from onnxlint.evaluate.rounding import RoundingCheck
from onnxlint.evaluate.run import RunCounter
from onnxlint.evaluate.twin import UnroundedModelRunner, slice_with_sampled_inputs
from onnxlint.runtime.emulation.inner_sums import ops_summing_in_16_bits
from onnxlint.runtime.failures import RunError


def measure_model(
    typing: TypeCheckResult, request: MeasureRequest, reference: ReferenceModel | None, targets: Collection[str] = ()
) -> Measurement:
    """Run a model to measure how much 16-bit arithmetic and quantisation change its outputs.

    Raises `MeasurementInputError` if a sample does not fit the model's inputs.
    """
    samples, counter = list(read_samples(request, typing.program)), RunCounter(request.progress)
    is_only_quantized = policies.is_quantized_without_16_bit_math(typing)
    policy = (policies.quantization_policy if is_only_quantized else policies.float_rounding_policy)(typing, request)
    kernels = ops_summing_in_16_bits(targets) | request.sums_in_16_bits
    try:
        if is_only_quantized:
            return _measure_quantization(typing, samples, request, reference, targets, counter)
        twin = UnroundedModelRunner(
            Evaluator(typing, slice_with_sampled_inputs(typing, samples), policy, counter, kernels)
        )
        if not is_quantized(typing.program):
            return RoundingCheck(twin, request, reference).run(samples)
        # A reference in floats is far off by design. It then judges the quantisation, and here only gives constants.
        in_floats = reference if reference and not is_quantized(reference.typing.program) else None
        result = RoundingCheck(twin, request, reference, is_baseline=not in_floats).run(samples)
        other = _measure_quantization(typing, samples, request, in_floats, targets, counter)
        return result._replace(quantization=other.quantization, mismatch=other.mismatch or result.mismatch)
    except RunError as error:
        return Measurement(policy.tolerance, tuple(sample.label for sample in samples), not samples, error.failure)


def _measure_quantization(
    typing: TypeCheckResult,
    samples: Sequence[RawSample],
    request: MeasureRequest,
    reference: ReferenceModel | None,
    targets: Collection[str],
    counter: RunCounter,
) -> Measurement:
    from onnxlint.quantization.measuring import QuantizationCheck

    evaluator = Evaluator(
        typing, slice_with_sampled_inputs(typing, samples), policies.quantization_policy(typing, request), counter
    )
    is_for_cpu = not targets or "ort-cpu" in targets
    return QuantizationCheck(evaluator, reference, is_for_cpu=is_for_cpu, wants_headroom=request.wants_headroom).run(
        samples
    )
