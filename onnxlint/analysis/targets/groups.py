"""Gather the nodes that a target has trouble with into connected groups, each with one cause."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.targets.decisions import Blame, NodePlacement, PlacementDecision
from onnxlint.analysis.targets.placement import Placement
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import constraint_at, constraint_of, constraints_of, type_sources
from onnxlint.ir.graph import Constraint, Node, Value, operand
from onnxlint.ops import traits


class NodeGroup(NamedTuple):
    """Connected nodes that a target has trouble with for one cause. Some may be refused, and others fall back."""

    placement: Placement
    nodes: list[Node]  # in the order of execution
    worst: list[Node]  # those that are refused, or else all
    followers: list[Node]  # these have kernels, but stay on the CPU behind the group

    @property
    def decision(self) -> PlacementDecision:
        """The target's decision on the first of the group's worst nodes, which stands for the whole group."""
        return self.placement.decision(self.worst[0])


def groups_of(placement: Placement, unsettled: set[Node]) -> Iterator[NodeGroup]:
    """The groups of nodes that the target has trouble with, leaving out the `unsettled` nodes."""
    decisions, order = placement.decisions, placement.typing.program.order
    troubled = (node for node, decision in decisions.items() if decision.where.is_problem and node not in unsettled)
    pending = {node: _grouping_key(node, decisions[node]) for node in troubled if node.outputs}
    behind = {node for node in pending if decisions[node].cause is Blame.UPSTREAM}
    for start in [node for node in pending if node not in behind]:
        if start in pending:
            nodes = sorted(_take_connected(placement, start, pending), key=lambda node: order.get(node.outputs[0], 0))
            refused = [node for node in nodes if decisions[node].where.is_refusal]
            yield NodeGroup(placement, nodes, refused or nodes, _take_followers(nodes, behind))


def unsettled_nodes(typing: Typing) -> set[Node]:
    """The nodes whose types will change when a conflict is repaired, so that no target rule should report them."""
    nodes = {conflict.site.node for conflict in typing.conflicts}
    nodes.update(constraint.node for conflict in typing.conflicts for constraint in conflict.constraints)
    pending = [(operand(mismatch.use), mismatch.intended) for mismatch in typing.mismatches]
    seen = set(pending)
    for value, intended in pending:  # grows as it is read
        if typing.types.actual(value) != intended and typing.facts.is_retypable(value, intended):
            nodes.add(value.node)
            sources = {(source, intended) for source in type_sources(value)} - seen
            seen |= sources
            pending += sources
    return {node for node in nodes if node}


def _grouping_key(node: Node, decision: PlacementDecision) -> object:
    """What neighbours must have in common to be one group."""
    if decision.culprits:
        return decision.culprits[0].type
    op = None if decision.cause is Blame.OPSET or decision.condition else node.op
    return decision.where, decision.cause, decision.opset, decision.condition, op


def _take_connected(placement: Placement, start: Node, pending: dict[Node, object]) -> list[Node]:
    """Remove from `pending` and return the nodes of `start`'s group. Ops that only move values connect them too."""
    kind, type_of = pending.pop(start), placement.typing.types.intended
    is_of_type = bool(placement.decision(start).culprits)
    nodes, values = [start], list(_inputs_and_outputs(start))
    seen: set[Value | Constraint] = set()
    for value in values:  # grows as it is read
        # That two nodes read the same constant is no connection.
        if value in seen or not value.name or value.op == "Constant" or (value.stored_type and not value.node):
            continue
        seen.add(value)
        if is_of_type and type_of(value) != kind:
            continue
        for node, constraint in _neighbours(value):
            if node in pending and pending[node] == kind:
                del pending[node]
                nodes.append(node)
                values += _inputs_and_outputs(node)
            elif is_of_type and constraint and constraint not in seen and _only_moves_values(placement, constraint):
                seen.add(constraint)
                values += (*constraint.operands, *constraint.outputs)
    return nodes


def _inputs_and_outputs(node: Node) -> Iterator[Value]:
    yield from (*node.inputs, *node.outputs)
    for constraint in constraints_of(node) if node.bodies else ():
        yield from (*constraint.operands, *constraint.outputs)


def _neighbours(value: Value) -> Iterator[tuple[Node, Constraint | None]]:
    """The value's producer and readers. At the edge of a body, that is the node that owns it."""
    for node, constraint in (
        (value.node, constraint_of(value)),
        *((use.node, constraint_at(use)) for use in value.uses),
    ):
        neighbour = constraint.node if constraint else node
        if neighbour:
            yield neighbour, constraint


def _only_moves_values(placement: Placement, constraint: Constraint) -> bool:
    is_native = placement.decision(constraint.node).where is NodePlacement.NATIVE
    return is_native and constraint.op in traits.MOVES and bool(constraint.outputs)


def _take_followers(nodes: list[Node], behind: set[Node]) -> list[Node]:
    reached = list(nodes)
    for node in reached if behind else ():  # grows as it is read
        readers = behind.intersection(reader for value in node.outputs for reader, _ in value.uses)
        behind -= readers
        reached += readers
    return reached[len(nodes) :]
