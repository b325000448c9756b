"""Make one assignment of types that meets the requirements of all fixes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.analysis.typecheck.conversions import path_to_truncating_pow
from onnxlint.analysis.typecheck.widened import half_inputs_to_float32_subgraphs, loop_states_declared_wider
from onnxlint.ir.constraints import accepts_any_type, cast_source, node_constraints, producing_constraint
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import (
    FLOATS,
    HALVES,
    INTS,
    NAMES,
    holds_all_values_of,
    innermost_type,
    type_inside_container,
)
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment, WideningLevel
from onnxlint.precision.fusion import extend_to_whole_norms_and_gelus, widen_whole_norms_and_gelus
from onnxlint.precision.push_back import push_wanted_types_upstream
from onnxlint.precision.requirements import Change, RequirementReason, TypeRequirement
from onnxlint.precision.upcasts import find_narrowable_downstream_ops
from onnxlint.precision.widths import NarrowestTypeChooser

if TYPE_CHECKING:
    from onnxlint.analysis.targets.placement import ModelPlacement

_WIDE_SEQUENCE = "seq(float32)"


class SolverOptions(NamedTuple):
    """Options for `solve_types`: how far downstream widened values stay wide, and if outputs may change type."""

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
    """Plan the type of every value so that all the fixes in `changes` are met, with few Casts.

    The `frozen` values keep their types, since findings that stay unfixed refer to them. `placements` say where each
    deployment target runs each node, and are needed only for types that a target requires.
    """
    assignment = Assignment(typing, frozen, casts_only=style.casts_only)
    required = _drop_overridden_requirements(each for change in changes for each in change.requires)
    # A target's types are applied in a pass of their own, so there is no other requirement.
    if moves := _types_required_for_reason(required, RequirementReason.TARGET):
        from onnxlint.precision.borders import apply_types_that_targets_need

        apply_types_that_targets_need(assignment, moves, placements)
        return assignment
    _apply_intended_types(assignment, changes, style)
    _apply_16_bit_conversion(assignment, required)
    _widen_required_nodes(assignment, required)
    if not style.casts_only:
        widen_whole_norms_and_gelus(assignment)
    if style.retype_outputs:
        _retype_outputs(assignment, _types_required_for_reason(required, RequirementReason.RANGE))
    push_wanted_types_upstream(assignment)
    return assignment


def _drop_overridden_requirements(requirements: Iterable[TypeRequirement]) -> list[TypeRequirement]:
    """Keep one requirement for each value, constraint, node or input: the one whose reason ranks highest."""
    return list({each.subject: each for each in sorted(requirements, key=lambda each: each.reason)}.values())


def _types_required_for_reason(
    requirements: Iterable[TypeRequirement], reason: RequirementReason
) -> dict[Value | TypeConstraint, str]:
    chosen = (each for each in requirements if each.reason is reason)
    return {each.subject: each.type for each in chosen if isinstance(each.subject, Value | TypeConstraint)}


def _apply_intended_types(assignment: Assignment, changes: Sequence[Change], style: SolverOptions) -> None:
    """Plan the types that fix type conflicts, restore constants and undo needless widening Casts.

    An op stays in its wider type where narrowing it could overflow or lose accuracy.
    """
    conflicts = dict.fromkeys(conflict for change in changes for conflict in change.conflicts)
    _plan_type_conflict_fixes(assignment, conflicts)
    mismatched = dict(assignment.wants)
    proposed = _integer_pow_ops_needing_float(assignment) | loop_states_declared_wider(assignment.before, conflicts)
    for value, tensor in (item for change in changes for item in change.restores.items()):
        assignment.restores[value] = tensor
        assignment.retype_at_producer(value, NAMES[tensor.data_type])
        assignment.required.add(value)
    # What narrows a model safely is for the comparison to check, so the casts-only baseline goes without.
    narrowing = [change for change in changes if change.is_accepted or not style.casts_only]
    _apply_required_types(
        assignment,
        _types_required_for_reason((each for change in narrowing for each in change.requires), RequirementReason.MEANT),
    )
    proposed |= _narrow_upcasts(assignment, narrowing)
    half_inputs = half_inputs_to_float32_subgraphs(assignment.before, conflicts)
    NarrowestTypeChooser(assignment, style.width, proposed, mismatched, half_inputs).assign_types()


def _plan_type_conflict_fixes(assignment: Assignment, conflicts: Mapping[TypeConflict, None]) -> None:
    """Plan the corrected type for each mistyped node input of these type conflicts.

    The values and ops of the model's other conflicts are marked to keep their present types.
    """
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


def _integer_pow_ops_needing_float(assignment: Assignment) -> dict[TypeConstraint, str]:
    """The ops to compute in float32 so that an integer Pow whose result is used as a float is not truncated."""
    wanted = [operand(use) for use, type_ in assignment.wants.items() if type_ in FLOATS]
    paths = (
        path_to_truncating_pow(assignment.facts, value)
        for value in wanted
        if assignment.before.actual_type(value) in INTS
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
    """Plan narrow types for the widening Casts that the fixes undo, and for the ops after them.

    In a model with type conflicts, this is done only for fixes that were accepted as unsafe. For the other fixes it
    returns the ops' narrow types, as proposals that the caller has to check.
    """
    proposed, insisted = dict[Value, str](), dict[Value, str]()
    for change in changes:
        is_proposal = assignment.typing.conflicts and not change.is_accepted
        (proposed if is_proposal else insisted).update(change.narrowed_upcasts)
    constraints = find_narrowable_downstream_ops(assignment, insisted)
    for value, type_ in insisted.items():
        assignment.retype_at_producer(value, type_)
    for constraint, type_ in constraints.items():
        assignment.retype_constraint(constraint, type_)
    assignment.required.update(insisted, constraints)
    return find_narrowable_downstream_ops(assignment, proposed)


def _apply_16_bit_conversion(assignment: Assignment, required: Sequence[TypeRequirement]) -> None:
    """Plan the 16-bit types that a conversion of the model asks for, except at nodes that must stay float32."""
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
    """Plan float32 for the nodes that fixes require in it, and for data-movement ops, like Reshape, in between."""
    nodes = {each.subject: each.reason for each in required if isinstance(each.subject, Node)}
    reasons = extend_to_whole_norms_and_gelus(assignment.facts, nodes)
    if not reasons and not assignment.restores:
        return
    chains, program = HalfArithmeticGraph(assignment.program, assignment.before), assignment.program
    # An upcast that a finding points to goes on reading 16 bits if it can, or that finding would move.
    upcasts = (value for value in assignment.frozen if isinstance(value, Value) and cast_source(value))
    spared = {value.node for value in upcasts if not chains.is_16_bit_float(value) and value.node}
    spared -= {node for node in spared if reasons.get(node) is RequirementReason.RANGE}
    outputs = [
        subject
        for subject in _types_required_for_reason(required, RequirementReason.RANGE)
        if isinstance(subject, Value)
    ]
    wide = chains.nodes_plus_data_movement_between(
        set(filter(chains.is_half_arithmetic_node, reasons)) - spared, assignment.restores, outputs
    )
    assignment.widened = [node for node in program.nodes() if node in wide]
    for node in assignment.widened:
        if traits.has_trait(node.op, "sequence"):
            _widen_sequence(assignment, node)
        else:
            _retype_node(assignment, node, "float32", instead_of=HALVES)
    for node in spared:
        if Use(node, 0) in assignment.wants and (read := assignment.before.actual_type(node.inputs[0])) in HALVES:
            assignment.wants[Use(node, 0)] = read


def _retype_node(assignment: Assignment, node: Node, type_: str, *, instead_of: frozenset[str]) -> None:
    """Make a node compute in `type_` wherever it now has one of the types in `instead_of`."""
    for constraint in node_constraints(node):
        use = constraint.uses[0]
        is_due = assignment.wants.get(use, assignment.before.actual_type(operand(use))) in instead_of
        if (
            is_due
            and not accepts_any_type(use)
            and constraint.retyping_spares_other_outputs
            and constraint.accepts_type(type_)
        ):
            assignment.retype_constraint(constraint, type_)
            assignment.required.add(constraint)
            assignment.kept_wide[constraint] = None
    # A Cast or a generator sets its own type.
    for value in node.outputs[:1] if not node.constant_type else ():
        needs_new_type = assignment.type_of(value) in instead_of
        if needs_new_type and assignment.facts.is_retypable.can_retype_producer_directly(value, type_):
            assignment.retype_at_producer(value, type_)
            assignment.required.add(value)


def _retype_outputs(assignment: Assignment, outgrown: Mapping[Value | TypeConstraint, str]) -> None:
    """Let model outputs take the type that they are computed in, so that they need no final Cast.

    This applies where the computed type is narrower than the declared one, and to the outputs in `outgrown`, which were
    widened to avoid overflow.
    """
    exit_ = assignment.program.main.exit
    for slot, value in enumerate(exit_.inputs):
        wanted, natural = assignment.wants.get(Use(exit_, slot)), assignment.type_of(value)
        if wanted and natural and (holds_all_values_of(wanted, natural) or value in outgrown):
            assignment.wants[Use(exit_, slot)] = natural
            assignment.relabels.add(value)


def _widen_sequence(assignment: Assignment, start: Node) -> None:
    """Plan float32 for this node's sequences of 16-bit tensors, and for all nodes that share those sequences.

    Nothing changes if one of the sequences is an input or output of its graph, or reaches an unsuitable op.
    """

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
    if not is_closed or not all(_op_allows_float32_sequence(node.op) for node in nodes):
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
            if innermost_type(before := assignment.before.actual_type(value) or "") in HALVES:
                assignment.wants[Use(node, slot)] = "float32" if before in HALVES else _WIDE_SEQUENCE


def _op_allows_float32_sequence(op: str) -> bool:
    return traits.has_trait(op, "sequence") or op in traits.IGNORES_TYPE or op in traits.TYPE_ATTRIBUTES
