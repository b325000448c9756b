"""The few type rules of TensorRT that its makers document. NATIVE means only that none of them objects."""

from typing import Any

from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.graph import Node
from onnxlint.ir.types import Types
from onnxlint.targets.instances import Instance
from onnxlint.targets.target import Target
from onnxlint.targets.verdicts import NATIVE, Cause, Culprit, Landing, Verdict

_READS_GIVEN_BYTES = "it reads a uint8 input or constant"
_WRITES_BYTES_OUT = "it writes a uint8 output"


class TensorRT(Target):
    def __init__(self, table: dict[str, Any]) -> None:
        super().__init__()
        self.name, self.version, self.newest_opsets = table["target"], table["version"], {}
        self.conditional_ops = frozenset(table["take_uint8_at_interface"])
        self._supported: list[str] = table["supported"]
        self._narrowed: dict[str, str] = table["narrowed"]
        self._refused = frozenset(table["refused"])
        self._operators: dict[str, dict[str, list[str]]] = table["operators"]

    def _land(self, instance: Instance) -> Landing:
        if instance.signature.domain or not (instance.signature.standard and instance.signature.exact):
            return Landing.UNCHECKED  # a plugin may implement it
        exceptions = self._operators.get(instance.key, {})
        types = self._inner_types(instance).difference(exceptions.get("takes", ()))
        if types & self._refused or types.intersection(exceptions.get("refuses", ())):
            return Landing.REFUSED_AT_LOAD
        if not types.isdisjoint(self._narrowed):
            return Landing.NARROWED
        return Landing.NATIVE if types.issubset(self._supported) else Landing.UNCHECKED

    def _inner_types(self, instance: Instance) -> set[str]:
        """The node's types, but for uint8 that is only on its way into or out of the model."""
        sides = ((instance.inputs, _READS_GIVEN_BYTES), (instance.outputs, _WRITES_BYTES_OUT))
        return {
            type_
            for types, at_interface in sides
            for type_ in types
            if type_ and not (type_ == "uint8" and at_interface in instance.conditions)
        }

    def conditions(self, node: Node, types: Types) -> tuple[str, ...]:
        reads = [value for value in node.inputs[:1] if types.intended(value) == "uint8"]
        writes = [value for value in node.outputs if types.intended(value) == "uint8"]
        holds = {
            _READS_GIVEN_BYTES: any(value.is_model_input or value.stored_type for value in reads),
            _WRITES_BYTES_OUT: any(is_model_output(use) for value in writes for use in value.uses),
        }
        return tuple(condition for condition in holds if holds[condition])

    def conditions_at_interface(self) -> tuple[str, ...]:
        return _READS_GIVEN_BYTES, _WRITES_BYTES_OUT

    def at_interface(self, type_: str) -> Verdict:
        alternatives = (*self._supported, "uint8")
        if type_ in alternatives:
            return NATIVE
        culprits = (Culprit("", type_, alternatives),)
        if type_ in self._narrowed:
            return Verdict(Landing.NARROWED, Cause.TYPE, culprits, narrowed_to=self._narrowed[type_])
        # Quantised data may come from outside, and the node that reads it is judged anyway.
        if type_ in self._refused and not type_.startswith("float8"):
            return Verdict(Landing.REFUSED_AT_LOAD, Cause.TYPE, culprits)
        return Verdict(Landing.UNCHECKED)

    def objects_to(self, type_: str) -> bool:
        return type_ in self._refused or type_ in self._narrowed

    def narrowed_to(self, instance: Instance) -> str | None:
        return next((self._narrowed[type_] for _, type_ in instance.ports() if type_ in self._narrowed), None)
