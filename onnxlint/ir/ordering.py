"""Put nodes in an order in which they can run, moving as few as possible."""

from collections.abc import Callable, Iterable, Iterator

from onnxlint.ir.graph import Node, Value


def sort_nodes(
    nodes: list[Node], reads: Callable[[Node], Iterable[Value]]
) -> tuple[list[Node], list[tuple[Node, Value]]]:
    """The nodes with each producer pulled ahead of its first reader, and the reads that close a cycle."""
    waiting = set(nodes)
    ordered: list[Node] = []
    cycles: list[tuple[Node, Value]] = []
    for first in nodes:
        if first not in waiting:
            continue
        is_in_place = waiting.isdisjoint([value.node for value in reads(first)])
        waiting.remove(first)
        if is_in_place:
            ordered.append(first)
            continue
        open_: dict[Node, Iterator[Value]] = {first: iter(reads(first))}
        stack = [first]
        while stack:
            node = stack[-1]
            for value in open_[node]:
                if value.node in open_:
                    cycles.append((node, value))
                elif value.node is not None and value.node in waiting:
                    waiting.remove(value.node)
                    open_[value.node] = iter(reads(value.node))
                    stack.append(value.node)
                    break
            else:
                del open_[node]
                ordered.append(stack.pop())
    return ordered, cycles
