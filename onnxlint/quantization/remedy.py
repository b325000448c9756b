"""The known rewrites that would lessen a loss. Each applies to the whole model, since picking places overfits."""

from collections.abc import Iterator
from functools import partial

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.quantized.pairs import is_droppable
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import Product, bias_scales, products_of
from onnxlint.analysis.facts.quantized.quantizers import LINEAR, channel_axis, float_op, writer_of
from onnxlint.analysis.facts.quantized.weights import QuantizedWeights
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import QUANTIZED
from onnxlint.ops import traits
from onnxlint.precision.rewrites import (
    DropPair,
    FloatActivations,
    Rewrite,
    ScalePerChannel,
    ScalePerToken,
    UseRuntimeOp,
)

_FIRST_OPSET_WITH_AXIS = 13


def per_token(facts: Facts) -> Iterator[ScalePerToken]:
    """The rewrites that give a scale to each token, for each DynamicQuantizeLinear that serves only MatMuls."""
    for node in facts.program.with_op("DynamicQuantizeLinear"):
        readers = _sole_products(node)
        shapes = (facts.parameters.shape(product.weights.integers) for product in readers)
        are_matrices = all(each.node.op == "MatMulInteger" for each in readers) and all(
            len(s or ()) == 2 for s in shapes
        )
        if readers and are_matrices and not _divides_by_own_peak(node.inputs[0]):
            yield ScalePerToken(node, tuple(readers))


def unquantizing(site: Node, facts: Facts) -> Rewrite | None:
    """The rewrite that gives the readers of this quantiser floats, if it quantises data and there is one."""
    if not site.inputs or facts.is_constant(site.inputs[0]):
        return None
    if site.op == "DynamicQuantizeLinear":
        readers = _sole_products(site)
        can_dequantize = all(_has_plain_weights(product, facts.parameters) for product in readers)
        return FloatActivations(site, tuple(readers)) if readers and can_dequantize else None
    writer = writer_of(site.outputs[0])
    return DropPair(writer) if writer and is_droppable(writer, facts.parameters) else None


def _has_plain_weights(product: Product, parameters: Parameters) -> bool:
    """Whether an Integer op's weights are stored, with one float32 scale or with one for each channel of the result."""
    weights = product.weights
    if not all(map(parameters.is_fixed, filter(None, (weights.integers, weights.scale, weights.zero_point)))):
        return False
    assert weights.scale
    shape, of_scale = parameters.shape(weights.integers) or (), parameters.shape(weights.scale) or ()
    after_channels = (1,) * (len(shape) - 2) if float_op(product.node) == "Conv" else ()
    per_channel = (shape[channel_axis(product.node)], *after_channels) if len(shape) > 1 else ()
    return parameters.type_of(weights.scale) == "float32" and of_scale in ((), (1,), per_channel)


def kind_of(site: Node) -> tuple[str, frozenset[str]]:
    """What tells a quantiser's kind: the op before it and the ops after it, which it shares with other layers."""
    integers = site.outputs[0]
    floats = [node.outputs[0] for node, _ in integers.uses if node.op == "DequantizeLinear"]
    data = site.inputs[0]
    source = data.node.inputs[0] if data.node and _divides_by_own_peak(data) else data  # before a scale for each token
    return source.op, frozenset(node.op for value in floats or [integers] for node, _ in value.uses)


def _sole_products(node: Node) -> list[Product]:
    """The Integer ops that a DynamicQuantizeLinear serves. None at all if anything else reads its results."""
    if len(node.outputs) < 3 or not node.inputs:
        return []
    integers, scale, zero_point = node.outputs[:3]
    readers = [product for use in integers.uses if use.slot == 0 for product in products_of(use.node)]
    scalings = [product.weights.scale_at.node for product in readers if product.weights.scale_at]
    are_unscaled = len(scalings) == len(readers) and all(traits.has(each.node.op, "unscaled") for each in readers)
    has_no_other_reader = len(readers) == len(integers.uses) >= len(zero_point.uses)
    return readers if are_unscaled and has_no_other_reader and {use.node for use in scale.uses} == set(scalings) else []


def _divides_by_own_peak(rows: Value) -> bool:
    divisor = rows.node.input(1) if rows.node and rows.op == "Div" else None
    return divisor is not None and divisor.node is not None and divisor.node.inputs[0].op == "ReduceMax"


def can_scale_per_channel(product: Product, parameters: Parameters, matcher: WeightMatcher | None) -> bool:
    """Whether the weights have one scale, floats to be quantised from, and parameters that serve nothing else."""
    weights, source = product.weights, parameters.stored(product.source)
    if source is None or source.tensor is None or tensors.is_bulk_external(source.tensor) or weights.block:
        return False
    has_floats = writer_of(weights.integers) is not None or (
        matcher is not None and matcher.is_rounded(weights.integers)
    )
    rank = len(source.tensor.dims)
    is_plain = (
        rank > 2 if float_op(product.node) == "Conv" else rank == 2 and float_op(product.node) in ("MatMul", "Gemm")
    )
    if not (has_floats and is_plain and parameters.type_of(weights.integers) in QUANTIZED):
        return False
    if len(parameters.numbers(weights.scale) or ()) != 1 or not all(map(parameters.is_fixed, (source, weights.scale))):
        return False
    assert weights.scale_at
    own = [weights.integers, *(weights.scale_at.node.outputs[:1] if weights.scale_at.node is not product.node else ())]
    if bias := product.bias:
        channels, scales = source.tensor.dims[channel_axis(product.node)], bias_scales(product, parameters)
        is_rescalable = parameters.type_of(bias.integers) == "int32" and parameters.shape(bias.integers) == (channels,)
        if not (is_rescalable and parameters.is_fixed(bias.integers) and scales and 0 < scales[0] < float("inf")):
            return False
        own += bias.node.outputs if bias.scale_at else []
    return all(len(value.uses) == 1 for value in own)


def per_channel(
    product: Product, parameters: Parameters, matcher: WeightMatcher | None, dtype: str
) -> Iterator[Rewrite]:
    """The rewrites that give a product's weights a scale for each channel."""
    if matcher and not writer_of(product.weights.integers):
        yield ScalePerChannel(product, partial(matcher.source_floats, product.weights.integers), dtype)
    else:
        yield ScalePerChannel(product, partial(QuantizedWeights(parameters).array, product.source), dtype)
    for quantizer in filter(None, (product.weights, product.bias)):
        node = quantizer.node
        if node.op in LINEAR and not node.proto.domain and node.scope.opsets.get("", 0) < _FIRST_OPSET_WITH_AXIS:
            yield UseRuntimeOp(node)
