"""Make one assignment of types that meets the requirements of all fixes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.facts.chains import Chains
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.analysis.typecheck.conflicts import Conflict
from onnxlint.analysis.typecheck.conversions import truncating_power
from onnxlint.analysis.typecheck.widened import declared_accumulators, entering_float32_bodies
from onnxlint.ir.constraints import cast_source, constraint_of, constraints_of, ignores_type
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Constraint, Node, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NAMES, contents, element, holds
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment, Width
from onnxlint.precision.fusion import keep_fusable, with_fused_units
from onnxlint.precision.push_back import push_back
from onnxlint.precision.requirements import Change, Reason, Requirement
from onnxlint.precision.upcasts import propagate_narrow_types
from onnxlint.precision.widths import WidthChooser

if TYPE_CHECKING:
    from onnxlint.analysis.targets.placement import Placement

_WIDE_SEQUENCE = "seq(float32)"


class Style(NamedTuple):
    """The solver's options: how far values stay wide, and whether the model's outputs may change type."""

    width: Width = Width.LATE
    retype_outputs: bool = False
    casts_only: bool = False  # only to compare with: it adds Casts, and leaves all else as the file has it


NARROW_LATE, CAST_UP = Style(), Style(Width.WIDEST, casts_only=True)


def solve(
    typing: Typing,
    changes: Sequence[Change],
    style: Style = NARROW_LATE,
    frozen: Iterable[Value] = (),
    placements: "Sequence[Placement]" = (),
) -> Assignment:
    """Settle the conflicts, meet the requirements, and then save what Casts can be saved.

    `frozen` values are the evidence of problems that stay. `placements` are for requirements of targets.
    """
    assignment = Assignment(typing, frozen, casts_only=style.casts_only)
    required = _strongest_per_subject(each for change in changes for each in change.requires)
    if moves := _types_required_for(
        required, Reason.TARGET
    ):  # in a pass of their own, so there is no other requirement
        from onnxlint.precision.borders import move_for_targets

        move_for_targets(assignment, moves, placements)
        return assignment
    _mend_types(assignment, changes, style)
    _convert(assignment, required)
    _keep_wide(assignment, required)
    if not style.casts_only:
        keep_fusable(assignment)
    if style.retype_outputs:
        _retype_outputs(assignment, _types_required_for(required, Reason.RANGE))
    push_back(assignment)
    return assignment


def _strongest_per_subject(requirements: Iterable[Requirement]) -> list[Requirement]:
    """Keep one requirement for each subject: that with the strongest reason."""
    return list({each.subject: each for each in sorted(requirements, key=lambda each: each.reason)}.values())


def _types_required_for(requirements: Iterable[Requirement], reason: Reason) -> dict[Value | Constraint, str]:
    chosen = (each for each in requirements if each.reason is reason)
    return {each.subject: each.type for each in chosen if isinstance(each.subject, Value | Constraint)}


def _mend_types(assignment: Assignment, changes: Sequence[Change], style: Style) -> None:
    """Give conflicts, constants and upcasts their intended types, but keep ops wide where narrowing could do harm."""
    conflicts = dict.fromkeys(conflict for change in changes for conflict in change.conflicts)
    _resolve_conflicts(assignment, conflicts)
    mismatched = dict(assignment.wants)
    proposed = _integer_powers_in_float(assignment) | declared_accumulators(assignment.before, conflicts)
    for value, tensor in (item for change in changes for item in change.restores.items()):
        assignment.restores[value] = tensor
        assignment.retype_source(value, NAMES[tensor.data_type])
        assignment.required.add(value)
    # What narrows a model safely is for the comparison to check, so the casts-only baseline goes without.
    narrowing = [change for change in changes if change.is_accepted or not style.casts_only]
    _retype(assignment, _types_required_for((each for change in narrowing for each in change.requires), Reason.MEANT))
    proposed |= _narrow_upcasts(assignment, narrowing)
    WidthChooser(
        assignment, style.width, proposed, mismatched, entering_float32_bodies(assignment.before, conflicts)
    ).run()


def _resolve_conflicts(assignment: Assignment, conflicts: Mapping[Conflict, None]) -> None:
    """Have each mismatched input want its intended type. The other conflicts stay as they are."""
    typing = assignment.typing
    for conflict in typing.conflicts:
        if conflict not in conflicts:
            assignment.frozen.update(conflict.constraints, conflict.misdeclared)
    assignment.wants |= {each.use: each.intended for each in typing.mismatches if each.conflict in conflicts}
    for conflict in conflicts:
        assignment.relabels.update(conflict.misdeclared)
        assignment.types |= typing.mistyped_defaults(conflict)
    assignment.sources |= assignment.types
    for value, type_ in (item for conflict in conflicts for item in conflict.substitute_types.items()):
        assignment.retype_source(value, type_)
        assignment.required.add(value)


def _integer_powers_in_float(assignment: Assignment) -> dict[Constraint, str]:
    """The ops to compute in float32 so that an integer power that is read as a float keeps its fraction."""
    wanted = [operand(use) for use, type_ in assignment.wants.items() if type_ in FLOATS]
    paths = (truncating_power(assignment.facts, value) for value in wanted if assignment.before.actual(value) in INTS)
    return {constraint: "float32" for path in paths for value in path if (constraint := constraint_of(value))}


def _retype(assignment: Assignment, types: Mapping[Value | Constraint, str]) -> None:
    for subject, type_ in types.items():
        if isinstance(subject, Constraint):
            assignment.retype_constraint(subject, type_)
        elif assignment.can_store(subject, type_):
            assignment.retype_source(subject, type_)
        assignment.required.add(subject)


def _narrow_upcasts(assignment: Assignment, changes: Sequence[Change]) -> dict[Constraint, str]:
    """Narrow the widening Casts and what follows them. Returns the types that are only proposed, not yet set.

    A safe fix only proposes them in a model that does not load.
    """
    proposed, insisted = dict[Value, str](), dict[Value, str]()
    for change in changes:
        is_proposal = assignment.typing.conflicts and not change.is_accepted
        (proposed if is_proposal else insisted).update(change.narrowed_upcasts)
    constraints = propagate_narrow_types(assignment, insisted)
    for value, type_ in insisted.items():
        assignment.retype_source(value, type_)
    for constraint, type_ in constraints.items():
        assignment.retype_constraint(constraint, type_)
    assignment.required.update(insisted, constraints)
    return propagate_narrow_types(assignment, proposed)


def _convert(assignment: Assignment, required: Sequence[Requirement]) -> None:
    """Narrow all that a conversion asks for, but for the nodes that another requirement holds in float32."""
    asked = [each for each in required if each.reason is Reason.CONVERSION]
    held = {each.subject for each in required if each.reason is not Reason.CONVERSION} if asked else set()
    for subject, half, _ in asked:
        if isinstance(subject, Use):
            assignment.wants[subject] = half
            continue
        if isinstance(subject, Node) or subject.node in held:
            continue
        if isinstance(subject, Constraint):
            assignment.retype_constraint(subject, half)
        elif subject.is_input:
            assignment.retype(subject, half)
        else:
            assignment.retype_source(subject, half)
        assignment.required.add(subject)
    for node in (each.subject for each in required if each.subject in held and isinstance(each.subject, Node)):
        if node.op in traits.HEAVY:
            _compute_in(assignment, node, "float32", instead_of=frozenset({"float32"}))  # which marks it as meant
        assignment.frozen.update(constraints_of(node))


def _keep_wide(assignment: Assignment, required: Sequence[Requirement]) -> None:
    """Widen the nodes that need it, and those that only move values between them."""
    nodes = {each.subject: each.reason for each in required if isinstance(each.subject, Node)}
    reasons = with_fused_units(assignment.facts, nodes)
    if not reasons and not assignment.restores:
        return
    chains, program = Chains(assignment.program, assignment.before), assignment.program
    # An upcast that a finding points to goes on reading 16 bits if it can, or that finding would move.
    upcasts = (value for value in assignment.frozen if isinstance(value, Value) and cast_source(value))
    spared = {value.node for value in upcasts if not chains.is_half(value) and value.node}
    spared -= {node for node in spared if reasons.get(node) is Reason.RANGE}
    outputs = [subject for subject in _types_required_for(required, Reason.RANGE) if isinstance(subject, Value)]
    wide = chains.with_data_movement(set(filter(chains.computes, reasons)) - spared, assignment.restores, outputs)
    assignment.widened = [node for node in program.nodes() if node in wide]
    for node in assignment.widened:
        if traits.has(node.op, "sequence"):
            _widen_sequence(assignment, node)
        else:
            _compute_in(assignment, node, "float32", instead_of=HALVES)
    for node in spared:
        if Use(node, 0) in assignment.wants and (read := assignment.before.actual(node.inputs[0])) in HALVES:
            assignment.wants[Use(node, 0)] = read


def _compute_in(assignment: Assignment, node: Node, type_: str, *, instead_of: frozenset[str]) -> None:
    for constraint in constraints_of(node):
        use = constraint.uses[0]
        is_due = assignment.wants.get(use, assignment.before.actual(operand(use))) in instead_of
        if is_due and not ignores_type(use) and constraint.can_change_type and constraint.accepts(type_):
            assignment.retype_constraint(constraint, type_)
            assignment.required.add(constraint)
            assignment.kept_wide[constraint] = None
    # A Cast or a generator sets its own type.
    for value in node.outputs[:1] if not node.stored_type else ():
        if assignment.type_of(value) in instead_of and assignment.facts.is_retypable.is_source(value, type_):
            assignment.retype_source(value, type_)
            assignment.required.add(value)


def _retype_outputs(assignment: Assignment, outgrown: Mapping[Value | Constraint, str]) -> None:
    """Give each output the type that it is computed in, if that is narrower, or was widened for its range."""
    exit_ = assignment.program.main.exit
    for slot, value in enumerate(exit_.inputs):
        wanted, natural = assignment.wants.get(Use(exit_, slot)), assignment.type_of(value)
        if wanted and natural and (holds(wanted, natural) or value in outgrown):
            assignment.wants[Use(exit_, slot)] = natural
            assignment.relabels.add(value)


def _widen_sequence(assignment: Assignment, start: Node) -> None:
    """Give float32 to the 16-bit sequences of this node, unless one of them crosses the border of its graph."""

    def sequences_of(node: Node) -> list[Value]:
        return [v for v in (*node.inputs, *node.outputs) if contents(assignment.type_of(v) or "", "seq") in HALVES]

    def users(value: Value) -> list[Node]:
        return [node for node in (value.node, *(use.node for use in value.uses)) if node]

    nodes = closure([start], lambda node: (user for value in sequences_of(node) for user in users(value)))
    is_closed = all(value.node for node in nodes for value in sequences_of(node))
    if not is_closed or not all(_can_take_wide_sequence(node.op) for node in nodes):
        return
    for node in nodes:
        for value in (value for value in node.outputs if element(assignment.type_of(value) or "") in HALVES):
            type_ = "float32" if assignment.type_of(value) in HALVES else _WIDE_SEQUENCE
            if node.op in traits.TYPE_ATTRIBUTES:
                assignment.retype_source(value, type_)
            else:
                assignment.retype(value, type_)
    for node in nodes:
        for slot, value in enumerate(node.inputs):
            if element(before := assignment.before.actual(value) or "") in HALVES:
                assignment.wants[Use(node, slot)] = "float32" if before in HALVES else _WIDE_SEQUENCE


def _can_take_wide_sequence(op: str) -> bool:
    return traits.has(op, "sequence") or op in traits.IGNORES_TYPE or op in traits.TYPE_ATTRIBUTES
