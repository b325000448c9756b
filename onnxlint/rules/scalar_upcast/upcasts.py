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
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.facts.scalars import squeezes_all_unit_axes
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import (
    accepts_any_type,
    cast_source,
    constraint_of_use,
    is_cast_input,
    is_model_output,
    type_dependents,
    type_sources,
)
from onnxlint.ir.flow import source_before_identities, uses_skipping_identity_nodes
from onnxlint.ir.graph import OPERATOR, TypeConstraint, Use, Value, operand
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import FLOATS, HALVES, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.ops.assumptions import LARGEST_OFFSET

_MAX_OPERANDS = 4  # more make a Concat or a Sum, and no meeting with a scalar


class _UpcastIntentSign(Flag):
    """What later ops do with an upcast value, which hints at whether the upcast is deliberate.

    `INTENT` means that an op needs the wider type. `SHRINKS` means that an op can bring a large value back into range.
    """

    NONE = 0
    INTENT = auto()
    SHRINKS = auto()


class ScalarUpcast(NamedTuple):
    """A Cast of a tensor to a wider float type, made only to combine it with a scalar of that type."""

    wide: Value  # the Cast's result
    wide_type: str
    narrow: str
    constraint: TypeConstraint  # where it first meets a scalar
    scalar: Value
    traced: bool  # one of the patterns of PyTorch's tracer


def find_scalar_upcasts(typing: TypeCheckResult) -> Iterator[ScalarUpcast]:
    """Find each Cast that widens a float tensor only so that it can be combined with a wider scalar."""
    types, finders = typing.types, dict[str, _UpcastFinder]()
    for node in typing.program.nodes_with_op("Cast"):
        source, wide = node.input(0), node.outputs[0] if node.outputs else None
        if not source or not wide or types.intended_differs_from_actual(wide):
            continue
        narrow, wide_type = types.intended(source), types.intended(wide)
        if narrow in FLOATS and wide_type in FLOATS and narrow != wide_type and holds_all_values_of(wide_type, narrow):
            if narrow not in finders:
                finders[narrow] = _UpcastFinder(typing, narrow)
            if not producers.is_tool_inserted_cast(node) and (
                upcast := finders[narrow].match_scalar_upcast(source, wide, wide_type)
            ):
                yield upcast


