"""Recognise positions, timesteps and sizes that are held in floats, on their way to a sine or back to an index."""

from collections.abc import Iterator, Sequence
from enum import Flag, auto
from functools import cached_property, reduce
from operator import or_

from onnxlint.analysis.facts.idioms.idiom import Fragility, Idiom
from onnxlint.analysis.facts.idioms.paths import producers
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import carried_from, carried_to, closure, downstream
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, SIGNIFICANT_BITS
from onnxlint.ops import traits

HARMLESS_ERROR = 2**-6  # of an angle, in radians; its sine is then off by less than 2%
_COMBINING = traits.PRODUCTS | traits.SUMS | traits.MULTIPLIES  # these join a position with its frequencies
_ARITHMETIC = (traits.MOVES | traits.ELEMENTWISE | traits.COUNTS | traits.OFFSETS | _COMBINING) - traits.BOUNDS_RESULT


class _Sources(Flag):
    """What a float is computed from, apart from small constants."""

    CONSTANTS = 0
    POSITIONS = auto()  # integers and timesteps
    DATA = auto()  # an activation or a layer's weights; the sine of those, as in Snake or SIREN, is no phase


class Positions:
    """Finds the floats that are computed from positions, timesteps or sizes, and the patterns that they form."""

    def __init__(self, facts: ValueFacts) -> None:
        self._facts, self._type_of = facts, facts.types.actual
        self._sources = Memo(self._arithmetic_operands, self._derive_sources, _Sources.CONSTANTS)

    def makes_angle(self, node: Node) -> bool:
        """Whether the node computes with a position on the way to a sine."""
        return not self._before_phases.isdisjoint(node.outputs) and any(map(self.is_position, node.inputs))

    def angles(self) -> Iterator[Idiom]:
        """Each Sin, Cos or Tan of a position, as in a position embedding, unless 16 bits hold its angle well enough."""
        for phase in self._facts.program.with_op(*traits.PHASES):
            if (angle := phase.input(0)) and self.is_position(angle):
                peak = self._facts.ranges.of(angle).peak
                if types := {half for half in HALVES if peak * 2.0 ** -SIGNIFICANT_BITS[half] > HARMLESS_ERROR}:
                    yield self._idiom(Fragility.ANGLE, angle, phase, types)

    def index_arithmetic(self) -> Iterator[Idiom]:
        """Each float computation on positions or sizes that ends in an integer, a choice or a Resize's scale."""
        for node in self._facts.program.nodes():
            is_truncated = node.op in traits.CASTS and any(self._type_of(value) in INTS for value in node.outputs)
            is_step = is_truncated or node.op in traits.DISCRETE
            slots: Sequence[int] = traits.record(node.op).float32_inputs
            if is_step:
                slots = [0] if is_truncated else range(len(node.inputs))
            for value in filter(None, map(node.input, slots)):
                if self._type_of(value) in FLOATS and self.is_position(value):
                    yield self._idiom(Fragility.INDEX, value, node if is_step else None, HALVES)

    def past(self, limit: float) -> Iterator[Value]:
        """Each float that is computed from positions or sizes, and may exceed the limit. Masks are left out."""
        facts = self._facts
        casts = (node for node in facts.program.with_op(*traits.CASTS) if node.inputs and node.outputs)
        starts = (node.outputs[0] for node in casts if self._type_of(node.inputs[0]) in INTS)
        positions = downstream(starts, lambda use: filter(self.is_position, carried_to(use, _ARITHMETIC)))
        floats = (value for value in positions if self._type_of(value) in FLOATS)
        return (v for v in floats if facts.ranges.of(v).peak > limit and not facts.mask_flow.reaches_scores(v))

    def _idiom(self, reason: Fragility, end: Value, reader: Node | None, types: frozenset[str] | set[str]) -> Idiom:
        path = closure([end], self._arithmetic_operands)
        nodes = [*producers(filter(self._arithmetic_operands, path)), *filter(None, [reader])]
        return Idiom(reason, nodes, list(filter(self.is_position, path)), types)

    @cached_property
    def _before_phases(self) -> set[Value]:
        phases = self._facts.program.with_op(*traits.PHASES)
        return set(closure((angle for phase in phases for angle in phase.inputs), self._arithmetic_operands))

    def is_position(self, value: Value) -> bool:
        """Whether the value is made of integers and constants alone, as a position or a size is."""
        return self._sources(value) == _Sources.POSITIONS

    def _arithmetic_operands(self, value: Value) -> list[Value]:
        """The operands of the arithmetic that makes a float. Empty for an integer, where a path begins."""
        return carried_from(value, _ARITHMETIC) if self._type_of(value) in FLOATS else []

    def _derive_sources(self, value: Value) -> _Sources:
        if ingredients := self._arithmetic_operands(value):
            own = _Sources.POSITIONS if value.op == "Range" else _Sources.CONSTANTS
            return reduce(or_, map(self._sources, ingredients), own)
        if self._type_of(value) not in (*FLOATS, None):
            return _Sources.POSITIONS
        if value.is_model_input and not value.stored_type and self._has_one_number_per_sample(value):
            return _Sources.POSITIONS if self._is_timestep(value) else _Sources.CONSTANTS
        known = self._facts.constants.known(value)
        return _Sources.DATA if known is None or known.unread else _Sources.CONSTANTS

    def _has_one_number_per_sample(self, value: Value) -> bool:
        return self._facts.scalars.rank(value) in (0, 1) or (value.declared_sizes or [])[1:] == [1]

    def _is_timestep(self, start: Value) -> bool:
        """Whether a float input is used as a timestep: it gets an axis, and is combined with a table of frequencies."""

        def towards_phase(use: Use) -> list[Value]:
            return [later for later in carried_to(use, _ARITHMETIC) if later in self._before_phases]

        values = downstream([start], towards_phase)
        has_own_axis = self._facts.is_scalar(start) or (start.declared_sizes or [])[-1:] == [1]
        has_axis = has_own_axis or any(traits.has(value.op, "may add axes") for value in values)
        operands = (operand for node in producers(values) if node.op in _COMBINING for operand in node.inputs)
        return has_axis and not all(map(self._facts.is_scalar, set(operands).difference(values)))
