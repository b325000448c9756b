"""Choose the type that was meant where different types meet. The first of these that fits decides.

- An integer constant that may hold a float's bit patterns: no fix. Fed integers that are only moved, and then declared
  as floats of their width, get an unsafe one.
- Quantised data and another integer type: never a Cast. A QuantizeLinear that is unsigned only by default gets
  `output_dtype` or a zero point; otherwise the zero point takes the data's type. A change of sign is unsafe.
- A stray float64 constant counts as float32 below. Weights that use their 64 bits on the way to a float64 result stay.
- Operands of a comparison: a type that holds both.
- A required type, and Casts and exact constants that lead away from it: the required type. An integer Range stays so.
- A constant branch or loop start, and a computed one: the computed one's type, if the constant fits. A state that its
  body declares wider stays wide.
- Integers of two widths: the wider.
- An integer tensor and a float tensor: float, or integer if an output takes nothing else. Unsafe.
- An integer tensor and a float scalar: float. A Pow with a fractional or negative exponent has its base cast; unsafe.
- A scalar or an integer literal, and a float tensor: the tensor's type, unless the number does not fit it or counts
  elements.
- A wide constant that is exact in the narrower type, and a narrower tensor: the narrower type.
- Two float tensors: the wider type; float16 with bfloat16 gives float32. A float KV cache keeps the query's type.
"""

from collections.abc import Iterable

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.quantizers import (
    is_quantized_data,
    is_zero_point_input,
    upstream_quantized_output,
)
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.conflicts import ConflictMarker, TypeDoubtReason, TypeGuess, TypeResolution
from onnxlint.analysis.typecheck.conversions import float_bit_pattern_warning
from onnxlint.analysis.typecheck.intent.expectation import NO_EXPECTATION, ExpectationStrength, ExpectedTypeAnalysis
from onnxlint.analysis.typecheck.intent.operands import OperandClassifier
from onnxlint.ir.constraints import cast_source, is_model_output
from onnxlint.ir.graph import OPERATOR, Node, TypeConstraint, Value, operand
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, HALVES, INTS, NUMBERS, common_supertype, holds_all_values_of
from onnxlint.ops import traits

_NO_COMMON_INTEGER = TypeResolution("int64", guess=TypeGuess(TypeDoubtReason.NO_COMMON_INTEGER))
_FLOAT_MOD_OPSET = 28  # from here on, Mod takes floats without `fmod`
_LARGEST_FLOAT32_FRACTION = 2**23  # from here on, every float32 is whole


