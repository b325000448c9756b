"""What can be said of an op's numbers. `catalog.py` says it of each op, and its signature has the types it takes."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

Trait = Literal[
    # What the result is made of.
    "moves",  # elements of the operands, or zeros
    "selects",  # an operand, or a whole number next to it, so it needs no more digits
    "wraps",  # all of one operand, with another shape, sign or type
    "fills",  # a tensor with a stand-in written over some places
    "limits",  # the least or the largest of its operands
    "sequence",  # it puts tensors into a sequence as they are, or takes them out
    "casts", "measures", "control flow", "compares", "logic", "rounds",
    "tests",  # whether a number is finite
    "sums",  # of its operands, element by element
    "totals", "averages",  # along an axis
    "phase", "softmax", "normalizes",
    "random",
    "quantizes",  # floats to a grid that is far coarser than 16 bits
    "quantized",  # integers that mean nothing without their scale
    "unscaled",  # sums of products of quantised integers, which the graph goes on to scale
    "quantized weights",  # it takes floats or indices, and weights in a few bits with scales of their own
    "packs weights",  # into uint8, with 4 bits each unless an attribute says otherwise
    # Where a model does its work.
    "heavy", "quantized heavy",
    "product",  # of two matrices, either of which may be data
    "matmul",  # a product over the first input's last axis
    "attention",
    "convolution",  # with channels first, and weights as the second input
    "filters",  # sound or images
    "stepwise",  # it takes time for each position, however small that is
    "pairs positions",  # it takes time for each pair of them
    # What a rounding error in an operand does. An op with none of the first three needs its operands exact.
    "commutes",  # rounding the operands gives what rounding the result would
    "relative error",  # stays as small as it is
    "absolute error",  # values may cancel
    "decides",  # it can tip over the last output, which is a choice
    "steps",  # it can move the result by a whole step
    # On integers.
    "whole",  # it gives what it gives in floats
    "modular",  # wrapping the operands gives what wrapping the result would
    "divides",  # it rounds
    "integer",  # it gives the same in every integer type that is wide enough
    "never enlarges",
    "indexes",  # its second input holds indices
    # On large numbers.
    "shrinks",  # it can bring one back into range
    "zeroes -inf",
    "upcast for",  # people upcast on purpose before it
    "float32 only",  # 16 bits are known not to do
    # The result's shape.
    "elementwise",
    "keeps rank",  # of the first operand
    "reduces", "adds or drops axes",
    "combines ranks",
    "sized by data",  # the operands' numbers set it
    "on sizes",  # an exporter writes it for Python's arithmetic on sizes
    "last axis",  # a stored second input is as long as the first one's last axis
    # In ONNX Runtime. Of an op with neither of the first two, nothing is claimed.
    "float64", "no float64",
    "mixes floats",  # elsewhere there are kernels only for operands of one float type
    "never folded",  # a later pass fuses it with its readers, or it may be random
]  # fmt: skip
# What an input that is no data holds, which tells the numbers that it may be fed.
Setting = Literal["zero", "one", "count", "length", "total length", "last position", "shape", "mask", "index"]


class Slots(NamedTuple):
    """Places among a node's inputs."""

    integers: int | None  # None for the node's result
    scale: int | None
    zero_point: int


class Layout(NamedTuple):
    """Where an op on quantised tensors keeps the integers, scale and zero point of each."""

    float_op: str  # does the same on floats
    data: tuple[Slots, ...] = ()
    weights: tuple[Slots, ...] = ()
    result: Slots | None = None
    bias: int | None = None  # an int32 input, whose scale is that of the data times that of the weights
    saturates: bool = False  # on x86 without VNNI, if uint8 data meets int8 weights


class Op:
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
        layout: Layout | None = None,
        way_out: str | None = None,
    ) -> None:
        self.traits = frozenset(traits)
        self.transfer = transfer  # the name in `transfer.py` of the function that gives the first result's range
        self.bounds = bounds  # of that result, whatever the operands
        self.compute = compute  # the op on single numbers
        self.pole = pole  # the input at whose zero the result is infinite or infinitely steep
        self.rank = rank  # of the result, if it is always the same
        self.type_attribute = type_attribute  # sets the first output's type, where any float will do
        self.settings = settings  # by input
        self.scales = scales  # the inputs that the result is scaled by, each with what it is called
        self.tables = tables  # for an input of indices, the input that they point into
        self.float32_inputs = float32_inputs  # coordinates and scales, which need their digits beside 16-bit data
        self.on_cpu_from = on_cpu_from  # an accelerator's kernel reads this input, and all later ones, on the CPU
        self.layout = layout
        self.way_out = way_out  # for an op that few people write: why an export has it, and how to go without
