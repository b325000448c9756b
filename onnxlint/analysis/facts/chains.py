"""A view of the graph that holds only the nodes which compute in 16 bits, and skips those that move values.

A *chain* is a connected run of such nodes that ends at heavy ops (MatMul, Conv) and at ops with a bounded result: a
residual stream with its norms, or positions up to their sine.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

from onnxlint.ir.constraints import constraint_of_use
from onnxlint.ir.flow import downstream_values, reachable_from
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.ir.types import TypeTable
from onnxlint.model.dtypes import HALVES
from onnxlint.ops import traits


def is_heavy_float_op(node: Node) -> bool:
    """Whether the node does a layer's main work on floats, as MatMul, Conv and attention do."""
    return node.op in traits.HEAVY


def _is_neither_heavy_nor_bounded(node: Node) -> bool:
    """Whether the node is neither a heavy op, such as MatMul, nor one with a bounded result, such as Tanh.

    Those two kinds end a chain, which is a connected run of 16-bit nodes.
    """
    return not (is_heavy_float_op(node) or node.op in traits.BOUNDS_RESULT)


def _in_same_chain(producer: Node, reader: Node) -> bool:
    return _is_neither_heavy_nor_bounded(producer) and not is_heavy_float_op(reader)


def _data_movement_outputs(use: Use) -> list[Value]:
    """The values that get this input's numbers unchanged, as the output of a Reshape does.

    They may lie in another scope, if the input is passed into or out of a subgraph or function.
    """
    if traits.has_trait(use.node.op, "sequence"):
        return use.node.outputs
    constraint = constraint_of_use(use)
    return constraint.outputs if constraint and constraint.op in traits.MOVES else []


