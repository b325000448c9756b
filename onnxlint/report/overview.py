"""A model's precision at a glance, as labelled lines for every format to show. No weights are read."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlint.analysis.facts.precision import Precision, WideRegion, is_kept_wide
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import Product, products
from onnxlint.analysis.facts.quantized.quantizers import Quantizer
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.graph import Program, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, NAMES
from onnxlint.ops import traits
from onnxlint.report.text import plain, plural, size_text

_MOST_NAMES = 3  # of the inputs or outputs of one type
_LONGEST_NAME = 24
_MOST_REGIONS = 5


def overview(typing: Typing, expected: str | None = None) -> tuple[tuple[str, str], ...]:
    """The lines of `--summary`: the types of a model's inputs, outputs, heavy ops and weights.

    Unless a type is expected, a region is wide if other heavy ops compute in a narrower float.
    """
    program = typing.program
    precision = Precision(program, typing.facts)
    fed = [value for value in program.main.inputs if not value.stored_type]
    heavy_ops = ", ".join(f"{count:,} in {type_}" for type_, count in precision.counts().most_common())
    return (
        ("inputs", _ports(typing, fed)),
        ("outputs", _ports(typing, program.main.exit.inputs)),
        ("heavy ops", heavy_ops or "none"),
        *(("quantised", line) for line in schemes(typing)),
        ("weights", _weights(program)),
        ("Casts", f"{len(program.with_op(*traits.CASTS)):,}"),
        *(("wide", line) for line in _wide_regions(precision, expected)),
    )


def _ports(typing: Typing, values: Iterable[Value]) -> str:
    by_type: dict[str, list[str]] = {}
    for value in values:
        by_type.setdefault(value.declared or typing.types.actual(value) or "unknown", []).append(value.name)
    return ", ".join(f"{type_} ({_some(names)})" for type_, names in by_type.items()) or "none"


def _some(names: list[str]) -> str:
    shown = names if len(names) <= _MOST_NAMES else names[:1]
    rest = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(plain(name, _LONGEST_NAME) for name in shown) + rest


def _weights(program: Program) -> str:
    sizes: Counter[str] = Counter()
    # A function's constant is listed for each call, and stored once.
    for tensor in {id(tensor): tensor for tensor, _, _ in program.stored}.values():
        sizes[NAMES.get(tensor.data_type, "unknown")] += max(tensors.byte_size(tensor), 0)
    return ", ".join(f"{size_text(size)} of {type_}" for type_, size in sizes.most_common() if size) or "none"


def _wide_regions(precision: Precision, expected: str | None) -> Iterator[str]:
    narrowest = precision.narrowest_float()
    wide = precision.wider_than(expected if expected in FLOATS else narrowest) if narrowest else []
    if len(wide) == len(precision.layers):
        return  # the line of heavy ops says it all
    regions = precision.regions(wide)
    yield from map(_region, regions[:_MOST_REGIONS])
    if rest := regions[_MOST_REGIONS:]:
        layers = sum(len(region.layers) for region in rest)
        yield f"{plural(layers, 'heavy op')} in {plural(len(rest), 'more region')}"


def _region(region: WideRegion) -> str:
    by_whom = ", kept wide by onnxlint" if all(map(is_kept_wide, region.layers)) else ""
    return f"{plural(len(region.layers), 'heavy op')} in {region.type} from `{region.origin.name}`{by_whom}"


def schemes(typing: Typing) -> Iterator[str]:
    """One line for each way in which heavy ops are quantised, the commonest first."""
    parameters = typing.facts.parameters
    counts = Counter(_scheme(product, parameters) for product in products(typing.program))
    return (f"{plural(count, 'heavy op')} {scheme}" for scheme, count in counts.most_common())


def _scheme(product: Product, parameters: Parameters) -> str:
    node, weights, data = product.node, product.weights, product.data
    type_ = f"{node.integer('bits', 4)}-bit" if node.op == "MatMulNBits" else parameters.type_of(weights.integers)
    second = f"{type_} {'weights' if parameters.stored(product.source) else 'data'} {_extent(weights, parameters)}"
    if data is None:
        first = "dynamic uint8" if node.op.startswith("Dynamic") else "float"
    else:
        is_dynamic = data.integers.op == "DynamicQuantizeLinear"
        first = f"{'dynamic' if is_dynamic else 'static'} {parameters.type_of(data.integers)}"
    return f"as {'QDQ' if product.is_qdq else node.op}, {first} data, {second}"


def _extent(quantizer: Quantizer, parameters: Parameters) -> str:
    if quantizer.block:
        return f"in blocks of {quantizer.block}"
    parameter = quantizer.scale or quantizer.zero_point
    return "per channel" if parameter and parameters.shape(parameter) not in (None, (), (1,)) else "per tensor"
