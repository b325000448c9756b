"""The record that recognisers return for a pattern that needs float32."""

from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import SIGNIFICANT_BITS

_SKIPS_INTEGERS = "{dtype}, which skips integers past {whole:,}"


class Float32Reason(Enum):
    """Why a pattern of nodes needs float32. Each member is a template that completes "<value name> is ..."."""

    SQUARES = "part of a sum of squares in {dtype}, where the square of 256 is already infinite"
    ANGLE = f"a position or timestep on its way to a sine, in {_SKIPS_INTEGERS}"
    COUNT = f"a count in {_SKIPS_INTEGERS}"
    PRODUCTS = "a sum of 8-bit products in {dtype}, and five of those can pass its limit of 65,504"
    INDEX = f"part of the arithmetic on an index or a size, in {_SKIPS_INTEGERS}"

    def describe_for_type(self, dtype: str) -> str:
        """The reason in words, for a value of this 16-bit type."""
        return self.value.format(dtype=dtype, whole=2 ** SIGNIFICANT_BITS[dtype])


class PatternNeedingFloat32(NamedTuple):
    """A pattern of nodes that may give wrong results in 16 bits, such as a norm or a position embedding's angles."""

    reason: Float32Reason
    nodes: list[Node]  # the nodes that have to compute in float32
    rounding_sensitive: list[Value]  # rounding one of these does the harm
    # The 16-bit types in which it does; none if the graph shows that the numbers are small.
    harmful_types: Collection[str]
    output: Value | None = None  # the model returns this fragile value, so its type is not free
