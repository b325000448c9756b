"""The known rewrites of a quantised model. A rule decides which applies; `repair/requantize.py` edits."""

from collections.abc import Callable
from typing import Any, NamedTuple

from onnxlint.facts.idioms.products import Product
from onnxlint.facts.idioms.quantizers import Quantizer
from onnxlint.ir.graph import Node, Use


class SetAttribute(NamedTuple):
    node: Node
    name: str
    number: int | None  # None removes it


class UseRuntimeOp(NamedTuple):
    """The node becomes ONNX Runtime's own op of its name, which takes an axis at any opset."""

    node: Node


class Reshape(NamedTuple):
    """This constant input gets another shape. If its size changes, it holds one number throughout."""

    use: Use
    shape: tuple[int, ...]


class ReadAsWritten(NamedTuple):
    """The reader takes the writer's scale, zero point and axis."""

    reader: Quantizer
    writer: Quantizer


class RescaleBias(NamedTuple):
    """The bias takes the scale in which an integer op reads it."""

    product: Product
    keeps_integers: bool  # or else it keeps its real numbers


class StoreAsBytes(NamedTuple):
    """This packed constant input is stored with one number in each byte."""

    use: Use


class MakeUnsigned(NamedTuple):
    """An int8 tensor becomes uint8, 128 higher, and so does the zero point of each of its quantisers."""

    quantizers: tuple[Quantizer, ...]


class DropPair(NamedTuple):
    """A QuantizeLinear goes, with its DequantizeLinear nodes."""

    writer: Quantizer


class ScalePerChannel(NamedTuple):
    """The weights are quantised anew from their source, with one scale for each channel of the result."""

    product: Product
    source: Callable[[], Any]  # reads the float weights as a NumPy array, laid out as the integers are
    dtype: str


class ScalePerToken(NamedTuple):
    """Each row is divided by its peak before this DynamicQuantizeLinear, and the products are multiplied by it."""

    node: Node
    products: tuple[Product, ...]


class FloatActivations(NamedTuple):
    """A DynamicQuantizeLinear goes, and its products compute in float on the same stored integers."""

    node: Node
    products: tuple[Product, ...]


Rewrite = (
    SetAttribute | UseRuntimeOp | Reshape | ReadAsWritten | RescaleBias | StoreAsBytes | MakeUnsigned | DropPair
    | ScalePerChannel | ScalePerToken | FloatActivations
)  # fmt: skip
