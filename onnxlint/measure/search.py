"""Bisection, for questions that cost a run of the model each."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def first_harmful(suspects: Sequence[T], is_harmful: Callable[[Sequence[T]], bool]) -> T:
    """The suspect that ends the shortest harmful start of the list. The whole list is known to be harmful."""
    return suspects[bisect_left(range(1, len(suspects)), True, key=lambda length: is_harmful(suspects[:length]))]
