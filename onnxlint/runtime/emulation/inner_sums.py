"""Kernels that add up in their own 16-bit type, and so overflow or stall where their result would fit.

The emulation computes each op in float32 first. From that result it works out the sum that such a kernel holds,
rounds it, and goes on from there. Those that go wrong step by step have emulations of their own.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.facts.constants import Constants
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import AttributeProto, GraphProto
from onnxlint.runtime.emulation.builder import Builder

_FIRST_OPSET_WITH_SOFTMAX_AXIS = 13  # before it, a Softmax flattens all axes from that one on
_FIRST_OPSET_WITH_RANGE = 11
_LARGEST_EXPONENT = 80.0  # whose Exp is far past float16's limit, and still within float32's


class Kernel(NamedTuple):
    """A node as it was just emitted."""

    builder: Builder
    graph: GraphProto
    node: Node
    inputs: list[str]
    result: str
    half: str
    constants: Constants

    def add(self, op: str, *inputs: str) -> str:
        return self.builder.node(self.graph, op, *inputs)

    def size(self, name: str, axis: int) -> str:
        """Of one axis, as a float."""
        size = self.add("Gather", self.add("Shape", name), self.builder.constant(self.graph, "int64", [axis], []))
        return self.builder.cast(self.graph, size, "float32")


class InnerSum(NamedTuple):
    total: str  # the largest numbers that the kernel holds on its way
    result_from: Callable[[str], str]  # the node's result, given that total as it is rounded


def _of_mean(kernel: Kernel) -> InnerSum:
    sizes = (kernel.add("Size", name) for name in (kernel.inputs[0], kernel.result))
    count = kernel.add("Div", *(kernel.builder.cast(kernel.graph, size, "float32") for size in sizes))
    return InnerSum(kernel.add("Mul", kernel.result, count), lambda total: kernel.add("Div", total, count))


def _of_root(kernel: Kernel) -> InnerSum:
    return InnerSum(kernel.add("Mul", kernel.result, kernel.result), lambda total: kernel.add("Sqrt", total))


def _of_logarithm(kernel: Kernel) -> InnerSum:
    limit = kernel.builder.constant(kernel.graph, "float32", [_LARGEST_EXPONENT], [])
    return InnerSum(kernel.add("Exp", kernel.add("Min", kernel.result, limit)), lambda total: kernel.add("Log", total))


def _softmax_axis(kernel: Kernel) -> int:
    return kernel.node.integer("axis", -1) if kernel.builder.opset >= _FIRST_OPSET_WITH_SOFTMAX_AXIS else -1


def weight_count(softmax: Kernel) -> str:
    """How many weights a Softmax gives to each row."""
    return softmax.size(softmax.result, _softmax_axis(softmax))


def _of_softmax(kernel: Kernel) -> InnerSum:
    """The largest term of its sum is 1, so the largest result is the reciprocal of that sum."""
    largest = kernel.builder.reduce(kernel.graph, "ReduceMax", kernel.result, _softmax_axis(kernel), keepdims=1)
    exact = kernel.add("Reciprocal", largest)
    return InnerSum(exact, lambda total: kernel.add("Mul", kernel.result, kernel.add("Div", exact, total)))


def _of_residual(kernel: Kernel) -> InnerSum:
    """An infinite sum makes the norm NaN, as it makes its own difference."""
    exact = kernel.add("Add", *kernel.inputs[:2])
    return InnerSum(exact, lambda total: kernel.add("Add", kernel.result, kernel.add("Sub", total, total)))


def _running_sum(kernel: Kernel) -> str:
    """A CumSum that rounds after each term, and so stalls once its terms are below half a step."""
    if (number := kernel.constants.number(kernel.node.inputs[-1])) is None:
        return kernel.result
    builder, data, axis = kernel.builder, kernel.inputs[0], int(number)
    step = GraphProto(name=builder.fresh())
    before, term = builder.fresh(), builder.fresh()
    after = builder.rounded(step, builder.node(step, "Add", before, term), kernel.half)
    given = builder.node(step, "Identity", before if kernel.node.integer("exclusive") else after)
    for ports, names in ((step.input, (before, term)), (step.output, (after, given))):
        for name in names:
            ports.add(name=name).type.tensor_type.elem_type = CODES["float32"]
    start = builder.reduce(kernel.graph, "ReduceMax", kernel.add("Sub", data, data), axis, keepdims=0)
    way, result = [kernel.node.integer("reverse")], builder.fresh()
    settings = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    builder.node(
        kernel.graph,
        "Scan",
        start,
        data,
        num_scan_inputs=1,
        scan_input_directions=way,
        scan_output_directions=way,
        **settings,
    )
    kernel.graph.node[-1].attribute.add(name="body", type=AttributeProto.GRAPH, g=step)
    kernel.graph.node[-1].output.append(result)
    return result


def _at_rounded_positions(kernel: Kernel) -> str:
    """A ConvTranspose that works out its positions in 16 bits, and so takes the wrong taps past the first 2,048."""
    builder, graph, result = kernel.builder, kernel.graph, kernel.result
    if builder.opset < _FIRST_OPSET_WITH_RANGE:
        return result

    def scalar(number: float) -> str:
        return builder.constant(graph, "float32", [number], [])

    strides = attribute.ints if (attribute := kernel.node.attribute("strides")) else [1]
    for axis, stride in enumerate(strides, start=-len(strides)):
        # Only multiples of the stride have to be exact, so each factor of two in it, but for one, doubles the reach.
        unit = scalar(max((stride & -stride) // 2, 1))
        size = kernel.size(result, axis)
        positions = kernel.add("Range", scalar(0), size, scalar(1))
        units = kernel.add("Floor", kernel.add("Div", positions, unit))
        slip = kernel.add("Mul", kernel.add("Sub", builder.rounded(graph, units, kernel.half), units), unit)
        taken = kernel.add("Min", kernel.add("Add", positions, slip), kernel.add("Sub", size, scalar(1)))
        result = builder.node(graph, "Gather", result, builder.cast(graph, taken, "int64"), axis=axis)
    return result


def _rounded_at_each_term(kernel: Kernel) -> str:
    """A product whose sum is rounded after each of its n terms, which would take n steps to emulate.

    With terms of both signs those errors are independent, and add up to sqrt(n / 2) times that of the last. On
    whole models that estimate can be twice too large, and it must cause no false alarm. So the result's own rounding
    error is magnified by half of it.
    """
    builder, graph, result = kernel.builder, kernel.graph, kernel.result
    eight, one = (builder.constant(graph, "float32", [number], []) for number in (8, 1))
    factor = kernel.add("Max", kernel.add("Sqrt", kernel.add("Div", _term_count(kernel), eight)), one)
    error = kernel.add("Sub", builder.rounded(graph, result, kernel.half), result)
    return kernel.add("Add", result, kernel.add("Mul", error, factor))


def _term_count(product: Kernel) -> str:
    """How many times each number of the result is added to."""
    node, (data, weights) = product.node, product.inputs[:2]
    if node.op == "Conv":
        size = product.builder.cast(product.graph, product.add("Size", weights), "float32")
        return product.add("Div", size, product.size(weights, 0))
    count = product.size(data, 0 if node.integer("transA") else -1)
    if node.integer("transB"):  # then four terms are taken at a time
        return product.add("Div", count, product.builder.constant(product.graph, "float32", [4], []))
    return count


_INNER_SUMS: dict[str, Callable[[Kernel], InnerSum]] = {
    "ReduceMean": _of_mean,
    "GlobalAveragePool": _of_mean,
    "ReduceL2": _of_root,
    "ReduceLogSum": _of_logarithm,
    "ReduceLogSumExp": _of_logarithm,
    "Softmax": _of_softmax,
    "SkipSimplifiedLayerNormalization": _of_residual,
    "SkipLayerNormalization": _of_residual,
}
_STEPWISE: dict[str, Callable[[Kernel], str]] = {"CumSum": _running_sum, "ConvTranspose": _at_rounded_positions}
_PRODUCTS = dict.fromkeys(("MatMul", "Gemm", "Conv"), _rounded_at_each_term)
# By target. `benchmarks/accuracy/inner_sums.py` holds the WebGPU row against the real provider.
_SUMS_IN_16_BITS = {"ort-webgpu": {*_INNER_SUMS, *_STEPWISE, *_PRODUCTS}, "ort-cuda": {"CumSum"}}


def sums_in_16_bits(targets: Iterable[str]) -> frozenset[str]:
    """The ops whose kernels add up or count in 16 bits on one of these targets."""
    return frozenset(op for target in targets for op in _SUMS_IN_16_BITS.get(target, ()))


def has_inner_sum(op: str) -> bool:
    """Whether the op's kernel can break down in 16 bits on some target. A product's only loses a few digits."""
    return op in _INNER_SUMS or op in _STEPWISE


def counts_positions(op: str) -> bool:
    """Whether it is the size of the op's result, and not its numbers, that such a kernel fails on."""
    return _STEPWISE.get(op) is _at_rounded_positions


def inner_sum(kernel: Kernel) -> InnerSum | None:
    """The sum that the op's kernel holds on some target, if that is not its result."""
    make = _INNER_SUMS.get(kernel.node.op)
    return make(kernel) if make else None


def in_16_bits(kernel: Kernel) -> str:
    """The node's first result, as a kernel gives it that adds up or counts in its own type."""
    if inner := inner_sum(kernel):
        return inner.result_from(kernel.builder.rounded(kernel.graph, inner.total, kernel.half))
    emulate = _STEPWISE.get(kernel.node.op) or _PRODUCTS.get(kernel.node.op)
    return emulate(kernel) if emulate else kernel.result
