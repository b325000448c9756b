"""Derive a node's type constraints, and follow them from value to value.

An operator has one for each type variable. If, Loop, Scan and calls have one for each value that they
pass in or out, so code that follows constraints crosses scopes without knowing it. They are made on first
use, since a clean check needs few of them.
"""

from collections.abc import Iterator

from onnxlint.ir.graph import BRANCHES, OPERATOR, PASSAGE, STATE, Node, Scope, TypeConstraint, Use, Value
from onnxlint.ops import traits


def node_constraints(node: Node) -> list[TypeConstraint]:
    """The node's type constraints: the groups of its inputs and outputs that must share a type.

    They are built on the first call, and cached on the node.
    """
    if node.constraints is None:
        node.constraints = [*_constraints_from_signature(node), *_call_and_subgraph_constraints(node)]
        for reader in (node, *(body.exit for body in node.bodies.values())):
            reader.slot_constraints = [None] * len(reader.inputs)
        for constraint in node.constraints:
            for reader, slot in constraint.uses:
                reader.slot_constraints[slot] = constraint
            for value in constraint.outputs:
                value.constraint = constraint
    return node.constraints


def constraint_of_use(use: Use) -> TypeConstraint | None:
    """The type constraint that this input is part of. None for a model output or an unknown op's input."""
    node, slot = use
    owner = node.scope.owner if node.is_scope_output_node else node
    if owner is None:
        return None
    node_constraints(owner)
    return node.slot_constraints[slot]


def producing_constraint(value: Value) -> TypeConstraint | None:
    """The type constraint that has this value as an output, and so ties its type to that of some inputs.

    None if no input decides its type, as for a constant or the result of a Cast.
    """
    if node := value.node or (value.scope.owner if value.is_input else None):
        node_constraints(node)
    return value.constraint


def type_sources(value: Value) -> list[Value]:
    """The values from which this value takes its type. For a loop's state, that is only its initial value."""
    constraint = producing_constraint(value)
    if constraint is None:
        return []
    return constraint.operands[:1] if constraint.kind == STATE else constraint.operands


def type_dependents(value: Value) -> list[Value]:
    """The values that take their type from this one."""
    constraints = dict.fromkeys(constraint for use in value.uses if (constraint := constraint_of_use(use)))
    return [output for constraint in constraints for output in constraint.outputs]


def is_model_output(use: Use) -> bool:
    return use.node.is_scope_output_node and use.node.scope.owner is None


def is_cast_input(use: Use) -> bool:
    """Whether this use is the first input of a Cast or CastLike, which is the tensor being converted."""
    return use.slot == 0 and use.node.op in traits.CASTS and bool(use.node.outputs)


def accepts_any_type(use: Use) -> bool:
    """Whether any type will do at this input, as for a Cast or a Shape."""
    return is_cast_input(use) or use.node.op in traits.IGNORES_TYPE


def type_sensitive_uses(value: Value) -> list[Use]:
    """The value's uses at which its type matters."""
    return [use for use in value.uses if not accepts_any_type(use)]


def cast_source(value: Value) -> Value | None:
    """The input of the Cast or CastLike that produces this value, or None if no such node produces it."""
    return value.node.input(0) if value.node and value.node.op in traits.CASTS else None


def has_bodies_with_matching_arity(node: Node) -> bool:
    """Whether the node is a function call, or control flow whose subgraphs fit its inputs and outputs.

    They fit if they have the number of inputs and outputs that the op requires.
    """
    body, inputs, outputs = node.bodies.get("body"), len(node.inputs), len(node.outputs)
    if node.op == "If":
        branches = [node.bodies.get(role) for role in ("then_branch", "else_branch")]
        return all(branch and len(branch.exit.inputs) == outputs for branch in branches)
    if body is None or node.is_call:
        return node.is_call
    takes, gives = len(body.inputs), len(body.exit.inputs)
    if node.op == "Loop":
        return takes >= inputs and takes >= 2 and gives == outputs + 1 and outputs >= inputs - 2
    if node.op == "Scan":
        inputs -= _scan_first_state_slot(node)
        return takes >= inputs and gives == outputs and 0 <= inputs - node.int_attribute("num_scan_inputs") <= outputs
    return node.op == "SequenceMap" and takes >= inputs and gives == outputs


def _scan_first_state_slot(node: Node) -> int:
    """The slot of a Scan's first state or scan input: 1 at opset 8, where `sequence_lens` comes first, and else 0."""
    return int(node.signature is not None and node.signature.since == 8)  # for its sequence_lens


def _constraints_from_signature(node: Node) -> Iterator[TypeConstraint]:
    if (signature := node.signature) is None:
        return
    constraints: dict[str | int, TypeConstraint] = {}
    passes_on = node.op in traits.CONTROL_FLOW
    for slot, value in enumerate(node.inputs):
        if (
            value.name
            and (parameter := signature.input_parameter(slot))
            and not (passes_on and parameter.arity == "mixed")
        ):
            key = parameter.variable if signature.must_match_type_variable(parameter) else slot
            if key not in constraints:
                constraints[key] = TypeConstraint(node, OPERATOR, [], [])
                constraints[key].allowed = signature.allowed[parameter.variable] if signature.exact else None
            constraints[key].uses.append(Use(node, slot))
    for slot, value in enumerate(node.outputs):
        if (parameter := signature.output_parameter(slot)) and parameter.variable in constraints and not passes_on:
            constraints[parameter.variable].outputs.append(value)
    yield from constraints.values()


def _call_and_subgraph_constraints(node: Node) -> Iterator[TypeConstraint]:
    if not node.bodies or not has_bodies_with_matching_arity(node) or node.op == "SequenceMap":
        return
    if node.op == "If":
        for slot, value in enumerate(node.outputs):
            exits = [Use(node.bodies[role].exit, slot) for role in ("then_branch", "else_branch")]
            yield TypeConstraint(node, BRANCHES, exits, [value])
    elif node.is_call:
        yield from _node_to_body_constraints(node, next(iter(node.bodies.values())), (0, 0, 0), 0)
    elif node.op == "Loop":
        yield from _node_to_body_constraints(node, node.bodies["body"], (2, 2, 1), max(len(node.inputs) - 2, 0))
    else:
        offset = _scan_first_state_slot(node)
        states = len(node.inputs) - offset - node.int_attribute("num_scan_inputs")
        yield from _node_to_body_constraints(node, node.bodies["body"], (offset, 0, 0), states)


def _node_to_body_constraints(
    node: Node, body: Scope, skipped: tuple[int, int, int], states: int
) -> Iterator[TypeConstraint]:
    """The type constraints that tie a node's inputs and outputs to those of its subgraph or function.

    `skipped` has three counts of leading slots that have no partner: among the node's inputs, the body's inputs, and
    the body's outputs. `states` is how many slots after those are carried from one iteration to the next.
    """
    given = [Use(node, slot) for slot in range(skipped[0], len(node.inputs))]
    taken = body.inputs[skipped[1] :]
    returned = [Use(body.exit, slot) for slot in range(skipped[2], len(body.exit.inputs))]
    for index in range(states):
        yield TypeConstraint(node, STATE, [given[index], returned[index]], [taken[index], node.outputs[index]])
    for uses, values in ((given, taken), (returned, node.outputs)):
        for use, value in zip(uses[states:], values[states:], strict=False):
            yield TypeConstraint(node, PASSAGE, [use], [value])
