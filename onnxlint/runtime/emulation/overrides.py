"""The options of an emulated run: which nodes round to 16 bits, and what else differs from the file."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from onnxlint.ir.graph import Node, Use, Value
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation.builder import Disturbance, EmulatedNode
from onnxlint.runtime.emulation.probes import KernelInternalValueKey

Rounding = Callable[[Node], bool]  # whether a node's 16-bit results are rounded


def round_every_node(node: Node) -> bool:
    """Return True for any node. Pass this as `rounding` to have an emulation round every 16-bit result."""
    return True


def round_no_node(node: Node) -> bool:
    """Return False for any node. Pass this as `rounding` to run a 16-bit model in float32, as a reference."""
    return False


class EmulationOverrides(NamedTuple):
    """The ways in which an emulated run differs from the model as it is written."""

    assignment: Assignment | None = None  # other types and constants, as a repair would write them
    disturbances: Mapping[Use, Disturbance] = {}  # these inputs are changed on their way in
    sums_in_16_bits: frozenset[str] = frozenset()  # where these ops round, their inner sums do too
    is_probed: bool = False  # the peak of each float that is computed is returned too
    not_finite: Container[Value | KernelInternalValueKey] = ()  # of these, that is the peak of the finite numbers
    shapes_of: Sequence[Value] = ()  # the shapes of these tensors of the main graph are returned too
    observe: Callable[[EmulatedNode], Iterable[tuple[str, str]]] | None = None  # adds floats to probe, each with a word
    unquantized: frozenset[Node] = frozenset()  # the quantisers of these nodes are left out
    keeps_ranges: bool = False  # but they still clip
    saturates: bool = False  # integer products do as on x86 without VNNI; otherwise they are exact on any CPU
    is_optimized: bool = False  # ONNX Runtime may fuse it, which also drops the roundings to 16 bits
    provider: str | None = None  # it runs there, and not on the CPU


NO_OVERRIDES = EmulationOverrides()
