"""Ranges for a model with conflicts, in which a repair may keep values wider than their intended type."""

from collections.abc import Iterable

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.ranges import RangeAnalysis
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.conflicts import InputTypeMismatch, TypeConflict
from onnxlint.ir.constraints import accepts_any_type, constraint_of_use, producing_constraint
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import STATE, Scope, TypeConstraint, Use, Value, operand
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import FLOATS, HALVES, holds_all_values_of


def value_ranges_allowing_widening(
    facts: ProgramFacts, mismatches: list[InputTypeMismatch], conflicts: list[TypeConflict]
) -> RangeAnalysis:
    """Build a value-range analysis for a model whose type conflicts are not yet fixed.

    The range of a value that a fix may widen is not limited to what its present type can hold.
    """
    uses = [mismatch.use for mismatch in mismatches if _fix_may_keep_wider_type(facts, mismatch)]
    uses += [state.uses[0] for state in loop_states_declared_wider(facts.types, conflicts)]
    widened = _values_widened_up_to_heavy_ops(facts, [*uses, *half_inputs_to_float32_subgraphs(facts.types, conflicts)])

    def type_bounding_value(value: Value) -> str | None:
        actual = facts.types.actual_type(value)
        if value not in widened:
            return actual
        return None if actual in FLOATS else "int64"

    return RangeAnalysis(facts.constants, facts.attention_mask_flow, type_bounding_value)


def loop_states_declared_wider(types: TypeTable, conflicts: Iterable[TypeConflict]) -> dict[TypeConstraint, str]:
    """Find the loop-carried values that the loop's body declares in a wider float type than they start in.

    Returns the declared type for each one's type constraint. A running sum is the typical case.
    """
    states = {}
    for value in (value for conflict in conflicts for value in conflict.misdeclared):
        state, start = producing_constraint(value) if value.is_input else None, types.actual_type(value)
        if (
            state
            and state.kind == STATE
            and start in FLOATS
            and value.declared
            and holds_all_values_of(value.declared, start)
        ):
            states[state] = value.declared
    return states


def half_inputs_to_float32_subgraphs(types: TypeTable, conflicts: Iterable[TypeConflict]) -> list[Use]:
    """The node inputs through which 16-bit values enter a subgraph that is written for float32.

    An fp16 converter may have skipped such a subgraph. Its nodes are taken to be float32, even though their operands
    are 16-bit.
    """
    scopes: dict[Scope, None] = {}
    for conflict in (conflict for conflict in conflicts if conflict.types & HALVES):
        nodes = [constraint.node for constraint in conflict.constraints]
        nodes += [value.node for value in conflict.misdeclared if value.node]
        scopes |= dict.fromkeys(value.scope for value in conflict.misdeclared)
        scopes |= dict.fromkeys(scope for node in nodes for scope in (node.scope, *node.bodies.values()))
    bodies = reachable_from(filter(_is_float32_subgraph, scopes), _float32_subgraphs_in)
    uses = (Use(node, slot) for body in bodies for node in body.nodes for slot in range(len(node.inputs)))
    entering = (use for use in uses if operand(use).is_input or operand(use).scope is not use.node.scope)
    return [use for use in entering if types.intended(operand(use)) in HALVES and not accepts_any_type(use)]


def _is_float32_subgraph(scope: Scope) -> bool:
    """Whether this subgraph declares a float32 input or output, and has no 16-bit declaration or constant."""
    if scope.outer is None:
        return False
    stated = {type_ for value in scope.values.values() for type_ in (value.declared, value.stored_type)}
    return HALVES.isdisjoint(stated) and any(v.declared == "float32" for v in (*scope.inputs, *scope.exit.inputs))


def _float32_subgraphs_in(scope: Scope) -> list[Scope]:
    return [body for node in scope.nodes for body in node.bodies.values() if _is_float32_subgraph(body)]


def _fix_may_keep_wider_type(facts: ProgramFacts, mismatch: InputTypeMismatch) -> bool:
    if holds_all_values_of(mismatch.intended, mismatch.found):
        return False
    # A float32 model stays one, whichever ordinary number from Python it meets.
    value = operand(mismatch.use)
    return mismatch.intended != "float32" or not facts.constants.constant_fits_type(
        value, "float32", CastEffect.ROUNDED
    )


def _values_widened_up_to_heavy_ops(facts: ProgramFacts, pending: list[Use]) -> set[Value]:
    """The values downstream that would become wider if the node inputs in `pending` did.

    The search stops at compute-heavy ops on activations, such as MatMul or Conv. It extends `pending` as it goes.
    """
    widened, seen = set[Value](), set[TypeConstraint]()
    for use in pending:  # grows as it is read
        constraint = constraint_of_use(use)
        if constraint is None or constraint in seen:
            continue
        seen.add(constraint)
        if not facts.idiom_finder.is_heavy_op_on_activations(constraint.node):
            widened.update(constraint.outputs)
            pending += [later for value in constraint.outputs for later in value.uses]
    return widened
