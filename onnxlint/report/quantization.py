"""How a model is quantised, as lines of its overview."""

from collections import Counter
from collections.abc import Iterator

from onnxlint.facts.idioms.products import Product, products
from onnxlint.facts.idioms.quantizers import Quantizer
from onnxlint.facts.parameters import Parameters
from onnxlint.report.text import plural
from onnxlint.typecheck.checker import Typing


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
