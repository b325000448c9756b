"""Ranges for a model with conflicts, in which a repair may keep values wider than their intended type."""

from collections.abc import Iterable

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.ranges import Ranges
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.analysis.typecheck.conflicts import Conflict, Mismatch
from onnxlint.ir.constraints import constraint_at, constraint_of, ignores_type
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import STATE, Constraint, Scope, Use, Value, operand
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import FLOATS, HALVES, holds


def ranges_of(facts: Facts, mismatches: list[Mismatch], conflicts: list[Conflict]) -> Ranges:
    """The program's ranges, where no value that a repair may widen is bounded by its present type."""
    uses = [mismatch.use for mismatch in mismatches if _may_stay_wide(facts, mismatch)]
    uses += [state.uses[0] for state in declared_accumulators(facts.types, conflicts)]
    widened = _widened(facts, [*uses, *entering_float32_bodies(facts.types, conflicts)])

    def held_in(value: Value) -> str | None:
        actual = facts.types.actual(value)
        if value not in widened:
            return actual
        return None if actual in FLOATS else "int64"

    return Ranges(facts.constants, facts.mask_flow, held_in)


def declared_accumulators(types: Types, conflicts: Iterable[Conflict]) -> dict[Constraint, str]:
    """The loop states that the body declares wider than they start, as a sum is on purpose, with that type."""
    states = {}
    for value in (value for conflict in conflicts for value in conflict.misdeclared):
        state, start = constraint_of(value) if value.is_input else None, types.actual(value)
        if state and state.kind == STATE and start in FLOATS and value.declared and holds(value.declared, start):
            states[state] = value.declared
    return states


def entering_float32_bodies(types: Types, conflicts: Iterable[Conflict]) -> list[Use]:
    """The inputs by which 16-bit values enter a float32 subgraph, such as one that a converter has skipped.

    Such a body's nodes count as float32, though their operands alone would make them narrower.
    """
    scopes: dict[Scope, None] = {}
    for conflict in (conflict for conflict in conflicts if conflict.types & HALVES):
        nodes = [constraint.node for constraint in conflict.constraints]
        nodes += [value.node for value in conflict.misdeclared if value.node]
        scopes |= dict.fromkeys(value.scope for value in conflict.misdeclared)
        scopes |= dict.fromkeys(scope for node in nodes for scope in (node.scope, *node.bodies.values()))
    bodies = closure(filter(_is_float32_body, scopes), _float32_bodies_in)
    uses = (Use(node, slot) for body in bodies for node in body.nodes for slot in range(len(node.inputs)))
    entering = (use for use in uses if operand(use).is_input or operand(use).scope is not use.node.scope)
    return [use for use in entering if types.intended(operand(use)) in HALVES and not ignores_type(use)]


def _is_float32_body(scope: Scope) -> bool:
    """Whether this subgraph declares float32 at its border, and has no 16-bit declaration or constant."""
    if scope.outer is None:
        return False
    stated = {type_ for value in scope.values.values() for type_ in (value.declared, value.stored_type)}
    return HALVES.isdisjoint(stated) and any(v.declared == "float32" for v in (*scope.inputs, *scope.exit.inputs))


def _float32_bodies_in(scope: Scope) -> list[Scope]:
    return [body for node in scope.nodes for body in node.bodies.values() if _is_float32_body(body)]


def _may_stay_wide(facts: Facts, mismatch: Mismatch) -> bool:
    if holds(mismatch.intended, mismatch.found):
        return False
    # A float32 model stays one, whichever ordinary number from Python it meets.
    value = operand(mismatch.use)
    return mismatch.intended != "float32" or not facts.constants.fits(value, "float32", Fit.ROUNDED)


def _widened(facts: Facts, pending: list[Use]) -> set[Value]:
    """The values that take their type from these inputs, as far as the next layer."""
    widened, seen = set[Value](), set[Constraint]()
    for use in pending:  # grows as it is read
        constraint = constraint_at(use)
        if constraint is None or constraint in seen:
            continue
        seen.add(constraint)
        if not facts.idioms.is_layer(constraint.node):
            widened.update(constraint.outputs)
            pending += [later for value in constraint.outputs for later in value.uses]
    return widened
