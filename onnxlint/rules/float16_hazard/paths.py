"""Follow values along a chain. Unlike a measured chain, a path also leads through nodes that are already wide."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from onnxlint.facts.chains import Chains, continues_chain
from onnxlint.ir.flow import carried_to, closure
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.ops import traits
from onnxlint.typecheck.checker import Typing


class HazardSite(NamedTuple):
    origin: Value  # the first that is rounded
    what: str  # completes "`origin` is ..."
    nodes: list[Node]  # that have to compute in float32
    notes: tuple[str, ...] = ()
    no_fix: str | None = None


class Paths:
    def __init__(self, typing: Typing) -> None:
        self.program, self.facts, self.type_of = typing.program, typing.facts, typing.types.actual
        self.constants, self.range_of = typing.facts.constants, typing.facts.ranges.of
        self.chains = Chains(typing.program, typing.types)

    def copies(self, value: Value) -> list[Value]:
        """The value, and those that it is moved or cast into."""
        return closure([value], lambda copy: (later for use in copy.uses for later in carried_to(use)))

    def results(self, use: Use) -> list[Value]:
        """The floats that this input goes into, within its chain."""
        node = use.node
        is_plain = not (node.bodies or node.op in traits.MOVES or node.op in traits.CASTS)
        later = node.outputs if is_plain and continues_chain(node) else carried_to(use)
        return [value for value in later if self.type_of(value) in FLOATS]

    def onward(self, start: Value, is_end: Callable[[Use], bool]) -> list[Value]:
        """The value and what is computed from it, as far as its chain goes, or up to the uses that are ends."""
        return closure([start], lambda value: (r for use in value.uses if not is_end(use) for r in self.results(use)))

    def leading_to(self, ends: Iterable[Value], values: Collection[Value]) -> list[Value]:
        """The ends, and those of the values that they are computed from."""
        sources: dict[Value, list[Value]] = {}
        for value in values:
            for result in (result for use in value.uses for result in self.results(use)):
                sources.setdefault(result, []).append(value)
        return closure(ends, lambda value: sources.get(value, ()))

    def first_rounded(self, values: Iterable[Value], types: Collection[str]) -> Value | None:
        """Of those that are computed, or cast, into one of these types."""
        rounded = (value for value in values if self.type_of(value) in types and self.chains.computes(value.node))
        return min(rounded, key=self.program.order.__getitem__, default=None)

    def to_widen(self, nodes: Iterable[Node]) -> list[Node]:
        """Those of the nodes that compute in 16 bits, and all that moves a value between them."""
        wide = self.chains.with_moves(set(filter(self.chains.computes, nodes)), (), ())
        return sorted(wide, key=lambda node: self.program.order[node.outputs[0]])


def producers(values: Iterable[Value]) -> list[Node]:
    return [value.node for value in values if value.node]


def readers(values: Iterable[Value]) -> list[Node]:
    return [node for value in values for node, _ in value.uses]


def skips_integers(dtype: str) -> str:
    return f"{dtype}, which skips integers past {2 ** SIGNIFICANT_BITS[dtype]:,}"
