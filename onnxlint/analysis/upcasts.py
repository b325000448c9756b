"""Find tensors that are cast up to meet a scalar, and weigh the signs that their author meant it."""

import math
from collections.abc import Iterator
from enum import Flag, auto
from functools import reduce
from operator import or_
from typing import NamedTuple

from onnxlint.analysis import ops, producers
from onnxlint.analysis.analysis import Analysis
from onnxlint.analysis.graph import Use, Value, operand
from onnxlint.analysis.memo import Memo
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.scalars import squeezes_all
from onnxlint.analysis.ties import (
    OPERATOR,
    Tie,
    cast_source,
    feeders,
    followers,
    ignores_type,
    is_converted,
    is_model_output,
    reader_of,
)
from onnxlint.model.dtypes import FLOATS, holds


class Sign(Flag):
    """What happens to a wide value further on."""

    NONE = 0
    INTENT = auto()
    GROWS = auto()
    SHRINKS = auto()
    DELICATE = auto()  # a step, an enlarging factor, or a scalar that depends on data
    ESCAPES = auto()  # it is not cast back


class Upcast(NamedTuple):
    wide: Value  # the Cast's result
    narrow: str
    tie: Tie  # where it first meets a scalar
    scalar: Value
    traced: bool  # one of the patterns of PyTorch's tracer
    unsafe: str | None


def find_upcasts(analysis: Analysis) -> Iterator[Upcast]:
    scales: dict[str, _Scale] = {}
    for node in analysis.program.with_op("Cast"):
        source, wide = node.input(0), node.outputs[0] if node.outputs else None
        if not source or not wide or wide.written or source.type == wide.type:
            continue
        if source.type in FLOATS and wide.type in FLOATS and holds(wide.type, source.type):
            if source.type not in scales:
                scales[source.type] = _Scale(analysis, source.type)
            if not producers.is_tool_cast(node) and (upcast := scales[source.type].weigh(source, wide)):
                yield upcast