class TypePromotion:
    """Chooses the type that the author most likely meant, for operands that must have one type but differ."""

    def __init__(
        self,
        constraint: TypeConstraint,
        facts: ProgramFacts,
        taints: dict[Value, ConflictMarker],
        expectations: ExpectedTypeAnalysis | None,
    ) -> None:
        self.constraint, self.op = constraint, constraint.op
        self.facts, self.constants = facts, facts.constants
        self.taints, self.expectations = taints, expectations
        self.expected = expectations.expectation_for_outputs(constraint) if expectations else NO_EXPECTATION
        self.operands = OperandClassifier(constraint, facts)
        self.types = self.operands.types

    def choose_common_type(self) -> TypeResolution:
        """Choose the operands' common type by the first of the rules in this module's docstring that applies."""
        if not set(self.types.values()) <= NUMBERS:
            return self._resolve_uncastable_types()
        if resolution := self._reject_ints_holding_float_bits():
            return resolution
        if resolution := self._resolve_zero_point_clash():
            return resolution
        strays = [value for value in self.types if self.operands.is_accidental_float64(value, self.expected)]
        self.types |= dict.fromkeys(strays, "float32")
        if self.op in traits.COMPARISONS:
            resolution = self._choose_type_for_comparison()
        else:
            resolution = (
                self._resolve_to_expected_type()
                or self._resolve_to_non_constant_type()
                or self._choose_common_numeric_type()
            )
        if self.op == "Mod" and resolution.type in FLOATS and _lacks_required_fmod_attribute(self.constraint.node):
            obstacle = "a float Mod needs `fmod`, which treats negative numbers differently"
            resolution = resolution._replace(obstacle=obstacle)
        # Whatever else has to change for a stray float64 is part of the same conflict.
        return resolution._replace(origin=strays[0]) if len(strays) == 1 and not resolution.origin else resolution

    def _resolve_uncastable_types(self) -> TypeResolution:
        """Choose a type for mismatched operands that include strings, sequences or others that no Cast converts."""
        computed = [type_ for value, type_ in self.types.items() if not value.stored_type]
        choices = [type_ for type_ in (*computed, *self.types.values()) if self.constraint.accepts_type(type_)]
        target = (choices or list(self.types.values()))[0]
        if all(self.facts.is_retypable(value, target) for value in self.types):
            return TypeResolution(target)
        return TypeResolution(target, obstacle="no Cast between these types keeps the values' meaning")

    def _reject_ints_holding_float_bits(self) -> TypeResolution | None:
        float_ = next((type_ for type_ in self.types.values() if type_ in ALL_FLOATS), None)
        for value in self.types:
            if float_ and (obstacle := float_bit_pattern_warning(self.facts, value, self.types[value], float_)):
                return TypeResolution(float_, origin=value, obstacle=obstacle)
        return None

    def _resolve_zero_point_clash(self) -> TypeResolution | None:
        """Choose a type for quantised data and a zero point whose types differ. None for any other operands.

        The data's type is chosen, unless the data is uint8 only because that is QuantizeLinear's default.
        """
        uses = self.constraint.uses
        zero_points = [operand(use) for use in uses if is_zero_point_input(use) and operand(use) in self.types]
        data = [operand(use) for use in uses if is_quantized_data(use) and operand(use) in self.types]
        if not zero_points or not data or not set(self.types.values()) <= INTS:
            return None
        stated = self.types[zero_points[0]]
        if upstream_quantized_output(data[0]) and self.facts.is_retypable(data[0], stated):
            return TypeResolution(stated)
        own = self.types[data[0]]
        if all(self.constants.constant_fits_type(value, own) for value in zero_points):
            return TypeResolution(own)
        return TypeResolution(own, obstacle=f"the zero point `{zero_points[0].name}` does not fit the data's {own}")

    def _choose_type_for_comparison(self) -> TypeResolution:
        computed = self.operands.non_constant_operand_types()
        if len(computed) == 1 and (
            resolution := self._choose_type_for_threshold_test(computed.pop(), self.operands.constant_operands())
        ):
            return resolution
        if holder := common_supertype(self.types.values()):
            return TypeResolution(holder, origin=self._single_operand_to_blame(holder))
        if not self.operands.operands_with_type_in(FLOATS):
            return _NO_COMMON_INTEGER
        return TypeResolution("float64", origin=self._single_operand_to_blame("float64"))

    def _choose_type_for_threshold_test(self, own: str, thresholds: list[Value]) -> TypeResolution | None:
        """Choose the type for comparing a tensor of type `own` with constant thresholds. None if no rule applies."""

        def are_exact_in(type_: str) -> bool:
            return all(self.constants.constant_fits_type(value, type_, CastEffect.EXACT) for value in thresholds)

        if are_exact_in(own) and own != "bool" and self.constraint.accepts_type(own):
            return TypeResolution(own)
        # Rounding large integers to float32 cannot carry them across a small threshold.
        if own in INTS and all(map(self._is_float_constant_below_2_pow_23, thresholds)):
            return TypeResolution("float32")
        if own in HALVES and are_exact_in("float32"):
            return TypeResolution("float32", origin=thresholds[0])
        return None

    def _is_float_constant_below_2_pow_23(self, value: Value) -> bool:
        """Whether the value is a constant of float32 or narrower whose numbers are all below 2**23 in magnitude.

        False for a constant that is too large for its numbers to have been read.
        """
        known = self.constants.known(value)
        if not known or known.unread_tensors or self.types[value] not in FLOATS - {"float64"}:
            return False
        return all(abs(number) < _LARGEST_FLOAT32_FRACTION for number in known.numbers)

    def _resolve_to_expected_type(self) -> TypeResolution | None:
        """Choose the type that the nodes downstream expect, if all operands can be retyped to it. Otherwise None."""
        target = self.expected.type
        if not target or self.expected.strength < ExpectationStrength.SOFT:
            return None
        if target not in self.types.values() or not all(self._can_be_retyped_to(value, target) for value in self.types):
            return None
        narrows_integers = target in INTS and not all(
            holds_all_values_of(target, type_) for type_ in self.types.values()
        )
        return (
            None if narrows_integers and not self._may_compute_in_narrower_integer(target) else TypeResolution(target)
        )

    def _can_be_retyped_to(self, value: Value, target: str) -> bool:
        if target in FLOATS and (
            self.operands.looks_like_quantized_weights(value) or self.operands.is_weight_narrower_than(value, target)
        ):
            return False
        if self.facts.types.intended(value) == target:
            return True
        is_too_large = (
            target in HALVES and self.facts.is_scalar(value) and self.operands.is_out_of_range_for(value, target)
        )
        return not is_too_large and self.facts.is_retypable(value, target)

    def _may_compute_in_narrower_integer(self, integer: str) -> bool:
        """Whether the op may compute in the narrower type `integer`, rather than have its result cast afterwards.

        That is allowed where both give the same numbers, and for an int32 offset, which hardly ever overflows.
        """
        if self.operands.operands_with_type_in(FLOATS):
            return self.expected.type_required_at_end == integer and traits.same_result_in_integer_type(
                self.op, integer
            )
        ends_here = all(is_model_output(use) for value in self.constraint.outputs for use in value.uses)
        # An offset hardly ever carries a number past 32 bits.
        is_offset = integer == "int32" and self.op in traits.OFFSETS
        return ends_here or is_offset or self.op in traits.NEVER_ENLARGES_INTEGERS

    def _resolve_to_non_constant_type(self) -> TypeResolution | None:
        """Choose the type of the non-constant operand, if the constants fit in that type. Otherwise None.

        This applies only to a constant that is a zero point, an If branch's result or a loop state's initial value.
        """
        computed = self.operands.non_constant_operand_types()
        if self.constraint.kind == OPERATOR:
            computed = computed or {next(iter(self.types.values()))}
            is_zero_point = not self.constraint.outputs and computed <= INTS
            if not is_zero_point or not all(map(self.constraint.accepts_type, computed)):
                return None
        if len(computed) != 1:
            return None
        (target,) = computed
        all_fit = all(self.constants.constant_fits_type(value, target) for value in self.operands.constant_operands())
        return TypeResolution(target) if all_fit and target != "bool" else None

    def _choose_common_numeric_type(self) -> TypeResolution:
        floats, integers = self.operands.operands_with_type_in(FLOATS), self.operands.operands_with_type_in(INTS)
        if not floats:
            holder = common_supertype(self.types.values())
            return (
                TypeResolution(holder, origin=self._single_operand_to_blame(holder)) if holder else _NO_COMMON_INTEGER
            )
        target = self._common_float_type(floats)
        if not all(map(self.operands.is_scalar_or_unquantized_constant, integers)):
            if not all(map(self.facts.is_scalar, floats)):
                return self._resolve_int_vs_float_tensors(target)
            target = self._float_type_for_integer_tensors(integers, target)
        return self._widen_for_out_of_range_operand(target) or TypeResolution(
            target, origin=self._single_operand_to_blame(target)
        )

    def _widen_for_out_of_range_operand(self, target: str) -> TypeResolution | None:
        """Choose a wider type than `target` if a scalar or an integer operand does not fit `target`. Otherwise None."""
        for value in filter(self.operands.adopts_float_operand_type, self.types):
            intended = self.facts.types.intended(value) or ""
            if not holds_all_values_of(target, intended) and self.operands.is_out_of_range_for(value, target):
                wide = "float64" if self.facts.has_constant_out_of_range(value, "float32") else "float32"
                return TypeResolution(wide, origin=value, is_for_range=True)
        return None

    def _resolve_int_vs_float_tensors(self, float_: str) -> TypeResolution:
        """Choose the type in which to combine an integer tensor with a float tensor; normally the type `float_`.

        Another operand's type wins if the nodes downstream firmly expect it. For an integer type, a model output or an
        op input that allows only one type must require it.
        """
        required = self.expected.type if self.expected.strength == ExpectationStrength.HARD else None
        is_met = required in FLOATS or required == self.expected.type_required_at_end
        chosen = required if required and is_met and required in self.types.values() else float_
        # A float tensor that is one number over and over says no more than that number would.
        is_one_number = all(
            self.constants.uniform_number(value) is not None for value in self.operands.operands_with_type_in(FLOATS)
        )
        is_plain = (
            is_one_number and chosen in FLOATS and not any(map(self.operands.looks_like_quantized_weights, self.types))
        )
        return TypeResolution(chosen, guess=None if is_plain else TypeGuess(TypeDoubtReason.INTEGERS_OR_FLOATS))

    def _float_type_for_integer_tensors(self, integers: list[Value], scalar_type: str) -> str:
        """The float type in which to combine integer tensors with a float scalar.

        It is the scalar's type, unless that is too narrow for the integers or float64 is expected downstream.
        """
        if self.expected.type == "float64":
            return "float64"
        too_narrow = scalar_type in HALVES and not all(
            holds_all_values_of(scalar_type, self.types[value]) for value in integers
        )
        return "float32" if too_narrow else scalar_type

    def _common_float_type(self, floats: list[Value]) -> str:
        def type_holding_all(values: Iterable[Value]) -> str:
            return common_supertype(self.types[value] for value in values) or "float64"

        strong = [value for value in floats if not self.operands.adopts_float_operand_type(value)]
        computed = [value for value in strong or floats if not self.constants.known(value)]
        if not computed:
            return type_holding_all(strong or floats)
        target = self._narrow_type_intended_for_layer(strong) or type_holding_all(computed)
        constants = (value for value in strong if self.constants.known(value))
        weights = [
            value for value in constants if not self.constants.constant_fits_type(value, target, CastEffect.EXACT)
        ]
        return common_supertype([target, *(self.types[value] for value in weights)]) or "float64"

    def _narrow_type_intended_for_layer(self, tensors: list[Value]) -> str | None:
        """The narrowest operand type of a MatMul, Conv or the like, if the op was meant to run in it; else None.

        The evidence includes the declared result type, the weights' type, and what the nodes downstream expect.
        """
        types = sorted({self.types[value] for value in tensors}, key=lambda type_: (BITS[type_], type_))
        if self.expectations is None or self.op not in traits.HEAVY:
            return None
        if not types or set(types) >= HALVES:
            return None
        narrow = types[0]
        wide = [value for value in tensors if self.types[value] != narrow]
        has_weight = self.expectations.is_heavy_op_with_weight_of_type(self.constraint, narrow)
        lacks_kernel = (narrow, types[-1]) == ("float32", "float64") and self.op in traits.LACKS_FLOAT64
        were_narrow = all(self.facts.types.intended(cast_source(value) or value) == narrow for value in wide)
        if self._is_output_declared_as(narrow) or lacks_kernel or (has_weight and were_narrow):
            return narrow
        if not self._readers_accept_narrow_type(narrow):
            return None
        were_widened = all(value in self.taints and self.taints[value].explains_clashes for value in wide)
        are_weak = all(self.expectations.strong_type(value) is None for value in wide)
        return (
            narrow
            if were_widened or ((has_weight or are_weak) and self.expected.type_required_at_end in (None, narrow))
            else None
        )

    def _is_output_declared_as(self, type_: str) -> bool:
        """Whether `value_info` declares one of the op's results as this type.

        Graph outputs are ignored, as their declared type does not show which type the node was meant to compute in.
        """
        return any(v.declared == type_ and v not in v.scope.exit.inputs for v in self.constraint.outputs)

    def _readers_accept_narrow_type(self, narrow: str) -> bool:
        """Whether the result's readers expect the narrow type, or cast it to another type anyway."""
        expected = self.expected
        if expected.type == narrow:
            return True
        return expected.strength != ExpectationStrength.HARD and expected.downstream_cast_type not in (None, narrow)

    def _single_operand_to_blame(self, target: str) -> Value | None:
        """The one operand to report as the cause of the type conflict, given the common type `target`.

        None means that every operand whose type has to change is a cause.
        """
        if target not in self.types.values():  # all operands change, as float16 and bfloat16 do
            return list(self.types)[-1]
        expected = self.expected.type
        if expected != target and expected in FLOATS and expected in self.types.values():
            wide = [value for value, type_ in self.types.items() if type_ == target]
            if all(map(self.constants.known, wide)):
                return wide[0]
        return None


def _lacks_required_fmod_attribute(node: Node) -> bool:
    return not node.int_attribute("fmod") and node.scope.opsets.get("", 1) < _FLOAT_MOD_OPSET
