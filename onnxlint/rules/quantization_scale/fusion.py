"""Find biases that overflow int32, and scales that ONNX Runtime reads differently once it fuses a quantised op."""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader, zip_broadcasting
from onnxlint.analysis.facts.quantized.products import (
    QuantizedWeightOp,
    expected_bias_scales,
    find_quantized_weight_ops,
    ort_fused_integer_op,
)
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, weight_output_channel_axis
from onnxlint.precision.rewrites import RescaleBias
from onnxlint.rules.base import Context, Diagnostic, Fix, quantizer_rewrite_fix

_SATURATED_INT32 = 2**31 - 128  # the last float32 that fits int32; quantisers keep sound biases below it
_NOTICEABLE_SHARE = 0.02  # of the largest bias
_CONVERTER_MIN_SCALE = 1e-7  # what onnxconverter-common makes of every smaller number
_ONLY_WHEN_FUSED_NOTE = "a run without graph optimisations does not show it"


def check_biases_and_fused_op_scales(context: Context) -> Iterator[Diagnostic]:
    parameters = context.quantization_parameters
    for product in find_quantized_weight_ops(context.program):
        stuck = list(_check_saturated_bias(parameters, product, product.bias)) if product.bias else []
        yield from stuck
        if fused := ort_fused_integer_op(product, parameters):
            yield from _check_scale_axis_of_fused_op(parameters, product, fused)
        if product.is_qdq and product.bias and not stuck:
            yield from _check_bias_scale(parameters, product, product.bias, fused)


def _check_saturated_bias(
    parameters: QuantParameterReader, product: QuantizedWeightOp, bias: Quantizer
) -> Iterator[Diagnostic]:
    integers = (
        parameters.read_numbers(bias.quantized_tensor) if parameters.type_of(bias.quantized_tensor) == "int32" else None
    )
    if not integers or max(max(integers), -min(integers)) < _SATURATED_INT32:
        return
    scales = parameters.read_numbers(bias.scale) or expected_bias_scales(product, parameters) or (1,)
    # A scale that is 0 or not finite has its own finding, if it does harm.
    stuck = sum(
        abs(number) >= _SATURATED_INT32 and 0 < abs(scale) < math.inf
        for number, scale in zip_broadcasting(integers, scales)
    )
    if stuck:
        name = bias.quantized_tensor.name
        yield Diagnostic(
            f"the bias `{name}` is stuck at int32's limit in {stuck:,} of {len(integers):,} channels",
            product.node.scope,
            product.node,
            bias.quantized_tensor,
            no_fix="the real numbers are lost; quantise the model again",
            notes=("tiny weights leave the bias too fine a scale; a current ONNX Runtime's quantiser avoids that",),
            cause="biases stick at the limit of int32",
        )


def _check_scale_axis_of_fused_op(
    parameters: QuantParameterReader, product: QuantizedWeightOp, fused: str
) -> Iterator[Diagnostic]:
    assert product.data is not None
    weights, node = product.weights, product.node
    rank = len(parameters.shape(weights.quantized_tensor) or ())
    misread = []
    if (
        rank
        and ((weights.axis or 0) - weight_output_channel_axis(node)) % rank
        and _has_varying_scales(parameters, weights)
    ):
        misread.append((weights, f"takes them along axis {weight_output_channel_axis(node) % rank}"))
    if len(parameters.read_numbers(product.data.scale) or ()) > 1:
        misread.append((product.data, "takes only one"))
    for quantizer, reading in misread:
        yield Diagnostic(
            f"`{quantizer.float_input_or_integers.name}` has scales along axis {quantizer.axis}, "
            f"but ONNX Runtime fuses the {node.op} into {fused}, which {reading}",
            node.scope,
            node,
            quantizer.scale,
            no_fix="quantise weights along their output channels, as `per_channel=True` does, and data with one scale",
            notes=(_ONLY_WHEN_FUSED_NOTE,),
            aspect="axis",
            cause="scales lie along an axis that ONNX Runtime's fusion does not take",
        )


def _has_varying_scales(parameters: QuantParameterReader, quantizer: Quantizer) -> bool:
    scales = parameters.read_numbers(quantizer.scale) or (1,)
    return max(scales) - min(scales) > _NOTICEABLE_SHARE * max(map(abs, scales))