class HalfArithmeticGraph:
    """The graph of the nodes that compute in 16 bits. `nodes` lists them in the order in which they run."""

    def __init__(self, program: Program, types: TypeTable) -> None:
        self.program, self.type_of = program, types.actual_type
        computing = (node for node in self.program.nodes() if self._compute_is_half_arithmetic(node))
        self.nodes = sorted(computing, key=lambda node: self.program.topological_index_by_value[node.outputs[0]])
        self._computing = set(self.nodes)
        # The nodes that give a 16-bit result, and so round.
        self.rounding = [node for node in self.nodes if self.half_outputs(node)]

    def is_16_bit_float(self, value: Value) -> bool:
        return self.type_of(value) in HALVES

    def is_half_arithmetic_node(self, node: Node | None) -> bool:
        """Whether the node does arithmetic on 16-bit values."""
        return node in self._computing

    def _compute_is_half_arithmetic(self, node: Node) -> bool:
        if node.bodies or not node.outputs or node.op in traits.MOVES or node.op in traits.IGNORES_TYPE:
            return False
        is_arithmetic = not node.constant_type and not traits.has_trait(node.op, "sequence")
        return is_arithmetic and any(map(self.is_16_bit_float, (*node.inputs, *node.outputs)))

    def half_outputs(self, node: Node) -> list[Value]:
        """The node's 16-bit outputs."""
        return [value for value in node.outputs if self.is_16_bit_float(value)]

    def value_and_rearranged_copies(self, value: Value) -> list[Value]:
        """The value, and every value that data-movement ops such as Reshape or Concat move it into."""
        return downstream_values([value], _data_movement_outputs)

    def half_arithmetic_readers_of(self, value: Value) -> list[Node]:
        """The 16-bit arithmetic nodes that read the value, directly or through ops such as Reshape."""
        readers = (
            node for copy in self.value_and_rearranged_copies(value) for node, _ in copy.uses if node in self._computing
        )
        return list(dict.fromkeys(readers))

    @cached_property
    def readers_by_node(self) -> dict[Node, list[Node]]:
        """For each 16-bit arithmetic node, those that read its results."""
        return {
            node: [r for value in self.half_outputs(node) for r in self.half_arithmetic_readers_of(value)]
            for node in self.nodes
        }

    @cached_property
    def producers_by_node(self) -> dict[Node, list[Node]]:
        """For each 16-bit arithmetic node, those whose results it reads."""
        producers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node, readers in self.readers_by_node.items():
            for reader in readers:
                producers[reader].append(node)
        return producers

    def _readers_in_same_chain(self, node: Node) -> list[Node]:
        return [reader for reader in self.readers_by_node[node] if _in_same_chain(node, reader)]

    def _producers_in_same_chain(self, node: Node) -> list[Node]:
        return [producer for producer in self.producers_by_node[node] if _in_same_chain(producer, node)]

    def expand_to_whole_chains(self, nodes: Iterable[Node]) -> list[Node]:
        """These nodes, plus all others in their chains. A chain is a connected run of 16-bit nodes.

        It ends at an op with a bounded result, such as Softmax, or before a heavy op, such as MatMul. A heavy op is a
        chain of its own.
        """
        return reachable_from(
            nodes, lambda node: self._readers_in_same_chain(node) + self._producers_in_same_chain(node)
        )

    def nodes_and_downstream_in_chains(self, *nodes: Node) -> list[Node]:
        """These nodes, their 16-bit readers, and the nodes downstream of those readers in the same chains.

        A chain is a connected run of 16-bit nodes. It ends at an op with a bounded result, such as Softmax, or before a
        heavy op, such as MatMul.
        """
        return reachable_from(
            [*nodes, *(reader for node in nodes for reader in self.readers_by_node[node])], self._readers_in_same_chain
        )

    def same_role_nodes_in_all_layers(self, node: Node) -> list[Node]:
        """The nodes that have the same role as this one in each layer of the model, including the node itself."""
        return self._nodes_by_role_in_layer[self.role_in_layer_key(node)]

    def role_in_layer_key(self, node: Node) -> tuple[object, ...]:
        """A key that is equal for nodes which have the same role in different layers.

        It holds the node's op, its readers' ops, and their readers' ops. The ops before the node are left out, since
        those of the first layer differ from the rest.
        """
        steps = {
            (reader.op, frozenset(later.op for later in self.readers_by_node[reader]))
            for reader in self.readers_by_node[node]
        }
        return node.op, frozenset(steps)

    @cached_property
    def _nodes_by_role_in_layer(self) -> dict[tuple[object, ...], list[Node]]:
        alike: dict[tuple[object, ...], list[Node]] = {}
        for node in self.nodes:
            alike.setdefault(self.role_in_layer_key(node), []).append(node)
        return alike

    def nodes_plus_data_movement_between(
        self, wide: Collection[Node], constants: Iterable[Value], outputs: Collection[Value]
    ) -> set[Node]:
        """The nodes in `wide`, plus the data-movement nodes, such as Reshape, on the paths between them.

        A path may also start at one of `constants`, or end at one of `outputs`.
        """
        starts = [*constants, *(value for node in wide for value in self.half_outputs(node))]
        reached = downstream_values(starts, _data_movement_outputs)
        sources: dict[Value, list[tuple[Node, Value]]] = {}
        for value in reached:
            for node, slot in value.uses:
                for later in _data_movement_outputs(Use(node, slot)):
                    mover = node.scope.owner if node.is_scope_output_node and node.scope.owner else node
                    sources.setdefault(later, []).append((mover, value))
        ends = [value for value in reached if value in outputs or any(node in wide for node, _ in value.uses)]
        needed = reachable_from(ends, lambda value: (source for _, source in sources.get(value, ())))
        return {*wide, *(mover for value in needed for mover, _ in sources.get(value, ()))}

    def split_into_connected_groups(self, wide: Collection[Node]) -> list[list[Node]]:
        """Split a set of nodes into groups that are connected to each other."""

        def adjacent_wide_nodes(node: Node) -> list[Node]:
            halves = filter(self.is_16_bit_float, (*node.inputs, *node.outputs))
            near = [value.node or value.scope.owner for value in halves if value.full_stored_tensor is None]
            near += [reader for value in node.outputs for reader, _ in value.uses]
            near += [inner for body in node.bodies.values() for inner in body.nodes] + [node.scope.owner]
            return [other for other in near if other is not None and other in wide]

        regions: list[list[Node]] = []
        placed: set[Node] = set()
        for node in self.program.nodes():
            if node in wide and node not in placed:
                regions.append([other for other in reachable_from([node], adjacent_wide_nodes) if other not in placed])
                placed.update(regions[-1])
        return regions
