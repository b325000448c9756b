"""A view of the graph that holds only the nodes which compute in 16 bits, and skips those that move values.

A *chain* is a connected run of such nodes that ends at heavy ops (MatMul, Conv) and at ops with a bounded result: a
residual stream with its norms, or positions up to their sine.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

from onnxlint.ir.constraints import constraint_at
from onnxlint.ir.flow import closure, downstream
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.ir.types import Types
from onnxlint.model.dtypes import HALVES
from onnxlint.ops import traits


def is_heavy(node: Node) -> bool:
    """Whether the node does a layer's main work on floats, as MatMul, Conv and attention do."""
    return node.op in traits.HEAVY


def _continues_chain(node: Node) -> bool:
    """Whether a chain goes on with this node's results."""
    return not (is_heavy(node) or node.op in traits.BOUNDS_RESULT)


def _in_same_chain(producer: Node, reader: Node) -> bool:
    return _continues_chain(producer) and not is_heavy(reader)


def _moved_to(use: Use) -> list[Value]:
    """The values into which the reader moves this input unchanged, in the same scope or another."""
    if traits.has(use.node.op, "sequence"):
        return use.node.outputs
    constraint = constraint_at(use)
    return constraint.outputs if constraint and constraint.op in traits.MOVES else []


class Chains:
    """The graph of the nodes that compute in 16 bits. `nodes` lists them in the order in which they run."""

    def __init__(self, program: Program, types: Types) -> None:
        self.program, self.type_of = program, types.actual
        computing = (node for node in self.program.nodes() if self._does_arithmetic(node))
        self.nodes = sorted(computing, key=lambda node: self.program.order[node.outputs[0]])
        self._computing = set(self.nodes)
        # The nodes that give a 16-bit result, and so round.
        self.rounding = [node for node in self.nodes if self.results(node)]

    def is_half(self, value: Value) -> bool:
        return self.type_of(value) in HALVES

    def computes(self, node: Node | None) -> bool:
        """Whether the node does arithmetic on 16-bit values."""
        return node in self._computing

    def _does_arithmetic(self, node: Node) -> bool:
        if node.bodies or not node.outputs or node.op in traits.MOVES or node.op in traits.IGNORES_TYPE:
            return False
        is_arithmetic = not node.stored_type and not traits.has(node.op, "sequence")
        return is_arithmetic and any(map(self.is_half, (*node.inputs, *node.outputs)))

    def results(self, node: Node) -> list[Value]:
        """The node's 16-bit outputs."""
        return [value for value in node.outputs if self.is_half(value)]

    def copies(self, value: Value) -> list[Value]:
        """The value, and all that ops such as Reshape or Concat move it into."""
        return downstream([value], _moved_to)

    def readers_of(self, value: Value) -> list[Node]:
        """The 16-bit arithmetic nodes that read the value or a copy of it."""
        readers = (node for copy in self.copies(value) for node, _ in copy.uses if node in self._computing)
        return list(dict.fromkeys(readers))

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """For each 16-bit arithmetic node, those that read its results."""
        return {node: [r for value in self.results(node) for r in self.readers_of(value)] for node in self.nodes}

    @cached_property
    def producers(self) -> dict[Node, list[Node]]:
        """For each 16-bit arithmetic node, those whose results it reads."""
        producers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node, readers in self.readers.items():
            for reader in readers:
                producers[reader].append(node)
        return producers

    def _next_in_chain(self, node: Node) -> list[Node]:
        return [reader for reader in self.readers[node] if _in_same_chain(node, reader)]

    def _previous_in_chain(self, node: Node) -> list[Node]:
        return [producer for producer in self.producers[node] if _in_same_chain(producer, node)]

    def whole(self, nodes: Iterable[Node]) -> list[Node]:
        """All nodes of the chains that these nodes lie in. A heavy op is a chain of its own."""
        return closure(nodes, lambda node: self._next_in_chain(node) + self._previous_in_chain(node))

    def onward(self, *nodes: Node) -> list[Node]:
        """The nodes, their readers, and everything downstream of those in the same chains."""
        return closure([*nodes, *(reader for node in nodes for reader in self.readers[node])], self._next_in_chain)

    def siblings(self, node: Node) -> list[Node]:
        """The nodes that play the same part as this one in other layers, and the node itself."""
        return self._by_pattern[self.pattern(node)]

    def pattern(self, node: Node) -> tuple[object, ...]:
        """A key that is equal for nodes which play the same part in different layers.

        It holds the node's op and those of the next two steps. Its operands would tell less, as a first layer's differ.
        """
        steps = {(reader.op, frozenset(later.op for later in self.readers[reader])) for reader in self.readers[node]}
        return node.op, frozenset(steps)

    @cached_property
    def _by_pattern(self) -> dict[tuple[object, ...], list[Node]]:
        alike: dict[tuple[object, ...], list[Node]] = {}
        for node in self.nodes:
            alike.setdefault(self.pattern(node), []).append(node)
        return alike

    def with_data_movement(
        self, wide: Collection[Node], constants: Iterable[Value], outputs: Collection[Value]
    ) -> set[Node]:
        """The `wide` nodes, plus the data-movement nodes that link them to each other, `constants` or `outputs`."""
        starts = [*constants, *(value for node in wide for value in self.results(node))]
        reached = downstream(starts, _moved_to)
        sources: dict[Value, list[tuple[Node, Value]]] = {}
        for value in reached:
            for node, slot in value.uses:
                for later in _moved_to(Use(node, slot)):
                    mover = node.scope.owner if node.is_exit and node.scope.owner else node
                    sources.setdefault(later, []).append((mover, value))
        ends = [value for value in reached if value in outputs or any(node in wide for node, _ in value.uses)]
        needed = closure(ends, lambda value: (source for _, source in sources.get(value, ())))
        return {*wide, *(mover for value in needed for mover, _ in sources.get(value, ()))}

    def regions(self, wide: Collection[Node]) -> list[list[Node]]:
        """Split a set of nodes into groups that are connected to each other."""

        def neighbours(node: Node) -> list[Node]:
            halves = filter(self.is_half, (*node.inputs, *node.outputs))
            near = [value.node or value.scope.owner for value in halves if value.contents is None]
            near += [reader for value in node.outputs for reader, _ in value.uses]
            near += [inner for body in node.bodies.values() for inner in body.nodes] + [node.scope.owner]
            return [other for other in near if other is not None and other in wide]

        regions: list[list[Node]] = []
        placed: set[Node] = set()
        for node in self.program.nodes():
            if node in wide and node not in placed:
                regions.append([other for other in closure([node], neighbours) if other not in placed])
                placed.update(regions[-1])
        return regions
