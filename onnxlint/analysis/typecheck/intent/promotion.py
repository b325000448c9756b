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

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.quantized.quantizers import is_quantized_data, is_zero_point, quantized_origin
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.typecheck.conflicts import Doubt, Guess, Resolution, Taint
from onnxlint.analysis.typecheck.conversions import bits_obstacle
from onnxlint.analysis.typecheck.intent.expectation import NO_EXPECTATION, Expectations, Strength
from onnxlint.analysis.typecheck.intent.operands import Operands
from onnxlint.ir.constraints import cast_source, is_model_output
from onnxlint.ir.graph import OPERATOR, Constraint, Node, Value, operand
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, HALVES, INTS, NUMBERS, holds, widest
from onnxlint.ops import traits

_NO_COMMON_INTEGER = Resolution("int64", guess=Guess(Doubt.NO_COMMON_INTEGER))
_FLOAT_MOD_OPSET = 28  # from here on, Mod takes floats without `fmod`
_LARGEST_FLOAT32_FRACTION = 2**23  # from here on, every float32 is whole


class Promotion:
    """Chooses the intended type for one constraint whose operands have several types."""

    def __init__(
        self, constraint: Constraint, facts: Facts, taints: dict[Value, Taint], expectations: Expectations | None
    ) -> None:
        self.constraint, self.op = constraint, constraint.op
        self.facts, self.constants = facts, facts.constants
        self.taints, self.expectations = taints, expectations
        self.expected = expectations.of_result(constraint) if expectations else NO_EXPECTATION
        self.operands = Operands(constraint, facts)
        self.types = self.operands.types

    def decide(self) -> Resolution:
        """Apply the rules in this module's docstring, in their order."""
        if not set(self.types.values()) <= NUMBERS:
            return self._resolve_uncastable()
        if resolution := self._resolve_bit_patterns():
            return resolution
        if resolution := self._resolve_quantized():
            return resolution
        strays = [value for value in self.types if self.operands.is_accidental_double(value, self.expected)]
        self.types |= dict.fromkeys(strays, "float32")
        if self.op in traits.COMPARISONS:
            resolution = self._resolve_comparison()
        else:
            resolution = self._expected_type() or self._type_beside_constants() or self._resolve_by_kind()
        if self.op == "Mod" and resolution.type in FLOATS and _needs_fmod(self.constraint.node):
            obstacle = "a float Mod needs `fmod`, which treats negative numbers differently"
            resolution = resolution._replace(obstacle=obstacle)
        # Whatever else has to change for a stray float64 is part of the same conflict.
        return resolution._replace(origin=strays[0]) if len(strays) == 1 and not resolution.origin else resolution

    def _resolve_uncastable(self) -> Resolution:
        """Resolve a clash of strings, sequences or the like, which no Cast converts."""
        computed = [type_ for value, type_ in self.types.items() if not value.stored_type]
        choices = [type_ for type_ in (*computed, *self.types.values()) if self.constraint.accepts(type_)]
        target = (choices or list(self.types.values()))[0]
        if all(self.facts.is_retypable(value, target) for value in self.types):
            return Resolution(target)
        return Resolution(target, obstacle="no Cast between these types keeps the values' meaning")

    def _resolve_bit_patterns(self) -> Resolution | None:
        float_ = next((type_ for type_ in self.types.values() if type_ in ALL_FLOATS), None)
        for value in self.types:
            if float_ and (obstacle := bits_obstacle(self.facts, value, self.types[value], float_)):
                return Resolution(float_, origin=value, obstacle=obstacle)
        return None

    def _resolve_quantized(self) -> Resolution | None:
        """Resolve a clash of quantised data and its zero point. The data wins, unless it is unsigned by default."""
        uses = self.constraint.uses
        zero_points = [operand(use) for use in uses if is_zero_point(use) and operand(use) in self.types]
        data = [operand(use) for use in uses if is_quantized_data(use) and operand(use) in self.types]
        if not zero_points or not data or not set(self.types.values()) <= INTS:
            return None
        stated = self.types[zero_points[0]]
        if quantized_origin(data[0]) and self.facts.is_retypable(data[0], stated):
            return Resolution(stated)
        own = self.types[data[0]]
        if all(self.constants.fits(value, own) for value in zero_points):
            return Resolution(own)
        return Resolution(own, obstacle=f"the zero point `{zero_points[0].name}` does not fit the data's {own}")

    def _resolve_comparison(self) -> Resolution:
        computed = self.operands.computed_types()
        if len(computed) == 1 and (resolution := self._against_thresholds(computed.pop(), self.operands.constant())):
            return resolution
        if holder := widest(self.types.values()):
            return Resolution(holder, origin=self._single_cause(holder))
        if not self.operands.of_kind(FLOATS):
            return _NO_COMMON_INTEGER
        return Resolution("float64", origin=self._single_cause("float64"))

    def _against_thresholds(self, own: str, thresholds: list[Value]) -> Resolution | None:
        def are_exact_in(type_: str) -> bool:
            return all(self.constants.fits(value, type_, Fit.EXACT) for value in thresholds)

        if are_exact_in(own) and own != "bool" and self.constraint.accepts(own):
            return Resolution(own)
        # Rounding large integers to float32 cannot carry them across a small threshold.
        if own in INTS and all(map(self._is_small_fraction, thresholds)):
            return Resolution("float32")
        if own in HALVES and are_exact_in("float32"):
            return Resolution("float32", origin=thresholds[0])
        return None

    def _is_small_fraction(self, value: Value) -> bool:
        known = self.constants.known(value)
        if not known or known.unread or self.types[value] not in FLOATS - {"float64"}:
            return False
        return all(abs(number) < _LARGEST_FLOAT32_FRACTION for number in known.numbers)

    def _expected_type(self) -> Resolution | None:
        """The type that the consumers expect, if only Casts and constants lead away from it."""
        target = self.expected.type
        if not target or self.expected.strength < Strength.SOFT:
            return None
        if target not in self.types.values() or not all(self._can_become(value, target) for value in self.types):
            return None
        narrows_integers = target in INTS and not all(holds(target, type_) for type_ in self.types.values())
        return None if narrows_integers and not self._loses_nothing_as(target) else Resolution(target)

    def _can_become(self, value: Value, target: str) -> bool:
        if target in FLOATS and (self.operands.is_quantized(value) or self.operands.is_narrow_weight(value, target)):
            return False
        if self.facts.types.intended(value) == target:
            return True
        is_too_large = target in HALVES and self.facts.is_scalar(value) and self.operands.outgrows(value, target)
        return not is_too_large and self.facts.is_retypable(value, target)

    def _loses_nothing_as(self, integer: str) -> bool:
        """Whether computing in a narrower integer type gives what casting the result in the end would."""
        if self.operands.of_kind(FLOATS):
            return self.expected.final == integer and traits.keeps_integers(self.op, integer)
        ends_here = all(is_model_output(use) for value in self.constraint.outputs for use in value.uses)
        # An offset hardly ever carries a number past 32 bits.
        is_offset = integer == "int32" and self.op in traits.OFFSETS
        return ends_here or is_offset or self.op in traits.NEVER_ENLARGES_INTEGERS

    def _type_beside_constants(self) -> Resolution | None:
        """The type of the other operand, for a constant that is a branch's result or a zero point."""
        computed = self.operands.computed_types()
        if self.constraint.kind == OPERATOR:
            computed = computed or {next(iter(self.types.values()))}
            is_zero_point = not self.constraint.outputs and computed <= INTS
            if not is_zero_point or not all(map(self.constraint.accepts, computed)):
                return None
        if len(computed) != 1:
            return None
        (target,) = computed
        all_fit = all(self.constants.fits(value, target) for value in self.operands.constant())
        return Resolution(target) if all_fit and target != "bool" else None

    def _resolve_by_kind(self) -> Resolution:
        floats, integers = self.operands.of_kind(FLOATS), self.operands.of_kind(INTS)
        if not floats:
            holder = widest(self.types.values())
            return Resolution(holder, origin=self._single_cause(holder)) if holder else _NO_COMMON_INTEGER
        target = self._float_type(floats)
        if not all(map(self.operands.is_literal, integers)):
            if not all(map(self.facts.is_scalar, floats)):
                return self._integer_and_float_tensors(target)
            target = self._float_for_integer_tensors(integers, target)
        return self._wider_for_range(target) or Resolution(target, origin=self._single_cause(target))

    def _wider_for_range(self, target: str) -> Resolution | None:
        """A wider type than `target`, if a scalar or an integer operand does not fit that."""
        for value in filter(self.operands.is_weakly_typed, self.types):
            if not holds(target, self.facts.types.intended(value) or "") and self.operands.outgrows(value, target):
                wide = "float64" if self.facts.involves_unfit_constant(value, "float32") else "float32"
                return Resolution(wide, origin=value, is_for_range=True)
        return None

    def _integer_and_float_tensors(self, float_: str) -> Resolution:
        """Choose the float type, unless a model output or an input of fixed type requires the integers'."""
        required = self.expected.type if self.expected.strength == Strength.HARD else None
        is_met = required in FLOATS or required == self.expected.final
        chosen = required if required and is_met and required in self.types.values() else float_
        # A float tensor that is one number over and over says no more than that number would.
        is_one_number = all(self.constants.number(value) is not None for value in self.operands.of_kind(FLOATS))
        is_plain = is_one_number and chosen in FLOATS and not any(map(self.operands.is_quantized, self.types))
        return Resolution(chosen, guess=None if is_plain else Guess(Doubt.INTEGERS_OR_FLOATS))

    def _float_for_integer_tensors(self, integers: list[Value], scalar_type: str) -> str:
        """The float type for integer tensors that meet a float scalar: the scalar's, unless a wider one is needed."""
        if self.expected.type == "float64":
            return "float64"
        too_narrow = scalar_type in HALVES and not all(holds(scalar_type, self.types[value]) for value in integers)
        return "float32" if too_narrow else scalar_type

    def _float_type(self, floats: list[Value]) -> str:
        def wide_enough(values: Iterable[Value]) -> str:
            return widest(self.types[value] for value in values) or "float64"

        strong = [value for value in floats if not self.operands.is_weakly_typed(value)]
        computed = [value for value in strong or floats if not self.constants.known(value)]
        if not computed:
            return wide_enough(strong or floats)
        target = self._narrow_type_of_layer(strong) or wide_enough(computed)
        constants = (value for value in strong if self.constants.known(value))
        weights = [value for value in constants if not self.constants.fits(value, target, Fit.EXACT)]
        return widest([target, *(self.types[value] for value in weights)]) or "float64"

    def _narrow_type_of_layer(self, tensors: list[Value]) -> str | None:
        """The narrower type at a MatMul or Conv, if the rest of the file shows that it was meant."""
        types = sorted({self.types[value] for value in tensors}, key=lambda type_: (BITS[type_], type_))
        if self.expectations is None or self.op not in traits.HEAVY:
            return None
        if not types or set(types) >= HALVES:
            return None
        narrow = types[0]
        wide = [value for value in tensors if self.types[value] != narrow]
        has_weight = self.expectations.has_weight(self.constraint, narrow)
        lacks_kernel = (narrow, types[-1]) == ("float32", "float64") and self.op in traits.LACKS_FLOAT64
        were_narrow = all(self.facts.types.intended(cast_source(value) or value) == narrow for value in wide)
        if self._is_annotated_as(narrow) or lacks_kernel or (has_weight and were_narrow):
            return narrow
        if not self._readers_may_take(narrow):
            return None
        were_widened = all(value in self.taints and self.taints[value].explains_clashes for value in wide)
        are_weak = all(self.expectations.strong_type(value) is None for value in wide)
        return narrow if were_widened or ((has_weight or are_weak) and self.expected.final in (None, narrow)) else None

    def _is_annotated_as(self, type_: str) -> bool:
        """Whether `value_info` declares a result as this type. A graph output's type says nothing of its node."""
        return any(v.declared == type_ and v not in v.scope.exit.inputs for v in self.constraint.outputs)

    def _readers_may_take(self, narrow: str) -> bool:
        """Whether the result's readers expect the narrow type, or cast it to another type anyway."""
        expected = self.expected
        if expected.type == narrow:
            return True
        return expected.strength != Strength.HARD and expected.cast_to not in (None, narrow)

    def _single_cause(self, target: str) -> Value | None:
        """The one operand to blame for the clash, or None if each operand that has to change is blamed."""
        if target not in self.types.values():  # all operands change, as float16 and bfloat16 do
            return list(self.types)[-1]
        expected = self.expected.type
        if expected != target and expected in FLOATS and expected in self.types.values():
            wide = [value for value, type_ in self.types.items() if type_ == target]
            if all(map(self.constants.known, wide)):
                return wide[0]
        return None


def _needs_fmod(node: Node) -> bool:
    return not node.integer("fmod") and node.scope.opsets.get("", 1) < _FLOAT_MOD_OPSET
