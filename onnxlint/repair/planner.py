"""Make one plan of all fixes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnxlint.ir.constraints import constraint_of, constraints_of, ignores_type
from onnxlint.ir.graph import Constraint, Node, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NAMES, holds
from onnxlint.repair.plan import Plan, Width
from onnxlint.repair.push_back import push_back
from onnxlint.repair.spread import spread
from onnxlint.repair.widths import Widths
from onnxlint.rules.base import Change
from onnxlint.typecheck.checker import Typing
from onnxlint.typecheck.conflicts import Conflict
from onnxlint.typecheck.conversions import truncating_power
from onnxlint.typecheck.widened import declared_accumulators


class Request(NamedTuple):
    change: Change
    is_safe: bool  # the user has accepted an unsafe one as it stands, whatever it narrows


class Style(NamedTuple):
    width: Width = Width.LATE
    retype_outputs: bool = False
    casts_only: bool = False  # only to compare with: it adds Casts, and leaves all else as the file has it


CAST_UP = Style(Width.WIDEST, casts_only=True)


def make_plan(typing: Typing, requests: Sequence[Request], protected: Iterable[Value], style: Style) -> Plan:
    """`protected` values are the evidence of problems that stay."""
    changes = [request.change for request in requests]
    conflicts = dict.fromkeys(conflict for change in changes for conflict in change.conflicts)
    plan = Plan(typing, protected)
    for conflict in typing.conflicts:
        if conflict not in conflicts:
            plan.frozen.update(conflict.constraints, conflict.misdeclared)
    plan.casts_only = style.casts_only
    _resolve(plan, conflicts)
    mismatched = dict(plan.wants)
    proposed = _whole_powers(plan) | declared_accumulators(typing.types, (v for c in conflicts for v in c.misdeclared))
    # What narrows a model safely is for the comparison to check, so the oracle goes without.
    narrowing = [request for request in requests if not (style.casts_only and request.is_safe)]
    for change in changes:
        _record_edits(plan, change)
    for change, _ in narrowing:
        _retype(plan, change)
    proposed |= _narrow_upcasts(plan, narrowing)
    Widths(plan, style.width, proposed, mismatched).run()
    for change in changes:
        _widen(plan, change.widens)
    if style.retype_outputs:
        _release_outputs(plan, {value for change in changes for value in change.outgrown})
    push_back(plan)
    return plan


def _resolve(plan: Plan, conflicts: dict[Conflict, None]) -> None:
    typing = plan.typing
    plan.wants |= {mismatch.use: mismatch.intended for mismatch in typing.mismatches if mismatch.conflict in conflicts}
    for conflict in conflicts:
        plan.relabels.update(conflict.misdeclared)
        plan.types |= typing.mistyped_defaults(conflict)
    plan.sources |= plan.types


def _whole_powers(plan: Plan) -> dict[Constraint, str]:
    """An integer power that is wanted as a float is taken in float, or its fraction would be lost by then."""
    wanted = [operand(use) for use, type_ in plan.wants.items() if type_ in FLOATS]
    paths = (truncating_power(plan.facts, value) for value in wanted if plan.before.actual(value) in INTS)
    return {constraint: "float32" for path in paths for value in path if (constraint := constraint_of(value))}


def _record_edits(plan: Plan, change: Change) -> None:
    plan.bypasses |= change.bypasses
    plan.renames += change.renames
    plan.imports |= change.imports
    for value, tensor in change.restores.items():
        plan.restores[value] = tensor
        plan.retype_source(value, NAMES[tensor.data_type])
        plan.requested.add(value)


def _retype(plan: Plan, change: Change) -> None:
    for subject, type_ in change.retypes.items():
        if isinstance(subject, Constraint):
            plan.retype_constraint(subject, type_)
        elif plan.can_store(subject, type_):
            plan.retype_source(subject, type_)
        plan.requested.add(subject)


def _narrow_upcasts(plan: Plan, requests: Sequence[Request]) -> dict[Constraint, str]:
    """In a model that does not load, a safe fix only proposes types, and is narrowed late like any repair."""
    is_refused = bool(plan.typing.conflicts)
    proposed, insisted = dict[Value, str](), dict[Value, str]()
    for change, is_safe in requests:
        (proposed if is_safe and is_refused else insisted).update(change.narrowings)
    constraints = spread(plan, insisted)
    for value, type_ in insisted.items():
        plan.retype_source(value, type_)
    for constraint, type_ in constraints.items():
        plan.retype_constraint(constraint, type_)
    plan.requested.update(insisted, constraints)
    return spread(plan, proposed)


def _widen(plan: Plan, nodes: Iterable[Node]) -> None:
    for node in nodes:
        for constraint in constraints_of(node):
            use = constraint.uses[0]
            is_half = plan.wants.get(use, plan.before.actual(operand(use))) in HALVES
            if is_half and not ignores_type(use) and constraint.can_change_type and constraint.accepts("float32"):
                plan.retype_constraint(constraint, "float32")
                plan.requested.add(constraint)
                plan.kept_wide[constraint] = None
        # A Cast or a generator sets its own type.
        for value in node.outputs[:1] if not node.stored_type else ():
            if plan.type_of(value) in HALVES and plan.facts.is_retypable.is_source(value, "float32"):
                plan.retype_source(value, "float32")
                plan.requested.add(value)


def _release_outputs(plan: Plan, outgrown: set[Value]) -> None:
    """An output takes the type that it is computed in, if that is narrower, or was widened for its range."""
    exit_ = plan.program.main.exit
    for slot, value in enumerate(exit_.inputs):
        wanted, natural = plan.wants.get(Use(exit_, slot)), plan.type_of(value)
        if wanted and natural and (holds(wanted, natural) or value in outgrown):
            plan.wants[Use(exit_, slot)] = natural
            plan.relabels.add(value)
