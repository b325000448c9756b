"""A tie is a set of inputs and outputs that must all have one type.

An operator has one for each type variable. If, Loop, Scan and calls have one for each value that they
pass in or out, so code that follows ties crosses scopes without knowing it.
"""

from collections.abc import Iterator

from onnxlint.analysis import ops
from onnxlint.analysis.graph import Node, Scope, Use, Value, operand
from onnxlint.analysis.outputs import reads_input_types

OPERATOR, PASSAGE, BRANCHES, STATE = "operator", "passage", "branches", "state"


class Tie:
    def __init__(self, node: Node, kind: str, uses: list[Use], outputs: list[Value]) -> None:
        self.node = node
        self.kind = kind
        self.uses = uses  # of a STATE: where it starts, then what the body returns
        self.outputs = outputs
        self.allowed: frozenset[str] | None = None  # None is any
        self.op = node.op if kind == OPERATOR else "Identity"

    @property
    def operands(self) -> list[Value]:
        return [operand(use) for use in self.uses]

    @property
    def is_open(self) -> bool:
        """Whether the type can change with no effect beyond the tie's own outputs."""
        return self.kind != OPERATOR or not reads_input_types(self.node)

    def accepts(self, type_: str) -> bool:
        return self.allowed is None or type_ in self.allowed


def ties_of(node: Node) -> list[Tie]:
    if node.ties is None:
        node.ties = [*_operator_ties(node), *_scope_ties(node)]
        for reader in (node, *(body.exit for body in node.bodies.values())):
            reader.slot_ties = [None] * len(reader.inputs)
        for tie in node.ties:
            for reader, slot in tie.uses:
                reader.slot_ties[slot] = tie
            for value in tie.outputs:
                value.tie = tie
    return node.ties


def reader_of(use: Use) -> Tie | None:
    """The tie that takes this input. A model's output, or an input of an unknown op, has none."""
    node, slot = use
    owner = node.scope.owner if node.is_exit else node
    if owner is None:
        return None
    ties_of(owner)
    return node.slot_ties[slot]


def maker_of(value: Value) -> Tie | None:
    """The tie that hands this value its type. A value that sets its own type has none."""
    if node := value.node or (value.scope.owner if value.is_input else None):
        ties_of(node)
    return value.tie


def feeders(value: Value) -> list[Value]:
    """The values that this one takes its type from. A loop's state takes it from its start."""
    tie = maker_of(value)
    return [] if tie is None else tie.operands[:1] if tie.kind == STATE else tie.operands


def followers(value: Value) -> list[Value]:
    """The values that take their type from this one."""
    ties = dict.fromkeys(tie for use in value.uses if (tie := reader_of(use)))
    return [output for tie in ties for output in tie.outputs]


def is_model_output(use: Use) -> bool:
    return use[0].is_exit and use[0].scope.owner is None


def is_converted(use: Use) -> bool:
    """Whether this is the value that a Cast or CastLike converts."""
    return use[1] == 0 and use[0].op in ops.CASTS and bool(use[0].outputs)


def ignores_type(use: Use) -> bool:
    return is_converted(use) or use[0].op in ops.IGNORES_TYPE


def typed_uses(value: Value) -> list[Use]:
    return [use for use in value.uses if not ignores_type(use)]


def cast_source(value: Value) -> Value | None:
    return value.node.input(0) if value.node and value.node.op in ops.CASTS else None


def has_standard_bodies(node: Node) -> bool:
    """Whether this is a call or control flow whose bodies have the right number of inputs and outputs."""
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
        inputs -= _scan_offset(node)
        return takes >= inputs and gives == outputs and 0 <= inputs - node.integer("num_scan_inputs") <= outputs
    return node.op == "SequenceMap" and takes >= inputs and gives == outputs


def _scan_offset(node: Node) -> int:
    return int(node.signature is not None and node.signature.since == 8)  # for its sequence_lens


def _operator_ties(node: Node) -> Iterator[Tie]:
    if (signature := node.signature) is None:
        return
    ties: dict[str | int, Tie] = {}
    passes_on = node.op in ops.CONTROL_FLOW
    for slot, value in enumerate(node.inputs):
        if value.name and (parameter := signature.input(slot)) and not (passes_on and parameter.arity == "mixed"):
            key = parameter.variable if signature.is_shared(parameter) else slot
            if key not in ties:
                ties[key] = Tie(node, OPERATOR, [], [])
                ties[key].allowed = signature.allowed[parameter.variable] if signature.exact else None
            ties[key].uses.append((node, slot))
    for slot, value in enumerate(node.outputs):
        if (parameter := signature.output(slot)) and parameter.variable in ties and not passes_on:
            ties[parameter.variable].outputs.append(value)
    yield from ties.values()


def _scope_ties(node: Node) -> Iterator[Tie]:
    if not node.bodies or not has_standard_bodies(node) or node.op == "SequenceMap":
        return
    if node.op == "If":
        for slot, value in enumerate(node.outputs):
            exits = [(node.bodies[role].exit, slot) for role in ("then_branch", "else_branch")]
            yield Tie(node, BRANCHES, exits, [value])
    elif node.is_call:
        yield from _body_ties(node, next(iter(node.bodies.values())), (0, 0, 0), 0)
    elif node.op == "Loop":
        yield from _body_ties(node, node.bodies["body"], (2, 2, 1), max(len(node.inputs) - 2, 0))
    else:
        offset = _scan_offset(node)
        states = len(node.inputs) - offset - node.integer("num_scan_inputs")
        yield from _body_ties(node, node.bodies["body"], (offset, 0, 0), states)


def _body_ties(node: Node, body: Scope, skipped: tuple[int, int, int], states: int) -> Iterator[Tie]:
    """Pair the node's ports with the body's, after skipping some inputs of each and outputs of the body."""
    given = [(node, slot) for slot in range(skipped[0], len(node.inputs))]
    taken = body.inputs[skipped[1] :]
    returned = [(body.exit, slot) for slot in range(skipped[2], len(body.exit.inputs))]
    for index in range(states):
        yield Tie(node, STATE, [given[index], returned[index]], [taken[index], node.outputs[index]])
    for uses, values in ((given, taken), (returned, node.outputs)):
        for use, value in zip(uses[states:], values[states:], strict=False):
            yield Tie(node, PASSAGE, [use], [value])
