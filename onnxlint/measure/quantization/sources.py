"""Find each quantised constant's floats in the reference. Quantisers rename and transpose them, so numbers decide."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxlint.facts.facts import Facts
from onnxlint.facts.idioms.quantizers import Quantizer, all_quantizers
from onnxlint.facts.weights import Array, QuantizedWeights
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Use, Value
from onnxlint.measure.result import Departure
from onnxlint.model.dtypes import FLOATS
from onnxlint.model.proto import GraphProto
from onnxlint.ops import traits
from onnxlint.runtime.emulation.builder import Builder, Disturbance

_FEWEST_NEAR = 0.98  # of the numbers are within a step of their source; the rest may have been clipped
_GLANCE = 4096  # numbers, by which a wrong candidate is told
_GLANCED_CHANNELS, _LEAST_RESCALING = 16, 0.1
_FIRST_OPSET_WITH_ROUND = 11


class FloatWeight(NamedTuple):
    floats: Value  # in the reference
    is_transposed: bool
    error: float  # the root mean square of what rounding has changed


class Sources:
    def __init__(self, facts: Facts, reference: Facts) -> None:
        self._own, self._theirs = QuantizedWeights(facts.parameters), QuantizedWeights(reference.parameters)
        self._reference = reference.program
        self._by_shape: dict[tuple[int, ...], list[Value]] = {}
        for tensor, value, _ in reference.program.stored:
            if value and value.stored_type in FLOATS and value.contents is not None and value.uses:
                self._by_shape.setdefault(tuple(tensor.dims), []).append(value)
        self.found: dict[Value, FloatWeight] = {}  # by the stored integers
        self.foreign: list[Value] = []  # the reference has tensors of their shape, and none gives them
        self.are_rescaled = False  # an optimiser has folded a norm into some of those, or smoothed them
        self._likely_steps: dict[Value, float] = {}  # for those tensors, had they been quantised as coarsely
        for integers, quantizer in dict(self._stored(facts)).items():
            self._match(integers, quantizer)

    def floats(self, integers: Value) -> Array:
        """Laid out as the integers are."""
        source = self.found[integers]
        floats = self._theirs.array(source.floats)
        assert floats is not None
        return (floats.T if source.is_transposed else floats).astype(np.float32)

    def channel_error(self, quantizer: Quantizer, axis: int) -> float:
        """The relative error of these weights' average channel, so that a large one cannot hide the rest."""
        floats, real = self.floats(quantizer.integers), self._own.dequantized(quantizer, quantizer.integers)
        if real is None or floats.ndim < 2:
            return 0.0
        others = tuple(index for index in range(floats.ndim) if index != axis % floats.ndim)
        sizes, errors = (np.square(each, dtype=np.float64).sum(others) for each in (floats, real[0] - floats))
        return float(np.sqrt(errors[sizes > 0] / sizes[sizes > 0]).mean()) if sizes.any() else 0.0

    def roundings(self) -> dict[Use, Disturbance]:
        """For the reference: round each of its constants about as coarsely as the model has it."""
        if self._reference.main.opsets.get("", 0) < _FIRST_OPSET_WITH_ROUND:
            return {}
        rounded = (source for source in self.found.values() if source.error)
        steps = self._likely_steps | {source.floats: source.error * math.sqrt(12) for source in rounded}
        uses = ((use, step) for floats, step in steps.items() for use in floats.uses if not use.node.is_exit)
        return {use: partial(_round, step) for use, step in uses}

    def departure(self, first: Value | None = None) -> Departure:
        return Departure(first, self.foreign, len(self.foreign) + len(self.found), is_swapped=False)

    def _stored(self, facts: Facts) -> Iterator[tuple[Value, Quantizer]]:
        """A table is read by way of a Gather."""

        def moved_from(value: Value) -> list[Value]:
            return type_sources(value)[:1] if value.op in traits.MOVES else []

        for quantizer in all_quantizers(facts.program):
            origin = closure([quantizer.integers], moved_from)[-1]
            if quantizer.integers_at and facts.parameters.stored(origin):
                yield origin, quantizer

    def _match(self, integers: Value, quantizer: Quantizer) -> None:
        if (dequantized := self._own.dequantized(quantizer, integers)) is None or not dequantized[0].size:
            return
        real, steps = dequantized
        layouts = [False, True] if real.ndim == 2 else [False]
        candidates = [
            (floats, is_transposed)
            for is_transposed in layouts
            for floats in self._by_shape.get(real.shape[:: -1 if is_transposed else 1], ())
        ]
        sizes = {}
        for floats, is_transposed in sorted(candidates, key=lambda each: not integers.name.startswith(each[0].name)):
            array = self._theirs.array(floats)
            array = array.T if array is not None and is_transposed else array
            if array is not None and _is_near(array, real, np.broadcast_to(steps, real.shape)):
                with np.errstate(all="ignore"):
                    error = _root_mean_square(array - real)
                self.found[integers] = FloatWeight(floats, is_transposed, error if math.isfinite(error) else 0.0)
                return
            if array is not None:
                sizes[floats] = _root_mean_square(array.flat[:_GLANCE])
                self.are_rescaled = self.are_rescaled or _is_rescaled(array, real, np.broadcast_to(steps, real.shape))
        self.foreign += [integers] if candidates else []
        coarseness = _root_mean_square(steps) / (_root_mean_square(real) or 1) if candidates else 0.0
        likely = {floats: coarseness * size for floats, size in sizes.items()}
        self._likely_steps |= {floats: step for floats, step in likely.items() if 0 < step < math.inf}


def _root_mean_square(array: Array) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(np.square(array, dtype=np.float64).mean())


def _is_rescaled(floats: Array, real: Array, steps: Array) -> bool:
    """Whether some channels of the first or the last axis are near once each has a factor of its own."""
    for axis in (0, -1) if real.ndim > 1 else ():
        parts = (np.moveaxis(each, axis, 0)[:_GLANCED_CHANNELS] for each in (floats, real, steps))
        old, new, step = (part.reshape(len(part), -1).astype(np.float64) for part in parts)
        with np.errstate(all="ignore"):
            factors = np.nan_to_num((old * new).sum(1, keepdims=True) / np.square(old).sum(1, keepdims=True))
        if (np.abs(factors - 1) > _LEAST_RESCALING).any() and _is_near(factors * old, new, step):
            return True
    return False


def _is_near(floats: Array, real: Array, steps: Array) -> bool:
    """A weight that rounds to 0 is near any small number, so the others have to be near by themselves."""
    glance = (floats.flat[:_GLANCE], real.flat[:_GLANCE], steps.flat[:_GLANCE])
    for old, new, step in (glance, (floats, real, steps)):
        with np.errstate(all="ignore"):
            is_near = np.abs(old - new) <= np.abs(step) + 1e-3 * np.abs(old)
        if any(some.size and some.mean() < _FEWEST_NEAR for some in (is_near, is_near[new != 0])):
            return False
    return True


def _round(step: float, builder: Builder, graph: GraphProto, name: str) -> str:
    size = builder.constant(graph, "float32", [step], [])
    return builder.node(graph, "Mul", builder.node(graph, "Round", builder.node(graph, "Div", name, size)), size)
