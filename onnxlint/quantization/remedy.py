"""The known rewrites that would lessen a loss. Each applies to the whole model, since picking places overfits."""

from collections.abc import Iterator
from functools import partial

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.pairs import is_removable_qdq_pair
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import (
    QuantizedWeightOp,
    expected_bias_scales,
    quantized_weight_ops_of_node,
)
from onnxlint.analysis.facts.quantized.quantizers import (
    QDQ_OPS,
    equivalent_float_op,
    producing_quantizer,
    weight_output_channel_axis,
)
from onnxlint.analysis.facts.quantized.weights import QuantizedWeightReader
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.graph import Node, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import QUANTIZED
from onnxlint.ops import traits
from onnxlint.precision.rewrites import (
    DropQdqPair,
    Rewrite,
    ScalePerChannel,
    ScalePerToken,
    UseFloatActivations,
    UseMicrosoftQdqOp,
)

_FIRST_OPSET_WITH_AXIS = 13


def per_token_scale_rewrites(facts: ProgramFacts) -> Iterator[ScalePerToken]:
    """Yield a rewrite to per-token scales for each DynamicQuantizeLinear that feeds only MatMulIntegers.

    Their weights must be matrices, and the input must not be scaled per token already.
    """
    for node in facts.program.nodes_with_op("DynamicQuantizeLinear"):
        readers = _integer_ops_if_sole_readers(node)
        shapes = (facts.quant_parameter_reader.shape(product.weights.quantized_tensor) for product in readers)
        are_matrices = all(each.node.op == "MatMulInteger" for each in readers) and all(
            len(s or ()) == 2 for s in shapes
        )
        if readers and are_matrices and not _is_already_scaled_per_token(node.inputs[0]):
            yield ScalePerToken(node, tuple(readers))


def rewrite_removing_quantizer(site: Node, facts: ProgramFacts) -> Rewrite | None:
    """The rewrite that removes this quantiser, so that its readers get floats.

    None if it quantises a constant, or if no rewrite applies.
    """
    if not site.inputs or facts.is_constant(site.inputs[0]):
        return None
    if site.op == "DynamicQuantizeLinear":
        readers = _integer_ops_if_sole_readers(site)
        can_dequantize = all(_has_dequantizable_weights(product, facts.quant_parameter_reader) for product in readers)
        return UseFloatActivations(site, tuple(readers)) if readers and can_dequantize else None
    writer = producing_quantizer(site.outputs[0])
    return DropQdqPair(writer) if writer and is_removable_qdq_pair(writer, facts.quant_parameter_reader) else None


def _has_dequantizable_weights(product: QuantizedWeightOp, parameters: QuantParameterReader) -> bool:
    """Whether a MatMulInteger's or ConvInteger's weights suit a DequantizeLinear.

    They must be constant, and have either a single float32 scale or one for each output channel.
    """
    weights = product.weights
    if not all(
        map(
            parameters.is_constant_safe_for_rewrites,
            filter(None, (weights.quantized_tensor, weights.scale, weights.zero_point)),
        )
    ):
        return False
    assert weights.scale
    shape, of_scale = parameters.shape(weights.quantized_tensor) or (), parameters.shape(weights.scale) or ()
    after_channels = (1,) * (len(shape) - 2) if equivalent_float_op(product.node) == "Conv" else ()
    per_channel = (shape[weight_output_channel_axis(product.node)], *after_channels) if len(shape) > 1 else ()
    return parameters.type_of(weights.scale) == "float32" and of_scale in ((), (1,), per_channel)


def quantizer_grouping_key(site: Node) -> tuple[str, frozenset[str]]:
    """A key that is equal for the same quantiser in different layers: the op before it and the ops after it."""
    integers = site.outputs[0]
    floats = [node.outputs[0] for node, _ in integers.uses if node.op == "DequantizeLinear"]
    data = site.inputs[0]
    # Look at what comes before a scale for each token.
    source = data.node.inputs[0] if data.node and _is_already_scaled_per_token(data) else data
    return source.producer_op, frozenset(node.op for value in floats or [integers] for node, _ in value.uses)


