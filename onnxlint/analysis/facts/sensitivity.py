"""How much the nodes downstream magnify a rounding error in a value.

Digits are needed where values cancel against a constant or a large offset (`x - 1000.3`), next to a pole (`1 - p` under
a Log, Atanh), under `Log(1 + x)`, at a step (Floor, a comparison, a Cast to an integer), also behind a narrowing Cast,
in a phase, in a loop's state, and by any op of which nothing is known.
"""

from collections.abc import Callable
from enum import IntEnum

from onnxlint.analysis.facts.idioms.mask_flow import is_additive_mask_range
from onnxlint.analysis.facts.ranges import RangeAnalysis, RangeEstimate
from onnxlint.ir.constraints import constraint_of_use, is_cast_input
from onnxlint.ir.flow import MatchingUseSearch, source_before_identities
from onnxlint.ir.graph import STATE, TypeConstraint, Use, Value, operand
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import FLOATS, INTS
from onnxlint.ops import traits, transfer
from onnxlint.ops.assumptions import LARGEST_OFFSET
from onnxlint.ops.value_range import ValueRange

_LIGHT = traits.ops_with_any_trait("moves", "selects", "elementwise", "reduces", "totals")
_LARGEST_EXPONENT = 4  # a power multiplies the relative error by its exponent


class RoundingSensitivity(IntEnum):
    """How much a rounding error in a value matters downstream, from least to most."""

    RELATIVE = 0  # a relative error stays as small as it is
    ABSOLUTE = 1  # values may cancel, so the error counts in absolute terms
    EXACT = 2  # a step, a phase, a running sum, or a cancellation that is magnified


