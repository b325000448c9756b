"""Trace a value back to the place where its type was chosen."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.ir.constraints import producing_constraint, type_sources
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ops import traits


class TypeOriginFinder:
    """A callable that gives the constant, Cast or argument which alone sets a value's type, or else the value."""

    def __init__(self, facts: ProgramFacts) -> None:
        self._facts, self._types = facts, facts.types
        self._origins: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            type_sources, self._find_type_origin, None
        )
        self._roots: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            self._moved_or_summed_operand, self._trace_past_moves_and_sums, None
        )

    def __call__(self, value: Value) -> Value:
        return self._origins(value) or value

    def source_before_moves_and_sums(self, value: Value) -> Value:
        """The tensor from which this value comes only by data movement and axis sums, or else the value itself."""
        return self._roots(value) or value

    def _moved_or_summed_operand(self, value: Value) -> list[Value]:
        constraint = producing_constraint(value)
        is_derived = constraint and (constraint.op in traits.MOVES or constraint.op in traits.COUNTS)
        sources = type_sources(value) if is_derived else []
        # Two sizes are two numbers, though they come from one shape.
        return sources if len(sources) == 1 and sources[0].producer_op != "Shape" else []

    def _trace_past_moves_and_sums(self, value: Value) -> Value | None:
        return next(map(self.source_before_moves_and_sums, self._moved_or_summed_operand(value)), value)

    def _find_type_origin(self, value: Value) -> Value | None:
        types, constraint = self._types, producing_constraint(value)
        if constraint is None:
            return value if _sets_own_type(value) else None
        sources = [source for source in type_sources(value) if types.intended(source) == types.actual(value)]
        if not sources or types.has_other_intended_type(value):
            return None
        if constraint.node.is_call and value.is_input:
            return self(sources[0])
        if constraint.op == "CastLike":
            return value
        origins = set(map(self._origins, sources))
        carries = constraint.op in traits.MOVES or self._facts.is_scalar(value)
        return origins.pop() if carries and len(origins) == 1 else None


def _sets_own_type(value: Value) -> bool:
    chooses = (
        bool(value.stored_type) or value.producer_op in traits.CASTS or value.producer_op in traits.TYPE_ATTRIBUTES
    )
    return chooses and not value.is_model_input
