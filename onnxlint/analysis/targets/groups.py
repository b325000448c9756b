"""Group the nodes that a target refuses, narrows or leaves to the CPU into connected groups, each with one cause."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.targets.decisions import NodePlacement, NonNativeCause, PlacementDecision
from onnxlint.analysis.targets.placement import ModelPlacement
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import constraint_of_use, node_constraints, producing_constraint, type_sources
from onnxlint.ir.graph import Node, TypeConstraint, Value, operand
from onnxlint.ops import traits


class ProblemNodeGroup(NamedTuple):
    """Connected nodes that a target does not run natively, for one cause. Some may be refused, and others fall back."""

    placement: ModelPlacement
    nodes: list[Node]  # in the order of execution
    worst: list[Node]  # those that are refused, or else all
    followers: list[Node]  # these have kernels, but stay on the CPU behind the group

    @property
    def representative_decision(self) -> PlacementDecision:
        """The target's decision that stands for the whole group in a report.

        It is the decision on the first refused node, or on the first node if none is refused.
        """
        return self.placement.decision_for_node(self.worst[0])


def group_problem_nodes(placement: ModelPlacement, unsettled: set[Node]) -> Iterator[ProblemNodeGroup]:
    """Group the nodes that the target refuses, runs in a narrower type or leaves to the CPU.

    A group's nodes are connected and share one cause. The nodes in `unsettled` are left out.
    """
    decisions, order = placement.decisions, placement.typing.program.topological_index_by_value
    troubled = (node for node, decision in decisions.items() if decision.where.is_problem and node not in unsettled)
    pending = {node: _grouping_key(node, decisions[node]) for node in troubled if node.outputs}
    behind = {node for node in pending if decisions[node].cause is NonNativeCause.UPSTREAM}
    for start in [node for node in pending if node not in behind]:
        if start in pending:
            nodes = sorted(
                _pop_connected_nodes(placement, start, pending), key=lambda node: order.get(node.outputs[0], 0)
            )
            refused = [node for node in nodes if decisions[node].where.is_refusal]
            yield ProblemNodeGroup(placement, nodes, refused or nodes, _pop_downstream_cpu_nodes(nodes, behind))


def nodes_awaiting_type_repair(typing: TypeCheckResult) -> set[Node]:
    """The nodes that have a type conflict, or whose types may change once the model's conflicts are fixed.

    The rules about deployment targets should not report these nodes yet.
    """
    nodes = {conflict.site.node for conflict in typing.conflicts}
    nodes.update(constraint.node for conflict in typing.conflicts for constraint in conflict.constraints)
    pending = [(operand(mismatch.use), mismatch.intended) for mismatch in typing.mismatches]
    seen = set(pending)
    for value, intended in pending:  # grows as it is read
        if typing.types.actual_type(value) != intended and typing.facts.is_retypable(value, intended):
            nodes.add(value.node)
            sources = {(source, intended) for source in type_sources(value)} - seen
            seen |= sources
            pending += sources
    return {node for node in nodes if node}


def _grouping_key(node: Node, decision: PlacementDecision) -> object:
    """A key that is equal for neighbouring nodes which belong in one group."""
    if decision.culprits:
        return decision.culprits[0].type
    op = None if decision.cause is NonNativeCause.OPSET or decision.condition else node.op
    return decision.where, decision.cause, decision.opset, decision.condition, op


def _pop_connected_nodes(placement: ModelPlacement, start: Node, pending: dict[Node, object]) -> list[Node]:
    """Remove from `pending`, and return, the nodes that are connected to `start` and share its cause.

    If the cause is a type, a path through data-movement ops such as Reshape counts as a connection.
    """
    kind, type_of = pending.pop(start), placement.typing.types.intended
    is_of_type = bool(placement.decision_for_node(start).culprits)
    nodes, values = [start], list(_node_and_body_io_values(start))
    seen: set[Value | TypeConstraint] = set()
    for value in values:  # grows as it is read
        # That two nodes read the same constant is no connection.
        if value in seen or not value.name or value.producer_op == "Constant" or (value.stored_type and not value.node):
            continue
        seen.add(value)
        if is_of_type and type_of(value) != kind:
            continue
        for node, constraint in _producer_and_readers(value):
            if node in pending and pending[node] == kind:
                del pending[node]
                nodes.append(node)
                values += _node_and_body_io_values(node)
            elif (
                is_of_type
                and constraint
                and constraint not in seen
                and _is_native_data_movement_op(placement, constraint)
            ):
                seen.add(constraint)
                values += (*constraint.operands, *constraint.outputs)
    return nodes


def _node_and_body_io_values(node: Node) -> Iterator[Value]:
    yield from (*node.inputs, *node.outputs)
    for constraint in node_constraints(node) if node.bodies else ():
        yield from (*constraint.operands, *constraint.outputs)


def _producer_and_readers(value: Value) -> Iterator[tuple[Node, TypeConstraint | None]]:
    """The nodes that produce or read the value, each with the type constraint that the value is part of.

    For a subgraph's input or output, the node is the one that owns the subgraph, such as the If or Loop.
    """
    for node, constraint in (
        (value.node, producing_constraint(value)),
        *((use.node, constraint_of_use(use)) for use in value.uses),
    ):
        neighbour = constraint.node if constraint else node
        if neighbour:
            yield neighbour, constraint


def _is_native_data_movement_op(placement: ModelPlacement, constraint: TypeConstraint) -> bool:
    is_native = placement.decision_for_node(constraint.node).where is NodePlacement.NATIVE
    return is_native and constraint.op in traits.MOVES and bool(constraint.outputs)


def _pop_downstream_cpu_nodes(nodes: list[Node], behind: set[Node]) -> list[Node]:
    """Remove from the set `behind`, and return, its members that `nodes` feed directly or via other members.

    `behind` holds the nodes that have a kernel, but stay on the CPU because a node before them fell back.
    """
    reached = list(nodes)
    for node in reached if behind else ():  # grows as it is read
        readers = behind.intersection(reader for value in node.outputs for reader, _ in value.uses)
        behind -= readers
        reached += readers
    return reached[len(nodes) :]
