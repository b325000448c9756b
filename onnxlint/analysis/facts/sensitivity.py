"""How much the nodes downstream magnify a rounding error in a value.

Digits are needed where values cancel against a constant or a large offset (`x - 1000.3`), next to a pole (`1 - p` under
a Log, Atanh), under `Log(1 + x)`, at a step (Floor, a comparison, a Cast to an integer), also behind a narrowing Cast,
in a phase, in a loop's state, and by any op of which nothing is known.
"""

from collections.abc import Callable
from enum import IntEnum

from onnxlint.analysis.facts.idioms.mask_flow import spans_mask
from onnxlint.analysis.facts.ranges import Estimate, Ranges
from onnxlint.ir.constraints import constraint_at, is_converted
from onnxlint.ir.flow import Reach, before_identities
from onnxlint.ir.graph import STATE, Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, INTS
from onnxlint.ops import traits, transfer
from onnxlint.ops.assumptions import LARGEST_OFFSET
from onnxlint.ops.value_range import ValueRange

_LIGHT = traits.having("moves", "selects", "elementwise", "reduces", "totals")
_LARGEST_EXPONENT = 4  # a power multiplies the relative error by its exponent


class Sensitivity(IntEnum):
    """How much a rounding error in a value matters downstream, from least to most."""

    RELATIVE = 0  # a relative error stays as small as it is
    ABSOLUTE = 1  # values may cancel, so the error counts in absolute terms
    EXACT = 2  # a step, a phase, a running sum, or a cancellation that is magnified


class Sensitivities:
    """Follows a rounding error downstream. It stops at the uses for which `is_last` holds: they round anyway."""

    def __init__(self, ranges: Ranges, is_last: Callable[[Use], bool]) -> None:
        self._types, self._ranges, self._is_last = ranges.constants.types, ranges, is_last
        self._of_value = Memo(self._values_computed_from, self._follow_value, (Sensitivity.RELATIVE, False))
        self._reaches_step = Reach(self._is_step, _LIGHT)
        self._of_sum: dict[Constraint, Sensitivity] = {}

    def of_value(self, value: Value) -> Sensitivity:
        """The sensitivity of the value's most demanding use."""
        return self._of_value(value)[0]

    def meets_pole(self, value: Value) -> bool:
        """Whether the value reaches a divisor, a root or a logarithm."""
        return self._of_value(value)[1]

    def of_reader(self, use: Use) -> Sensitivity:
        """How much the node that reads this input magnifies an error in it, ignoring what follows."""
        return self._reader_sensitivity(use, meets_pole=False)

    def of_use(self, use: Use) -> Sensitivity:
        """How much an error in this input is magnified by its reader and by all that follows."""
        return self._follow_use(use)[0]

    def applies_mask(self, constraint: Constraint) -> bool:
        """Whether this op adds a mask to scores that go nowhere but to a Softmax."""
        masks = self._ranges.mask_flow
        is_softmaxed = constraint.op in traits.SUMS and all(map(masks.only_reaches_softmax, constraint.outputs))
        return is_softmaxed and any(map(spans_mask, self._terms(constraint)))

    def _values_computed_from(self, value: Value) -> list[Value]:
        return [result for use in value.uses if not self._is_last(use) for result in results_of(use)]

    def _follow_value(self, value: Value) -> tuple[Sensitivity, bool]:
        """The value's sensitivity, and whether it reaches a pole, which magnifies a cancellation before it."""
        found = [self._follow_use(use) for use in value.uses]
        return max((level for level, _ in found), default=Sensitivity.RELATIVE), any(pole for _, pole in found)

    def _follow_use(self, use: Use) -> tuple[Sensitivity, bool]:
        if self._is_last(use):
            # The error may still change the last digit that the Cast keeps.
            tips_step = is_converted(use) and self._reaches_step.from_use(use)
            return Sensitivity.EXACT if tips_step else Sensitivity.RELATIVE, False
        later = [self._of_value(result) for result in results_of(use)]
        meets_pole = self._is_pole(use) or any(pole for _, pole in later)
        return max([self._reader_sensitivity(use, meets_pole), *(level for level, _ in later)]), meets_pole

    def _reader_sensitivity(self, use: Use, meets_pole: bool) -> Sensitivity:
        """How much the reader alone magnifies an error, given whether a divisor, root or logarithm follows."""
        if is_converted(use):
            return Sensitivity.RELATIVE if self._types.actual(use.node.outputs[0]) in FLOATS else Sensitivity.EXACT
        constraint = constraint_at(use)
        if constraint is None:
            return Sensitivity.RELATIVE if use.node.is_exit else Sensitivity.EXACT
        op = constraint.op
        if constraint.kind == STATE or (op == "Pow" and not self._is_low_power(use)) or self._is_log1p(use):
            return Sensitivity.EXACT
        if op in traits.SUMS:
            level = self._cancellation(constraint)
            return Sensitivity.EXACT if level and meets_pole else level
        if op in traits.COMMUTES_WITH_ROUNDING or op in traits.KEEPS_RELATIVE_ERROR or op in traits.IGNORES_TYPE:
            return Sensitivity.RELATIVE
        if op == "CastLike":  # its second input only lends a type
            return Sensitivity.RELATIVE
        return Sensitivity.ABSOLUTE if op in traits.KEEPS_ABSOLUTE_ERROR else Sensitivity.EXACT

    def _is_step(self, use: Use) -> bool:
        """Whether the op turns a float into a whole number or a choice."""
        if is_converted(use):
            return self._types.actual(use.node.outputs[0]) in INTS
        return use.node.op in traits.DISCRETE

    def _is_pole(self, use: Use) -> bool:
        node, slot = use
        return traits.record(node.op).pole == slot and (node.op != "Pow" or self._ranges.of(node.inputs[-1]).low < 1)

    def _is_low_power(self, use: Use) -> bool:
        return use.slot == 0 and self._ranges.of(use.node.inputs[-1]).peak <= _LARGEST_EXPONENT

    def _is_log1p(self, use: Use) -> bool:
        """Whether this is the logarithm of 1 plus a little, which the sum holds only in its last digits."""
        if use.node.op != "Log" or before_identities(operand(use)).op not in traits.SUMS:
            return False
        total = self._ranges.estimate(operand(use))
        return total.is_data and total.range.low <= 1 <= total.range.high

    def _cancellation(self, constraint: Constraint) -> Sensitivity:
        """How much a sum magnifies an error in its terms, by letting them cancel."""
        if constraint not in self._of_sum:
            terms, level = self._terms(constraint), Sensitivity.RELATIVE
            if len(terms) > 2 or transfer.may_cancel(terms[0], terms[-1]):
                # What is left of a large offset is its last digits. A mask is meant to leave nothing.
                large = [term for term in map(self._ranges.estimate, constraint.operands) if _is_large(term)]
                has_offset = len(large) > 1 and not all(term.is_data for term in large)
                level = Sensitivity.EXACT if has_offset and not self.applies_mask(constraint) else Sensitivity.ABSOLUTE
            self._of_sum[constraint] = level
        return self._of_sum[constraint]

    def _terms(self, total: Constraint) -> list[ValueRange]:
        return transfer.terms(total.op, [self._ranges.of(value) for value in total.operands])


def _is_large(term: Estimate) -> bool:
    return term.range.peak > LARGEST_OFFSET


def results_of(use: Use) -> list[Value]:
    """The reader's outputs that are computed from this input and share its type, or are a Cast of it."""
    if is_converted(use):
        return use.node.outputs
    constraint = constraint_at(use)
    return constraint.outputs if constraint and constraint.op != "CastLike" else []
