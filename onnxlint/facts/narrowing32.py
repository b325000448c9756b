"""Show that float32 will do for a float64 or an integer.

It has so many digits that a model's own float32 arithmetic is trusted, and a number from Python is meant to be
rounded to it. What is left to harm are numbers that are large, or that cancel down to their last digits.
"""

import math

from onnxlint.facts.narrowing import Harm, Hazard
from onnxlint.facts.ranges import Ranges
from onnxlint.facts.rounding import Fit
from onnxlint.facts.sensitivity import Sensitivities, Sensitivity
from onnxlint.ir.constraints import constraint_at, is_converted
from onnxlint.ir.graph import Constraint, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, INTS, holds
from onnxlint.ops import traits

# In float32, a number this many times the size of what is left of it has an error of 0.006% of that.
MOST_MAGNIFIED = 2**10


class Float32Narrowing:
    def __init__(self, ranges: Ranges) -> None:
        self._types, self._constants, self._ranges = ranges.constants.types, ranges.constants, ranges
        self._sensitivity = Sensitivities(ranges, self._is_absorbed)

    def harm(self, constraint: Constraint) -> Harm | None:
        harms = [self._operand_harm(constraint, use) for use in constraint.uses]
        if not any(map(self._is_data, constraint.operands)):
            harms += [self._harm(value, self._sensitivity.of_value(value)) for value in constraint.outputs]
        return next(filter(None, harms), None)

    def is_exact(self, value: Value) -> bool:
        if value.tensor is not None and not self._constants.is_overridable(value):
            return self._constants.fits(value, "float32", Fit.EXACT)
        return self._is_data(value) or self._ranges.of(value).is_exact_in("float32")

    def _operand_harm(self, constraint: Constraint, use: Use) -> Harm | None:
        value = operand(use)
        if self.is_exact(value):
            return None
        if constraint.op in traits.SUMS and any(self._is_left_of(result, value) for result in constraint.outputs):
            return Harm(Hazard.DIGITS, value, "float32")
        level = self._sensitivity.of_use(use)
        if self._types.actual(value) not in INTS:  # frameworks round an integer that meets float32 data
            level = max(level, self._sensitivity.of_reader(use))
        return self._harm(value, level)

    def _harm(self, value: Value, level: Sensitivity) -> Harm | None:
        range_ = self._ranges.of(value)
        if range_.is_exact_in("float32"):
            return None
        # Of a quotient of integers nothing may be known, and yet it is far from the limit.
        may_be_huge = range_.peak < math.inf or self._is_float64_data(value)
        if may_be_huge and range_.may_overflow("float32"):
            return Harm(Hazard.OVERFLOW, value, "float32")
        if range_.smallest and not range_.is_data and range_.may_underflow("float32"):
            return Harm(Hazard.UNDERFLOW, value, "float32")
        if level == Sensitivity.EXACT and range_.peak > MOST_MAGNIFIED:
            return Harm(Hazard.DIGITS, value, "float32")
        return None

    def _is_left_of(self, result: Value, term: Value) -> bool:
        return 0 < self._ranges.of(result).peak * MOST_MAGNIFIED < self._ranges.of(term).peak

    def _is_float64_data(self, value: Value) -> bool:
        return self._types.actual(value) == "float64" and not self._constants.is_stray_double(value)

    def _is_data(self, value: Value) -> bool:
        """Whether it is computed in float32 or narrower whatever the repair, so that what it meets has its noise."""
        held = self._ranges.held_in(value)
        return held in FLOATS and holds("float32", held) and not self._constants.known(value)

    def _is_absorbed(self, use: Use) -> bool:
        if is_converted(use):
            return self._types.actual(use.node.outputs[0]) == "float32"
        constraint = constraint_at(use)
        return constraint is not None and any(self._is_data(v) for v in constraint.operands if v is not operand(use))