def _check_bias_scale(
    parameters: QuantParameterReader, product: QuantizedWeightOp, bias: Quantizer, fused: str | None
) -> Iterator[Diagnostic]:
    """Report a bias whose scale or zero point differs enough from what ONNX Runtime assumes to change results.

    When it fuses the op into the integer op `fused`, it assumes a zero point of 0, and the input's scale times the
    weight scale. If `fused` is None, only a scale that an fp16 converter has raised is reported.
    """
    integers, scales = parameters.read_numbers(bias.quantized_tensor), parameters.read_numbers(bias.scale)
    zero_points, assumed = parameters.zero_points(bias), expected_bias_scales(product, parameters)
    if not (integers and scales and zero_points and assumed) or {len(scales), len(assumed)} - {1, len(integers)}:
        return
    rows = list(zip_broadcasting(integers, zero_points, scales, assumed))
    if not all(0 < abs(scale) < math.inf for scale in (*scales, *assumed)):
        return
    written = [(number - zero_point) * scale for number, zero_point, scale, _ in rows]
    gaps = [abs(number * scale - real) for (number, _, _, scale), real in zip(rows, written, strict=True)]
    steps = parameters.read_numbers(product.result.scale) if product.result else None
    if max(gaps) <= max(_NOTICEABLE_SHARE * max(map(abs, written)), *(steps or (0,))):
        return
    _, zero_point, scale, other = rows[gaps.index(max(gaps))]
    has = f"the zero point {zero_point:g}" if zero_point else f"the scale {scale:.3g}"
    fits = all(abs(real / row[-1]) < _SATURATED_INT32 for real, row in zip(written, rows, strict=True))
    was_lifted = math.isclose(scale, _CONVERTER_MIN_SCALE, rel_tol=0.25) and not zero_point
    if fused is None:
        yield from (
            [_bias_scale_raised_diagnostic(product, bias, scale, other)] if was_lifted and abs(other) < scale else []
        )
        return
    fix = _rescale_bias_fix(parameters, product, bias, was_lifted, fits)
    yield Diagnostic(
        f"the bias `{bias.quantized_tensor.name}` has {has}, "
        f"but ONNX Runtime fuses the {product.node.op} into {fused}, which assumes {0 if zero_point else other:.3g}",
        product.node.scope,
        product.node,
        bias.quantized_tensor,
        fix=fix,
        no_fix=None if fix else "it does not fit int32 in that scale; quantise the model again",
        notes=("a bias's scale has to be the data's scale times the weights'", _ONLY_WHEN_FUSED_NOTE),
        aspect="fusion",
        cause="biases have another scale than ONNX Runtime's fusion assumes",
    )


def _bias_scale_raised_diagnostic(
    product: QuantizedWeightOp, bias: Quantizer, scale: float, meant: float
) -> Diagnostic:
    return Diagnostic(
        f"the bias `{bias.quantized_tensor.name}` has the scale {scale:.3g}, the least that an fp16 converter writes, "
        f"and so is {scale / meant:.2g} times too large for the data's scale times the weights', {meant:.3g}",
        product.node.scope,
        product.node,
        bias.quantized_tensor,
        no_fix="float16 cannot hold that scale; convert the model again, with its quantisers kept in float32",
        aspect="fusion",
        cause="an fp16 converter has raised the scales of biases",
    )


def _rescale_bias_fix(
    parameters: QuantParameterReader, product: QuantizedWeightOp, bias: Quantizer, was_lifted: bool, fits: bool
) -> Fix | None:
    if len(bias.node.outputs[0].uses) > 1 or not parameters.is_constant_safe_for_rewrites(bias.quantized_tensor):
        return None
    if was_lifted:
        unsafe = "an fp16 converter seems to have raised the scale to 1e-7, but the file does not prove it"
        return quantizer_rewrite_fix("give it that scale", RescaleBias(product, keeps_integers=True), unsafe=unsafe)
    return quantizer_rewrite_fix("store it in that scale", RescaleBias(product, keeps_integers=False)) if fits else None
