"""What ONNX Runtime's kernels turn down although their registered types allow it.

No runtime lists these, so they are written here. `tests/targets/test_limits.py` puts each to the real runtime.
"""

from collections.abc import Collection
from typing import NamedTuple

from onnxlint.analysis.targets.conditions import (
    CUBIC,
    PLAIN_CUBIC,
    UNEVEN_PADS,
    Condition,
    has_input,
    has_output,
    is_given,
    is_one_of,
    is_set,
    is_unset,
)
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.instances import OpInstance
from onnxlint.model.dtypes import HALVES, INTS


class Limit(NamedTuple):
    """A case that a kernel turns down, and where the node is placed then."""

    where: NodePlacement
    condition: Condition | None = None
    types: Collection[str] | None = None  # of the first input; None is any

    def applies(self, instance: OpInstance) -> bool:
        has_type = self.types is None or any(type_ in self.types for type_ in instance.inputs[:1])
        return has_type and (self.condition is None or self.condition.name in instance.conditions)


Limits = dict[str, list[Limit]]  # by op; the first that applies counts

_AT_LOAD, _AT_RUN, _FALLBACK = NodePlacement.REFUSED_AT_LOAD, NodePlacement.REFUSED_AT_RUN, NodePlacement.FALLBACK
_BATCH_FIRST = Limit(_AT_LOAD, is_set("layout"))
_CLIPPED = Limit(_FALLBACK, is_given("clip"))
_ARITHMETIC, _EXTREME = is_one_of("reduction", "add", "mul"), is_one_of("reduction", "max", "min")
_MEAN_REDUCTION = Limit(_AT_LOAD, is_one_of("reduction", "mean"))

CPU_LIMITS: Limits = {
    "GRU": [_BATCH_FIRST, Limit(_AT_RUN, types=["float64"])],
    "LSTM": [_BATCH_FIRST, Limit(_AT_RUN, types=["float64"])],
    "RNN": [_BATCH_FIRST],
    "Resize": [Limit(_AT_RUN, PLAIN_CUBIC, INTS)],
    "ScatterElements": [Limit(_AT_RUN, _ARITHMETIC, HALVES), Limit(_AT_RUN, _EXTREME, ["bfloat16", "bool"])],
    "ScatterND": [Limit(_AT_RUN, _ARITHMETIC, HALVES), Limit(_AT_RUN, _EXTREME, HALVES | {"bool"})],
}
_CUDA_LIMITS: Limits = {
    "ArgMax": [Limit(_FALLBACK, is_set("select_last_index"))],
    "ArgMin": [Limit(_FALLBACK, is_set("select_last_index"))],
    "BatchNormalization": [Limit(_AT_LOAD, is_set("training_mode"))],
    "ConvTranspose": [
        Limit(_FALLBACK, is_one_of("auto_pad", "SAME_UPPER", "SAME_LOWER")),
        Limit(_FALLBACK, UNEVEN_PADS),
    ],
    "GRU": [_CLIPPED, Limit(_FALLBACK, is_unset("linear_before_reset")), _BATCH_FIRST],
    "LSTM": [_CLIPPED, Limit(_FALLBACK, has_input("P")), Limit(_FALLBACK, is_set("input_forget")), _BATCH_FIRST],
    "RNN": [_CLIPPED, _BATCH_FIRST],
    "ScatterElements": [_MEAN_REDUCTION],
    "ScatterND": [_MEAN_REDUCTION],
}
_WEBGPU_LIMITS: Limits = {
    # These parameters are those of com.microsoft's Attention alone.
    "Attention": [
        Limit(_FALLBACK, each) for each in (has_input("mask_index"), has_input("past"), has_output("present"))
    ],
    "BatchNormalization": [Limit(_AT_RUN, is_set("training_mode"))],
    "Resize": [Limit(_AT_RUN, is_set("antialias")), Limit(_AT_RUN, CUBIC, INTS | {"float16"})],
    "ScatterElements": [_MEAN_REDUCTION],
    "ScatterND": [_MEAN_REDUCTION, Limit(_AT_RUN, _ARITHMETIC, ["float16"]), Limit(_AT_RUN, _EXTREME, ["float16"])],
    "ThresholdedRelu": [Limit(_AT_RUN, types=["float16"])],
}
ACCELERATOR_LIMITS = {"ort-cuda": _CUDA_LIMITS, "ort-webgpu": _WEBGPU_LIMITS}


def imposed_placement(limits: Limits, instance: OpInstance) -> NodePlacement | None:
    """The placement that the first applicable limit forces on the op, or None if no limit applies."""
    return next((limit.where for limit in limits.get(instance.signature.op, ()) if limit.applies(instance)), None)
