"""The known rewrites that would lessen a loss. Each applies to the whole model, since picking places overfits."""

from collections.abc import Iterator
from functools import partial

from onnxlint.facts.facts import Facts
from onnxlint.facts.idioms.products import Product, bias_scales, products_of
from onnxlint.facts.idioms.quantizers import LINEAR, channel_axis, float_op, writer_of
from onnxlint.facts.parameters import Parameters
from onnxlint.facts.weights import QuantizedWeights
from onnxlint.ir.graph import Value
from onnxlint.measure.quantization.sources import Sources
from onnxlint.model import tensors
from onnxlint.model.dtypes import QUANTIZED
from onnxlint.precision.rewrites import Rewrite, ScalePerChannel, ScalePerToken, UseRuntimeOp

_FIRST_OPSET_WITH_AXIS = 13


def per_token(facts: Facts) -> Iterator[ScalePerToken]:
    """For each DynamicQuantizeLinear that serves only products with a matrix of weights."""
    for node in facts.program.with_op("DynamicQuantizeLinear"):
        if len(node.outputs) < 3 or not node.inputs or _divides_by_own_peak(node.inputs[0]):
            continue
        integers, scale, zero_point = node.outputs[:3]
        readers = [product for use in integers.uses if use.slot == 0 for product in products_of(use.node)]
        scalings = {product.weights.scale_at.node for product in readers if product.weights.scale_at}
        is_plain = all(
            product.node.op == "MatMulInteger"
            and product.weights.scale_at
            and len(facts.parameters.shape(product.weights.integers) or ()) == 2
            for product in readers
        )
        has_no_other_reader = len(readers) == len(integers.uses) >= len(zero_point.uses)
        if readers and is_plain and has_no_other_reader and {use.node for use in scale.uses} == scalings:
            yield ScalePerToken(node, tuple(readers))


def _divides_by_own_peak(rows: Value) -> bool:
    divisor = rows.node.input(1) if rows.node and rows.op == "Div" else None
    return divisor is not None and divisor.node is not None and divisor.node.inputs[0].op == "ReduceMax"


def can_scale_per_channel(product: Product, parameters: Parameters, sources: Sources | None) -> bool:
    """Whether the weights have one scale, floats to be quantised from, and parameters that serve nothing else."""
    weights, source = product.weights, parameters.stored(product.source)
    if source is None or source.tensor is None or tensors.is_bulk_external(source.tensor) or weights.block:
        return False
    has_floats = writer_of(weights.integers) is not None or (sources is not None and weights.integers in sources.found)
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


def per_channel(product: Product, parameters: Parameters, sources: Sources | None, dtype: str) -> Iterator[Rewrite]:
    if sources and product.weights.integers in sources.found:
        yield ScalePerChannel(product, partial(sources.floats, product.weights.integers), dtype)
    else:
        yield ScalePerChannel(product, partial(QuantizedWeights(parameters).array, product.source), dtype)
    for quantizer in filter(None, (product.weights, product.bias)):
        node = quantizer.node
        if node.op in LINEAR and not node.proto.domain and node.scope.opsets.get("", 0) < _FIRST_OPSET_WITH_AXIS:
            yield UseRuntimeOp(node)
