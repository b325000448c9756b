"""A model's precision at a glance, as labelled lines for every format to show. No weights are read."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlint.analysis.facts.precision import LayerPrecisions, TooWideLayerGroup, is_marked_as_widened_on_purpose
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp, find_quantized_weight_ops
from onnxlint.analysis.facts.quantized.quantizers import Quantizer
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.graph import Program, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, NAMES
from onnxlint.ops import traits
from onnxlint.report.text import count_with_noun, format_byte_size, sanitize_text

_MAX_NAMES = 3  # of the inputs or outputs of one type
_LONGEST_NAME = 24
_MAX_REGIONS = 5


def precision_overview(typing: TypeCheckResult, expected: str | None = None) -> tuple[tuple[str, str], ...]:
    """Return the (label, text) lines of `--summary`: the types of inputs, outputs, weights and heavy ops.

    Heavy ops are MatMul, Conv and the like. The "wide" lines list those that compute in more bits than the `expected`
    float type, or without one, than the model's narrowest heavy op.
    """
    program = typing.program
    precision = LayerPrecisions(program, typing.facts)
    fed = [value for value in program.main.inputs if not value.stored_type]
    heavy_ops = ", ".join(f"{count:,} in {type_}" for type_, count in precision.layer_counts_by_type().most_common())
    return (
        ("inputs", _describe_values_by_type(typing, fed)),
        ("outputs", _describe_values_by_type(typing, program.main.exit.inputs)),
        ("heavy ops", heavy_ops or "none"),
        *(("quantised", line) for line in quantization_scheme_lines(typing)),
        ("weights", _describe_weight_bytes_by_type(program)),
        ("Casts", f"{len(program.nodes_with_op(*traits.CASTS)):,}"),
        *(("wide", line) for line in _higher_precision_layer_lines(precision, expected)),
    )


def _describe_values_by_type(typing: TypeCheckResult, values: Iterable[Value]) -> str:
    by_type: dict[str, list[str]] = {}
    for value in values:
        by_type.setdefault(value.declared or typing.types.actual_type(value) or "unknown", []).append(value.name)
    return ", ".join(f"{type_} ({_abbreviate_name_list(names)})" for type_, names in by_type.items()) or "none"


def _abbreviate_name_list(names: list[str]) -> str:
    shown = names if len(names) <= _MAX_NAMES else names[:1]
    rest = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(sanitize_text(name, _LONGEST_NAME) for name in shown) + rest


def _describe_weight_bytes_by_type(program: Program) -> str:
    sizes: Counter[str] = Counter()
    # A function's constant is listed for each call, and stored once.
    for tensor in {id(tensor): tensor for tensor, _, _ in program.stored_tensors}.values():
        sizes[NAMES.get(tensor.data_type, "unknown")] += max(tensors.declared_byte_size(tensor), 0)
    return ", ".join(f"{format_byte_size(size)} of {type_}" for type_, size in sizes.most_common() if size) or "none"


def _higher_precision_layer_lines(precision: LayerPrecisions, expected: str | None) -> Iterator[str]:
    narrowest = precision.narrowest_float_type()
    wide = precision.float_layers_not_fitting_in(expected if expected in FLOATS else narrowest) if narrowest else []
    if len(wide) == len(precision.layers):
        return  # the line of heavy ops says it all
    regions = precision.group_layers_by_type_origin(wide)
    yield from map(_describe_higher_precision_layers, regions[:_MAX_REGIONS])
    if rest := regions[_MAX_REGIONS:]:
        layers = sum(len(region.layers) for region in rest)
        yield f"{count_with_noun(layers, 'heavy op')} in {count_with_noun(len(rest), 'more region')}"


def _describe_higher_precision_layers(region: TooWideLayerGroup) -> str:
    by_whom = ", kept wide by onnxlint" if all(map(is_marked_as_widened_on_purpose, region.layers)) else ""
    return f"{count_with_noun(len(region.layers), 'heavy op')} in {region.type} from `{region.origin.name}`{by_whom}"


def quantization_scheme_lines(typing: TypeCheckResult) -> Iterator[str]:
    """One line for each quantisation scheme that the MatMuls, Convs and the like use, the commonest first."""
    parameters = typing.facts.quant_parameter_reader
    counts = Counter(
        _describe_quantization_scheme(product, parameters) for product in find_quantized_weight_ops(typing.program)
    )
    return (f"{count_with_noun(count, 'heavy op')} {scheme}" for scheme, count in counts.most_common())


def _describe_quantization_scheme(product: QuantizedWeightOp, parameters: QuantParameterReader) -> str:
    node, weights, data = product.node, product.weights, product.data
    type_ = (
        f"{node.int_attribute('bits', 4)}-bit"
        if node.op == "MatMulNBits"
        else parameters.type_of(weights.quantized_tensor)
    )
    role = "weights" if parameters.stored(product.weight_source_value) else "data"
    second = f"{type_} {role} {_describe_scale_granularity(weights, parameters)}"
    if data is None:
        first = "dynamic uint8" if node.op.startswith("Dynamic") else "float"
    else:
        is_dynamic = data.quantized_tensor.producer_op == "DynamicQuantizeLinear"
        first = f"{'dynamic' if is_dynamic else 'static'} {parameters.type_of(data.quantized_tensor)}"
    return f"as {'QDQ' if product.is_qdq else node.op}, {first} data, {second}"


def _describe_scale_granularity(quantizer: Quantizer, parameters: QuantParameterReader) -> str:
    if quantizer.block:
        return f"in blocks of {quantizer.block}"
    parameter = quantizer.scale or quantizer.zero_point
    return "per channel" if parameter and parameters.shape(parameter) not in (None, (), (1,)) else "per tensor"
