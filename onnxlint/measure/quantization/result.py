"""What measuring found out about a model's quantisation."""

from collections.abc import Sequence
from typing import NamedTuple

from onnxlint.compare.differences import Difference
from onnxlint.ir.graph import Node, Value
from onnxlint.precision.rewrites import Rewrite


class LossOrigin(NamedTuple):
    """Where it begins."""

    value: Value  # a weight's integers, or what a quantiser rounds
    node: Node
    share: float | None = None  # for a weight, the relative error of its average channel


class Quantization(NamedTuple):
    tolerance: float
    difference: Difference  # with kernels that do not saturate
    cosine: float | None = None  # of the worst output
    top_choices: float | None = None  # the share that is kept, if an output holds scores
    saturated: Difference | None = None  # on x86 without VNNI, if anything can saturate there
    saturation_harms: bool = False
    judges_weights: bool = False  # which takes a reference
    judges_activations: bool = True  # which takes inputs like those that calibration saw
    reshaped: Sequence[str] = ()  # outputs that come in another shape, as detections may, and so were not judged
    loss: LossOrigin | None = None  # None also if the reference is to blame
    rewrites: Sequence[Rewrite] = ()

    @property
    def is_wrong(self) -> bool:
        return self.difference.harm > self.tolerance