class _Scale:
    """Weighs the upcasts from one narrow type."""

    def __init__(self, analysis: Analysis, narrow: str) -> None:
        self.narrow = narrow
        self.facts, self.constants = analysis.facts, analysis.facts.constants
        self.model = analysis.program.model.proto
        self.faulty = {tie for fault in analysis.faults for tie in fault.ties}
        self.signs = Memo(followers, lambda value: reduce(or_, map(self._sign, value.uses), Sign.NONE), Sign.NONE)
        self.is_wide_itself = Memo(feeders, self._derive_wide, False)
        self._own_signs: dict[Tie, Sign] = {}

    def weigh(self, source: Value, wide: Value) -> Upcast | None:
        uses = [use for use in wide.uses if use[0].op not in ops.IGNORES_TYPE]
        traced = len(uses) == 1 and self._is_traced(uses[0])
        if not uses or (not traced and producers.writes_only_explicit_casts(self.model)):
            return None
        meetings = [self._meeting(use) for use in uses]
        found = [meeting for meeting in meetings if meeting]
        if len(found) < len(meetings) or self.facts.is_scalar(source):
            return None
        if not traced and any(self._shows_intent(*meeting) for meeting in found):
            return None
        unsafe = next(filter(None, (self._risk(*meeting) for meeting in found)), None)
        return Upcast(wide, self.narrow, *found[0], traced, unsafe)

    def _meeting(self, use: Use) -> tuple[Tie, Value] | None:
        """The tie and the scalar, if this is where the Cast's result meets nothing but scalars."""
        tie, wide = reader_of(use), operand(use)
        if tie is None or tie.kind != OPERATOR or tie in self.faulty or not tie.accepts(self.narrow):
            return None
        if len(tie.uses) > 4 or tie.op == "Pow" or (tie.op in ops.COMPARISONS and wide.type != "float64"):
            return None
        others = [value for value in tie.operands if value is not wide]
        if not all(self.facts.is_scalar(value) and not self._is_out_of_range(value) for value in others):
            return None
        # A scalar that was itself cast up did not ask for the wide type.
        scalars = [v for v in others if v.type and (cast_source(v) or v).type != self.narrow]
        return (tie, scalars[0]) if scalars else None

    def _is_out_of_range(self, value: Value) -> bool:
        return self.facts.magnitudes.is_out_of_range(value, self.narrow)

    def _is_traced(self, use: Use) -> bool:
        tie = reader_of(use)
        if tie is None or len(tie.uses) > 4 or tie.op in ops.COMPARISONS or self._is_cast_back(tie):
            return False
        return any(_is_traced_scalar(value) or self._is_folded_mask(value) for value in tie.operands)

    def _is_folded_mask(self, value: Value) -> bool:
        """The tracer's mask, after a constant folder has turned its two Constant nodes into initializers."""
        choices = value.node.inputs[1:] if value.node and value.op == "Where" else []
        numbers = {self.constants.number(v) for v in choices if v.tensor is not None and v.tensor.dims[:] == [1]}
        return numbers == {0, -math.inf}

    def _is_cast_back(self, tie: Tie) -> bool:
        uses = [use for value in tie.outputs for use in value.uses if use[0].op not in ops.IGNORES_TYPE]
        return bool(uses) and all(self._ends_narrow(use) for use in uses)

    def _ends_narrow(self, use: Use) -> bool:
        if is_converted(use):
            return use[0].outputs[0].type == self.narrow
        return is_model_output(use) and operand(use).declared == self.narrow

    def _later(self, tie: Tie) -> Sign:
        return reduce(or_, map(self.signs, tie.outputs), Sign.NONE)

    def _shows_intent(self, tie: Tie, scalar: Value) -> bool:
        later = self._later(tie)
        if Sign.INTENT in later or ops.wants_precision(tie.op):
            return True
        return Sign.SHRINKS in later and self._enlarges(tie, scalar) is True

    def _enlarges(self, tie: Tie, scalar: Value) -> bool | None:
        """None if that depends on values that the file does not hold."""
        if tie.op in ops.SELECTS:
            return False
        divides = tie.op == "Div" and tie.operands[-1] is scalar
        number = self.constants.number(scalar)
        if tie.op != "Mul" and not divides:  # an offset matters only if it can carry a value past 65504
            return None if number is None or tie.op == "Div" else abs(number) >= 16
        if number is not None:
            return abs(number) < 1 if divides else abs(number) > 1
        large = self._is_at_least_one(scalar)
        return None if large is None else large != divides

    def _is_at_least_one(self, scalar: Value) -> bool | None:
        """For a size, its root or its reciprocal."""
        large = True
        for _ in range(16):
            node = scalar.node
            if node is None or not node.inputs:
                break
            if node.op in ops.IGNORES_TYPE:
                return large
            scalar, numbers = node.inputs[0], [self.constants.number(value) for value in node.inputs[:2]]
            if node.op == "Div" and numbers[0] == 1:
                scalar, large = node.inputs[-1], not large
            elif node.op == "Reciprocal" or (node.op == "Pow" and (numbers[-1] or 0) < 0):
                large = not large
            elif node.op not in ops.MOVES | ops.CASTS | {"Sqrt"} and not (node.op == "Pow" and numbers[-1]):
                break
        return None

    def _depends_on_data(self, tie: Tie) -> bool:
        scalars = [value for value in tie.operands if self.facts.is_scalar(value)]
        return any(self.constants.is_overridable(v) or not self.facts.scalars.is_python_number(v) for v in scalars)

    def _risk(self, tie: Tie, scalar: Value) -> str | None:
        later = self._later(tie)
        if tie.op in ops.STEPS:
            exact = tie.op in ops.COMPARISONS and self.constants.fits(scalar, self.narrow, Fit.EXACT)
            return None if exact else "results change for values next to the scalar"
        if Sign.ESCAPES in later:
            return "the wide result is not cast back, so what the model returns changes"
        if self._depends_on_data(tie):
            return f"the scalar depends on data, and loses accuracy as {self.narrow}"
        if not self.facts.magnitudes.is_moderate(scalar):
            return f"the scalar is a size, which may not fit {self.narrow}"
        if self._is_cast_back(tie):
            return None
        if self._enlarges(tie, scalar) is not False or Sign.GROWS | Sign.SHRINKS in later:
            return f"values in between could overflow {self.narrow}"
        return (
            f"later nodes are sensitive to {self.narrow}'s rounding" if later & (Sign.DELICATE | Sign.INTENT) else None
        )

    def _sign(self, use: Use) -> Sign:
        tie = reader_of(use)
        if self._ends_narrow(use) or (ignores_type(use) and not is_converted(use)):
            return Sign.NONE
        if tie is None or is_converted(use):
            return Sign.ESCAPES
        if tie in self.faulty:  # the model is refused here, which nobody intends
            return self._later(tie) & Sign.ESCAPES
        if tie not in self._own_signs:
            self._own_signs[tie] = self._own_sign(tie)
        return self._own_signs[tie] | self._later(tie)

    def _own_sign(self, tie: Tie) -> Sign:
        if ops.wants_precision(tie.op) or not tie.accepts(self.narrow):
            return Sign.INTENT
        if any(self.is_wide_itself(value) for value in tie.operands):
            return Sign.INTENT
        scalar = next((value for value in tie.operands if self.facts.is_scalar(value)), None)
        enlarges = self._enlarges(tie, scalar) if scalar and tie.op in ("Mul", "Div") else None
        sign = Sign.DELICATE if tie.op in ops.STEPS or enlarges or self._depends_on_data(tie) else Sign.NONE
        if tie.op in ops.GROWS and enlarges is not False and (scalar is None or tie.op not in ("Add", "Sub")):
            sign |= Sign.GROWS
        if tie.op in ops.SHRINKS and enlarges is not True:
            sign |= Sign.SHRINKS
        return sign if tie.is_open else sign | Sign.ESCAPES

    def _derive_wide(self, value: Value) -> bool:
        """Whether the value needs the wide type in its own right."""
        if self.facts.is_scalar(value):
            return self._is_out_of_range(value)
        if sources := feeders(value):
            return any(map(self.is_wide_itself, sources))
        if value.given and producers.is_old_pytorch(self.model):  # it folds the Casts of narrow weights
            return not self.constants.fits(value, self.narrow, Fit.EXACT)
        return (cast_source(value) or value).type != self.narrow


def _is_traced_scalar(value: Value) -> bool:
    if value.node and value.op == "Where":
        return all(map(_is_one_element_node, value.node.inputs[1:]))
    return _is_one_element_node(value) or (
        value.node is not None and value.op == "Squeeze" and squeezes_all(value.node)
    )


def _is_one_element_node(value: Value) -> bool:
    return value.op == "Constant" and value.tensor is not None and value.tensor.dims[:] == [1]
