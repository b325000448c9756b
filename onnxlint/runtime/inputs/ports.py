"""Describe a value that has to be fed to a run: its type, its dimensions and its bounds."""

import math
from typing import NamedTuple

from onnxlint.ir.declarations import Dims
from onnxlint.ir.graph import Value


class ValueBounds(NamedTuple):
    """The range that an input's numbers must lie in, and whether they must be whole."""

    low: float
    high: float
    integral: bool


UNBOUNDED = ValueBounds(-math.inf, math.inf, integral=False)


class InputSpec(NamedTuple):
    """A value that has to be fed to a run, with what is known of its type, shape and range."""

    value: Value
    type: str
    dims: Dims | None  # None if even the rank is unknown
    bounds: ValueBounds = UNBOUNDED
