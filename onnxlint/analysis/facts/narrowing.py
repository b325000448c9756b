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

from onnxlint.analysis.facts.ranges import RangeAnalysis
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.facts.sensitivity import RoundingSensitivity, SensitivityAnalysis, same_type_or_cast_outputs
from onnxlint.ir.constraints import constraint_of_use, is_cast_input, is_model_output, producing_constraint
from onnxlint.ir.flow import values_one_step_downstream
from onnxlint.ir.graph import TypeConstraint, Use, Value, operand
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import FLOATS, INTS, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.ops.value_range import INF, RangeFitsType, overflow_limit, smallest_usable_magnitude

# Added to a score of any size, a mask of up to this share of the limit leaves a wholly masked row finite.
_LARGEST_MASK_SHARE = 0.5
# In float32, a number this many times the size of what is left of it has an error of 0.006% of that.
MOST_ERROR_GROWTH = 2**10


class RiskKind(Enum):
    """The ways in which a narrower type can make a value wrong, each as a template for a message."""

    OVERFLOW = "{name} may not fit {narrow}"
    UNDERFLOW = "{name} may be too close to zero for {narrow}"
    DIGITS = "the nodes after {name} need more digits than {narrow} has"
    ROUNDING = "{name} has more digits than {narrow}"


class NarrowingRisk(NamedTuple):
    """A reason not to compute in the smaller type `narrow`: which value could go wrong, and how."""

    kind: RiskKind
    value: Value
    narrow: str

    def __str__(self) -> str:
        return self.describe(None)

    def describe(self, subject: Value | None) -> str:
        """The risk as a phrase for a message, such as "`x` may not fit float16".

        `subject` is a value that the message has already named. If it is the one at risk, the phrase calls it "it".
        """
        name = "it" if self.value is subject else f"`{self.value.name}`"
        return self.kind.value.format(name=name, narrow=self.narrow)


def make_narrowing_judge(
    narrow: str,
    ranges: RangeAnalysis,
    is_forced: Callable[[TypeConstraint], bool] = lambda _: False,
    *,
    is_meant: bool = False,
) -> "NarrowingJudge":
    """Make the object that judges whether ops can safely compute in the smaller type `narrow`.

    `is_forced(constraint)` tells whether an op computes in that type whatever its inputs are. `is_meant` says that the
    model was written for that type. A wider type is then a fault in the file, and its extra precision need not be kept.
    """
    if is_meant and narrow == "float32":
        return _LenientFloat32Judge(ranges, narrow, is_forced)
    return NarrowingJudge(ranges, narrow, is_forced)


def _first_risk(harms: Iterable[NarrowingRisk | None]) -> NarrowingRisk | None:
    return next(filter(None, harms), None)


