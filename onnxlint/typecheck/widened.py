"""The values whose intended type is no bound on their range, since a repair may keep them wider."""

from collections.abc import Iterable

from onnxlint.facts.facts import Facts
from onnxlint.facts.ranges import Ranges
from onnxlint.facts.rounding import Fit
from onnxlint.ir.constraints import constraint_at, constraint_of
from onnxlint.ir.graph import STATE, Constraint, Use, Value, operand
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import FLOATS, holds
from onnxlint.typecheck.conflicts import Mismatch


def ranges_of(facts: Facts, mismatches: list[Mismatch], misdeclared: Iterable[Value]) -> Ranges:
    uses = [mismatch.use for mismatch in mismatches if _may_stay_wide(facts, mismatch)]
    widened = _widened(facts, [*uses, *(state.uses[0] for state in declared_accumulators(facts.types, misdeclared))])

    def held_in(value: Value) -> str | None:
        actual = facts.types.actual(value)
        return actual if value not in widened else None if actual in FLOATS else "int64"

    return Ranges(facts, held_in)


def declared_accumulators(types: Types, misdeclared: Iterable[Value]) -> dict[Constraint, str]:
    """The loop states that their body declares wider than they start. A sum is kept wide on purpose."""
    states = {}
    for value in misdeclared:
        state, start = constraint_of(value) if value.is_input else None, types.actual(value)
        if state and state.kind == STATE and start in FLOATS and value.declared and holds(value.declared, start):
            states[state] = value.declared
    return states


def _may_stay_wide(facts: Facts, mismatch: Mismatch) -> bool:
    if holds(mismatch.intended, mismatch.found):
        return False
    # A float32 model stays one, whichever ordinary number from Python it meets.
    value = operand(mismatch.use)
    return mismatch.intended != "float32" or not facts.constants.fits(value, "float32", Fit.ROUNDED)


def _widened(facts: Facts, pending: list[Use]) -> set[Value]:
    """All that takes its type from these inputs, as far as the next layer."""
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
