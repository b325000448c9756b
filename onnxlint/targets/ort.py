"""ONNX Runtime's choice of a provider for one node. `host.py` has the part that depends on the node's neighbours."""

from typing import Any

from onnxlint.facts.facts import Facts
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import CODES
from onnxlint.ops import traits
from onnxlint.targets import limits
from onnxlint.targets.conditions import OTHER_BODY, Condition
from onnxlint.targets.instances import Instance
from onnxlint.targets.kernels import Kernels
from onnxlint.targets.target import Target
from onnxlint.targets.verdicts import NATIVE, Blame, Culprit, Landing, Verdict


class OnnxRuntime(Target):
    def __init__(self, table: dict[str, Any], fallback: dict[str, Any] | None) -> None:
        """A provider for an accelerator has the CPU's table as its `fallback`."""
        super().__init__()
        self.name, self.version, self.newest_opsets = table["target"], table["version"], table["newest_opsets"]
        self.has_cpu_fallback = fallback is not None
        self.moves_readers = self.name == "ort-cuda"  # in real sessions, WebGPU takes every node that it can
        self._own = Kernels(table)
        self._cpu = Kernels(fallback) if fallback else self._own
        self._refused_at_interface: list[str] = table["refused_at_interface"]
        self._foldable: dict[Instance, bool] = {}
        self._own_limits = limits.OF_ACCELERATORS.get(self.name, {})
        self.conditional_ops = self._conditions = _conditions_by_op(self._own_limits, limits.OF_CPU)

    def _land(self, instance: Instance) -> Landing:
        newest = self.newest_opsets.get(instance.signature.domain, 0)
        if instance.opset > newest or not self._own.knows(instance):
            return Landing.UNCHECKED
        if self.has_cpu_fallback and self._own.match(instance):
            on_device = limits.landing(self._own_limits, instance) or Landing.NATIVE
            if on_device is not Landing.FALLBACK:
                return on_device
        if self._cpu.match(instance):
            return self._on_cpu(instance)
        # With no kernel anywhere the node is replaced by its function body, or failing that, widened.
        if landing := self._own.expansion(instance):
            return landing
        if "float16" in instance.inputs and self._cpu.match(widened := _widened(instance)):
            return self._on_cpu(widened)
        return Landing.REFUSED_AT_LOAD

    def _on_cpu(self, instance: Instance) -> Landing:
        usual = Landing.FALLBACK if self.has_cpu_fallback else Landing.NATIVE
        return limits.landing(limits.OF_CPU, instance) or usual

    def conditions(self, node: Node, facts: Facts) -> tuple[str, ...]:
        return tuple(condition.name for condition in self._conditions[node.op] if condition.holds(node))

    def at_interface(self, type_: str) -> Verdict:
        if type_ not in self._refused_at_interface:
            return NATIVE
        alternatives = tuple(other for other in CODES if other not in self._refused_at_interface)
        return Verdict(Landing.REFUSED_AT_LOAD, Blame.TYPE, (Culprit("", type_, alternatives),))

    def has_kernels(self, instance: Instance) -> bool:
        return bool(self._own.for_version(instance))

    def implements(self, instance: Instance) -> bool:
        return self._own.has_any(instance)

    def is_foldable(self, instance: Instance) -> bool:
        if instance not in self._foldable:
            self._foldable[instance] = self._cpu.match(instance) and not traits.has(
                instance.signature.op, "never folded"
            )
        return self._foldable[instance]


def _conditions_by_op(*all_limits: limits.Limits) -> dict[str, list[Condition]]:
    conditions = {op: [condition] for op, condition in OTHER_BODY.items()}
    for each in all_limits:
        for op in each:
            conditions.setdefault(op, []).extend(limit.condition for limit in each[op] if limit.condition)
    return conditions


def _widened(instance: Instance) -> Instance:
    return instance.rebound({name: "float32" for name, type_ in instance.binding().items() if type_ == "float16"})