class NarrowingJudge:
    """Judges, op by op, whether computing in one narrower type could make the results wrong."""

    def __init__(self, ranges: RangeAnalysis, narrow: str, is_forced: Callable[[TypeConstraint], bool]) -> None:
        self.narrow, self._is_forced = narrow, is_forced
        self._types, self._constants, self._ranges = ranges.constants.types, ranges.constants, ranges
        self._estimate = ranges.estimate
        self._sensitivity = SensitivityAnalysis(ranges, self._use_hides_rounding_error)
        self._commuting = traits.MODULAR if narrow in INTS else traits.COMMUTES_WITH_ROUNDING
        self._is_rounded_later = MemoizedValueFunction(
            lambda value: values_one_step_downstream(value, self._outputs_commuting_with_cast),
            self._is_narrowed_before_any_arithmetic,
            False,
        )
        self._harm_after: MemoizedValueFunction[NarrowingRisk | None] = MemoizedValueFunction(
            self._outputs_narrowed_along_with, self._find_first_downstream_risk, None
        )

    def risk_including_downstream(self, constraint: TypeConstraint) -> NarrowingRisk | None:
        """The first risk found in computing this op in the narrow type, or None if that is safe.

        The ops downstream that take their type from this one are checked too.
        """
        return self.risk_at_this_op(constraint) or _first_risk(map(self._harm_after, constraint.outputs))

    def risk_at_this_op(self, constraint: TypeConstraint) -> NarrowingRisk | None:
        """The first risk of rounding only this op's operands and results to the narrow type. None if that is safe."""
        if self._commutes_with_later_narrowing(constraint):
            return None
        operand_harm = _first_risk(self._risk_of_narrowing_operand(constraint, use) for use in constraint.uses)
        return operand_harm or _first_risk(map(self._risk_of_narrowing_result, constraint.outputs))

    def is_exact_in_narrow_type(self, value: Value) -> bool:
        """Whether the narrow type holds the value without rounding."""
        if self._is_non_overridable_tensor(value):
            return self._constants.constant_fits_type(value, self.narrow, CastEffect.EXACT)
        return self._estimate(value).is_exact_in(self.narrow)

    def is_provably_out_of_range(self, value: Value) -> bool:
        """Whether the value is certain to overflow or underflow in the narrow type."""
        if (
            self._is_non_overridable_tensor(value)
            and self._constants.worst_cast_effect(value, self.narrow) == CastEffect.OVERFLOWS
        ):
            return True
        return self._ranges.range_of(value).classify_fit_in_type(self.narrow) == RangeFitsType.NO

    def _commutes_with_later_narrowing(self, constraint: TypeConstraint) -> bool:
        """Whether narrowing before this op changes nothing, as its results are narrowed later anyway.

        The op must give the same whether the cast comes before or after it, as Reshape and Max do.
        """
        results = constraint.outputs
        return constraint.op in self._commuting and bool(results) and all(map(self._is_rounded_later, results))

    def _use_hides_rounding_error(self, use: Use) -> bool:
        """Whether this input is rounded to the narrow type in any case, so that rounding it earlier is harmless."""
        return self._is_narrowed_or_unread_at_use(use)

    def _is_non_overridable_tensor(self, value: Value) -> bool:
        return value.stored_tensor is not None and not self._constants.is_overridable(value)

    def _risk_of_narrowing_operand(self, constraint: TypeConstraint, use: Use) -> NarrowingRisk | None:
        value = operand(use)
        if self.is_exact_in_narrow_type(value):
            return None
        # A factor's error is one of the product, and no worse than the noise that this has anyway.
        carriers = constraint.outputs if constraint.op in traits.KEEPS_RELATIVE_ERROR else []
        return self._overflow_or_underflow_risk(value) or self._precision_loss_risk(
            value, self._sensitivity.use_sensitivity(use), carriers
        )

    def _risk_of_narrowing_result(self, value: Value) -> NarrowingRisk | None:
        if not self._would_gain_rounding_error(value):
            return None
        return self._overflow_or_underflow_risk(value) or self._precision_loss_risk(
            value, self._sensitivity.value_sensitivity(value), []
        )

    def _would_gain_rounding_error(self, value: Value) -> bool:
        """Whether computing this value in the narrow type would add a rounding error that could matter."""
        constraint = producing_constraint(value)
        if self._is_rounded_later(value) or self.is_exact_in_narrow_type(value):
            return False
        return not (constraint and self._adds_mask_that_cannot_overflow(constraint))

    def _adds_mask_that_cannot_overflow(self, constraint: TypeConstraint) -> bool:
        if self.narrow not in FLOATS or not self._sensitivity.adds_mask_before_softmax(constraint):
            return False
        masks = [
            estimate for estimate in map(self._estimate, constraint.operands) if not estimate.is_rounded_activation
        ]
        return all(mask.range.peak <= _LARGEST_MASK_SHARE * overflow_limit(self.narrow) for mask in masks)

    def _overflow_or_underflow_risk(self, value: Value) -> NarrowingRisk | None:
        if self.narrow not in FLOATS or self._estimate(value).may_overflow(self.narrow):
            return NarrowingRisk(RiskKind.OVERFLOW, value, self.narrow)
        return self._underflow_risk(value)

    def _underflow_risk(self, value: Value) -> NarrowingRisk | None:
        estimate = self._estimate(value)
        # Next to a pole, even data's smallest numbers matter.
        may_vanish = (
            estimate.is_rounded_activation
            and estimate.range.min_distance_from_zero < smallest_usable_magnitude(self.narrow)
        )
        if estimate.may_underflow(self.narrow) or (may_vanish and self._sensitivity.reaches_divisor_root_or_log(value)):
            keeps_exponents = smallest_usable_magnitude(self.narrow) == smallest_usable_magnitude("float32")
            return NarrowingRisk(RiskKind.ROUNDING if keeps_exponents else RiskKind.UNDERFLOW, value, self.narrow)
        return None

    def _precision_loss_risk(
        self, value: Value, level: RoundingSensitivity, carriers: list[Value]
    ) -> NarrowingRisk | None:
        """The risk that rounding the value loses digits that later nodes need, or None.

        `level` is how sensitive those nodes are. `carriers` are results that inherit the value's relative error. If the
        value or a carrier is already rounded as coarsely as the narrow type, only the level `EXACT` is a risk.
        """
        has_noise = any(
            self._estimate(carrier).is_rounded_as_coarsely_as(self.narrow) for carrier in (value, *carriers)
        )
        if level == RoundingSensitivity.EXACT or (level == RoundingSensitivity.ABSOLUTE and not has_noise):
            return NarrowingRisk(RiskKind.DIGITS, value, self.narrow)
        return None

    def _is_narrowed_or_unread_at_use(self, use: Use) -> bool:
        """Whether the model already rounds this input to the narrow type, or reads only its shape."""
        if is_cast_input(use):
            return self._types.actual_type(use.node.outputs[0]) == self.narrow
        if is_model_output(use):
            return operand(use).declared == self.narrow
        constraint = constraint_of_use(use)
        return use.node.op in traits.IGNORES_TYPE or (constraint is not None and self._is_forced(constraint))

    def _outputs_commuting_with_cast(self, use: Use) -> list[Value]:
        """The using node's outputs, if narrowing them gives the same as narrowing this input. Otherwise empty."""
        constraint = constraint_of_use(use)
        return constraint.outputs if constraint and constraint.op in self._commuting else []

    def _is_narrowed_before_any_arithmetic(self, value: Value) -> bool:
        """Whether the value is rounded to the narrow type anyway, before anything is computed with it."""

        def is_narrowed_here_or_later(use: Use) -> bool:
            later = self._outputs_commuting_with_cast(use)
            return self._is_narrowed_or_unread_at_use(use) or (bool(later) and all(map(self._is_rounded_later, later)))

        return all(map(is_narrowed_here_or_later, value.uses))

    def _outputs_narrowed_along_with(self, value: Value) -> list[Value]:
        """The results of the value's readers that would become narrow only because the value does."""
        uses = (use for use in value.uses if not is_cast_input(use) and not self._is_narrowed_or_unread_at_use(use))
        return [later for use in uses for later in same_type_or_cast_outputs(use)]

    def _find_first_downstream_risk(self, value: Value) -> NarrowingRisk | None:
        harms = (
            self._downstream_value_risk(later) or self._harm_after(later)
            for later in self._outputs_narrowed_along_with(value)
        )
        return _first_risk(harms)

    def _downstream_value_risk(self, value: Value) -> NarrowingRisk | None:
        """The risk to a value that becomes narrow only because an earlier one does, or None.

        An overflow counts only if the value's op can give larger numbers than it reads.
        """
        constraint = producing_constraint(value)
        if (
            constraint is None
            or constraint.op in traits.COMMUTES_WITH_ROUNDING
            or not self._would_gain_rounding_error(value)
        ):
            return None
        if self.narrow not in FLOATS:
            return self._overflow_or_underflow_risk(value)
        grows = self._ranges.range_of(value).peak > max(
            self._ranges.range_of(source).peak for source in constraint.operands
        )
        if (
            grows
            and self._estimate(value).may_overflow(self.narrow)
            and not self._is_sum_with_narrow_operand(constraint)
        ):
            return NarrowingRisk(RiskKind.OVERFLOW, value, self.narrow)
        return self._underflow_risk(value) or self._precision_loss_risk(
            value, self._sensitivity.value_sensitivity(value), []
        )

    def _is_sum_with_narrow_operand(self, constraint: TypeConstraint) -> bool:
        """Whether the op is a sum with an operand that already has the narrow type, as a residual Add has.

        If such a sum overflows, that is a risk that the model already takes, and not one of narrowing.
        """
        is_narrow = (self._ranges.held_in(value) == self.narrow for value in constraint.operands)
        return constraint.op in traits.SUMS and any(is_narrow)


