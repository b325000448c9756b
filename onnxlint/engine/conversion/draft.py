"""Make the draft of a conversion: a model in which every node is 16-bit unless there is an objection."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from onnxlint.analysis.facts.idioms.norms import DecomposedNorm
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.engine.conversion.constants import ConvertedConstant
from onnxlint.engine.conversion.objections import KeepFloat32Reason, convertible_type_constraints
from onnxlint.ir.constraints import accepts_any_type, cast_source, constraint_of_use, is_cast_input, is_model_output
from onnxlint.ir.flow import pass_through_inputs, reachable_from
from onnxlint.ir.graph import Node, TypeConstraint, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.fusion import extend_to_whole_norms_and_gelus
from onnxlint.precision.requirements import Change, RequirementReason, make_type_requirements
from onnxlint.precision.solver import solve_types
from onnxlint.repair.editor import build_edits
from onnxlint.repair.emit import build_edited_proto

_LARGE = (KeepFloat32Reason.GROWTH, KeepFloat32Reason.CONSTANT)
_NEEDS_WIDE_INPUT = (
    KeepFloat32Reason.POSITIONS,
    KeepFloat32Reason.STEERING,
    KeepFloat32Reason.CONSTANT,
    KeepFloat32Reason.RAW_FEATURES,
)


class ConversionOptions(NamedTuple):
    """The settings of one conversion, such as the 16-bit type and whether inputs and outputs are converted."""

    half: str
    converts_io: bool = False
    is_plain: bool = False  # as any converter or a runtime's own switch would make it, to see whether that survives
    wide_inputs: Collection[str] = ()  # whose samples come near the limit of 16 bits


class UnmeasuredConversion(NamedTuple):
    """A converted model before it is measured, with the reason for each node that was left in float32."""

    model: Model
    objections: Mapping[Node, KeepFloat32Reason]  # by the source's nodes


def convert_without_measuring(
    typing: TypeCheckResult,
    wish: ConversionOptions,
    constants: Mapping[Value, ConvertedConstant],
    known: Mapping[Node, KeepFloat32Reason],
) -> UnmeasuredConversion:
    """Convert a model to 16 bits without running it.

    `known` maps the nodes that must stay in float32 to their reasons. The other nodes of the same norm or GELU stay in
    float32 too, since a runtime fuses them.
    """
    objections = extend_to_whole_norms_and_gelus(typing.facts, known)
    narrowing = _ConversionPlanner(typing, wish, objections)
    # ONNX Runtime's fusion breaks a norm whose scale is narrower than its data arrives.
    while scales := [node for node in narrowing.float32_norm_scale_and_bias_nodes() if node not in objections]:
        objections |= dict.fromkeys(scales, KeepFloat32Reason.SQUARES)
        narrowing = _ConversionPlanner(typing, wish, objections)
    change = narrowing.build_conversion_change(constants)
    assignment = solve_types(typing, [change])
    return UnmeasuredConversion(
        typing.program.model.copy_with_proto(build_edited_proto(assignment, build_edits(assignment, [change]))),
        objections,
    )


class _ConversionPlanner:
    """Works out which nodes, Casts, inputs and constants become 16-bit, given those that stay in float32.

    An op that only rearranges data, such as Reshape, stays in float32 if it lies between float32 nodes.
    """

    def __init__(
        self, typing: TypeCheckResult, wish: ConversionOptions, objections: Mapping[Node, KeepFloat32Reason]
    ) -> None:
        self._typing, self._wish, self._objections = typing, wish, objections
        program = typing.program
        free = [
            c
            for node in program.nodes()
            if node not in objections
            for c in convertible_type_constraints(typing.facts, node)
        ]
        self._free = dict.fromkeys(free)
        self._movers = {constraint for constraint in free if constraint.op in traits.MOVES}
        casts = (
            node.outputs[0] for node in program.nodes_with_op(*traits.CASTS) if node not in objections and node.outputs
        )
        self._casts = dict.fromkeys(value for value in casts if self._is_float32(value) and cast_source(value))
        floats = [value for scope in program.scopes for value in scope.values.values() if self._is_float32(value)]
        self._needed = set(
            reachable_from(
                (value for value in floats if any(map(self._is_read_above_16_bits, value.uses))),
                self._inputs_of_cast_or_copy,
            )
        )
        self._inputs = [value for value in program.main.inputs if self._should_convert_input(value)]
        starts = (value for value in floats if self._is_produced_in_float32(value))
        self._wide = self._needed.intersection(reachable_from(starts, self._results_of_casts_and_copies))

    def float32_norm_scale_and_bias_nodes(self) -> list[Node]:
        """The nodes that apply the scale and the bias, in each norm whose data arrives in float32."""
        norms = self._typing.facts.idiom_finder.decomposed_norms
        return [node for norm in norms if self._is_norm_input_float32(norm) for node in norm.scale_and_bias]

    def _is_norm_input_float32(self, norm: DecomposedNorm) -> bool:
        return norm.data[-1] in self._wide or not norm.would_be_sole_user_of_upcast(self._is_read_above_16_bits)

    def build_conversion_change(self, constants: Mapping[Value, ConvertedConstant]) -> Change:
        half, main = self._wish.half, self._typing.program.main
        narrow = [c for c in self._free if c not in self._movers or self._wide.isdisjoint(c.outputs)]
        casts = [value for value in self._casts if value not in self._wide]
        outputs = [use for value in main.exit.inputs for use in value.uses if is_model_output(use)]
        interface: list[Value | Use] = [*self._inputs, *(use for use in outputs if self._should_convert_output(use))]
        required = make_type_requirements([*narrow, *casts, *interface], half, RequirementReason.CONVERSION)
        required += make_type_requirements(self._objections, "float32", RequirementReason.ACCURACY)
        return Change(requires=required, restores=self._constants_to_replace(constants, narrow))

    def _constants_to_replace(
        self, constants: Mapping[Value, ConvertedConstant], narrow: Collection[TypeConstraint]
    ) -> dict[Value, TensorProto]:
        """The new tensor for each constant that is to be replaced.

        A constant becomes 16-bit if only 16-bit ops read it. Failing that, an attention mask stays float32, with its
        huge numbers clamped. Any other constant stays as it is, and its 16-bit readers get a Cast.
        """
        assignment, narrow, stored = Assignment(self._typing), set(narrow), {}

        def is_narrowed(use: Use) -> bool:
            is_cast_down = is_cast_input(use) and use.node.outputs[0] in self._casts
            return constraint_of_use(use) in narrow or (is_cast_down and use.node.outputs[0] not in self._wide)

        for value, converted in constants.items():
            reads = [use for use in value.uses if is_cast_input(use) or not accepts_any_type(use)]
            if assignment.must_constant_stay_unchanged(value):
                continue
            if all(map(is_narrowed, reads)) and not assignment.would_look_clamped_by_converter(value, self._wish.half):
                stored[value] = converted.tensor
            elif converted.wide is not None:
                stored[value] = converted.wide
        return stored

    def _is_float32(self, value: Value) -> bool:
        return self._typing.types.actual_type(value) == "float32"

    def _is_read_above_16_bits(self, use: Use) -> bool:
        """Whether this node input or model output will still take more than 16 bits after the conversion."""
        if is_model_output(use):
            return not self._should_convert_output(use)
        if is_cast_input(use):
            return use.node.outputs[0] not in self._casts
        return not accepts_any_type(use) and constraint_of_use(use) not in self._free

    def _is_produced_in_float32(self, value: Value) -> bool:
        """Whether the value will be produced in float32, whatever type its readers want.

        A large constant, such as an embedding table, does not count: its rows are cast after their lookup.
        """
        if value.stored_tensor is not None:
            return tensors.element_count(value.stored_tensor) <= tensors.SMALL or value.full_stored_tensor is None
        if value.is_model_input:
            return value not in self._inputs
        if value in self._casts:
            return not self._inputs_of_cast_or_copy(value)
        return value.constraint not in self._free

    def _should_convert_output(self, use: Use) -> bool:
        """Whether a float32 model output is to become 16-bit, which happens only with `--convert-io`.

        It stays float32 if its values are large, or grow with the length of the input.
        """
        if not self._wish.converts_io or not self._is_float32(operand(use)):
            return False
        sources = reachable_from([operand(use)], pass_through_inputs)
        return not any(
            self._objections.get(value.node) in _LARGE
            for value in sources
            if value.node and value.producer_op not in traits.BOUNDS_RESULT
        )

    def _should_convert_input(self, value: Value) -> bool:
        """Whether a float32 model input is to become 16-bit, which happens only with `--convert-io`.

        An input that needs float32, such as a timestep or an unscaled feature, stays so: a Cast cannot undo rounding.
        """
        is_fed = self._is_float32(value) and not value.stored_type
        if not self._wish.converts_io or not is_fed or value.name in self._wish.wide_inputs:
            return False
        readers = (use.node for copy in reachable_from([value], self._results_of_casts_and_copies) for use in copy.uses)
        return all(self._objections.get(node) not in _NEEDS_WIDE_INPUT for node in readers)

    def _results_of_casts_and_copies(self, value: Value) -> list[Value]:
        cast = (use.node.outputs[0] for use in value.uses if is_cast_input(use))
        movers = (
            constraint for use in value.uses if (constraint := constraint_of_use(use)) and constraint in self._movers
        )
        return [*filter(self._casts.__contains__, cast), *(later for mover in movers for later in mover.outputs)]

    def _inputs_of_cast_or_copy(self, value: Value) -> list[Value]:
        if value in self._casts and (source := cast_source(value)):
            return [source] if self._is_float32(source) else []
        return value.constraint.operands if value.constraint and value.constraint in self._movers else []
