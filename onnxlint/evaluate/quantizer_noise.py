"""Tell a harmless change in a model's quantisation noise from a real error.

Each step that a quantiser rounds the other way moves more steps in the next layer, until the model has drawn all of its
noise anew. So the least rounding puts it as far from the exact run as from its source, and it is no worse for that.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.ir.graph import Node
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import is_neither_model_input_nor_stored
from onnxlint.runtime.emulation.runner import Outputs

_NOISE = 1 / math.sqrt(12)  # of a step: the root mean square of what rounding to steps adds


class QuantizerNoiseCheck:
    """Judges whether a difference is no more than the noise that the model's activation quantisers add."""

    def __init__(self, needed: Collection[Node]) -> None:
        quantizers = (node for node in needed if node.op in traits.QUANTIZERS)
        self.nodes = [node for node in quantizers if is_neither_model_input_nor_stored(node.inputs[0])]
        self.results = [value for node in self.nodes for value in node.outputs if value.name]
        self.watched = [*self.results, *(node.inputs[0] for node in self.nodes)]

    def baseline_quantizer_outputs(self, expected: Outputs) -> dict[str, NDArray[Any]]:
        """The quantisers' outputs in the baseline, by name. Empty if the baseline's model lacks any of them."""
        is_known = all(value.name in expected for value in self.watched)
        return {value.name: expected[value.name][0] for value in self.results} if is_known else {}

    def are_input_errors_below_noise(self, expected: Outputs, actual: Outputs) -> bool:
        """Whether each quantiser's input differs between runs by less than the noise that quantising adds anyway."""
        for node in self.nodes:
            old, new = expected[node.inputs[0].name][0], actual[node.inputs[0].name][0]
            if old.shape != new.shape or (
                old.size and not _rms_difference(old, new) <= _NOISE * _estimate_quantization_step(old, expected, node)
            ):
                return False
        return True


def _rms_difference(old: NDArray[Any], new: NDArray[Any]) -> float:
    with np.errstate(invalid="ignore"):
        return math.sqrt(np.square(old.astype(np.float64) - new).mean())


def _estimate_quantization_step(operand: NDArray[Any], expected: Outputs, node: Node) -> float:
    levels = np.ptp(expected[node.outputs[0].name][0].astype(np.float32))
    return float(np.ptp(operand)) / max(float(levels), 1)
