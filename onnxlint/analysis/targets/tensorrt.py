"""The few rules of TensorRT that its makers document. NATIVE means only that none of them objects."""

from math import prod
from typing import Any

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.quantized.quantizers import LINEAR, quantizers_of
from onnxlint.analysis.targets.decisions import NATIVE, Blame, Culprit, NodePlacement, PlacementDecision
from onnxlint.analysis.targets.instances import OpInstance
from onnxlint.analysis.targets.target import Target
from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.graph import Node

_READS_GIVEN_BYTES = "it reads a uint8 input or constant"
_WRITES_BYTES_OUT = "it writes a uint8 output"
_SYMMETRIC_ADVICE = "quantise as int8, with `extra_options={'ActivationSymmetric': True}`"
_NONZERO_ZERO_POINT, _NOT_POSITIVE = "its zero point is not 0", "a scale is not positive"
_INT32_BIAS, _GIVEN_UNSIGNED = "it reads an int32 bias", "its uint8 integers come from no QuantizeLinear"
_PER_CHANNEL_DATA, _ODD_NIBBLES = "its data has a scale for each channel", "its 4-bit numbers are odd in count"
# What makes TensorRT refuse a QuantizeLinear or a DequantizeLinear, and how to avoid that.
_QUANTIZER_LIMITS = {
    _INT32_BIAS: "quantise with `extra_options={'QuantizeBias': False}`",
    _NONZERO_ZERO_POINT: _SYMMETRIC_ADVICE,
    _GIVEN_UNSIGNED: _SYMMETRIC_ADVICE,
    _NOT_POSITIVE: "give a pruned channel any small scale above 0",
    _PER_CHANNEL_DATA: "give activations one scale, and only weights one for each channel",
    _ODD_NIBBLES: "pad the weights to an even length",
}
_USE_QDQ_ADVICE = "TensorRT lacks this op in every type; use `quantize_static` with `quant_format=QuantFormat.QDQ`"


class TensorRT(Target):
    """TensorRT as a target, as far as its documented limits go."""

    def __init__(self, table: dict[str, Any]) -> None:
        super().__init__()
        self.name, self.version, self.newest_opsets = table["target"], table["version"], {}
        self.conditional_ops = frozenset((*table["take_uint8_at_interface"], *LINEAR))
        self._supported: list[str] = table["supported"]
        self._narrowed: dict[str, str] = table["narrowed"]
        self._refused = frozenset(table["refused"])
        self._operators: dict[str, dict[str, Any]] = table["operators"]
        self._missing_ops = frozenset(table["lacked"])

    def _place_uncached(self, instance: OpInstance) -> NodePlacement:
        if instance.signature.domain or not (instance.signature.standard and instance.signature.exact):
            return NodePlacement.UNCHECKED  # a plugin may implement it
        exceptions = self._operators.get(instance.key, {})
        types = self._inner_types(instance).difference(exceptions.get("takes", ()), exceptions.get("narrows", ()))
        has_bad_type = types & self._refused or types.intersection(exceptions.get("refuses", ()))
        if has_bad_type or self.advice(instance):
            return NodePlacement.REFUSED_AT_LOAD
        if self.narrowed_to(instance):
            return NodePlacement.NARROWED
        return NodePlacement.NATIVE if types.issubset(self._supported) else NodePlacement.UNCHECKED

    def implements(self, instance: OpInstance) -> bool:
        return instance.key not in self._missing_ops

    def advice(self, instance: OpInstance) -> str | None:
        if not self.implements(instance):
            return _USE_QDQ_ADVICE
        return next(filter(None, map(_QUANTIZER_LIMITS.get, instance.conditions)), None)

    def _inner_types(self, instance: OpInstance) -> set[str]:
        """The node's types, but for uint8 that is only on its way into or out of the model."""
        sides = ((instance.inputs, _READS_GIVEN_BYTES), (instance.outputs, _WRITES_BYTES_OUT))
        return {
            type_
            for types, at_interface in sides
            for type_ in types
            if type_ and not (type_ == "uint8" and at_interface in instance.conditions)
        }

    def conditions(self, node: Node, facts: Facts) -> tuple[str, ...]:
        if node.op in LINEAR:
            return _quantizer_limits(node, facts)
        types = facts.types
        reads = [value for value in node.inputs[:1] if types.intended(value) == "uint8"]
        writes = [value for value in node.outputs if types.intended(value) == "uint8"]
        holds = {
            _READS_GIVEN_BYTES: any(value.is_model_input or value.stored_type for value in reads),
            _WRITES_BYTES_OUT: any(is_model_output(use) for value in writes for use in value.uses),
        }
        return tuple(condition for condition in holds if holds[condition])

    def conditions_at_interface(self) -> tuple[str, ...]:
        return _READS_GIVEN_BYTES, _WRITES_BYTES_OUT

    def at_interface(self, type_: str) -> PlacementDecision:
        alternatives = (*self._supported, "uint8")
        if type_ in alternatives:
            return NATIVE
        culprits = (Culprit("", type_, alternatives),)
        if type_ in self._narrowed:
            return PlacementDecision(NodePlacement.NARROWED, Blame.TYPE, culprits, narrowed_to=self._narrowed[type_])
        # Quantised data may come from outside, and the node that reads it is judged anyway.
        if type_ in self._refused and not type_.startswith("float8"):
            return PlacementDecision(NodePlacement.REFUSED_AT_LOAD, Blame.TYPE, culprits)
        return PlacementDecision(NodePlacement.UNCHECKED)

    def objects_to(self, type_: str) -> bool:
        return type_ in self._refused or type_ in self._narrowed

    def narrowed_to(self, instance: OpInstance) -> str | None:
        narrowed: dict[str, str] = self._narrowed | self._operators.get(instance.key, {}).get("narrows", {})
        return next((narrowed[type_] for _, type_ in instance.ports() if type_ in narrowed), None)


def _quantizer_limits(node: Node, facts: Facts) -> tuple[str, ...]:
    parameters = facts.parameters
    for quantizer in quantizers_of(node):
        type_, integers = parameters.type_of(quantizer.integers), quantizer.integers
        scales, shape = parameters.numbers(quantizer.scale) or (), parameters.shape(integers)
        is_exponent = quantizer.scale and parameters.type_of(quantizer.scale) == "float8e8m0"
        holds = {
            _INT32_BIAS: type_ == "int32",
            _NONZERO_ZERO_POINT: any(parameters.zero_points(quantizer) or ()),
            _GIVEN_UNSIGNED: type_ == "uint8" and (integers.is_model_input or parameters.stored(integers)),
            _NOT_POSITIVE: not is_exponent and not all(scale > 0 for scale in scales),
            _PER_CHANNEL_DATA: len(scales) > 1 and not quantizer.block and not facts.is_constant(quantizer.tensor),
            _ODD_NIBBLES: type_ in ("int4", "float4e2m1") and shape and prod(size or 0 for size in shape) % 2,
        }
        return tuple(limit for limit in holds if holds[limit])
    return ()
