"""Biases that are out of range, and parameters that ONNX Runtime reads otherwise once it has fused a product."""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.parameters import Parameters, paired
from onnxlint.analysis.facts.quantized.products import Product, bias_scales, fused_op, products
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, channel_axis
from onnxlint.precision.rewrites import RescaleBias
from onnxlint.rules.base import Context, Diagnostic, Fix, rewriting

_STUCK = 2**31 - 128  # the last float32 that fits int32; quantisers keep sound biases below it
_NOTICEABLE = 0.02  # of the largest bias
_LIFTED_SCALE = 1e-7  # what onnxconverter-common makes of every smaller number
_ONLY_FUSED = "a run without graph optimisations does not show it"


def check(context: Context) -> Iterator[Diagnostic]:
    parameters = context.parameters
    for product in products(context.program):
        stuck = list(_stuck_bias(parameters, product, product.bias)) if product.bias else []
        yield from stuck
        if fused := fused_op(product, parameters):
            yield from _misread_axis(parameters, product, fused)
        if product.is_qdq and product.bias and not stuck:
            yield from _misread_bias(parameters, product, product.bias, fused)


def _stuck_bias(parameters: Parameters, product: Product, bias: Quantizer) -> Iterator[Diagnostic]:
    integers = parameters.numbers(bias.integers) if parameters.type_of(bias.integers) == "int32" else None
    if not integers or max(max(integers), -min(integers)) < _STUCK:
        return
    scales = parameters.numbers(bias.scale) or bias_scales(product, parameters) or (1,)
    # A scale that is 0 or not finite has its own finding, if it does harm.
    if stuck := sum(abs(number) >= _STUCK and 0 < abs(scale) < math.inf for number, scale in paired(integers, scales)):
        yield Diagnostic(
            f"the bias `{bias.integers.name}` is stuck at int32's limit in {stuck:,} of {len(integers):,} channels",
            product.node.scope,
            product.node,
            bias.integers,
            no_fix="the real numbers are lost; quantise the model again",
            notes=("tiny weights leave the bias too fine a scale; a current ONNX Runtime's quantiser avoids that",),
            cause="biases stick at the limit of int32",
        )


def _misread_axis(parameters: Parameters, product: Product, fused: str) -> Iterator[Diagnostic]:
    assert product.data is not None
    weights, node = product.weights, product.node
    rank = len(parameters.shape(weights.integers) or ())
    misread = []
    if rank and ((weights.axis or 0) - channel_axis(node)) % rank and _varies(parameters, weights):
        misread.append((weights, f"takes them along axis {channel_axis(node) % rank}"))
    if len(parameters.numbers(product.data.scale) or ()) > 1:
        misread.append((product.data, "takes only one"))
    for quantizer, reading in misread:
        yield Diagnostic(
            f"`{quantizer.tensor.name}` has scales along axis {quantizer.axis}, "
            f"but ONNX Runtime fuses the {node.op} into {fused}, which {reading}",
            node.scope,
            node,
            quantizer.scale,
            no_fix="quantise weights along their output channels, as `per_channel=True` does, and data with one scale",
            notes=(_ONLY_FUSED,),
            aspect="axis",
            cause="scales lie along an axis that ONNX Runtime's fusion does not take",
        )


def _varies(parameters: Parameters, quantizer: Quantizer) -> bool:
    scales = parameters.numbers(quantizer.scale) or (1,)
    return max(scales) - min(scales) > _NOTICEABLE * max(map(abs, scales))


def _misread_bias(parameters: Parameters, product: Product, bias: Quantizer, fused: str | None) -> Iterator[Diagnostic]:
    """A bias in another scale than the product's. Without fusion, that does harm only if a converter has changed it."""
    integers, scales = parameters.numbers(bias.integers), parameters.numbers(bias.scale)
    zero_points, assumed = parameters.zero_points(bias), bias_scales(product, parameters)
    if not (integers and scales and zero_points and assumed) or {len(scales), len(assumed)} - {1, len(integers)}:
        return
    rows = list(paired(integers, zero_points, scales, assumed))
    if not all(0 < abs(scale) < math.inf for scale in (*scales, *assumed)):
        return
    written = [(number - zero_point) * scale for number, zero_point, scale, _ in rows]
    gaps = [abs(number * scale - real) for (number, _, _, scale), real in zip(rows, written, strict=True)]
    steps = parameters.numbers(product.result.scale) if product.result else None
    if max(gaps) <= max(_NOTICEABLE * max(map(abs, written)), *(steps or (0,))):
        return
    _, zero_point, scale, other = rows[gaps.index(max(gaps))]
    has = f"the zero point {zero_point:g}" if zero_point else f"the scale {scale:.3g}"
    fits = all(abs(real / row[-1]) < _STUCK for real, row in zip(written, rows, strict=True))
    was_lifted = math.isclose(scale, _LIFTED_SCALE, rel_tol=0.25) and not zero_point
    if fused is None:
        yield from [_lifted_bias(product, bias, scale, other)] if was_lifted and abs(other) < scale else []
        return
    fix = _bias_fix(parameters, product, bias, was_lifted, fits)
    yield Diagnostic(
        f"the bias `{bias.integers.name}` has {has}, "
        f"but ONNX Runtime fuses the {product.node.op} into {fused}, which assumes {0 if zero_point else other:.3g}",
        product.node.scope,
        product.node,
        bias.integers,
        fix=fix,
        no_fix=None if fix else "it does not fit int32 in that scale; quantise the model again",
        notes=("a bias's scale has to be the data's scale times the weights'", _ONLY_FUSED),
        aspect="fusion",
        cause="biases have another scale than ONNX Runtime's fusion assumes",
    )


def _lifted_bias(product: Product, bias: Quantizer, scale: float, meant: float) -> Diagnostic:
    return Diagnostic(
        f"the bias `{bias.integers.name}` has the scale {scale:.3g}, the least that an fp16 converter writes, "
        f"and so is {scale / meant:.2g} times too large for the data's scale times the weights', {meant:.3g}",
        product.node.scope,
        product.node,
        bias.integers,
        no_fix="float16 cannot hold that scale; convert the model again, with its quantisers kept in float32",
        aspect="fusion",
        cause="an fp16 converter has raised the scales of biases",
    )


def _bias_fix(parameters: Parameters, product: Product, bias: Quantizer, was_lifted: bool, fits: bool) -> Fix | None:
    if len(bias.node.outputs[0].uses) > 1 or not parameters.is_fixed(bias.integers):
        return None
    if was_lifted:
        unsafe = "an fp16 converter seems to have raised the scale to 1e-7, but the file does not prove it"
        return rewriting("give it that scale", RescaleBias(product, keeps_integers=True), unsafe=unsafe)
    return rewriting("store it in that scale", RescaleBias(product, keeps_integers=False)) if fits else None
