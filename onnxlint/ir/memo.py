"""Compute and cache facts about a value that depend on those of its neighbours, on request and without recursion."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from onnxlint.ir.graph import Value

Fact = TypeVar("Fact")


class MemoizedValueFunction(Generic[Fact]):
    """A cached function of a value, whose result depends on its results for neighbouring values.

    It uses no recursion. `needs(value)` yields those neighbours, and `derive(value)` computes the result, for which it
    may call this object on them. A neighbour in a cycle gives `default`.

    Each neighbour is computed before the next is taken from `needs`, so a generator can stop once the answer is clear.
    """

    def __init__(
        self, needs: Callable[[Value], Iterable[Value]], derive: Callable[[Value], Fact], default: Fact
    ) -> None:
        self._needs, self._derive, self._default = needs, derive, default
        self._facts: dict[Value, Fact] = {}

    def __call__(self, value: Value) -> Fact:
        facts = self._facts
        if value not in facts:
            facts[value] = self._default
            stack = [(value, iter(self._needs(value)))]
            while stack:
                current, neighbours = stack[-1]
                for neighbour in neighbours:
                    if neighbour not in facts:
                        facts[neighbour] = self._default
                        stack.append((neighbour, iter(self._needs(neighbour))))
                        break
                else:
                    facts[current] = self._derive(current)
                    stack.pop()
        return facts[value]


def take_until_inclusive(settles: Callable[[Value], object], values: Iterable[Value]) -> Iterator[Value]:
    """Yield the values in order, and stop after the first for which `settles(value)` is true."""
    for value in values:
        yield value
        if settles(value):
            return


def sort_by_analysis_cost(operands: list[Value]) -> list[Value]:
    """Sort operands so that the cheapest to analyse come first: constants, and then the latest results.

    An early result can cost far more: the older operand of a residual Add leads back through every layer.
    """
    return sorted(operands, key=_analysis_cost_key) if len(operands) > 1 else operands


def _analysis_cost_key(value: Value) -> tuple[bool, int]:
    return value.stored_tensor is None, -value.node.index if value.node else 0