def _integer_ops_if_sole_readers(node: Node) -> list[QuantizedWeightOp]:
    """The MatMulInteger and ConvInteger ops that read a DynamicQuantizeLinear; empty if anything else does."""
    if len(node.outputs) < 3 or not node.inputs:
        return []
    integers, scale, zero_point = node.outputs[:3]
    readers = [product for use in integers.uses if use.slot == 0 for product in quantized_weight_ops_of_node(use.node)]
    scalings = [product.weights.scale_use.node for product in readers if product.weights.scale_use]
    are_unscaled = len(scalings) == len(readers) and all(traits.has_trait(each.node.op, "unscaled") for each in readers)
    has_no_other_reader = len(readers) == len(integers.uses) >= len(zero_point.uses)
    return readers if are_unscaled and has_no_other_reader and {use.node for use in scale.uses} == set(scalings) else []


def _is_already_scaled_per_token(rows: Value) -> bool:
    divisor = rows.node.input(1) if rows.node and rows.producer_op == "Div" else None
    return divisor is not None and divisor.node is not None and divisor.node.inputs[0].producer_op == "ReduceMax"


def can_scale_per_channel(
    product: QuantizedWeightOp, parameters: QuantParameterReader, matcher: WeightMatcher | None
) -> bool:
    """Whether a quantised MatMul's or Conv's weights can be quantised again with a scale for each channel.

    They must have a single scale now, their original floats must be available, and no other node may read them.
    """
    weights, source = product.weights, parameters.stored(product.weight_source_value)
    if (
        source is None
        or source.stored_tensor is None
        or tensors.is_large_external(source.stored_tensor)
        or weights.block
    ):
        return False
    has_floats = producing_quantizer(weights.quantized_tensor) is not None or (
        matcher is not None and matcher.is_rounded_from_source(weights.quantized_tensor)
    )
    rank = len(source.stored_tensor.dims)
    is_plain = (
        rank > 2
        if equivalent_float_op(product.node) == "Conv"
        else rank == 2 and equivalent_float_op(product.node) in ("MatMul", "Gemm")
    )
    if not (has_floats and is_plain and parameters.type_of(weights.quantized_tensor) in QUANTIZED):
        return False
    if len(parameters.read_numbers(weights.scale) or ()) != 1:
        return False
    if not all(map(parameters.is_constant_safe_for_rewrites, (source, weights.scale))):
        return False
    assert weights.scale_use
    own = [
        weights.quantized_tensor,
        *(weights.scale_use.node.outputs[:1] if weights.scale_use.node is not product.node else ()),
    ]
    if bias := product.bias:
        channels = source.stored_tensor.dims[weight_output_channel_axis(product.node)]
        scales = expected_bias_scales(product, parameters)
        is_int32 = parameters.type_of(bias.quantized_tensor) == "int32"
        is_rescalable = is_int32 and parameters.shape(bias.quantized_tensor) == (channels,)
        if not (
            is_rescalable
            and parameters.is_constant_safe_for_rewrites(bias.quantized_tensor)
            and scales
            and 0 < scales[0] < float("inf")
        ):
            return False
        own += bias.node.outputs if bias.scale_use else []
    return all(len(value.uses) == 1 for value in own)


def per_channel_scale_rewrites(
    product: QuantizedWeightOp, parameters: QuantParameterReader, matcher: WeightMatcher | None, dtype: str
) -> Iterator[Rewrite]:
    """Yield the rewrites that give a quantised MatMul's or Conv's weights a scale for each channel."""
    if matcher and not producing_quantizer(product.weights.quantized_tensor):
        yield ScalePerChannel(product, partial(matcher.floats_before_rounding, product.weights.quantized_tensor), dtype)
    else:
        yield ScalePerChannel(
            product, partial(QuantizedWeightReader(parameters).read_array, product.weight_source_value), dtype
        )
    for quantizer in filter(None, (product.weights, product.bias)):
        node = quantizer.node
        if node.op in QDQ_OPS and not node.proto.domain and node.scope.opsets.get("", 0) < _FIRST_OPSET_WITH_AXIS:
            yield UseMicrosoftQdqOp(node)
