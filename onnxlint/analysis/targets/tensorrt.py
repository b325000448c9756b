"""TensorRT as a target, by the few limits that its makers document. NATIVE means only that none of them applies."""

from math import prod
from typing import Any

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.quantizers import QDQ_OPS, quantizers_of
from onnxlint.analysis.targets.decisions import (
    NATIVE,
    NodePlacement,
    NonNativeCause,
    PlacementDecision,
    UnsupportedType,
)
from onnxlint.analysis.targets.instances import TypedOpInstance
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
    """TensorRT as a deployment target. Only the limits that its documentation states are checked."""

    def __init__(self, table: dict[str, Any]) -> None:
        super().__init__()
        self.name, self.version, self.newest_opsets = table["target"], table["version"], {}
        self.conditional_ops = frozenset((*table["take_uint8_at_interface"], *QDQ_OPS))
        self._supported: list[str] = table["supported"]
        self._narrowed: dict[str, str] = table["narrowed"]
        self._refused = frozenset(table["refused"])
        self._operators: dict[str, dict[str, Any]] = table["operators"]
        self._missing_ops = frozenset(table["lacked"])

    def _place_uncached(self, instance: TypedOpInstance) -> NodePlacement:
        if instance.signature.domain or not (instance.signature.standard and instance.signature.exact):
            return NodePlacement.UNCHECKED  # a plugin may implement it
        exceptions = self._operators.get(instance.qualified_op_name, {})
        types = self._types_except_model_io_uint8(instance).difference(
            exceptions.get("takes", ()), exceptions.get("narrows", ())
        )
        has_bad_type = types & self._refused or types.intersection(exceptions.get("refuses", ()))
        if has_bad_type or self.advice_for_refused_op(instance):
            return NodePlacement.REFUSED_AT_LOAD
        if self.type_after_silent_narrowing(instance):
            return NodePlacement.NARROWED
        return NodePlacement.NATIVE if types.issubset(self._supported) else NodePlacement.UNCHECKED

    def implements_op(self, instance: TypedOpInstance) -> bool:
        return instance.qualified_op_name not in self._missing_ops

    def advice_for_refused_op(self, instance: TypedOpInstance) -> str | None:
        if not self.implements_op(instance):
            return _USE_QDQ_ADVICE
        return next(filter(None, map(_QUANTIZER_LIMITS.get, instance.conditions)), None)

    def _types_except_model_io_uint8(self, instance: TypedOpInstance) -> set[str]:
        """The node's input and output types, without a uint8 that is a model input, a constant or a model output."""
        sides = ((instance.inputs, _READS_GIVEN_BYTES), (instance.outputs, _WRITES_BYTES_OUT))
        return {
            type_
            for types, at_interface in sides
            for type_ in types
            if type_ and not (type_ == "uint8" and at_interface in instance.conditions)
        }

    def matching_condition_names(self, node: Node, facts: ProgramFacts) -> tuple[str, ...]:
        if node.op in QDQ_OPS:
            return _violated_qdq_limits(node, facts)
        types = facts.types
        reads = [value for value in node.inputs[:1] if types.intended(value) == "uint8"]
        writes = [value for value in node.outputs if types.intended(value) == "uint8"]
        holds = {
            _READS_GIVEN_BYTES: any(value.is_model_input or value.stored_type for value in reads),
            _WRITES_BYTES_OUT: any(is_model_output(use) for value in writes for use in value.uses),
        }
        return tuple(condition for condition in holds if holds[condition])

    def conditions_for_model_io_cast(self) -> tuple[str, ...]:
        return _READS_GIVEN_BYTES, _WRITES_BYTES_OUT

    def decision_for_model_io_type(self, type_: str) -> PlacementDecision:
        alternatives = (*self._supported, "uint8")
        if type_ in alternatives:
            return NATIVE
        culprits = (UnsupportedType("", type_, alternatives),)
        if type_ in self._narrowed:
            return PlacementDecision(
                NodePlacement.NARROWED, NonNativeCause.TYPE, culprits, narrowed_to=self._narrowed[type_]
            )
        # Quantised data may come from outside, and the node that reads it is judged anyway.
        if type_ in self._refused and not type_.startswith("float8"):
            return PlacementDecision(NodePlacement.REFUSED_AT_LOAD, NonNativeCause.TYPE, culprits)
        return PlacementDecision(NodePlacement.UNCHECKED)

    def never_supports_type(self, type_: str) -> bool:
        return type_ in self._refused or type_ in self._narrowed

    def type_after_silent_narrowing(self, instance: TypedOpInstance) -> str | None:
        narrowed: dict[str, str] = self._narrowed | self._operators.get(instance.qualified_op_name, {}).get(
            "narrows", {}
        )
        return next((narrowed[type_] for _, type_ in instance.parameters_with_types() if type_ in narrowed), None)


def _violated_qdq_limits(node: Node, facts: ProgramFacts) -> tuple[str, ...]:
    """The conditions that hold for this QuantizeLinear or DequantizeLinear and make TensorRT refuse it."""
    parameters = facts.quant_parameter_reader
    for quantizer in quantizers_of(node):
        type_, integers = parameters.type_of(quantizer.quantized_tensor), quantizer.quantized_tensor
        scales, shape = parameters.read_numbers(quantizer.scale) or (), parameters.shape(integers)
        is_exponent = quantizer.scale and parameters.type_of(quantizer.scale) == "float8e8m0"
        holds = {
            _INT32_BIAS: type_ == "int32",
            _NONZERO_ZERO_POINT: any(parameters.zero_points(quantizer) or ()),
            _GIVEN_UNSIGNED: type_ == "uint8" and (integers.is_model_input or parameters.stored(integers)),
            _NOT_POSITIVE: not is_exponent and not all(scale > 0 for scale in scales),
            _PER_CHANNEL_DATA: len(scales) > 1
            and not quantizer.block
            and not facts.is_constant(quantizer.float_input_or_integers),
            _ODD_NIBBLES: type_ in ("int4", "float4e2m1") and shape and prod(size or 0 for size in shape) % 2,
        }
        return tuple(limit for limit in holds if holds[limit])
    return ()
