"""Judge whether an op can compute in a narrower type, and say what could go wrong if not. Unknown counts as harmful.

It can if each of its operands and results is one of these, and the same holds as far as the next heavy op:

- Exact in that type: a bool, 0.125, a mask of 0 and -inf, a Cast up from that type.
- Narrowed next anyway, and only moved or selected before that: a product that goes to an output or a MatMul.
- A score with a mask added, on its way to a Softmax.
- In range, and in need of no more digits: the root of a size, a cosine, 16-bit data times 0.3.

float32 has digits to spare. A float64 or an integer stays out of it only if it does not fit, if constants cancel, or if
it may pass 1,024 and needs its digits, as a timestamp or a hashed id does.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from onnxlint.analysis.facts.ranges import Ranges
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.facts.sensitivity import Sensitivities, Sensitivity, results_of
from onnxlint.ir.constraints import constraint_at, constraint_of, is_converted, is_model_output
from onnxlint.ir.flow import next_values
from onnxlint.ir.graph import Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, INTS, holds
from onnxlint.ops import traits
from onnxlint.ops.value_range import INF, Fits, largest, smallest_usable_magnitude

# Added to a score of any size, a mask of up to this share of the limit leaves a wholly masked row finite.
_LARGEST_MASK_SHARE = 0.5
# In float32, a number this many times the size of what is left of it has an error of 0.006% of that.
MOST_ERROR_GROWTH = 2**10


class Risk(Enum):
    """The ways in which a narrower type can spoil a value, each as a template for a message."""

    OVERFLOW = "{name} may not fit {narrow}"
    UNDERFLOW = "{name} may be too close to zero for {narrow}"
    DIGITS = "the nodes after {name} need more digits than {narrow} has"
    ROUNDING = "{name} has more digits than {narrow}"


class Harm(NamedTuple):
    """A reason not to narrow: the value that is at risk in the `narrow` type, and what the risk is."""

    risk: Risk
    value: Value
    narrow: str

    def __str__(self) -> str:
        return self.about(None)

    def about(self, subject: Value | None) -> str:
        """The harm as a phrase, with "it" for the value if that is the `subject` of the sentence."""
        name = "it" if self.value is subject else f"`{self.value.name}`"
        return self.risk.value.format(name=name, narrow=self.narrow)


def narrowing_to(
    narrow: str, ranges: Ranges, is_forced: Callable[[Constraint], bool] = lambda _: False, *, is_meant: bool = False
) -> "Narrowing":
    """Make the object that judges whether ops can compute in the type `narrow`.

    `is_forced` tells the ops that compute in that type whatever they are given. `is_meant` says that the model was
    written for it, so that a wider type is a fault of the file and there are no wider results to keep.
    """
    if is_meant and narrow == "float32":
        return _IntendedFloat32(ranges, narrow, is_forced)
    return Narrowing(ranges, narrow, is_forced)


def _first_harm(harms: Iterable[Harm | None]) -> Harm | None:
    return next(filter(None, harms), None)


class Narrowing:
    """Judges, op by op, whether computing in one narrower type could spoil the results."""

    def __init__(self, ranges: Ranges, narrow: str, is_forced: Callable[[Constraint], bool]) -> None:
        self.narrow, self._is_forced = narrow, is_forced
        self._types, self._constants, self._ranges = ranges.constants.types, ranges.constants, ranges
        self._estimate = ranges.estimate
        self._sensitivity = Sensitivities(ranges, self._hides_error)
        self._commuting = traits.MODULAR if narrow in INTS else traits.COMMUTES_WITH_ROUNDING
        self._is_rounded_later = Memo(
            lambda value: next_values(value, self._commuting_results), self._derive_rounded_later, False
        )
        self._harm_after: Memo[Harm | None] = Memo(self._narrowed_with, self._derive_harm_after, None)

    def harm(self, constraint: Constraint) -> Harm | None:
        """What could go wrong if this op is narrowed, along with the ops that take their type from it."""
        return self.own_harm(constraint) or _first_harm(map(self._harm_after, constraint.outputs))

    def own_harm(self, constraint: Constraint) -> Harm | None:
        """What could go wrong if only this op's operands and results are rounded."""
        if self._only_rounds_earlier(constraint):
            return None
        operand_harm = _first_harm(self._operand_harm(constraint, use) for use in constraint.uses)
        return operand_harm or _first_harm(map(self._result_harm, constraint.outputs))

    def is_exact(self, value: Value) -> bool:
        """Whether the narrow type holds the value without rounding."""
        if self._is_stored(value):
            return self._constants.fits(value, self.narrow, Fit.EXACT)
        return self._estimate(value).is_exact_in(self.narrow)

    def cannot_fit(self, value: Value) -> bool:
        """Whether the file proves that the value overflows or underflows in the narrow type."""
        if self._is_stored(value) and self._constants.fit(value, self.narrow) == Fit.OVERFLOWS:
            return True
        return self._ranges.of(value).fits(self.narrow) == Fits.NO

    def _only_rounds_earlier(self, constraint: Constraint) -> bool:
        """Whether the op merely hands its operands on to where they are narrowed anyway."""
        results = constraint.outputs
        return constraint.op in self._commuting and bool(results) and all(map(self._is_rounded_later, results))

    def _hides_error(self, use: Use) -> bool:
        """Whether this input is rounded as coarsely as narrowing would round it, whatever the repair."""
        return self._is_narrowed_anyway(use)

    def _is_stored(self, value: Value) -> bool:
        return value.tensor is not None and not self._constants.is_overridable(value)

    def _operand_harm(self, constraint: Constraint, use: Use) -> Harm | None:
        value = operand(use)
        if self.is_exact(value):
            return None
        # A factor's error is one of the product, and no worse than the noise that this has anyway.
        carriers = constraint.outputs if constraint.op in traits.KEEPS_RELATIVE_ERROR else []
        return self._range_harm(value) or self._digit_harm(value, self._sensitivity.of_use(use), carriers)

    def _result_harm(self, value: Value) -> Harm | None:
        if not self._is_rounded_anew(value):
            return None
        return self._range_harm(value) or self._digit_harm(value, self._sensitivity.of_value(value), [])

    def _is_rounded_anew(self, value: Value) -> bool:
        """Whether narrowing the value's producer adds a rounding that can matter."""
        constraint = constraint_of(value)
        if self._is_rounded_later(value) or self.is_exact(value):
            return False
        return not (constraint and self._applies_harmless_mask(constraint))

    def _applies_harmless_mask(self, constraint: Constraint) -> bool:
        if self.narrow not in FLOATS or not self._sensitivity.applies_mask(constraint):
            return False
        masks = [estimate for estimate in map(self._estimate, constraint.operands) if not estimate.is_data]
        return all(mask.range.peak <= _LARGEST_MASK_SHARE * largest(self.narrow) for mask in masks)

    def _range_harm(self, value: Value) -> Harm | None:
        if self.narrow not in FLOATS or self._estimate(value).may_overflow(self.narrow):
            return Harm(Risk.OVERFLOW, value, self.narrow)
        return self._underflow_harm(value)

    def _underflow_harm(self, value: Value) -> Harm | None:
        estimate = self._estimate(value)
        # Next to a pole, even data's smallest numbers matter.
        may_vanish = estimate.is_data and estimate.range.distance_from_zero < smallest_usable_magnitude(self.narrow)
        if estimate.may_underflow(self.narrow) or (may_vanish and self._sensitivity.meets_pole(value)):
            keeps_exponents = smallest_usable_magnitude(self.narrow) == smallest_usable_magnitude("float32")
            return Harm(Risk.ROUNDING if keeps_exponents else Risk.UNDERFLOW, value, self.narrow)
        return None

    def _digit_harm(self, value: Value, level: Sensitivity, carriers: list[Value]) -> Harm | None:
        """The harm of rounding off digits that are needed. `carriers` are the results that inherit the error."""
        has_noise = any(self._estimate(carrier).is_data_in(self.narrow) for carrier in (value, *carriers))
        if level == Sensitivity.EXACT or (level == Sensitivity.ABSOLUTE and not has_noise):
            return Harm(Risk.DIGITS, value, self.narrow)
        return None

    def _is_narrowed_anyway(self, use: Use) -> bool:
        """Whether the file itself rounds this input to the narrow type, or does not read its numbers."""
        if is_converted(use):
            return self._types.actual(use.node.outputs[0]) == self.narrow
        if is_model_output(use):
            return operand(use).declared == self.narrow
        constraint = constraint_at(use)
        return use.node.op in traits.IGNORES_TYPE or (constraint is not None and self._is_forced(constraint))

    def _commuting_results(self, use: Use) -> list[Value]:
        """The reader's results, if narrowing them is the same as narrowing this input."""
        constraint = constraint_at(use)
        return constraint.outputs if constraint and constraint.op in self._commuting else []

    def _derive_rounded_later(self, value: Value) -> bool:
        """Whether the value is rounded to the narrow type anyway, before anything is computed with it."""

        def ends_narrow(use: Use) -> bool:
            later = self._commuting_results(use)
            return self._is_narrowed_anyway(use) or (bool(later) and all(map(self._is_rounded_later, later)))

        return all(map(ends_narrow, value.uses))

    def _narrowed_with(self, value: Value) -> list[Value]:
        """The results of the value's readers that would become narrow only because the value does."""
        uses = (use for use in value.uses if not is_converted(use) and not self._is_narrowed_anyway(use))
        return [later for use in uses for later in results_of(use)]

    def _derive_harm_after(self, value: Value) -> Harm | None:
        harms = (self._downstream_harm(later) or self._harm_after(later) for later in self._narrowed_with(value))
        return _first_harm(harms)

    def _downstream_harm(self, value: Value) -> Harm | None:
        """The harm of rounding a result downstream. An overflow counts only where its op enlarges the numbers."""
        constraint = constraint_of(value)
        if constraint is None or constraint.op in traits.COMMUTES_WITH_ROUNDING or not self._is_rounded_anew(value):
            return None
        if self.narrow not in FLOATS:
            return self._range_harm(value)
        grows = self._ranges.of(value).peak > max(self._ranges.of(source).peak for source in constraint.operands)
        if grows and self._estimate(value).may_overflow(self.narrow) and not self._is_residual_sum(constraint):
            return Harm(Risk.OVERFLOW, value, self.narrow)
        return self._underflow_harm(value) or self._digit_harm(value, self._sensitivity.of_value(value), [])

    def _is_residual_sum(self, constraint: Constraint) -> bool:
        """Whether this adds a tensor that the file holds in the narrow type. Such a sum is the model's own risk."""
        is_narrow = (self._ranges.held_in(value) == self.narrow for value in constraint.operands)
        return constraint.op in traits.SUMS and any(is_narrow)


