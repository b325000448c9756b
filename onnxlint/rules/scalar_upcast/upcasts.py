"""Find tensors that are cast up to meet a scalar, and weigh the signs that their author meant it.

The signs are: the wide value feeds a reduction, Softmax, Exp, Log, Pow or a normalisation, or meets a tensor that is
wide in its own right; the scalar does not fit the narrow type, or enlarges values that a later node shrinks; the
consumer is a comparison, unless the Cast goes to float64; the producer is PyTorch 2.2 or later, skl2onnx, tf2onnx or an
ONNX Runtime tool; a runtime or converter inserted the Cast.

The tracer's own patterns are reported all the same, if the result is not cast straight back: a Constant node of shape
`[1]`, a Where of two, or a Squeeze with no axes.
"""

import math
from collections.abc import Iterator
from enum import Flag, auto
from functools import reduce
from operator import or_
from typing import NamedTuple

from onnxlint.analysis.facts import producers
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.facts.scalars import squeezes_all
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import (
    cast_source,
    constraint_at,
    ignores_type,
    is_converted,
    is_model_output,
    type_dependents,
    type_sources,
)
from onnxlint.ir.flow import before_identities, uses_past_identities
from onnxlint.ir.graph import OPERATOR, Constraint, Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, HALVES, holds
from onnxlint.ops import traits
from onnxlint.ops.assumptions import LARGEST_OFFSET

_MOST_OPERANDS = 4  # more make a Concat or a Sum, and no meeting with a scalar


class _Hint(Flag):
    """What happens to a wide value further on."""

    NONE = 0
    INTENT = auto()
    SHRINKS = auto()


class Upcast(NamedTuple):
    """A Cast that widens a tensor only because it meets a wider scalar."""

    wide: Value  # the Cast's result
    wide_type: str
    narrow: str
    constraint: Constraint  # where it first meets a scalar
    scalar: Value
    traced: bool  # one of the patterns of PyTorch's tracer


def find_upcasts(typing: Typing) -> Iterator[Upcast]:
    """Find each Cast of a model that only a scalar has brought about."""
    types, finders = typing.types, dict[str, _UpcastFinder]()
    for node in typing.program.with_op("Cast"):
        source, wide = node.input(0), node.outputs[0] if node.outputs else None
        if not source or not wide or types.is_overruled(wide):
            continue
        narrow, wide_type = types.intended(source), types.intended(wide)
        if narrow in FLOATS and wide_type in FLOATS and narrow != wide_type and holds(wide_type, narrow):
            if narrow not in finders:
                finders[narrow] = _UpcastFinder(typing, narrow)
            if not producers.is_tool_cast(node) and (upcast := finders[narrow].upcast_at(source, wide, wide_type)):
                yield upcast


