"""Trace a value back to the place where its type was chosen."""

from onnxlint.analysis.facts.facts import Facts
from onnxlint.ir.constraints import constraint_of, type_sources
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import Memo
from onnxlint.ops import traits


class Origins:
    """Called with a value, gives the constant, Cast or argument that alone sets its type, or else the value."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._types = facts, facts.types
        self._origins: Memo[Value | None] = Memo(type_sources, self._derive_origin, None)
        self._roots: Memo[Value | None] = Memo(self._rearranged_or_summed, self._derive_root, None)

    def __call__(self, value: Value) -> Value:
        return self._origins(value) or value

    def integer_root(self, value: Value) -> Value:
        """The tensor that this value only rearranges or sums up, or else the value itself."""
        return self._roots(value) or value

    def _rearranged_or_summed(self, value: Value) -> list[Value]:
        constraint = constraint_of(value)
        is_derived = constraint and (constraint.op in traits.MOVES or constraint.op in traits.COUNTS)
        sources = type_sources(value) if is_derived else []
        # Two sizes are two numbers, though they come from one shape.
        return sources if len(sources) == 1 and sources[0].op != "Shape" else []

    def _derive_root(self, value: Value) -> Value | None:
        return next(map(self.integer_root, self._rearranged_or_summed(value)), value)

    def _derive_origin(self, value: Value) -> Value | None:
        types, constraint = self._types, constraint_of(value)
        if constraint is None:
            return value if _chooses_its_type(value) else None
        sources = [source for source in type_sources(value) if types.intended(source) == types.actual(value)]
        if not sources or types.is_overruled(value):
            return None
        if constraint.node.is_call and value.is_input:
            return self(sources[0])
        if constraint.op == "CastLike":
            return value
        origins = set(map(self._origins, sources))
        carries = constraint.op in traits.MOVES or self._facts.is_scalar(value)
        return origins.pop() if carries and len(origins) == 1 else None


def _chooses_its_type(value: Value) -> bool:
    chooses = bool(value.stored_type) or value.op in traits.CASTS or value.op in traits.TYPE_ATTRIBUTES
    return chooses and not value.is_model_input
