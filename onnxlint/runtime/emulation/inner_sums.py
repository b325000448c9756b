"""Emulate kernels that add up in their own 16-bit type, and so overflow or stall though their result would fit.

The emulation computes each op in float32 first. From that result it works out the sum that such a kernel holds, rounds
it, and goes on from there. Those that go wrong step by step are in `stepwise.py`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnxlint.runtime.emulation import stepwise
from onnxlint.runtime.emulation.builder import FIRST_OPSET_WITH_SOFTMAX_AXIS, EmulatedNode

_LARGEST_EXPONENT = 80.0  # whose Exp is far past float16's limit, and still within float32's


class KernelAccumulator(NamedTuple):
    """The sum that an op's kernel accumulates internally, such as the total that ReduceMean then divides.

    `result_from` adds the nodes that compute the op's result from that sum.
    """

    total: str  # the largest numbers that the kernel holds on its way
    result_from: Callable[[str], str]  # the node's result, given that total as it is rounded


def _add_mean_accumulator(kernel: EmulatedNode) -> KernelAccumulator:
    sizes = (kernel.add_node("Size", name) for name in (kernel.inputs[0], kernel.result))
    count = kernel.add_node("Div", *(kernel.builder.add_cast(kernel.graph, size, "float32") for size in sizes))
    return KernelAccumulator(
        kernel.add_node("Mul", kernel.result, count), lambda total: kernel.add_node("Div", total, count)
    )


def _add_l2_norm_accumulator(kernel: EmulatedNode) -> KernelAccumulator:
    return KernelAccumulator(
        kernel.add_node("Mul", kernel.result, kernel.result), lambda total: kernel.add_node("Sqrt", total)
    )


def _add_log_sum_accumulator(kernel: EmulatedNode) -> KernelAccumulator:
    limit = kernel.add_scalar(_LARGEST_EXPONENT)
    return KernelAccumulator(
        kernel.add_node("Exp", kernel.add_node("Min", kernel.result, limit)),
        lambda total: kernel.add_node("Log", total),
    )


def _add_softmax_rows(softmax: EmulatedNode) -> tuple[str, int]:
    """Return a Softmax's result, shaped so that it sums to 1 along a single axis, and that axis.

    Before opset 13 a Softmax takes all axes from `axis` on as one, so a Flatten is added.
    """
    is_old = softmax.builder.opset < FIRST_OPSET_WITH_SOFTMAX_AXIS
    axis = softmax.node.int_attribute("axis", 1 if is_old else -1)
    if is_old and axis != -1:
        return softmax.builder.add_node(softmax.graph, "Flatten", softmax.result, axis=axis), 1
    return softmax.result, axis


def add_softmax_axis_length(softmax: EmulatedNode) -> str:
    """Add nodes that give the number of terms in a Softmax's denominator."""
    return softmax.add_axis_length(*_add_softmax_rows(softmax))


def _add_softmax_accumulator(kernel: EmulatedNode) -> KernelAccumulator:
    """Add nodes that compute a Softmax's denominator, as the reciprocal of its largest result.

    That works because the kernel subtracts the maximum first, which makes the largest term 1.
    """
    rows, axis = _add_softmax_rows(kernel)
    exact = kernel.add_node(
        "Reciprocal", kernel.builder.add_reduction(kernel.graph, "ReduceMax", rows, axis, keepdims=1)
    )

    def add_result_for_denominator(total: str) -> str:
        result = kernel.add_node("Mul", rows, kernel.add_node("Div", exact, total))
        is_flattened = rows != kernel.result
        return kernel.add_node("Reshape", result, kernel.add_node("Shape", kernel.result)) if is_flattened else result

    return KernelAccumulator(exact, add_result_for_denominator)


def _add_skip_layer_norm_accumulator(kernel: EmulatedNode) -> KernelAccumulator:
    """Add nodes for the sum of the input and the skip input of a SkipLayerNormalization.

    If that sum overflows, the emulated result becomes NaN.
    """
    exact = kernel.add_node("Add", *kernel.inputs[:2])
    return KernelAccumulator(
        exact, lambda total: kernel.add_node("Add", kernel.result, kernel.add_node("Sub", total, total))
    )


_INNER_SUMS: dict[str, Callable[[EmulatedNode], KernelAccumulator]] = {
    "ReduceMean": _add_mean_accumulator,
    "GlobalAveragePool": _add_mean_accumulator,
    "ReduceL2": _add_l2_norm_accumulator,
    "ReduceLogSum": _add_log_sum_accumulator,
    "ReduceLogSumExp": _add_log_sum_accumulator,
    "Softmax": _add_softmax_accumulator,
    "SkipSimplifiedLayerNormalization": _add_skip_layer_norm_accumulator,
    "SkipLayerNormalization": _add_skip_layer_norm_accumulator,
}
_STEPWISE: dict[str, Callable[[EmulatedNode], str]] = {
    "CumSum": stepwise.emulate_16_bit_cumsum,
    "ConvTranspose": stepwise.emulate_16_bit_conv_transpose,
}
_PRODUCTS = dict.fromkeys(("MatMul", "Gemm", "Conv"), stepwise.estimate_16_bit_matmul_or_conv)
# By target. `benchmarks/accuracy/inner_sums.py` holds the WebGPU row against the real provider.
_SUMS_IN_16_BITS = {"ort-webgpu": {*_INNER_SUMS, *_STEPWISE, *_PRODUCTS}, "ort-cuda": {"CumSum"}}
KNOWN_TARGETS = tuple(_SUMS_IN_16_BITS)
OPS_THAT_FAIL_IN_16_BITS = frozenset({*_INNER_SUMS, *_STEPWISE})  # on some target; a product only loses a few digits


def ops_summing_in_16_bits(targets: Iterable[str]) -> frozenset[str]:
    """The ops whose kernels keep sums or indices in 16 bits, not float32, on at least one of these targets."""
    return frozenset(op for target in targets for op in _SUMS_IN_16_BITS.get(target, ()))


def computes_indices_in_16_bits(op: str) -> bool:
    """Whether the op's 16-bit kernel computes element indices as 16-bit floats, which fails on long outputs."""
    return _STEPWISE.get(op) is stepwise.emulate_16_bit_conv_transpose


def add_kernel_accumulator(kernel: EmulatedNode) -> KernelAccumulator | None:
    """Add nodes that compute the sum that the op's kernel accumulates internally, and return that sum.

    None for any op that `_INNER_SUMS` does not list, such as one whose only sum is its result.
    """
    make = _INNER_SUMS.get(kernel.node.op)
    return make(kernel) if make else None


def emulate_16_bit_accumulation(kernel: EmulatedNode) -> str:
    """Add nodes that give the op's first result as computed by a kernel that sums or counts in 16 bits."""
    if inner := add_kernel_accumulator(kernel):
        return inner.result_from(kernel.builder.add_rounding_to_type(kernel.graph, inner.total, kernel.half))
    emulate = _STEPWISE.get(kernel.node.op) or _PRODUCTS.get(kernel.node.op)
    return emulate(kernel) if emulate else kernel.result
