"""Make the 16-bit model that is then measured: all is narrow that nothing objects to."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from onnxlint.analysis.facts.idioms.norms import Norm
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.engine.conversion.constants import Converted
from onnxlint.engine.conversion.objections import Objection, narrowable
from onnxlint.ir.constraints import cast_source, constraint_at, ignores_type, is_converted, is_model_output
from onnxlint.ir.flow import carried_from, closure
from onnxlint.ir.graph import Constraint, Node, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.fusion import with_fused_units
from onnxlint.precision.requirements import Change, Reason, require
from onnxlint.precision.solver import solve
from onnxlint.repair.editor import edit
from onnxlint.repair.emit import emit

_LARGE = (Objection.GROWTH, Objection.CONSTANT)
_NEEDS_WIDE_INPUT = (Objection.POSITIONS, Objection.STEERING, Objection.CONSTANT, Objection.RAW_FEATURES)


class ConversionOptions(NamedTuple):
    """What the user asks of a conversion."""

    half: str
    converts_io: bool = False
    is_plain: bool = False  # as any converter or a runtime's own switch would make it, to see whether that survives
    wide_inputs: Collection[str] = ()  # whose samples come near the limit of 16 bits


class ModelDraft(NamedTuple):
    """A converted model before it is measured, with the reason for each node that was left in float32."""

    model: Model
    objections: Mapping[Node, Objection]  # by the source's nodes


def draft(
    typing: Typing, wish: ConversionOptions, constants: Mapping[Value, Converted], known: Mapping[Node, Objection]
) -> ModelDraft:
    """Convert a model, leaving in float32 the `known` nodes and those that a runtime fuses with them."""
    objections = with_fused_units(typing.facts, known)
    narrowing = _Drafter(typing, wish, objections)
    # ONNX Runtime's fusion breaks a norm whose scale is narrower than its data arrives.
    while scales := [node for node in narrowing.weightings_of_wide_data() if node not in objections]:
        objections |= dict.fromkeys(scales, Objection.SQUARES)
        narrowing = _Drafter(typing, wish, objections)
    change = narrowing.change(constants)
    assignment = solve(typing, [change])
    return ModelDraft(typing.program.model.edited(emit(assignment, edit(assignment, [change]))), objections)


class _Drafter:
    """Decides which of the nodes that only move values stay in float32: those that lie between wide ones."""

    def __init__(self, typing: Typing, wish: ConversionOptions, objections: Mapping[Node, Objection]) -> None:
        self._typing, self._wish, self._objections = typing, wish, objections
        program = typing.program
        free = [c for node in program.nodes() if node not in objections for c in narrowable(typing.facts, node)]
        self._free = dict.fromkeys(free)
        self._movers = {constraint for constraint in free if constraint.op in traits.MOVES}
        casts = (node.outputs[0] for node in program.with_op(*traits.CASTS) if node not in objections and node.outputs)
        self._casts = dict.fromkeys(value for value in casts if self._is_wide(value) and cast_source(value))
        floats = [value for scope in program.scopes for value in scope.values.values() if self._is_wide(value)]
        self._needed = set(
            closure((value for value in floats if any(map(self._stays_wide, value.uses))), self._moved_from)
        )
        self._inputs = [value for value in program.main.inputs if self._is_converted_input(value)]
        starts = (value for value in floats if self._begins_wide(value))
        self._wide = self._needed.intersection(closure(starts, self._moved_to))

    def weightings_of_wide_data(self) -> list[Node]:
        """The scales and biases of the norms that are handed float32."""
        norms = self._typing.facts.idioms.norms
        return [node for norm in norms if self._arrives_wide(norm) for node in norm.weighting]

    def _arrives_wide(self, norm: Norm) -> bool:
        return norm.data[-1] in self._wide or not norm.has_own_cast(self._stays_wide)

    def change(self, constants: Mapping[Value, Converted]) -> Change:
        half, main = self._wish.half, self._typing.program.main
        narrow = [c for c in self._free if c not in self._movers or self._wide.isdisjoint(c.outputs)]
        casts = [value for value in self._casts if value not in self._wide]
        outputs = [use for value in main.exit.inputs for use in value.uses if is_model_output(use)]
        interface: list[Value | Use] = [*self._inputs, *(use for use in outputs if self._is_converted_output(use))]
        required = require([*narrow, *casts, *interface], half, Reason.CONVERSION)
        required += require(self._objections, "float32", Reason.ACCURACY)
        return Change(requires=required, restores=self._stored(constants, narrow))

    def _stored(self, constants: Mapping[Value, Converted], narrow: Collection[Constraint]) -> dict[Value, TensorProto]:
        """The constants that only narrow ops read. Any other stays as it is, behind a Cast for those."""
        assignment, narrow, stored = Assignment(self._typing), set(narrow), {}

        def is_narrowed(use: Use) -> bool:
            is_cast_down = is_converted(use) and use.node.outputs[0] in self._casts
            return constraint_at(use) in narrow or (is_cast_down and use.node.outputs[0] not in self._wide)

        for value, converted in constants.items():
            reads = [use for use in value.uses if is_converted(use) or not ignores_type(use)]
            if assignment.is_pinned(value):
                continue
            if all(map(is_narrowed, reads)) and not assignment.looks_clamped(value, self._wish.half):
                stored[value] = converted.tensor
            elif converted.wide is not None:
                stored[value] = converted.wide
        return stored

    def _is_wide(self, value: Value) -> bool:
        return self._typing.types.actual(value) == "float32"

    def _stays_wide(self, use: Use) -> bool:
        """Whether this input is computed with, or returned, in more than 16 bits."""
        if is_model_output(use):
            return not self._is_converted_output(use)
        if is_converted(use):
            return use.node.outputs[0] not in self._casts
        return not ignores_type(use) and constraint_at(use) not in self._free

    def _begins_wide(self, value: Value) -> bool:
        """Whether the value has all its digits, if no reader narrows it. A table's rows are cast after their lookup."""
        if value.tensor is not None:
            return tensors.count(value.tensor) <= tensors.SMALL or value.contents is None
        if value.is_model_input:
            return value not in self._inputs
        if value in self._casts:
            return not self._moved_from(value)
        return value.constraint not in self._free

    def _is_converted_output(self, use: Use) -> bool:
        """Whether a model's output becomes 16-bit. One that grows with the input, or that is large, does not."""
        if not self._wish.converts_io or not self._is_wide(operand(use)):
            return False
        sources = closure([operand(use)], carried_from)
        return not any(
            self._objections.get(value.node) in _LARGE
            for value in sources
            if value.node and value.op not in traits.BOUNDS_RESULT
        )

    def _is_converted_input(self, value: Value) -> bool:
        """Whether a model's input becomes 16-bit. A timestep or a raw feature does not, as no Cast could restore it."""
        is_fed = self._is_wide(value) and not value.stored_type
        if not self._wish.converts_io or not is_fed or value.name in self._wish.wide_inputs:
            return False
        readers = (use.node for copy in closure([value], self._moved_to) for use in copy.uses)
        return all(self._objections.get(node) not in _NEEDS_WIDE_INPUT for node in readers)

    def _moved_to(self, value: Value) -> list[Value]:
        cast = (use.node.outputs[0] for use in value.uses if is_converted(use))
        movers = (constraint for use in value.uses if (constraint := constraint_at(use)) and constraint in self._movers)
        return [*filter(self._casts.__contains__, cast), *(later for mover in movers for later in mover.outputs)]

    def _moved_from(self, value: Value) -> list[Value]:
        if value in self._casts and (source := cast_source(value)):
            return [source] if self._is_wide(source) else []
        return value.constraint.operands if value.constraint and value.constraint in self._movers else []