class _UpcastFinder:
    """Tells which Casts up from one narrow type serve only a scalar."""

    def __init__(self, typing: Typing, narrow: str) -> None:
        self.typing, self.narrow = typing, narrow
        self.types, self.facts, self.constants = typing.types, typing.facts, typing.facts.constants
        self.model = typing.program.model.proto
        self.faulty = {constraint for conflict in typing.conflicts for constraint in conflict.constraints}
        self.evidence = Memo(
            type_dependents,
            lambda value: reduce(or_, map(self._evidence_after, value.uses), _Hint.NONE),
            _Hint.NONE,
        )
        self.is_wide_itself = Memo(type_sources, self._derive_wide, False)
        self._own_evidence: dict[Constraint, _Hint] = {}

    def upcast_at(self, source: Value, wide: Value, wide_type: str) -> Upcast | None:
        uses = [use for use in uses_past_identities(wide) if use.node.op not in traits.IGNORES_TYPE]
        traced = len(uses) == 1 and self._is_traced(uses[0])
        if not uses or (not traced and producers.writes_only_explicit_casts(self.model)):
            return None
        meetings = [self._meeting(use) for use in uses]
        found = [meeting for meeting in meetings if meeting]
        if len(found) < len(meetings) or self.facts.is_scalar(source):
            return None
        if not traced and any(self._shows_intent(*meeting) for meeting in found):
            return None
        if self.narrow in HALVES and any(self.facts.idioms.is_in_pattern_kept_wide(reader.node) for reader, _ in found):
            return None
        return Upcast(wide, wide_type, self.narrow, *found[0], traced)

    def _meeting(self, use: Use) -> tuple[Constraint, Value] | None:
        """The constraint and the scalar, if this is where the Cast's result meets nothing but scalars."""
        constraint, wide = constraint_at(use), operand(use)
        if constraint is None or not self._could_be_narrow(constraint) or self._is_wide_by_custom(constraint, wide):
            return None
        others = [value for value in constraint.operands if value is not wide]
        if not all(self.facts.is_scalar(value) and not self._is_out_of_range(value) for value in others):
            return None
        # A scalar that was itself cast up did not ask for the wide type.
        scalars = [value for value in others if self.types.intended(value) and not self._was_narrow(value)]
        return (constraint, scalars[0]) if scalars else None

    def _could_be_narrow(self, constraint: Constraint) -> bool:
        is_small_op = constraint.kind == OPERATOR and len(constraint.uses) <= _MOST_OPERANDS
        return is_small_op and constraint not in self.faulty and constraint.accepts(self.narrow)

    def _is_wide_by_custom(self, constraint: Constraint, wide: Value) -> bool:
        """Frameworks take powers and compare in float32 on purpose, but not in float64."""
        is_comparison = constraint.op in traits.COMPARISONS and self.types.intended(wide) != "float64"
        return is_comparison or constraint.op == "Pow"

    def _was_narrow(self, value: Value) -> bool:
        return self.types.intended(cast_source(before_identities(value)) or value) == self.narrow

    def _is_out_of_range(self, value: Value) -> bool:
        return self.facts.involves_unfit_constant(value, self.narrow)

    def _is_traced(self, use: Use) -> bool:
        constraint = constraint_at(use)
        if (
            constraint is None
            or len(constraint.uses) > _MOST_OPERANDS
            or constraint.op in traits.COMPARISONS
            or self._is_cast_back(constraint)
        ):
            return False
        operands = map(before_identities, constraint.operands)
        return any(_is_traced_scalar(value) or self._is_folded_mask(value) for value in operands)

    def _is_folded_mask(self, value: Value) -> bool:
        """The tracer's mask, after a constant folder has turned its two Constant nodes into initializers."""
        choices = value.node.inputs[1:] if value.node and value.op == "Where" else []
        numbers = {self.constants.number(v) for v in choices if v.tensor is not None and v.tensor.dims[:] == [1]}
        return numbers == {0, -math.inf}

    def _is_cast_back(self, constraint: Constraint) -> bool:
        uses = [
            use
            for value in constraint.outputs
            for use in uses_past_identities(value)
            if use.node.op not in traits.IGNORES_TYPE
        ]
        return bool(uses) and all(self._ends_narrow(use) for use in uses)

    def _ends_narrow(self, use: Use) -> bool:
        if is_converted(use):
            return self.types.intended(use.node.outputs[0]) == self.narrow
        return is_model_output(use) and operand(use).declared == self.narrow

    def _later(self, constraint: Constraint) -> _Hint:
        return reduce(or_, map(self.evidence, constraint.outputs), _Hint.NONE)

    def _shows_intent(self, constraint: Constraint, scalar: Value) -> bool:
        later = self._later(constraint)
        if _Hint.INTENT in later or traits.has(constraint.op, "upcast for"):
            return True
        return _Hint.SHRINKS in later and self._enlarges(constraint, scalar)

    def _enlarges(self, constraint: Constraint, scalar: Value) -> bool:
        """Whether the file shows that this op makes the tensor larger."""
        range_, op = self.typing.ranges.of(scalar), constraint.op
        if op == "Div":
            return constraint.operands[-1] is scalar and range_.peak <= 1 and range_.smallest < 1
        if op == "Mul":
            return range_.smallest >= 1 and range_.peak > 1
        # A smaller offset cannot carry a value past 65504.
        return op not in traits.SELECTS and range_.distance_from_zero >= LARGEST_OFFSET

    def _evidence_after(self, use: Use) -> _Hint:
        constraint = constraint_at(use)
        # Where the model is refused, nothing is intended.
        if constraint is None or ignores_type(use) or constraint in self.faulty:
            return _Hint.NONE
        if constraint not in self._own_evidence:
            self._own_evidence[constraint] = self._evidence_at(constraint)
        return self._own_evidence[constraint] | self._later(constraint)

    def _evidence_at(self, constraint: Constraint) -> _Hint:
        op = constraint.op
        needs_width = traits.has(op, "upcast for") or not constraint.accepts(self.narrow)
        if needs_width or any(map(self.is_wide_itself, constraint.operands)):
            return _Hint.INTENT
        scalar = next(filter(self.facts.is_scalar, constraint.operands), None)
        enlarges = scalar is not None and op in ("Mul", "Div") and self._enlarges(constraint, scalar)
        return _Hint.SHRINKS if op in traits.SHRINKS and not enlarges else _Hint.NONE

    def _derive_wide(self, value: Value) -> bool:
        """Whether the value needs the wide type in its own right."""
        if self.facts.is_scalar(value):
            return self._is_out_of_range(value)
        if sources := type_sources(value):
            return any(map(self.is_wide_itself, sources))
        if value.stored_type and producers.is_old_pytorch(self.model):  # it folds the Casts of narrow weights
            return not self.constants.fits(value, self.narrow, Fit.EXACT)
        return not self._was_narrow(value)


def _is_traced_scalar(value: Value) -> bool:
    if value.node and value.op == "Where":
        return all(map(_is_one_element_node, value.node.inputs[1:]))
    return _is_one_element_node(value) or (
        value.node is not None and value.op == "Squeeze" and squeezes_all(value.node)
    )


def _is_one_element_node(value: Value) -> bool:
    return value.op == "Constant" and value.tensor is not None and value.tensor.dims[:] == [1]
