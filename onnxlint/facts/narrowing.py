"""Show that computing in a narrower type is harmless, or say what could go wrong. Unknown is not harmless."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from onnxlint.facts.ranges import Ranges
from onnxlint.facts.rounding import Fit
from onnxlint.facts.sensitivity import Sensitivities, Sensitivity, results_of
from onnxlint.ir.constraints import constraint_at, constraint_of, is_converted, is_model_output
from onnxlint.ir.graph import Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, INTS
from onnxlint.ops import traits
from onnxlint.ops.value_range import Fits, ValueRange, largest, least

# Added to a score of any size, a mask of up to this share of the limit leaves a wholly masked row finite.
_LARGEST_MASK_SHARE = 0.5


class Hazard(Enum):
    OVERFLOW = "{name} may not fit {narrow}"
    UNDERFLOW = "{name} may be too close to zero for {narrow}"
    DIGITS = "the nodes after {name} need more digits than {narrow} has"
    ROUNDING = "{name} has more digits than {narrow}"


class Harm(NamedTuple):
    hazard: Hazard
    value: Value
    narrow: str

    def __str__(self) -> str:
        return self.about(None)

    def about(self, subject: Value | None) -> str:
        """For a sentence that has already named `subject`."""
        return self.hazard.value.format(
            name="it" if self.value is subject else f"`{self.value.name}`", narrow=self.narrow
        )


class Narrowing:
    """Judges narrowings to one type. `is_forced` tells the constraints that compute in it whatever they are given."""

    def __init__(self, ranges: Ranges, narrow: str, is_forced: Callable[[Constraint], bool]) -> None:
        self.narrow, self._is_forced = narrow, is_forced
        self._types, self._constants, self._ranges = ranges.constants.types, ranges.constants, ranges
        self._sensitivity = Sensitivities(ranges, self._is_narrowed_anyway)
        self._transparent = traits.MODULAR if narrow in INTS else traits.COMMUTES_WITH_ROUNDING
        self._ends_narrow = Memo(self._carriers, self._derive_ends_narrow, False)
        self._harm_after: Memo[Harm | None] = Memo(self._followers, self._derive_harm_after, None)

    def harm(self, constraint: Constraint) -> Harm | None:
        """Of computing this op in the narrow type, and so the ops that take their type from it."""
        return self.own_harm(constraint) or next(filter(None, map(self._harm_after, constraint.outputs)), None)

    def own_harm(self, constraint: Constraint) -> Harm | None:
        if (
            constraint.op in self._transparent
            and all(map(self._ends_narrow, constraint.outputs))
            and constraint.outputs
        ):
            return None
        harms = (self._operand_harm(constraint, use) for use in constraint.uses)
        return next(filter(None, harms), None) or next(filter(None, map(self._result_harm, constraint.outputs)), None)

    def is_exact(self, value: Value) -> bool:
        if self._is_stored(value):
            return self._constants.fits(value, self.narrow, Fit.EXACT)
        return self._ranges.of(value).is_exact_in(self.narrow)

    def cannot_fit(self, value: Value) -> bool:
        """Whether the file proves that the value is lost in the narrow type."""
        if self._is_stored(value) and self._constants.fit(value, self.narrow) == Fit.OVERFLOWS:
            return True
        return self._ranges.of(value).fits(self.narrow) == Fits.NO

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
        return self._range_harm(value) or self._result_digit_harm(value)

    def _is_rounded_anew(self, value: Value) -> bool:
        constraint = constraint_of(value)
        if self._ends_narrow(value) or self.is_exact(value):
            return False
        return not (constraint and self._applies_harmless_mask(constraint))

    def _applies_harmless_mask(self, constraint: Constraint) -> bool:
        if self.narrow not in FLOATS or not self._ranges.is_masking(constraint):
            return False
        masks = [range_ for range_ in map(self._ranges.of, constraint.operands) if not range_.is_data]
        return all(mask.peak <= _LARGEST_MASK_SHARE * largest(self.narrow) for mask in masks)

    def _range_harm(self, value: Value) -> Harm | None:
        range_ = self._ranges.of(value)
        if self.narrow not in FLOATS or range_.may_overflow(self.narrow):
            return Harm(Hazard.OVERFLOW, value, self.narrow)
        return self._underflow(value, range_)

    def _underflow(self, value: Value, range_: ValueRange) -> Harm | None:
        # Next to a pole, even data's smallest numbers matter.
        may_vanish = range_.is_data and range_.distance_from_zero < least(self.narrow)
        if range_.may_underflow(self.narrow) or (may_vanish and self._sensitivity.meets_pole(value)):
            keeps_exponents = least(self.narrow) == least("float32")
            return Harm(Hazard.ROUNDING if keeps_exponents else Hazard.UNDERFLOW, value, self.narrow)
        return None

    def _result_digit_harm(self, value: Value) -> Harm | None:
        return self._digit_harm(value, self._sensitivity.of_value(value), [])

    def _digit_harm(self, value: Value, level: Sensitivity, carriers: list[Value]) -> Harm | None:
        has_noise = any(self._ranges.of(carrier).is_data_in(self.narrow) for carrier in (value, *carriers))
        if level == Sensitivity.EXACT or (level == Sensitivity.ABSOLUTE and not has_noise):
            return Harm(Hazard.DIGITS, value, self.narrow)
        return None

    def _is_narrowed_anyway(self, use: Use) -> bool:
        if is_converted(use):
            return self._types.actual(use.node.outputs[0]) == self.narrow
        if is_model_output(use):
            return operand(use).declared == self.narrow
        constraint = constraint_at(use)
        return use.node.op in traits.IGNORES_TYPE or (constraint is not None and self._is_forced(constraint))

    def _carried_by(self, use: Use) -> list[Value]:
        constraint = constraint_at(use)
        return constraint.outputs if constraint and constraint.op in self._transparent else []

    def _carriers(self, value: Value) -> list[Value]:
        return [later for use in value.uses for later in self._carried_by(use)]

    def _derive_ends_narrow(self, value: Value) -> bool:
        """Whether the value is rounded to the narrow type anyway, before anything is computed with it."""

        def ends_narrow(use: Use) -> bool:
            later = self._carried_by(use)
            return self._is_narrowed_anyway(use) or (bool(later) and all(map(self._ends_narrow, later)))

        return all(map(ends_narrow, value.uses))

    def _followers(self, value: Value) -> list[Value]:
        uses = (use for use in value.uses if not is_converted(use) and not self._is_narrowed_anyway(use))
        return [later for use in uses for later in results_of(use)]

    def _derive_harm_after(self, value: Value) -> Harm | None:
        harms = (self._follower_harm(later) or self._harm_after(later) for later in self._followers(value))
        return next(filter(None, harms), None)

    def _follower_harm(self, value: Value) -> Harm | None:
        """What the wide type would have prevented. A 16-bit model's own sums are not the repair's to protect."""
        constraint, range_ = constraint_of(value), self._ranges.of(value)
        if constraint is None or constraint.op in traits.COMMUTES_WITH_ROUNDING or not self._is_rounded_anew(value):
            return None
        if self.narrow not in FLOATS:
            return self._range_harm(value)
        grows = range_.peak > max(self._ranges.of(source).peak for source in constraint.operands)
        if grows and range_.may_overflow(self.narrow) and not self._joins_narrow_data(constraint):
            return Harm(Hazard.OVERFLOW, value, self.narrow)
        return self._underflow(value, range_) or self._result_digit_harm(value)

    def _joins_narrow_data(self, constraint: Constraint) -> bool:
        """Whether this adds a tensor that the file holds in the narrow type, as a residual connection does."""
        is_narrow = (self._ranges.held_in(value) == self.narrow for value in constraint.operands)
        return constraint.op in traits.SUMS and any(is_narrow)
