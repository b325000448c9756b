"""The known rewrites that would lessen a loss. Each applies to the whole model, since picking places overfits."""

from collections.abc import Iterator
from functools import partial

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.pairs import is_removable_qdq_pair
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import (
    QuantizedProduct,
    expected_bias_scales,
    quantized_products_of_node,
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
    UseOnnxRuntimeOp,
)

_FIRST_OPSET_WITH_AXIS = 13


def per_token_scale_rewrites(facts: ProgramFacts) -> Iterator[ScalePerToken]:
    """The rewrites that give a scale to each token, for each DynamicQuantizeLinear that serves only MatMuls."""
    for node in facts.program.nodes_with_op("DynamicQuantizeLinear"):
        readers = _products_if_only_readers(node)
        shapes = (facts.quant_parameters.shape(product.weights.integer_value) for product in readers)
        are_matrices = all(each.node.op == "MatMulInteger" for each in readers) and all(
            len(s or ()) == 2 for s in shapes
        )
        if readers and are_matrices and not _divides_by_own_peak(node.inputs[0]):
            yield ScalePerToken(node, tuple(readers))


def rewrite_removing_quantizer(site: Node, facts: ProgramFacts) -> Rewrite | None:
    """The rewrite that removes this quantiser so that its readers get floats, if there is one. None for constants."""
    if not site.inputs or facts.is_constant(site.inputs[0]):
        return None
    if site.op == "DynamicQuantizeLinear":
        readers = _products_if_only_readers(site)
        can_dequantize = all(_has_dequantizable_weights(product, facts.quant_parameters) for product in readers)
        return UseFloatActivations(site, tuple(readers)) if readers and can_dequantize else None
    writer = producing_quantizer(site.outputs[0])
    return DropQdqPair(writer) if writer and is_removable_qdq_pair(writer, facts.quant_parameters) else None


def _has_dequantizable_weights(product: QuantizedProduct, parameters: QuantParameterReader) -> bool:
    """Whether an Integer op's weights are stored, with one float32 scale or with one for each channel of the result."""
    weights = product.weights
    if not all(
        map(
            parameters.is_fixed_readable_constant,
            filter(None, (weights.integer_value, weights.scale, weights.zero_point)),
        )
    ):
        return False
    assert weights.scale
    shape, of_scale = parameters.shape(weights.integer_value) or (), parameters.shape(weights.scale) or ()
    after_channels = (1,) * (len(shape) - 2) if equivalent_float_op(product.node) == "Conv" else ()
    per_channel = (shape[weight_output_channel_axis(product.node)], *after_channels) if len(shape) > 1 else ()
    return parameters.type_of(weights.scale) == "float32" and of_scale in ((), (1,), per_channel)


def quantizer_grouping_key(site: Node) -> tuple[str, frozenset[str]]:
    """A key that is equal for the same quantiser in different layers: the op before it and the ops after it."""
    integers = site.outputs[0]
    floats = [node.outputs[0] for node, _ in integers.uses if node.op == "DequantizeLinear"]
    data = site.inputs[0]
    source = data.node.inputs[0] if data.node and _divides_by_own_peak(data) else data  # before a scale for each token
    return source.producer_op, frozenset(node.op for value in floats or [integers] for node, _ in value.uses)


def _products_if_only_readers(node: Node) -> list[QuantizedProduct]:
    """The Integer ops that read a DynamicQuantizeLinear's results; empty if anything else reads them too."""
    if len(node.outputs) < 3 or not node.inputs:
        return []
    integers, scale, zero_point = node.outputs[:3]
    readers = [product for use in integers.uses if use.slot == 0 for product in quantized_products_of_node(use.node)]
    scalings = [product.weights.scale_use.node for product in readers if product.weights.scale_use]
    are_unscaled = len(scalings) == len(readers) and all(traits.has_trait(each.node.op, "unscaled") for each in readers)
    has_no_other_reader = len(readers) == len(integers.uses) >= len(zero_point.uses)
    return readers if are_unscaled and has_no_other_reader and {use.node for use in scale.uses} == set(scalings) else []


def _divides_by_own_peak(rows: Value) -> bool:
    divisor = rows.node.input(1) if rows.node and rows.producer_op == "Div" else None
    return divisor is not None and divisor.node is not None and divisor.node.inputs[0].producer_op == "ReduceMax"


def can_scale_per_channel(
    product: QuantizedProduct, parameters: QuantParameterReader, matcher: WeightMatcher | None
) -> bool:
    """Whether a product's weights can be quantised anew with a scale for each channel.

    They must have a single scale, floats to be quantised from, and parameters that nothing else reads.
    """
    weights, source = product.weights, parameters.stored(product.weight_source_value)
    if (
        source is None
        or source.stored_tensor is None
        or tensors.is_large_external(source.stored_tensor)
        or weights.block
    ):
        return False
    has_floats = producing_quantizer(weights.integer_value) is not None or (
        matcher is not None and matcher.is_rounded_from_source(weights.integer_value)
    )
    rank = len(source.stored_tensor.dims)
    is_plain = (
        rank > 2
        if equivalent_float_op(product.node) == "Conv"
        else rank == 2 and equivalent_float_op(product.node) in ("MatMul", "Gemm")
    )
    if not (has_floats and is_plain and parameters.type_of(weights.integer_value) in QUANTIZED):
        return False
    if len(parameters.read_numbers(weights.scale) or ()) != 1 or not all(
        map(parameters.is_fixed_readable_constant, (source, weights.scale))
    ):
        return False
    assert weights.scale_use
    own = [
        weights.integer_value,
        *(weights.scale_use.node.outputs[:1] if weights.scale_use.node is not product.node else ()),
    ]
    if bias := product.bias:
        channels, scales = (
            source.stored_tensor.dims[weight_output_channel_axis(product.node)],
            expected_bias_scales(product, parameters),
        )
        is_rescalable = parameters.type_of(bias.integer_value) == "int32" and parameters.shape(bias.integer_value) == (
            channels,
        )
        if not (
            is_rescalable
            and parameters.is_fixed_readable_constant(bias.integer_value)
            and scales
            and 0 < scales[0] < float("inf")
        ):
            return False
        own += bias.node.outputs if bias.scale_use else []
    return all(len(value.uses) == 1 for value in own)


def per_channel_scale_rewrites(
    product: QuantizedProduct, parameters: QuantParameterReader, matcher: WeightMatcher | None, dtype: str
) -> Iterator[Rewrite]:
    """The rewrites that give a product's weights a scale for each channel."""
    if matcher and not producing_quantizer(product.weights.integer_value):
        yield ScalePerChannel(product, partial(matcher.source_floats, product.weights.integer_value), dtype)
    else:
        yield ScalePerChannel(
            product, partial(QuantizedWeightReader(parameters).read_array, product.weight_source_value), dtype
        )
    for quantizer in filter(None, (product.weights, product.bias)):
        node = quantizer.node
        if node.op in QDQ_OPS and not node.proto.domain and node.scope.opsets.get("", 0) < _FIRST_OPSET_WITH_AXIS:
            yield UseOnnxRuntimeOp(node)
