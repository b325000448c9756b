"""ONNX Runtime's choice of a provider for one node. `host.py` has the part that depends on the node's neighbours."""

from typing import Any

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.targets import limits
from onnxlint.analysis.targets.conditions import SECOND_BODY_CONDITIONS, NodeCondition
from onnxlint.analysis.targets.decisions import (
    NATIVE,
    NodePlacement,
    NonNativeCause,
    PlacementDecision,
    UnsupportedType,
)
from onnxlint.analysis.targets.instances import TypedOpInstance
from onnxlint.analysis.targets.kernels import KernelTable
from onnxlint.analysis.targets.target import Target
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import CODES
from onnxlint.ops import traits


class OnnxRuntimeTarget(Target):
    """One execution provider of ONNX Runtime as a target."""

    def __init__(self, table: dict[str, Any], fallback: dict[str, Any] | None) -> None:
        """Build the target from its table of kernels. For an accelerator, `fallback` is the CPU provider's table."""
        super().__init__()
        self.name, self.version, self.newest_opsets = table["target"], table["version"], table["newest_opsets"]
        self.has_cpu_fallback = fallback is not None
        self.moves_readers = self.name == "ort-cuda"  # in real sessions, WebGPU takes every node that it can
        self._own = KernelTable(table)
        self._cpu = KernelTable(fallback) if fallback else self._own
        self._refused_at_interface: list[str] = table["refused_at_interface"]
        self._foldable: dict[TypedOpInstance, bool] = {}
        self._own_limits = limits.ACCELERATOR_LIMITS.get(self.name, {})
        self.conditional_ops = self._conditions = _conditions_by_op(self._own_limits, limits.CPU_LIMITS)

    def _place_uncached(self, instance: TypedOpInstance) -> NodePlacement:
        newest = self.newest_opsets.get(instance.signature.domain, 0)
        if instance.opset > newest or not self._own.lists_op(instance):
            return NodePlacement.UNCHECKED
        if self.has_cpu_fallback and self._own.has_matching_kernel(instance):
            on_device = limits.placement_forced_by_limits(self._own_limits, instance) or NodePlacement.NATIVE
            if on_device is not NodePlacement.FALLBACK:
                return on_device
        if self._cpu.has_matching_kernel(instance):
            return self._placement_with_cpu_kernel(instance)
        # With no kernel anywhere the node is replaced by its function body, or failing that, widened.
        if where := self._own.function_body_placement(instance):
            return where
        if "float16" in instance.inputs:
            widened = _with_float16_as_float32(instance)
            if self._cpu.has_matching_kernel(widened):
                return self._placement_with_cpu_kernel(widened)
        return NodePlacement.REFUSED_AT_LOAD

    def _placement_with_cpu_kernel(self, instance: TypedOpInstance) -> NodePlacement:
        usual = NodePlacement.FALLBACK if self.has_cpu_fallback else NodePlacement.NATIVE
        return limits.placement_forced_by_limits(limits.CPU_LIMITS, instance) or usual

    def matching_condition_names(self, node: Node, facts: ProgramFacts) -> tuple[str, ...]:
        return tuple(condition.name for condition in self._conditions[node.op] if condition.holds(node))

    def decision_for_model_io_type(self, type_: str) -> PlacementDecision:
        if type_ not in self._refused_at_interface:
            return NATIVE
        alternatives = tuple(other for other in CODES if other not in self._refused_at_interface)
        return PlacementDecision(
            NodePlacement.REFUSED_AT_LOAD, NonNativeCause.TYPE, (UnsupportedType("", type_, alternatives),)
        )

    def has_kernel_for_op_version(self, instance: TypedOpInstance) -> bool:
        return bool(self._own.kernel_types_for_op_version(instance))

    def implements_op(self, instance: TypedOpInstance) -> bool:
        return self._own.has_kernel_or_function_body(instance)

    def is_foldable(self, instance: TypedOpInstance) -> bool:
        if instance not in self._foldable:
            is_never_folded = traits.has_trait(instance.signature.op, "never folded")
            self._foldable[instance] = self._cpu.has_matching_kernel(instance) and not is_never_folded
        return self._foldable[instance]


def _conditions_by_op(*all_limits: limits.Limits) -> dict[str, list[NodeCondition]]:
    conditions = {op: [condition] for op, condition in SECOND_BODY_CONDITIONS.items()}
    for each in all_limits:
        for op in each:
            conditions.setdefault(op, []).extend(limit.condition for limit in each[op] if limit.condition)
    return conditions


def _with_float16_as_float32(instance: TypedOpInstance) -> TypedOpInstance:
    return instance.with_type_variables_set(
        {name: "float32" for name, type_ in instance.types_by_variable().items() if type_ == "float16"}
    )
