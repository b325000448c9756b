"""Describe a value that has to be fed to a run: its type, its dimensions and its bounds."""

import math
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model.proto import ValueInfoProto, text

Dims = tuple[int | str, ...]  # a size, or the name of an open one; "" if it has no name


class Bounds(NamedTuple):
    """The range that an input's numbers must lie in, and whether they must be whole."""

    low: float
    high: float
    integral: bool


UNBOUNDED = Bounds(-math.inf, math.inf, integral=False)


class Port(NamedTuple):
    """A value that has to be fed to a run, with what is known of its type, shape and range."""

    value: Value
    type: str
    dims: Dims | None  # None if even the rank is unknown
    bounds: Bounds = UNBOUNDED


def declared_dims(declaration: ValueInfoProto | None) -> Dims | None:
    """The declared dimensions of a tensor, or of the tensors in a container. None if its rank is unknown."""
    if declaration is None:
        return None
    type_ = declaration.type
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    if not type_.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param)
        for dim in type_.tensor_type.shape.dim
    )
