"""Trace a value back to the place where its type was chosen."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.ir.constraints import producing_constraint, type_sources
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ops import traits


class TypeOriginFinder:
    """A callable that traces a value back to the constant, Cast or function argument that set its type.

    It returns the value itself if there is no single such origin.
    """

    def __init__(self, facts: ProgramFacts) -> None:
        self._facts, self._types = facts, facts.types
        self._origins: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            type_sources, self._find_type_origin, None
        )
        self._roots: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            self._input_of_data_movement_or_sum, self._trace_past_data_moves_and_sums, None
        )

    def __call__(self, value: Value) -> Value:
        return self._origins(value) or value

    def source_before_data_moves_and_sums(self, value: Value) -> Value:
        """Trace a value upstream through data-movement ops such as Reshape, and sums such as ReduceSum.

        Returns the tensor at which that path starts, which is the value itself if another kind of op produces it.
        """
        return self._roots(value) or value

    def _input_of_data_movement_or_sum(self, value: Value) -> list[Value]:
        constraint = producing_constraint(value)
        is_derived = constraint and (constraint.op in traits.MOVES or constraint.op in traits.COUNTS)
        sources = type_sources(value) if is_derived else []
        # Two sizes are two numbers, though they come from one shape.
        return sources if len(sources) == 1 and sources[0].producer_op != "Shape" else []

    def _trace_past_data_moves_and_sums(self, value: Value) -> Value | None:
        return next(map(self.source_before_data_moves_and_sums, self._input_of_data_movement_or_sum(value)), value)

    def _find_type_origin(self, value: Value) -> Value | None:
        types, constraint = self._types, producing_constraint(value)
        if constraint is None:
            return value if _is_type_set_explicitly(value) else None
        sources = [source for source in type_sources(value) if types.intended(source) == types.actual_type(value)]
        if not sources or types.intended_differs_from_actual(value):
            return None
        if constraint.node.is_call and value.is_input:
            return self(sources[0])
        if constraint.op == "CastLike":
            return value
        origins = set(map(self._origins, sources))
        carries = constraint.op in traits.MOVES or self._facts.is_scalar(value)
        return origins.pop() if carries and len(origins) == 1 else None


def _is_type_set_explicitly(value: Value) -> bool:
    chooses = (
        bool(value.stored_type) or value.producer_op in traits.CASTS or value.producer_op in traits.TYPE_ATTRIBUTES
    )
    return chooses and not value.is_model_input