class SensitivityAnalysis:
    """Computes how much the nodes downstream magnify a rounding error in a value.

    It does not look past a use for which the callback `is_last` is true, since the value is rounded there anyway.
    """

    def __init__(self, ranges: RangeAnalysis, is_last: Callable[[Use], bool]) -> None:
        self._types, self._ranges, self._is_last = ranges.constants.types, ranges, is_last
        self._of_value = MemoizedValueFunction(
            self._direct_results_inheriting_error,
            self._value_sensitivity_and_reaches_pole,
            (RoundingSensitivity.RELATIVE, False),
        )
        self._reaches_step = MatchingUseSearch(self._discretizes_input, _LIGHT)
        self._of_sum: dict[TypeConstraint, RoundingSensitivity] = {}

    def value_sensitivity(self, value: Value) -> RoundingSensitivity:
        """The highest sensitivity to a rounding error among the value's uses."""
        return self._of_value(value)[0]

    def reaches_divisor_root_or_log(self, value: Value) -> bool:
        """Whether the value, or one computed from it, is a divisor or the input of a root or a logarithm."""
        return self._of_value(value)[1]

    def sensitivity_of_reader_alone(self, use: Use) -> RoundingSensitivity:
        """How much the node that reads this input magnifies an error in it, ignoring what follows."""
        return self._reader_sensitivity(use, meets_pole=False)

    def use_sensitivity(self, use: Use) -> RoundingSensitivity:
        """How much an error in this input is magnified by its reader and by all that follows."""
        return self._use_sensitivity_and_reaches_pole(use)[0]

    def adds_mask_before_softmax(self, constraint: TypeConstraint) -> bool:
        """Whether this op adds a mask to scores that go nowhere but to a Softmax."""
        masks = self._ranges.mask_flow
        is_softmaxed = constraint.op in traits.SUMS and all(map(masks.only_reaches_softmax, constraint.outputs))
        return is_softmaxed and any(map(is_additive_mask_range, self._signed_term_ranges(constraint)))

    def _direct_results_inheriting_error(self, value: Value) -> list[Value]:
        return [result for use in value.uses if not self._is_last(use) for result in same_type_or_cast_outputs(use)]

    def _value_sensitivity_and_reaches_pole(self, value: Value) -> tuple[RoundingSensitivity, bool]:
        """The value's sensitivity to rounding, and whether it reaches a divisor, a root or a logarithm.

        Those are singular at zero, so they magnify the error of a sum before them whose terms cancel.
        """
        found = [self._use_sensitivity_and_reaches_pole(use) for use in value.uses]
        return max((level for level, _ in found), default=RoundingSensitivity.RELATIVE), any(pole for _, pole in found)

    def _use_sensitivity_and_reaches_pole(self, use: Use) -> tuple[RoundingSensitivity, bool]:
        if self._is_last(use):
            # The error may still change the last digit that the Cast keeps.
            tips_step = is_cast_input(use) and self._reaches_step.use_leads_to_match(use)
            return RoundingSensitivity.EXACT if tips_step else RoundingSensitivity.RELATIVE, False
        later = [self._of_value(result) for result in same_type_or_cast_outputs(use)]
        meets_pole = self._is_divisor_root_or_log_input(use) or any(pole for _, pole in later)
        return max([self._reader_sensitivity(use, meets_pole), *(level for level, _ in later)]), meets_pole

    def _reader_sensitivity(self, use: Use, meets_pole: bool) -> RoundingSensitivity:
        """How much the reading node alone magnifies an error in this input.

        `meets_pole` says that the input goes on to a divisor, a root or a logarithm, which makes cancellation in a sum
        worse.
        """
        if is_cast_input(use):
            return (
                RoundingSensitivity.RELATIVE
                if self._types.actual_type(use.node.outputs[0]) in FLOATS
                else RoundingSensitivity.EXACT
            )
        constraint = constraint_of_use(use)
        if constraint is None:
            return RoundingSensitivity.RELATIVE if use.node.is_scope_output_node else RoundingSensitivity.EXACT
        op = constraint.op
        if (
            constraint.kind == STATE
            or (op == "Pow" and not self._is_pow_base_with_small_exponent(use))
            or self._is_input_of_log_one_plus_x(use)
        ):
            return RoundingSensitivity.EXACT
        if op in traits.SUMS:
            level = self._cancellation_sensitivity(constraint)
            return RoundingSensitivity.EXACT if level and meets_pole else level
        if op in traits.COMMUTES_WITH_ROUNDING or op in traits.KEEPS_RELATIVE_ERROR or op in traits.IGNORES_TYPE:
            return RoundingSensitivity.RELATIVE
        if op == "CastLike":  # its second input only lends a type
            return RoundingSensitivity.RELATIVE
        return RoundingSensitivity.ABSOLUTE if op in traits.KEEPS_ABSOLUTE_ERROR else RoundingSensitivity.EXACT

    def _discretizes_input(self, use: Use) -> bool:
        """Whether the op turns a float into a whole number or a choice."""
        if is_cast_input(use):
            return self._types.actual_type(use.node.outputs[0]) in INTS
        return use.node.op in traits.DISCRETE

    def _is_divisor_root_or_log_input(self, use: Use) -> bool:
        node, slot = use
        return traits.op_record(node.op).pole == slot and (
            node.op != "Pow" or self._ranges.range_of(node.inputs[-1]).low < 1
        )

    def _is_pow_base_with_small_exponent(self, use: Use) -> bool:
        return use.slot == 0 and self._ranges.range_of(use.node.inputs[-1]).peak <= _LARGEST_EXPONENT

    def _is_input_of_log_one_plus_x(self, use: Use) -> bool:
        """Whether this use is the input of `Log(1 + x)`, where the sum keeps a small `x` only in its last digits."""
        if use.node.op != "Log" or source_before_identities(operand(use)).producer_op not in traits.SUMS:
            return False
        total = self._ranges.estimate(operand(use))
        return total.is_rounded_activation and total.range.low <= 1 <= total.range.high

    def _cancellation_sensitivity(self, constraint: TypeConstraint) -> RoundingSensitivity:
        """How much a sum magnifies a rounding error in its terms when they cancel each other."""
        if constraint not in self._of_sum:
            terms, level = self._signed_term_ranges(constraint), RoundingSensitivity.RELATIVE
            if len(terms) > 2 or transfer.may_cancel_in_sum(terms[0], terms[-1]):
                # What is left of a large offset is its last digits. A mask is meant to leave nothing.
                large = [term for term in map(self._ranges.estimate, constraint.operands) if _may_be_large_term(term)]
                has_offset = len(large) > 1 and not all(term.is_rounded_activation for term in large)
                level = (
                    RoundingSensitivity.EXACT
                    if has_offset and not self.adds_mask_before_softmax(constraint)
                    else RoundingSensitivity.ABSOLUTE
                )
            self._of_sum[constraint] = level
        return self._of_sum[constraint]

    def _signed_term_ranges(self, total: TypeConstraint) -> list[ValueRange]:
        return transfer.signed_term_ranges(total.op, [self._ranges.range_of(value) for value in total.operands])


def _may_be_large_term(term: RangeEstimate) -> bool:
    return term.range.peak > LARGEST_OFFSET


def same_type_or_cast_outputs(use: Use) -> list[Value]:
    """The reading node's outputs that share this input's type variable. For a Cast, the Cast's output."""
    if is_cast_input(use):
        return use.node.outputs
    constraint = constraint_of_use(use)
    return constraint.outputs if constraint and constraint.op != "CastLike" else []
