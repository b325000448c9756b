"""The known rewrites of a quantised model, as plain data. A rule chooses one; `repair/requantize.py` applies it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from onnxlint.analysis.facts.quantized.products import QuantizedProduct
from onnxlint.analysis.facts.quantized.quantizers import Quantizer
from onnxlint.ir.graph import Node, Use


class SetAttribute(NamedTuple):
    """Set or remove an integer attribute of a node."""

    node: Node
    name: str
    number: int | None  # None removes it


class UseOnnxRuntimeOp(NamedTuple):
    """Replace a node by ONNX Runtime's op of the same name, which takes an axis at any opset."""

    node: Node


class ReshapeConstant(NamedTuple):
    """Give a constant input another shape. If its size changes, it holds one number throughout."""

    use: Use
    shape: tuple[int, ...]


class MatchDequantizerToQuantizer(NamedTuple):
    """Dequantise with the scale, zero point and axis that the tensor was quantised with."""

    reader: Quantizer
    writer: Quantizer


class RescaleBias(NamedTuple):
    """Give a quantised bias the scale that an integer op assumes for it."""

    product: QuantizedProduct
    keeps_integers: bool  # or else it keeps its real numbers


class UnpackToBytes(NamedTuple):
    """Store a packed constant input with one number in each byte."""

    use: Use


class MakeUnsigned(NamedTuple):
    """Shift an int8 tensor and its zero points by 128, to uint8."""

    quantizers: tuple[Quantizer, ...]


class DropQdqPair(NamedTuple):
    """Remove a Q/DQ pair: a QuantizeLinear and the DequantizeLinear nodes that read it."""

    writer: Quantizer


class ScalePerChannel(NamedTuple):
    """Quantise weights anew from their float source, with one scale for each output channel."""

    product: QuantizedProduct
    source: Callable[[], Any]  # reads the float weights as a NumPy array, laid out as the integers are
    dtype: str


class ScalePerToken(NamedTuple):
    """Divide each row by its peak before a DynamicQuantizeLinear, and multiply the products by it afterwards."""

    node: Node
    products: tuple[QuantizedProduct, ...]


class UseFloatActivations(NamedTuple):
    """Remove a DynamicQuantizeLinear, so that its products compute in float on the same stored weights."""

    node: Node
    products: tuple[QuantizedProduct, ...]


Rewrite = (
    SetAttribute | UseOnnxRuntimeOp | ReshapeConstant | MatchDequantizerToQuantizer | RescaleBias | UnpackToBytes
    | MakeUnsigned | DropQdqPair | ScalePerChannel | ScalePerToken | UseFloatActivations
)  # fmt: skip
