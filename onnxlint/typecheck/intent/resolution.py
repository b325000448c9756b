"""The answer to a clash."""

from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.typecheck.conflicts import Guess


class Resolution(NamedTuple):
    type: str
    origin: Value | None = None  # the one cause, if that is not each operand that has to change
    guess: Guess | None = None
    obstacle: str | None = None  # why no conversion leads to that type
    is_for_range: bool = False  # wider than the tensor, for a number that would not fit
    returns_to: str | None = None  # the results' type, if the op only borrows another
