"""Make one assignment of types that meets the requirements of all fixes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.analysis.typecheck.conversions import path_to_truncating_pow
from onnxlint.analysis.typecheck.widened import half_uses_in_float32_subgraphs, loop_states_declared_wider
from onnxlint.ir.constraints import accepts_any_type, cast_source, node_constraints, producing_constraint
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NAMES, holds, innermost_type, type_inside_container
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment, WideningLevel
from onnxlint.precision.fusion import extend_to_fusable_groups, widen_whole_fusable_groups
from onnxlint.precision.push_back import push_wanted_types_upstream
from onnxlint.precision.requirements import Change, RequirementReason, TypeRequirement
from onnxlint.precision.upcasts import propagate_narrow_types
from onnxlint.precision.widths import NarrowestTypeChooser

if TYPE_CHECKING:
    from onnxlint.analysis.targets.placement import ModelPlacement

_WIDE_SEQUENCE = "seq(float32)"


class SolverOptions(NamedTuple):
    """The solver's options: how far values stay wide, and whether the model's outputs may change type."""

    width: WideningLevel = WideningLevel.LATE
    retype_outputs: bool = False
    casts_only: bool = False  # only to compare with: it adds Casts, and leaves all else as the file has it


NARROW_LATE, CAST_UP = SolverOptions(), SolverOptions(WideningLevel.WIDEST, casts_only=True)


def solve_types(
    typing: TypeCheckResult,
    changes: Sequence[Change],
    style: SolverOptions = NARROW_LATE,
    frozen: Iterable[Value] = (),
    placements: "Sequence[ModelPlacement]" = (),
) -> Assignment:
    """Make an assignment that resolves the changes' conflicts and meets their requirements, with few Casts.

    `frozen` values are the evidence of problems that stay. `placements` are for requirements of targets.
    """
    assignment = Assignment(typing, frozen, casts_only=style.casts_only)
    required = _strongest_per_subject(each for change in changes for each in change.requires)
    if moves := _types_required_for(
        required, RequirementReason.TARGET
    ):  # in a pass of their own, so there is no other requirement
        from onnxlint.precision.borders import retype_for_targets

        retype_for_targets(assignment, moves, placements)
        return assignment
    _apply_intended_types(assignment, changes, style)
    _apply_16_bit_conversion(assignment, required)
    _widen_required_nodes(assignment, required)
    if not style.casts_only:
        widen_whole_fusable_groups(assignment)
    if style.retype_outputs:
        _retype_outputs(assignment, _types_required_for(required, RequirementReason.RANGE))
    push_wanted_types_upstream(assignment)
    return assignment


def _strongest_per_subject(requirements: Iterable[TypeRequirement]) -> list[TypeRequirement]:
    """Keep one requirement for each subject: that with the strongest reason."""
    return list({each.subject: each for each in sorted(requirements, key=lambda each: each.reason)}.values())


def _types_required_for(
    requirements: Iterable[TypeRequirement], reason: RequirementReason
) -> dict[Value | TypeConstraint, str]:
    chosen = (each for each in requirements if each.reason is reason)
    return {each.subject: each.type for each in chosen if isinstance(each.subject, Value | TypeConstraint)}


def _apply_intended_types(assignment: Assignment, changes: Sequence[Change], style: SolverOptions) -> None:
    """Give conflicts, constants and upcasts their intended types, but keep ops wide where narrowing could do harm."""
    conflicts = dict.fromkeys(conflict for change in changes for conflict in change.conflicts)
    _resolve_conflicts(assignment, conflicts)
    mismatched = dict(assignment.wants)
    proposed = _integer_powers_in_float(assignment) | loop_states_declared_wider(assignment.before, conflicts)
    for value, tensor in (item for change in changes for item in change.restores.items()):
        assignment.restores[value] = tensor
        assignment.retype_at_producer(value, NAMES[tensor.data_type])
        assignment.required.add(value)
    # What narrows a model safely is for the comparison to check, so the casts-only baseline goes without.
    narrowing = [change for change in changes if change.is_accepted or not style.casts_only]
    _apply_required_types(
        assignment,
        _types_required_for((each for change in narrowing for each in change.requires), RequirementReason.MEANT),
    )
    proposed |= _narrow_upcasts(assignment, narrowing)
    NarrowestTypeChooser(
        assignment, style.width, proposed, mismatched, half_uses_in_float32_subgraphs(assignment.before, conflicts)
    ).assign_types()


def _resolve_conflicts(assignment: Assignment, conflicts: Mapping[TypeConflict, None]) -> None:
    """Have each mismatched input want its intended type. The other conflicts stay as they are."""
    typing = assignment.typing
    for conflict in typing.conflicts:
        if conflict not in conflicts:
            assignment.frozen.update(conflict.constraints, conflict.misdeclared)
    assignment.wants |= {each.use: each.intended for each in typing.mismatches if each.conflict in conflicts}
    for conflict in conflicts:
        assignment.relabels.update(conflict.misdeclared)
        assignment.types |= typing.mistyped_input_defaults(conflict)
    assignment.sources |= assignment.types
    for value, type_ in (item for conflict in conflicts for item in conflict.substitute_types.items()):
        assignment.retype_at_producer(value, type_)
        assignment.required.add(value)


def _integer_powers_in_float(assignment: Assignment) -> dict[TypeConstraint, str]:
    """The ops to compute in float32 so that an integer power that is read as a float keeps its fraction."""
    wanted = [operand(use) for use, type_ in assignment.wants.items() if type_ in FLOATS]
    paths = (
        path_to_truncating_pow(assignment.facts, value) for value in wanted if assignment.before.actual(value) in INTS
    )
    return {constraint: "float32" for path in paths for value in path if (constraint := producing_constraint(value))}


def _apply_required_types(assignment: Assignment, types: Mapping[Value | TypeConstraint, str]) -> None:
    for subject, type_ in types.items():
        if isinstance(subject, TypeConstraint):
            assignment.retype_constraint(subject, type_)
        elif assignment.can_store_constant_as(subject, type_):
            assignment.retype_at_producer(subject, type_)
        assignment.required.add(subject)


def _narrow_upcasts(assignment: Assignment, changes: Sequence[Change]) -> dict[TypeConstraint, str]:
    """Narrow the widening Casts and the ops after them. Returns the types that are only proposed, not yet set.

    A safe fix only proposes them in a model that does not load.
    """
    proposed, insisted = dict[Value, str](), dict[Value, str]()
    for change in changes:
        is_proposal = assignment.typing.conflicts and not change.is_accepted
        (proposed if is_proposal else insisted).update(change.narrowed_upcasts)
    constraints = propagate_narrow_types(assignment, insisted)
    for value, type_ in insisted.items():
        assignment.retype_at_producer(value, type_)
    for constraint, type_ in constraints.items():
        assignment.retype_constraint(constraint, type_)
    assignment.required.update(insisted, constraints)
    return propagate_narrow_types(assignment, proposed)


def _apply_16_bit_conversion(assignment: Assignment, required: Sequence[TypeRequirement]) -> None:
    """Give 16 bits to all that a conversion asks for, except the nodes that another requirement keeps in float32."""
    asked = [each for each in required if each.reason is RequirementReason.CONVERSION]
    held = {each.subject for each in required if each.reason is not RequirementReason.CONVERSION} if asked else set()
    for subject, half, _ in asked:
        if isinstance(subject, Use):
            assignment.wants[subject] = half
            continue
        if isinstance(subject, Node) or subject.node in held:
            continue
        if isinstance(subject, TypeConstraint):
            assignment.retype_constraint(subject, half)
        elif subject.is_input:
            assignment.retype_value(subject, half)
        else:
            assignment.retype_at_producer(subject, half)
        assignment.required.add(subject)
    for node in (each.subject for each in required if each.subject in held and isinstance(each.subject, Node)):
        if node.op in traits.HEAVY:
            _retype_node(assignment, node, "float32", instead_of=frozenset({"float32"}))  # which marks it as meant
        assignment.frozen.update(node_constraints(node))


def _widen_required_nodes(assignment: Assignment, required: Sequence[TypeRequirement]) -> None:
    """Give float32 to the nodes that are required in it, and to those that only move values between them."""
    nodes = {each.subject: each.reason for each in required if isinstance(each.subject, Node)}
    reasons = extend_to_fusable_groups(assignment.facts, nodes)
    if not reasons and not assignment.restores:
        return
    chains, program = HalfArithmeticGraph(assignment.program, assignment.before), assignment.program
    # An upcast that a finding points to goes on reading 16 bits if it can, or that finding would move.
    upcasts = (value for value in assignment.frozen if isinstance(value, Value) and cast_source(value))
    spared = {value.node for value in upcasts if not chains.is_16_bit_float(value) and value.node}
    spared -= {node for node in spared if reasons.get(node) is RequirementReason.RANGE}
    outputs = [
        subject for subject in _types_required_for(required, RequirementReason.RANGE) if isinstance(subject, Value)
    ]
    wide = chains.with_linking_movement_nodes(
        set(filter(chains.is_half_arithmetic_node, reasons)) - spared, assignment.restores, outputs
    )
    assignment.widened = [node for node in program.nodes() if node in wide]
    for node in assignment.widened:
        if traits.has_trait(node.op, "sequence"):
            _widen_sequence(assignment, node)
        else:
            _retype_node(assignment, node, "float32", instead_of=HALVES)
    for node in spared:
        if Use(node, 0) in assignment.wants and (read := assignment.before.actual(node.inputs[0])) in HALVES:
            assignment.wants[Use(node, 0)] = read


def _retype_node(assignment: Assignment, node: Node, type_: str, *, instead_of: frozenset[str]) -> None:
    """Make a node compute in `type_` wherever it now has one of the types in `instead_of`."""
    for constraint in node_constraints(node):
        use = constraint.uses[0]
        is_due = assignment.wants.get(use, assignment.before.actual(operand(use))) in instead_of
        if is_due and not accepts_any_type(use) and constraint.is_safe_to_retype and constraint.accepts(type_):
            assignment.retype_constraint(constraint, type_)
            assignment.required.add(constraint)
            assignment.kept_wide[constraint] = None
    # A Cast or a generator sets its own type.
    for value in node.outputs[:1] if not node.constant_type else ():
        if assignment.type_of(value) in instead_of and assignment.facts.is_retypable.can_set_own_type_to(value, type_):
            assignment.retype_at_producer(value, type_)
            assignment.required.add(value)


def _retype_outputs(assignment: Assignment, outgrown: Mapping[Value | TypeConstraint, str]) -> None:
    """Give each output the type that it is computed in, if that is narrower, or was widened for its range."""
    exit_ = assignment.program.main.exit
    for slot, value in enumerate(exit_.inputs):
        wanted, natural = assignment.wants.get(Use(exit_, slot)), assignment.type_of(value)
        if wanted and natural and (holds(wanted, natural) or value in outgrown):
            assignment.wants[Use(exit_, slot)] = natural
            assignment.relabels.add(value)


def _widen_sequence(assignment: Assignment, start: Node) -> None:
    """Give float32 to the 16-bit sequences of this node, unless one of them crosses the border of its graph."""

    def half_sequences_of(node: Node) -> list[Value]:
        return [
            v
            for v in (*node.inputs, *node.outputs)
            if type_inside_container(assignment.type_of(v) or "", "seq") in HALVES
        ]

    def producer_and_readers(value: Value) -> list[Node]:
        return [node for node in (value.node, *(use.node for use in value.uses)) if node]

    nodes = reachable_from(
        [start], lambda node: (user for value in half_sequences_of(node) for user in producer_and_readers(value))
    )
    is_closed = all(value.node for node in nodes for value in half_sequences_of(node))
    if not is_closed or not all(_can_take_wide_sequence(node.op) for node in nodes):
        return
    for node in nodes:
        for value in (value for value in node.outputs if innermost_type(assignment.type_of(value) or "") in HALVES):
            type_ = "float32" if assignment.type_of(value) in HALVES else _WIDE_SEQUENCE
            if node.op in traits.TYPE_ATTRIBUTES:
                assignment.retype_at_producer(value, type_)
            else:
                assignment.retype_value(value, type_)
    for node in nodes:
        for slot, value in enumerate(node.inputs):
            if innermost_type(before := assignment.before.actual(value) or "") in HALVES:
                assignment.wants[Use(node, slot)] = "float32" if before in HALVES else _WIDE_SEQUENCE


def _can_take_wide_sequence(op: str) -> bool:
    return traits.has_trait(op, "sequence") or op in traits.IGNORES_TYPE or op in traits.TYPE_ATTRIBUTES
