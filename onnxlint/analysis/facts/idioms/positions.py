"""Recognise positions, timesteps and sizes that are held in floats, on their way to a sine or back to an index."""

from collections.abc import Iterator, Sequence
from enum import Flag, auto
from functools import cached_property, reduce
from operator import or_

from onnxlint.analysis.facts.idioms.idiom import Float32Reason, PatternNeedingFloat32
from onnxlint.analysis.facts.idioms.paths import producer_nodes
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import downstream_values, pass_through_inputs, pass_through_outputs, reachable_from
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, SIGNIFICANT_BITS
from onnxlint.ops import traits

HARMLESS_ERROR = 2**-6  # of an angle, in radians; its sine is then off by less than 2%
_COMBINING = traits.PRODUCTS | traits.SUMS | traits.MULTIPLIES  # these join a position with its frequencies
_ARITHMETIC = (traits.MOVES | traits.ELEMENTWISE | traits.COUNTS | traits.OFFSETS | _COMBINING) - traits.BOUNDS_RESULT


class _FloatSourceKinds(Flag):
    """What a float is computed from: integers or timesteps, activations or weights, or only small constants."""

    CONSTANTS = 0
    POSITIONS = auto()  # integers and timesteps
    DATA = auto()  # an activation or a layer's weights; the sine of those, as in Snake or SIREN, is no phase


class PositionAnalysis:
    """Finds the floats computed from token positions, timesteps or sizes, and where they need float32."""

    def __init__(self, facts: ValueFacts) -> None:
        self._facts, self._type_of = facts, facts.types.actual_type
        self._sources = MemoizedValueFunction(
            self._arithmetic_operands, self._compute_float_source_kinds, _FloatSourceKinds.CONSTANTS
        )

    def computes_position_angle(self, node: Node) -> bool:
        """Whether the node reads a token position or timestep, and feeds the angle of a Sin, Cos or Tan."""
        return not self._values_feeding_trig_ops.isdisjoint(node.outputs) and any(
            map(self.is_position_or_size, node.inputs)
        )

    def find_position_angle_patterns(self) -> Iterator[PatternNeedingFloat32]:
        """Yield the pattern of nodes that computes each Sin, Cos or Tan of a token position or timestep.

        Position embeddings have these. An angle that is small enough to be precise in 16 bits is skipped.
        """
        for phase in self._facts.program.nodes_with_op(*traits.PHASES):
            if (angle := phase.input(0)) and self.is_position_or_size(angle):
                peak = self._facts.ranges.range_of(angle).peak
                if types := {half for half in HALVES if peak * 2.0 ** -SIGNIFICANT_BITS[half] > HARMLESS_ERROR}:
                    yield self._float32_pattern_ending_at(Float32Reason.ANGLE, angle, phase, types)

    def find_float_index_arithmetic(self) -> Iterator[PatternNeedingFloat32]:
        """Yield the pattern of nodes for each float computation of an index or size from positions or sizes.

        It ends where the float becomes an integer, decides a choice such as a comparison, or is a scale of a Resize.
        """
        for node in self._facts.program.nodes():
            is_truncated = node.op in traits.CASTS and any(self._type_of(value) in INTS for value in node.outputs)
            is_step = is_truncated or node.op in traits.DISCRETE
            slots: Sequence[int] = traits.op_record(node.op).float32_inputs
            if is_step:
                slots = [0] if is_truncated else range(len(node.inputs))
            for value in filter(None, map(node.input, slots)):
                if self._type_of(value) in FLOATS and self.is_position_or_size(value):
                    yield self._float32_pattern_ending_at(Float32Reason.INDEX, value, node if is_step else None, HALVES)

    def float_positions_that_may_exceed(self, limit: float) -> Iterator[Value]:
        """Each float that is computed from positions or sizes, and may exceed the limit. Masks are left out."""
        facts = self._facts
        casts = (node for node in facts.program.nodes_with_op(*traits.CASTS) if node.inputs and node.outputs)
        starts = (node.outputs[0] for node in casts if self._type_of(node.inputs[0]) in INTS)
        positions = downstream_values(
            starts, lambda use: filter(self.is_position_or_size, pass_through_outputs(use, _ARITHMETIC))
        )
        floats = (value for value in positions if self._type_of(value) in FLOATS)
        return (
            v
            for v in floats
            if facts.ranges.range_of(v).peak > limit and not facts.attention_mask_flow.reaches_softmax_like_op(v)
        )

    def _float32_pattern_ending_at(
        self, reason: Float32Reason, end: Value, reader: Node | None, types: frozenset[str] | set[str]
    ) -> PatternNeedingFloat32:
        path = reachable_from([end], self._arithmetic_operands)
        nodes = [*producer_nodes(filter(self._arithmetic_operands, path)), *filter(None, [reader])]
        return PatternNeedingFloat32(reason, nodes, list(filter(self.is_position_or_size, path)), types)

    @cached_property
    def _values_feeding_trig_ops(self) -> set[Value]:
        phases = self._facts.program.nodes_with_op(*traits.PHASES)
        return set(reachable_from((angle for phase in phases for angle in phase.inputs), self._arithmetic_operands))

    def is_position_or_size(self, value: Value) -> bool:
        """Whether the value is computed only from integers or timesteps, and small constants, as a position is."""
        return self._sources(value) == _FloatSourceKinds.POSITIONS

    def _arithmetic_operands(self, value: Value) -> list[Value]:
        """The operands of the arithmetic or Cast that produces a float. Empty for an integer, where tracing stops."""
        return pass_through_inputs(value, _ARITHMETIC) if self._type_of(value) in FLOATS else []

    def _compute_float_source_kinds(self, value: Value) -> _FloatSourceKinds:
        if ingredients := self._arithmetic_operands(value):
            own = _FloatSourceKinds.POSITIONS if value.producer_op == "Range" else _FloatSourceKinds.CONSTANTS
            return reduce(or_, map(self._sources, ingredients), own)
        if self._type_of(value) not in (*FLOATS, None):
            return _FloatSourceKinds.POSITIONS
        if value.is_model_input and not value.stored_type and self._has_one_number_per_sample(value):
            return _FloatSourceKinds.POSITIONS if self._is_timestep(value) else _FloatSourceKinds.CONSTANTS
        known = self._facts.constants.known(value)
        return _FloatSourceKinds.DATA if known is None or known.unread_tensors else _FloatSourceKinds.CONSTANTS

    def _has_one_number_per_sample(self, value: Value) -> bool:
        return self._facts.scalars.rank(value) in (0, 1) or (value.declared_axis_sizes or [])[1:] == [1]

    def _is_timestep(self, start: Value) -> bool:
        """Whether a float input is used as a diffusion model's timestep is, in a sinusoidal embedding.

        It is a scalar or has an axis of size 1 added, and is then combined with a table of frequencies.
        """

        def outputs_feeding_trig_ops(use: Use) -> list[Value]:
            return [later for later in pass_through_outputs(use, _ARITHMETIC) if later in self._values_feeding_trig_ops]

        values = downstream_values([start], outputs_feeding_trig_ops)
        has_own_axis = self._facts.is_scalar(start) or (start.declared_axis_sizes or [])[-1:] == [1]
        has_axis = has_own_axis or any(traits.has_trait(value.producer_op, "may add axes") for value in values)
        operands = (operand for node in producer_nodes(values) if node.op in _COMBINING for operand in node.inputs)
        return has_axis and not all(map(self._facts.is_scalar, set(operands).difference(values)))
