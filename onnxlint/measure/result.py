"""What measuring found."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.ir.graph import Node, Value
from onnxlint.model.proto import TensorProto
from onnxlint.precision.requirements import Requirement
from onnxlint.runtime.failures import Failure


class Damage(Enum):
    OVERFLOW = auto()
    ROUNDING = auto()
    CONSTANT = auto()  # the reference stores other numbers
    SPREAD = auto()  # many roundings add up, and the origin is where they pass the tolerance


class Origin(NamedTuple):
    """The first value that goes wrong."""

    value: Value
    damage: Damage
    error: float  # of the outputs, if only this goes wrong
    peak: float = 0.0  # in exact arithmetic
    siblings: int = 0  # other places of the same pattern, which were judged together with it
    unfit_output: Value | None = None  # an output whose type cannot hold what this leads to


class Remedy(NamedTuple):
    regions: list[list[Node]]  # to compute in float32; each is connected
    requires: Sequence[Requirement]
    restored: Mapping[Value, TensorProto]
    wide_outputs: tuple[Value, ...]

    @property
    def block_list(self) -> list[str]:
        """The names by which a converter can be told to leave these nodes alone."""
        nodes = sorted((node for region in self.regions for node in region), key=lambda node: node.index)
        return list(dict.fromkeys(node.name for node in nodes if node.name))


class Measurement(NamedTuple):
    tolerance: float
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    is_generated: bool = False
    failure: Failure | None = None  # why nothing was measured
    error: float = 0.0
    output: str | None = None  # the worst
    peaks: Mapping[Value, float] = {}  # in exact arithmetic, infinities aside
    origins: tuple[Origin, ...] = ()
    lost: Mapping[Value, TensorProto] = {}  # the constants that differ in the reference, as it has them
    remedy: Remedy | None = None
    unexplained: float = 0.0  # the error against the reference that no arithmetic and no small constant accounts for
    interruption: Failure | None = None  # why the search for origins or for a remedy was cut short
    omits_quantization_noise: bool = False

    @property
    def is_wrong(self) -> bool:
        return self.error > self.tolerance
