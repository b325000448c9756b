"""Values that a narrower float would spoil, or probably would."""

from onnxlint.facts.constants import Constants
from onnxlint.facts.rounding import Fit
from onnxlint.facts.scalars import Scalars
from onnxlint.ir.constraints import cast_source, is_converted, type_sources
from onnxlint.ir.graph import Use, Value
from onnxlint.model.dtypes import INTS
from onnxlint.ops import traits

_REACH = 6  # nodes; these patterns are short
_FAN = 4
_SCALES = traits.MOVES | {"Mul", "Div"}
_CARRIES_EXTREMES = _SCALES | {"Add", "Sub", "Max", "Neg", "Sqrt", "Reciprocal"}
_NEEDS_EVERY_DIGIT = ("Sin", "Cos", "Floor", "Ceil", "Round", "Mod")


class Magnitudes:
    def __init__(self, constants: Constants, scalars: Scalars) -> None:
        self.constants, self.scalars, self.types = constants, scalars, constants.types

    def is_out_of_range(self, value: Value, dtype: str, reach: int = 3) -> bool:
        """Whether this is a constant that does not fit, or a scalar computed with one, as `norm + 1e-12` is."""
        if self.constants.known(value):
            return not self.constants.fits(value, dtype)
        if not reach or value.op not in _CARRIES_EXTREMES or value.node is None or not self.scalars.is_scalar(value):
            return False
        operands = (
            operand
            for operand in value.node.inputs[:_FAN]
            if self.types.intended(operand) == self.types.intended(value)
        )
        return any(self.is_out_of_range(operand, dtype, reach - 1) for operand in operands)

    def needs_float64(self, value: Value) -> bool:
        """Whether a result computed from constants is out of float32's range, or rests on the digits that it lacks."""
        if self.constants.known(value) is None:
            return False
        if not self.constants.fits(value, "float32"):
            return True
        operands = value.node.inputs if value.node and value.op in ("Add", "Sub") else []
        largest = max((abs(self.constants.number(operand) or 0) for operand in operands), default=0)
        cancels = abs(self.constants.number(value) or 0) < largest / 1000
        return cancels and not all(self.constants.fits(operand, "float32", Fit.EXACT) for operand in operands)

    def is_moderate(self, scalar: Value, reach: int = _REACH) -> bool:
        """For a number that comes from constants and sizes: a size may pass 65504, but its root or a ratio won't."""
        if self.constants.known(scalar) or scalar.op in ("Sqrt", "Reciprocal", "Div"):
            return True
        if scalar.node and scalar.op == "Pow":
            return -1 <= (self.constants.number(scalar.node.inputs[-1]) or 1) < 1
        sources = [source] if (source := cast_source(scalar)) else type_sources(scalar)
        return bool(reach and sources) and all(self.is_moderate(source, reach - 1) for source in sources[:2])

    def is_count(self, value: Value) -> bool:
        """Whether this is a number of elements. One size rarely passes 65504, but a product of them does."""
        for _ in range(_REACH):
            node = value.node
            if node is None or not node.inputs:
                break
            if node.op == "Size":
                return True
            if node.op in ("ReduceProd", "ReduceSum"):
                return self.types.intended(value) in INTS
            if node.op == "Mul":
                sizes = [v for v in node.inputs if self.scalars.is_python_number(v) and not self.constants.known(v)]
                return self.types.intended(value) in INTS and len(sizes) == 2
            if node.op not in traits.CASTS and node.op not in traits.MOVES and node.op not in ("Add", "Sub"):
                break
            value = node.inputs[0]
        return False

    def must_stay_wide(self, value: Value) -> bool:
        """For a Cast's result: a count, a position or index, or a tensor on its way into a sum."""
        source = cast_source(value)
        if source is None or self.constants.known(source):
            return False
        if self.types.intended(source) in INTS:
            return self.is_count(source) or any(self._is_position(use, _REACH) for use in value.uses[:_FAN])
        return any(_is_summed(use, _REACH) for use in value.uses[:_FAN])

    def _is_position(self, use: Use, reach: int) -> bool:
        node, slot = use
        if is_converted(use):
            return self.types.intended(node.outputs[0]) in INTS
        if node.op in _NEEDS_EVERY_DIGIT:
            return True
        others = (value for index, value in enumerate(node.inputs[:2]) if index != slot)
        shifts = node.op in ("Add", "Sub") and all(map(self.scalars.is_scalar, others))
        goes_on = reach and (shifts or node.op in _SCALES)
        return any(self._is_position(later, reach - 1) for later in _next_uses(use) if goes_on)


def _is_summed(use: Use, reach: int, multiplied: bool = False) -> bool:
    op = use[0].op
    if op == "ReduceSum" or (op == "ReduceMean" and multiplied):
        return True
    multiplied |= op in ("Mul", "Pow")
    goes_on = reach and (op in ("Mul", "Pow", "Abs") or op in traits.MOVES)
    return any(_is_summed(later, reach - 1, multiplied) for later in _next_uses(use) if goes_on)


def _next_uses(use: Use) -> list[Use]:
    return [later for result in use[0].outputs[:1] for later in result.uses[:2]]