class _IntendedFloat32(Narrowing):
    """A more lenient judge, for a float64 or an integer in a model that was written for float32.

    float32 has so many digits that the model's own arithmetic is trusted, and a number from Python is meant to be
    rounded to it. What is left to harm are numbers that are large, or that cancel down to their last digits.
    """

    def harm(self, constraint: Constraint) -> Harm | None:
        if self._only_rounds_earlier(constraint):
            return None
        harms = [self._operand_harm(constraint, use) for use in constraint.uses]
        if not any(map(self._is_float32_data, constraint.operands)):
            harms += [self._value_harm(value, self._sensitivity.of_value(value)) for value in constraint.outputs]
        return _first_harm(harms)

    def is_exact(self, value: Value) -> bool:
        return self._is_float32_data(value) or super().is_exact(value)

    def _operand_harm(self, constraint: Constraint, use: Use) -> Harm | None:
        value = operand(use)
        if self.is_exact(value):
            return None
        if constraint.op in traits.SUMS and any(self._cancels(value, total) for total in constraint.outputs):
            return Harm(Risk.DIGITS, value, self.narrow)
        level = self._sensitivity.of_use(use)
        if self._types.actual(value) not in INTS:  # frameworks round an integer that meets float32 data
            level = max(level, self._sensitivity.of_reader(use))
        return self._value_harm(value, level)

    def _value_harm(self, value: Value, level: Sensitivity) -> Harm | None:
        estimate, peak = self._estimate(value), self._ranges.of(value).peak
        if estimate.is_exact_in(self.narrow):
            return None
        # Of a quotient of integers nothing may be known, and yet it is far from the limit.
        is_float64_data = self._types.actual(value) == "float64" and not self._constants.is_float64_from_constants(
            value
        )
        if (peak < INF or is_float64_data) and estimate.may_overflow(self.narrow):
            return Harm(Risk.OVERFLOW, value, self.narrow)
        if estimate.smallest and not estimate.is_data and estimate.may_underflow(self.narrow):
            return Harm(Risk.UNDERFLOW, value, self.narrow)
        needs_every_digit = level == Sensitivity.EXACT and peak > MOST_ERROR_GROWTH
        return Harm(Risk.DIGITS, value, self.narrow) if needs_every_digit else None

    def _cancels(self, term: Value, total: Value) -> bool:
        """Whether the sum is so much smaller than its term that it consists of the term's last digits."""
        return 0 < self._ranges.of(total).peak * MOST_ERROR_GROWTH < self._ranges.of(term).peak

    def _is_float32_data(self, value: Value) -> bool:
        """Whether the value is computed at run time in float32 or narrower, whatever the repair."""
        held = self._ranges.held_in(value)
        return held in FLOATS and holds(self.narrow, held) and not self._constants.known(value)

    def _hides_error(self, use: Use) -> bool:
        if is_converted(use):
            return self._is_narrowed_anyway(use)
        constraint = constraint_at(use)
        others = [value for value in constraint.operands if value is not operand(use)] if constraint else []
        return any(map(self._is_float32_data, others))