class _LenientFloat32Judge(NarrowingJudge):
    """Judges whether a float64 or an integer can become float32, in a model that was written for float32.

    It is more lenient than its base class. float32 has enough digits to trust the model's own arithmetic, and a number
    from Python is meant to be rounded to it. So only large numbers are at risk, and sums that cancel down to their last
    digits.
    """

    def risk_including_downstream(self, constraint: TypeConstraint) -> NarrowingRisk | None:
        if self._commutes_with_later_narrowing(constraint):
            return None
        harms = [self._risk_of_narrowing_operand(constraint, use) for use in constraint.uses]
        if not any(map(self._is_computed_in_float32_or_less, constraint.operands)):
            harms += [
                self._risk_of_rounding_value(value, self._sensitivity.value_sensitivity(value))
                for value in constraint.outputs
            ]
        return _first_risk(harms)

    def is_exact_in_narrow_type(self, value: Value) -> bool:
        return self._is_computed_in_float32_or_less(value) or super().is_exact_in_narrow_type(value)

    def _risk_of_narrowing_operand(self, constraint: TypeConstraint, use: Use) -> NarrowingRisk | None:
        value = operand(use)
        if self.is_exact_in_narrow_type(value):
            return None
        is_sum = constraint.op in traits.SUMS
        if is_sum and any(self._cancels_catastrophically(value, total) for total in constraint.outputs):
            return NarrowingRisk(RiskKind.DIGITS, value, self.narrow)
        level = self._sensitivity.use_sensitivity(use)
        if self._types.actual_type(value) not in INTS:  # frameworks round an integer that meets float32 data
            level = max(level, self._sensitivity.sensitivity_of_reader_alone(use))
        return self._risk_of_rounding_value(value, level)

    def _risk_of_rounding_value(self, value: Value, level: RoundingSensitivity) -> NarrowingRisk | None:
        estimate, peak = self._estimate(value), self._ranges.range_of(value).peak
        if estimate.is_exact_in(self.narrow):
            return None
        # Of a quotient of integers nothing may be known, and yet it is far from the limit.
        is_float64_data = self._types.actual_type(value) == "float64" and not self._constants.is_float64_from_constants(
            value
        )
        if (peak < INF or is_float64_data) and estimate.may_overflow(self.narrow):
            return NarrowingRisk(RiskKind.OVERFLOW, value, self.narrow)
        if (
            estimate.smallest_relevant_magnitude
            and not estimate.is_rounded_activation
            and estimate.may_underflow(self.narrow)
        ):
            return NarrowingRisk(RiskKind.UNDERFLOW, value, self.narrow)
        needs_every_digit = level == RoundingSensitivity.EXACT and peak > MOST_ERROR_GROWTH
        return NarrowingRisk(RiskKind.DIGITS, value, self.narrow) if needs_every_digit else None

    def _cancels_catastrophically(self, term: Value, total: Value) -> bool:
        """Whether the sum `total` is so much smaller than its `term` that only the term's last digits remain."""
        return 0 < self._ranges.range_of(total).peak * MOST_ERROR_GROWTH < self._ranges.range_of(term).peak

    def _is_computed_in_float32_or_less(self, value: Value) -> bool:
        """Whether the value is not a constant, and is a float of at most 32 bits that no fix will widen."""
        held = self._ranges.held_in(value)
        return held in FLOATS and holds_all_values_of(self.narrow, held) and not self._constants.known(value)

    def _use_hides_rounding_error(self, use: Use) -> bool:
        if is_cast_input(use):
            return self._is_narrowed_or_unread_at_use(use)
        constraint = constraint_of_use(use)
        others = [value for value in constraint.operands if value is not operand(use)] if constraint else []
        return any(map(self._is_computed_in_float32_or_less, others))
