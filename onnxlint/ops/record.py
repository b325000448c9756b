"""The fields and traits of an op's record. `catalog.py` has the records, and `signatures.py` the types."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

Trait = Literal[
    # What the op does.
    "moves",  # rearranges its operands' elements, and may add zeros
    "selects",  # gives an operand's number, or a whole number next to it, and so needs no more digits
    "wraps",  # gives all of one operand, with another shape, sign or type
    "copies",  # gives its operand as it is, but for its type
    "fills",  # writes other numbers over some places of a tensor
    "limits",  # gives the least or the largest of its operands
    "sequence",  # puts tensors into a sequence as they are, or takes them out
    "measures",  # reads only its operand's shape or length
    "casts", "control flow", "loops", "compares", "logic", "random", "softmax", "normalizes", "fourier",
    "rounds",  # to whole numbers
    "tests",  # tells whether a number is finite
    "sums",  # adds or subtracts its operands, element by element
    "multiplies",  # multiplies or divides them, element by element
    "totals", "averages",  # along an axis
    "phase",  # takes an angle
    "quantizes",  # rounds floats to a grid that is far coarser than 16 bits
    "quantized",  # gives integers that mean nothing without their scale
    "unscaled",  # gives sums of products of quantised integers, which the graph goes on to scale
    "quantized weights",  # takes floats or indices, and weights in a few bits with scales of their own
    "packs weights",  # takes weights packed into uint8, with 4 bits each unless an attribute says otherwise
    # Where a model spends its time.
    "heavy", "quantized heavy",  # does a layer's main work, as MatMul and Conv do; on floats, or on integers
    "product",  # multiplies two matrices, either of which may be an activation
    "matmul",  # a product over the first input's last axis
    "attention",
    "convolution",  # with channels first, and weights as the second input
    "filters",  # slides a window over sound or images
    "stepwise",  # takes time for each position of a sequence, however little that holds
    "pairs positions",  # takes time for each pair of positions
    # What a rounding error in an operand does. An op with none of the first three needs its operands exact.
    "commutes",  # rounding the operands gives what rounding the result would
    "relative error",  # a relative error stays as small as it is
    "absolute error",  # values may cancel, so only the absolute error stays small
    "decides",  # it can flip the last output, which is a choice
    "steps",  # it can move the result by a whole step
    # What the op does on integers.
    "whole",  # gives what it gives in floats
    "modular",  # wrapping the operands around gives what wrapping the result would
    "divides",  # drops the fraction of a quotient
    "integer",  # gives the same in every integer type that is wide enough
    "never enlarges",  # gives no number that is larger than its operands
    "indexes",  # takes indices as its second input
    # What the op does on large numbers.
    "shrinks",  # can bring one back into range
    "zeroes -inf",  # turns -inf into zero
    "upcast for",  # people cast up on purpose before it
    "float32 only",  # is known to go wrong in 16 bits
    # The result's shape.
    "elementwise", "reduces", "adds or drops axes",
    "may add axes",  # exporters write it to give a vector a new axis
    "keeps rank",  # has the rank of the first operand
    "combines ranks",  # has a rank that follows from those of both operands
    "sized by data",  # depends on the operands' numbers
    "on sizes",  # exporters write it for Python's arithmetic on sizes
    "last axis",  # a stored second input is as long as the first one's last axis
    # In ONNX Runtime. Of an op with neither of the first two, nothing is claimed.
    "float64", "no float64",  # whether it has a float64 kernel
    "mixes floats",  # has kernels for operands of different float types
    "never folded",  # is spared by constant folding, as it is fused with its readers later or may be random
]  # fmt: skip
# What an input that is no data holds, which tells the numbers that it may be fed.
Setting = Literal["zero", "one", "count", "length", "total length", "last position", "shape", "mask", "index"]


class QuantizedInputSlots(NamedTuple):
    """The input slots in which an op takes one quantised tensor's integers, scale and zero point."""

    integers: int | None  # None for the node's result
    scale: int | None
    zero_point: int


class QuantizedOpLayout(NamedTuple):
    """Which inputs of a quantised op hold the integers, scale and zero point of each of its tensors."""

    float_op: str  # does the same on floats
    data: tuple[QuantizedInputSlots, ...] = ()
    weights: tuple[QuantizedInputSlots, ...] = ()
    result: QuantizedInputSlots | None = None
    bias: int | None = None  # an int32 input, whose scale is that of the data times that of the weights
    saturates: bool = False  # on x86 without VNNI, if uint8 data meets int8 weights


class OpRecord:
    """What onnxlint knows of an op besides its signature, such as its traits and the range of its result."""

    def __init__(
        self,
        *traits: Trait,
        transfer: str | None = None,
        bounds: tuple[float, float] | None = None,
        compute: Callable[..., float] | None = None,
        pole: int | None = None,
        rank: int | None = None,
        type_attribute: str | None = None,
        settings: Mapping[int, Setting] = {},
        scales: Mapping[int, str] = {},
        tables: Mapping[int, int] = {},
        float32_inputs: tuple[int, ...] = (),
        on_cpu_from: int | None = None,
        layout: QuantizedOpLayout | None = None,
        qdq_fusion: str | None = None,
        way_out: str | None = None,
    ) -> None:
        self.traits = frozenset(traits)
        self.transfer = transfer  # the name in `transfer.py` of the function that gives the first result's range
        self.bounds = bounds  # of that result, whatever the operands
        self.compute = compute  # the op on single numbers
        self.pole = pole  # the input at whose zero the result is infinite or infinitely steep
        self.rank = rank  # of the result, if it is always the same
        self.type_attribute = type_attribute  # sets the first output's type, where any float will do
        self.settings = settings  # what each input that is no data holds, by slot
        self.scales = scales  # the inputs that the result is scaled by, each with what it is called
        self.tables = tables  # for an input of indices, the input that they point into
        self.float32_inputs = float32_inputs  # coordinates and scales, which need their digits beside 16-bit data
        self.on_cpu_from = on_cpu_from  # an accelerator's kernel reads this input, and all later ones, on the CPU
        self.layout = layout  # of an op on quantised tensors
        self.qdq_fusion = qdq_fusion  # the integer op that ONNX Runtime makes of this one between Q/DQ pairs
        self.way_out = way_out  # for an op that few people write: why an export has it, and how to go without
