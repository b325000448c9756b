"""Facts that follow from a value's neighbours, worked out on request and without recursion."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from onnxlint.ir.graph import Value

Fact = TypeVar("Fact")


class Memo(Generic[Fact]):
    """`derive` may ask this memo about the values that `needs` names. In a cycle it gets `default`."""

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
