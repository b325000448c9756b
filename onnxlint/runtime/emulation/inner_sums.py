"""Kernels that add up in their own 16-bit type, and so overflow or stall where their result would fit.

The emulation computes each op in float32 first. From that result it works out the sum that such a kernel holds,
rounds it, and goes on from there. Those that go wrong step by step are in `stepwise.py`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.runtime.emulation import stepwise
from onnxlint.runtime.emulation.builder import FIRST_OPSET_WITH_SOFTMAX_AXIS, Kernel

_LARGEST_EXPONENT = 80.0  # whose Exp is far past float16's limit, and still within float32's


class InnerSum(NamedTuple):
    """The sum that a kernel accumulates internally, and how its result follows from that sum."""

    total: str  # the largest numbers that the kernel holds on its way
    result_from: Callable[[str], str]  # the node's result, given that total as it is rounded


def _sum_in_mean(kernel: Kernel) -> InnerSum:
    sizes = (kernel.add("Size", name) for name in (kernel.inputs[0], kernel.result))
    count = kernel.add("Div", *(kernel.builder.cast(kernel.graph, size, "float32") for size in sizes))
    return InnerSum(kernel.add("Mul", kernel.result, count), lambda total: kernel.add("Div", total, count))


def _sum_under_root(kernel: Kernel) -> InnerSum:
    return InnerSum(kernel.add("Mul", kernel.result, kernel.result), lambda total: kernel.add("Sqrt", total))


def _sum_in_logarithm(kernel: Kernel) -> InnerSum:
    limit = kernel.scalar(_LARGEST_EXPONENT)
    return InnerSum(kernel.add("Exp", kernel.add("Min", kernel.result, limit)), lambda total: kernel.add("Log", total))


def _softmax_axis(kernel: Kernel) -> int:
    return kernel.node.integer("axis", -1) if kernel.builder.opset >= FIRST_OPSET_WITH_SOFTMAX_AXIS else -1


def weight_count(softmax: Kernel) -> str:
    """Add nodes that give the length of the axis that a Softmax normalises."""
    return softmax.size(softmax.result, _softmax_axis(softmax))


def _sum_in_softmax(kernel: Kernel) -> InnerSum:
    """A Softmax's denominator. Its largest term is 1, so it is the reciprocal of the largest result."""
    largest = kernel.builder.reduce(kernel.graph, "ReduceMax", kernel.result, _softmax_axis(kernel), keepdims=1)
    exact = kernel.add("Reciprocal", largest)
    return InnerSum(exact, lambda total: kernel.add("Mul", kernel.result, kernel.add("Div", exact, total)))


def _sum_of_residual(kernel: Kernel) -> InnerSum:
    """The sum of a skip norm's two inputs. If that is infinite the result is NaN, as is its difference from itself."""
    exact = kernel.add("Add", *kernel.inputs[:2])
    return InnerSum(exact, lambda total: kernel.add("Add", kernel.result, kernel.add("Sub", total, total)))


_INNER_SUMS: dict[str, Callable[[Kernel], InnerSum]] = {
    "ReduceMean": _sum_in_mean,
    "GlobalAveragePool": _sum_in_mean,
    "ReduceL2": _sum_under_root,
    "ReduceLogSum": _sum_in_logarithm,
    "ReduceLogSumExp": _sum_in_logarithm,
    "Softmax": _sum_in_softmax,
    "SkipSimplifiedLayerNormalization": _sum_of_residual,
    "SkipLayerNormalization": _sum_of_residual,
}
_STEPWISE: dict[str, Callable[[Kernel], str]] = {
    "CumSum": stepwise.running_sum,
    "ConvTranspose": stepwise.at_rounded_positions,
}
_PRODUCTS = dict.fromkeys(("MatMul", "Gemm", "Conv"), stepwise.rounded_at_each_term)
# By target. `benchmarks/accuracy/inner_sums.py` holds the WebGPU row against the real provider.
_SUMS_IN_16_BITS = {"ort-webgpu": {*_INNER_SUMS, *_STEPWISE, *_PRODUCTS}, "ort-cuda": {"CumSum"}}
KNOWN_TARGETS = tuple(_SUMS_IN_16_BITS)
OPS_THAT_FAIL_IN_16_BITS = frozenset({*_INNER_SUMS, *_STEPWISE})  # on some target; a product only loses a few digits


def sums_in_16_bits(targets: Iterable[str]) -> frozenset[str]:
    """The ops whose kernels add up or count in 16 bits on one of these targets."""
    return frozenset(op for target in targets for op in _SUMS_IN_16_BITS.get(target, ()))


def counts_positions(op: str) -> bool:
    """Whether the op's 16-bit kernel goes wrong on a long output, and not on large numbers."""
    return _STEPWISE.get(op) is stepwise.at_rounded_positions


def inner_sum(kernel: Kernel) -> InnerSum | None:
    """Add nodes that compute the sum inside the op's kernel. None if it holds no sum besides its result."""
    make = _INNER_SUMS.get(kernel.node.op)
    return make(kernel) if make else None


def in_16_bits(kernel: Kernel) -> str:
    """Add nodes that give the op's first result as a kernel would that sums or counts in 16 bits."""
    if inner := inner_sum(kernel):
        return inner.result_from(kernel.builder.rounded(kernel.graph, inner.total, kernel.half))
    emulate = _STEPWISE.get(kernel.node.op) or _PRODUCTS.get(kernel.node.op)
    return emulate(kernel) if emulate else kernel.result
