"""Judge a quantised run. Its noise is spread evenly, so a slice is only ruined if it fares far worse than the rest."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from onnxlint.compare.comparator import Noise, Truth
from onnxlint.compare.differences import Difference
from onnxlint.compare.masked import unmasked
from onnxlint.compare.trials import Trials
from onnxlint.facts.facts import Facts
from onnxlint.facts.idioms.quantizers import LINEAR
from onnxlint.facts.idioms.steering import has_decided_size
from onnxlint.facts.weights import Array
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Value
from onnxlint.measure.request import QUANTIZED_TOLERANCE
from onnxlint.ops import traits
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.inputs.cases import Case

_EVEN_NOISE = 0.4  # of the typical error; the comparator excuses a slice up to eight times that
_SIGNIFICANT = 0.25  # of 1, or of the output's peak if that is less; so a probability near 0 may be rounded away
# Random tokens put the published MiniLM 0.58 from its source, and real text 0.15. Collapsed models are past this.
_COLLAPSE = 0.75
_MOST_AXES_OF_TOKENS = 3  # with more, a row is a line of an image


class QuantizedTrials(Trials):
    def compare(self, truth: Truth, results: Sequence[Outputs]) -> Difference:
        runs = {id(case): pair for case, *pair in zip(truth.cases, truth.outputs, results, strict=True)}

        def noise(case: Case) -> Noise:
            expected, actual = unmasked(self.typing, self.outputs, case.feeds, *runs[id(case)])
            even_noise = partial(_even_noise, None if case.is_generated else self.comparator.slice_limit)
            return Noise(0.0, {name: list(map(even_noise, expected[name], actual[name])) for name in expected})

        found = self.comparator.worst(truth._replace(ignored=self.reshaped(truth, results)), results, noise)
        is_short_of_collapse = not found.ruin and QUANTIZED_TOLERANCE <= self.tolerance < found.error < _COLLAPSE
        return found._replace(is_noise=is_short_of_collapse and all(case.is_generated for case in truth.cases))

    def reshaped(self, truth: Truth, results: Sequence[Outputs]) -> list[str]:
        """The outputs in which the data has led to more or fewer numbers, as in detections, but not to none."""

        def is_reshaped(old: Array, new: Array) -> bool:
            return old.shape != new.shape and old.ndim == new.ndim and new.size > 0

        runs = list(zip(truth.outputs, results, strict=True))
        names = (name for name in self.outputs if any(any(map(is_reshaped, old[name], new[name])) for old, new in runs))
        return [name for name in names if has_decided_size(self.typing.facts, self.typing.program.main.values[name])]

    def likeness(self, truth: Truth, results: Sequence[Outputs]) -> tuple[float | None, float | None]:
        """The least cosine of an output, and the least share of top choices that one with scores keeps."""
        values, cosines, kept = self.typing.program.main.values, [], []
        for name in self.outputs:
            if pairs := list(self._numbers(name, truth, results)):
                products = np.array([[np.vdot(a, b), np.vdot(a, a), np.vdot(b, b)] for a, b in pairs]).sum(0)
                cosines += [products[0] / math.sqrt(products[1] * products[2])] if products[1] * products[2] else []
                if (
                    _holds_scores(self.typing.facts, values[name])
                    and (same := np.concatenate([_same_top(*pair) for pair in pairs])).size
                ):
                    kept.append(same.mean())
        return (float(min(cosines)) if cosines else None), (float(min(kept)) if kept else None)

    def _numbers(self, name: str, truth: Truth, results: Sequence[Outputs]) -> Iterator[tuple[Array, Array]]:
        """Each pair of float arrays, with zeros where either is masked or not finite."""
        for case, expected, actual in zip(truth.cases, truth.outputs, results, strict=True):
            olds, news = unmasked(self.typing, [name], case.feeds, expected, actual)
            for old, new in zip(olds[name], news[name], strict=False):
                if old.dtype.kind == "f" and old.shape == new.shape and old.size:
                    known = np.isfinite(old) & np.isfinite(new)
                    yield np.where(known, old, 0).astype(np.float64), np.where(known, new, 0).astype(np.float64)


def _even_noise(limit: float | None, expected: Array, actual: Array) -> Array:
    """How far each number may move: as far as is typical, but not in a slice that is wiped out, nor in a lost token.

    Made-up tokens are lost by chance, so generated inputs have no `limit`, and only what is wiped out counts.
    """
    if expected.dtype.kind != "f" or expected.shape != actual.shape or expected.ndim < 2 or not expected.size:
        return np.zeros(())
    known = np.isfinite(expected) & np.isfinite(actual)
    old, new = np.where(known, expected, 0).astype(np.float64), np.where(known, actual, 0)
    significant = _SIGNIFICANT * min(1.0, np.abs(old).max())
    counts = np.zeros(old.shape, bool)
    for axis in range(old.ndim):
        others = tuple(other for other in range(old.ndim) if other != axis)
        counts |= (np.ptp(new, others, keepdims=True) == 0) & (np.ptp(old, others, keepdims=True) >= significant)
    if limit is None:
        return np.where(counts, 0, math.inf)
    if old.ndim <= _MOST_AXES_OF_TOKENS:
        sizes, errors = (np.sqrt(np.square(each).mean(-1, keepdims=True)) for each in (old, old - new))
        counts |= (sizes >= significant) & (errors / np.maximum(sizes, significant or 1) > limit)
    return np.where(counts, 0, _EVEN_NOISE * math.sqrt(np.square(old - new).sum() / max(known.sum(), 1)))


def _holds_scores(facts: Facts, output: Value) -> bool:
    """Whether a softmax or a last layer gives it, with nothing after but a bias, scales and moves."""

    def before(value: Value) -> list[Value]:
        operands = value.node.inputs[:2] if value.node else []
        adds_bias = value.op == "Add" and any(map(facts.is_constant, operands))
        return operands if adds_bias or value.op in (*traits.WRAPPERS, *LINEAR, "Mul") else []

    layers = traits.SOFTMAXES | traits.HEAVY | traits.QUANTIZED_HEAVY | {"QLinearSoftmax"}
    return any(value.op in layers - traits.FILTERS for value in closure([output], before))


def _same_top(expected: Array, actual: Array) -> Array:
    if expected.ndim == 0 or expected.shape[-1] < 2:
        return np.zeros(0, bool)
    same: Array = (expected.argmax(-1) == actual.argmax(-1))[expected.any(-1)]
    return same.ravel()