class _UpcastFinder:
    """Finds the Casts from one float type, such as float16, that widen a tensor only to match a wider scalar."""

    def __init__(self, typing: TypeCheckResult, narrow: str) -> None:
        self.typing, self.narrow = typing, narrow
        self.types, self.facts, self.constants = typing.types, typing.facts, typing.facts.constants
        self.model = typing.program.model.proto
        self.faulty = {constraint for conflict in typing.conflicts for constraint in conflict.constraints}
        self.evidence = MemoizedValueFunction(
            type_dependents,
            lambda value: reduce(or_, map(self._intent_signs_in_use_and_later_ops, value.uses), _UpcastIntentSign.NONE),
            _UpcastIntentSign.NONE,
        )
        self.is_wide_itself = MemoizedValueFunction(type_sources, self._is_wide_regardless_of_upcast, False)
        self._own_evidence: dict[TypeConstraint, _UpcastIntentSign] = {}

    def match_scalar_upcast(self, source: Value, wide: Value, wide_type: str) -> ScalarUpcast | None:
        """Return a `ScalarUpcast` if the Cast's result `wide` is only combined with scalars; otherwise None.

        It is also None if there are signs that the Cast is deliberate.
        """
        uses = [use for use in uses_skipping_identity_nodes(wide) if use.node.op not in traits.IGNORES_TYPE]
        traced = len(uses) == 1 and self._matches_torchscript_pattern(uses[0])
        if not uses or (not traced and producers.writes_only_explicit_casts(self.model)):
            return None
        meetings = [self._find_wide_scalar_operand(use) for use in uses]
        found = [meeting for meeting in meetings if meeting]
        if len(found) < len(meetings) or self.facts.is_scalar(source):
            return None
        if not traced and any(self._is_upcast_deliberate(*meeting) for meeting in found):
            return None
        reader_nodes = (reader.node for reader, _ in found)
        if self.narrow in HALVES and any(map(self.facts.idiom_finder.is_in_pattern_with_safe_type, reader_nodes)):
            return None
        return ScalarUpcast(wide, wide_type, self.narrow, *found[0], traced)

    def _find_wide_scalar_operand(self, use: Use) -> tuple[TypeConstraint, Value] | None:
        """Find the wider scalar that an op combines the Cast's result with, at this use.

        Returns the op's type constraint and the scalar; None unless all other operands are scalars.
        """
        constraint, wide = constraint_of_use(use), operand(use)
        if (
            constraint is None
            or not self._can_op_compute_in_narrow_type(constraint)
            or self._is_op_widened_by_frameworks(constraint, wide)
        ):
            return None
        others = [value for value in constraint.operands if value is not wide]
        if not all(self.facts.is_scalar(value) and not self._exceeds_narrow_type(value) for value in others):
            return None
        # A scalar that was itself cast up did not ask for the wide type.
        scalars = [
            value for value in others if self.types.intended(value) and not self._is_narrow_or_cast_from_narrow(value)
        ]
        return (constraint, scalars[0]) if scalars else None

    def _can_op_compute_in_narrow_type(self, constraint: TypeConstraint) -> bool:
        is_small_op = constraint.kind == OPERATOR and len(constraint.uses) <= _MAX_OPERANDS
        return is_small_op and constraint not in self.faulty and constraint.accepts_type(self.narrow)

    def _is_op_widened_by_frameworks(self, constraint: TypeConstraint, wide: Value) -> bool:
        """Whether frameworks upcast for this op on purpose: it is a Pow, or a comparison in a type below float64."""
        is_comparison = constraint.op in traits.COMPARISONS and self.types.intended(wide) != "float64"
        return is_comparison or constraint.op == "Pow"

    def _is_narrow_or_cast_from_narrow(self, value: Value) -> bool:
        return self.types.intended(cast_source(source_before_identities(value)) or value) == self.narrow

    def _exceeds_narrow_type(self, value: Value) -> bool:
        return self.facts.has_constant_out_of_range(value, self.narrow)

    def _matches_torchscript_pattern(self, use: Use) -> bool:
        constraint = constraint_of_use(use)
        if (
            constraint is None
            or len(constraint.uses) > _MAX_OPERANDS
            or constraint.op in traits.COMPARISONS
            or self._is_result_cast_back(constraint)
        ):
            return False
        operands = map(source_before_identities, constraint.operands)
        return any(
            _looks_like_torchscript_scalar(value) or self._is_where_of_zero_and_neg_inf(value) for value in operands
        )

    def _is_where_of_zero_and_neg_inf(self, value: Value) -> bool:
        """Whether a value is a Where between the constants 0 and -inf, each of shape [1].

        PyTorch's tracer writes a mask that way, and constant folding then makes both constants initializers.
        """
        choices = value.node.inputs[1:] if value.node and value.producer_op == "Where" else []
        numbers = {
            self.constants.uniform_number(v)
            for v in choices
            if v.stored_tensor is not None and v.stored_tensor.dims[:] == [1]
        }
        return numbers == {0, -math.inf}

    def _is_result_cast_back(self, constraint: TypeConstraint) -> bool:
        uses = [
            use
            for value in constraint.outputs
            for use in uses_skipping_identity_nodes(value)
            if use.node.op not in traits.IGNORES_TYPE
        ]
        return bool(uses) and all(self._is_cast_back_or_narrow_output(use) for use in uses)

    def _is_cast_back_or_narrow_output(self, use: Use) -> bool:
        if is_cast_input(use):
            return self.types.intended(use.node.outputs[0]) == self.narrow
        return is_model_output(use) and operand(use).declared == self.narrow

    def _intent_signs_in_later_ops(self, constraint: TypeConstraint) -> _UpcastIntentSign:
        return reduce(or_, map(self.evidence, constraint.outputs), _UpcastIntentSign.NONE)

    def _is_upcast_deliberate(self, constraint: TypeConstraint, scalar: Value) -> bool:
        later = self._intent_signs_in_later_ops(constraint)
        if _UpcastIntentSign.INTENT in later or traits.has_trait(constraint.op, "upcast for"):
            return True
        return _UpcastIntentSign.SHRINKS in later and self._scalar_increases_magnitude(constraint, scalar)

    def _scalar_increases_magnitude(self, constraint: TypeConstraint, scalar: Value) -> bool:
        """Whether the scalar's range shows that this op increases the tensor's magnitude, as multiplying by 8 does."""
        range_, op = self.typing.ranges_after_widening.range_of(scalar), constraint.op
        if op == "Div":
            return constraint.operands[-1] is scalar and range_.peak <= 1 and range_.smallest < 1
        if op == "Mul":
            return range_.smallest >= 1 and range_.peak > 1
        # A smaller offset cannot carry a value past 65504.
        return op not in traits.SELECTS and range_.min_distance_from_zero >= LARGEST_OFFSET

    def _intent_signs_in_use_and_later_ops(self, use: Use) -> _UpcastIntentSign:
        constraint = constraint_of_use(use)
        # Where the model is refused, nothing is intended.
        if constraint is None or accepts_any_type(use) or constraint in self.faulty:
            return _UpcastIntentSign.NONE
        if constraint not in self._own_evidence:
            self._own_evidence[constraint] = self._intent_sign_in_one_op(constraint)
        return self._own_evidence[constraint] | self._intent_signs_in_later_ops(constraint)

    def _intent_sign_in_one_op(self, constraint: TypeConstraint) -> _UpcastIntentSign:
        op = constraint.op
        needs_width = traits.has_trait(op, "upcast for") or not constraint.accepts_type(self.narrow)
        if needs_width or any(map(self.is_wide_itself, constraint.operands)):
            return _UpcastIntentSign.INTENT
        scalar = next(filter(self.facts.is_scalar, constraint.operands), None)
        enlarges = scalar is not None and op in ("Mul", "Div") and self._scalar_increases_magnitude(constraint, scalar)
        return _UpcastIntentSign.SHRINKS if op in traits.SHRINKS and not enlarges else _UpcastIntentSign.NONE

    def _is_wide_regardless_of_upcast(self, value: Value) -> bool:
        """Whether a value would have the wider type even without an upcast.

        Examples are a float32 input, and a scalar that is out of the narrow type's range.
        """
        if self.facts.is_scalar(value):
            return self._exceeds_narrow_type(value)
        if sources := type_sources(value):
            return any(map(self.is_wide_itself, sources))
        # PyTorch before 2.2 folds the Casts of narrow weights.
        if value.stored_type and producers.is_from_pytorch_before_2_2(self.model):
            return not self.constants.constant_fits_type(value, self.narrow, CastEffect.EXACT)
        return not self._is_narrow_or_cast_from_narrow(value)


def _looks_like_torchscript_scalar(value: Value) -> bool:
    if value.node and value.producer_op == "Where":
        return all(map(_is_constant_node_of_shape_1, value.node.inputs[1:]))
    return _is_constant_node_of_shape_1(value) or (
        value.node is not None and value.producer_op == "Squeeze" and squeezes_all_unit_axes(value.node)
    )


def _is_constant_node_of_shape_1(value: Value) -> bool:
    return value.producer_op == "Constant" and value.stored_tensor is not None and value.stored_tensor.dims[:] == [1]
