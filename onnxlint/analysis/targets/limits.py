"""The cases that ONNX Runtime's kernels do not support, although their registered types allow them.

No runtime lists these, so they are written here. `tests/targets/test_limits.py` puts each to the real runtime.
"""

from collections.abc import Collection
from typing import NamedTuple

from onnxlint.analysis.targets.conditions import (
    CUBIC,
    PLAIN_CUBIC,
    UNEVEN_PADS,
    NodeCondition,
    attribute_one_of_condition,
    attribute_present_condition,
    input_present_condition,
    nonzero_attribute_condition,
    output_present_condition,
    zero_attribute_condition,
)
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.instances import TypedOpInstance
from onnxlint.model.dtypes import HALVES, INTS


class KernelLimitation(NamedTuple):
    """A case that a kernel does not support, and whether the node then falls back to the CPU or is refused."""

    where: NodePlacement
    condition: NodeCondition | None = None
    types: Collection[str] | None = None  # of the first input; None is any

    def applies(self, instance: TypedOpInstance) -> bool:
        has_type = self.types is None or any(type_ in self.types for type_ in instance.inputs[:1])
        return has_type and (self.condition is None or self.condition.name in instance.conditions)


Limits = dict[str, list[KernelLimitation]]  # by op; the first that applies counts

_AT_LOAD, _AT_RUN, _FALLBACK = NodePlacement.REFUSED_AT_LOAD, NodePlacement.REFUSED_AT_RUN, NodePlacement.FALLBACK
_BATCH_FIRST = KernelLimitation(_AT_LOAD, nonzero_attribute_condition("layout"))
_CLIPPED = KernelLimitation(_FALLBACK, attribute_present_condition("clip"))
_ARITHMETIC = attribute_one_of_condition("reduction", "add", "mul")
_EXTREME = attribute_one_of_condition("reduction", "max", "min")
_MEAN_REDUCTION = KernelLimitation(_AT_LOAD, attribute_one_of_condition("reduction", "mean"))

CPU_LIMITS: Limits = {
    "GRU": [_BATCH_FIRST, KernelLimitation(_AT_RUN, types=["float64"])],
    "LSTM": [_BATCH_FIRST, KernelLimitation(_AT_RUN, types=["float64"])],
    "RNN": [_BATCH_FIRST],
    "Resize": [KernelLimitation(_AT_RUN, PLAIN_CUBIC, INTS)],
    "ScatterElements": [
        KernelLimitation(_AT_RUN, _ARITHMETIC, HALVES),
        KernelLimitation(_AT_RUN, _EXTREME, ["bfloat16", "bool"]),
    ],
    "ScatterND": [
        KernelLimitation(_AT_RUN, _ARITHMETIC, HALVES),
        KernelLimitation(_AT_RUN, _EXTREME, HALVES | {"bool"}),
    ],
}
_CUDA_LIMITS: Limits = {
    "ArgMax": [KernelLimitation(_FALLBACK, nonzero_attribute_condition("select_last_index"))],
    "ArgMin": [KernelLimitation(_FALLBACK, nonzero_attribute_condition("select_last_index"))],
    "BatchNormalization": [KernelLimitation(_AT_LOAD, nonzero_attribute_condition("training_mode"))],
    "ConvTranspose": [
        KernelLimitation(_FALLBACK, attribute_one_of_condition("auto_pad", "SAME_UPPER", "SAME_LOWER")),
        KernelLimitation(_FALLBACK, UNEVEN_PADS),
    ],
    "GRU": [_CLIPPED, KernelLimitation(_FALLBACK, zero_attribute_condition("linear_before_reset")), _BATCH_FIRST],
    "LSTM": [
        _CLIPPED,
        KernelLimitation(_FALLBACK, input_present_condition("P")),
        KernelLimitation(_FALLBACK, nonzero_attribute_condition("input_forget")),
        _BATCH_FIRST,
    ],
    "RNN": [_CLIPPED, _BATCH_FIRST],
    "ScatterElements": [_MEAN_REDUCTION],
    "ScatterND": [_MEAN_REDUCTION],
}
_WEBGPU_LIMITS: Limits = {
    # These parameters are those of com.microsoft's Attention alone.
    "Attention": [
        KernelLimitation(_FALLBACK, each)
        for each in (
            input_present_condition("mask_index"),
            input_present_condition("past"),
            output_present_condition("present"),
        )
    ],
    "BatchNormalization": [KernelLimitation(_AT_RUN, nonzero_attribute_condition("training_mode"))],
    "Resize": [
        KernelLimitation(_AT_RUN, nonzero_attribute_condition("antialias")),
        KernelLimitation(_AT_RUN, CUBIC, INTS | {"float16"}),
    ],
    "ScatterElements": [_MEAN_REDUCTION],
    "ScatterND": [
        _MEAN_REDUCTION,
        KernelLimitation(_AT_RUN, _ARITHMETIC, ["float16"]),
        KernelLimitation(_AT_RUN, _EXTREME, ["float16"]),
    ],
    "ThresholdedRelu": [KernelLimitation(_AT_RUN, types=["float16"])],
}
ACCELERATOR_LIMITS = {"ort-cuda": _CUDA_LIMITS, "ort-webgpu": _WEBGPU_LIMITS}


def placement_forced_by_limits(limits: Limits, instance: TypedOpInstance) -> NodePlacement | None:
    """The CPU fallback or refusal that the first matching kernel limitation forces on the op, or None."""
    return next((limit.where for limit in limits.get(instance.signature.op, ()) if limit.applies(instance)), None)
