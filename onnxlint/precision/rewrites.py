"""The known rewrites of a quantised model, as plain data. A rule chooses one; `repair/requantize.py` applies it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp
from onnxlint.analysis.facts.quantized.quantizers import Quantizer
from onnxlint.ir.graph import Node, Use


class SetAttribute(NamedTuple):
    """Set or remove an integer attribute of a node."""

    node: Node
    name: str
    number: int | None  # None removes it


class UseMicrosoftQdqOp(NamedTuple):
    """Replace a QuantizeLinear or DequantizeLinear by its `com.microsoft` version.

    That version supports per-axis scales at any opset.
    """

    node: Node


class ReshapeConstant(NamedTuple):
    """Give a constant input another shape. Its size may change only if all its elements are equal."""

    use: Use
    shape: tuple[int, ...]


class MatchDequantizerToQuantizer(NamedTuple):
    """Dequantise with the scale, zero point and axis that the tensor was quantised with."""

    reader: Quantizer
    writer: Quantizer


class RescaleBias(NamedTuple):
    """Give a quantised bias the scale that integer kernels assume: the input's scale times the weights'."""

    product: QuantizedWeightOp
    keeps_integers: bool  # or else it keeps its real numbers


class UnpackSubByteConstant(NamedTuple):
    """Store a constant input of 2-bit or 4-bit integers as int8 or uint8."""

    use: Use


class ShiftInt8ToUint8(NamedTuple):
    """Shift an int8 tensor and its zero points by 128, to uint8."""

    quantizers: tuple[Quantizer, ...]


class DropQdqPair(NamedTuple):
    """Remove a Q/DQ pair: a QuantizeLinear and the DequantizeLinear nodes that read it."""

    writer: Quantizer


class ScalePerChannel(NamedTuple):
    """Quantise weights anew from their float source, with one scale for each output channel."""

    product: QuantizedWeightOp
    source: Callable[[], Any]  # reads the float weights as a NumPy array, laid out as the integers are
    dtype: str


class ScalePerToken(NamedTuple):
    """Quantise activations per token, by dividing each row by its largest magnitude first.

    The division goes before the DynamicQuantizeLinear, and the MatMuls' results are multiplied by the same factors.
    """

    node: Node
    products: tuple[QuantizedWeightOp, ...]


class UseFloatActivations(NamedTuple):
    """Remove a DynamicQuantizeLinear, so that the MatMuls or Convs after it compute in float.

    Their weights stay stored as quantised integers.
    """

    node: Node
    products: tuple[QuantizedWeightOp, ...]


Rewrite = (
    SetAttribute | UseMicrosoftQdqOp | ReshapeConstant | MatchDequantizerToQuantizer | RescaleBias
    | UnpackSubByteConstant | ShiftInt8ToUint8 | DropQdqPair | ScalePerChannel | ScalePerToken | UseFloatActivations
)  # fmt: skip
