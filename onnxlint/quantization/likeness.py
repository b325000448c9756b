"""Figures that tell more of a quantised model than its error does. No verdict rests on them."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.quantized.quantizers import LINEAR
from onnxlint.evaluate.judge.errors import Array
from onnxlint.evaluate.judge.slices import finite_parts
from onnxlint.evaluate.judge.verdict import Pair
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Value
from onnxlint.ops import traits


def least_cosine(pairs: Sequence[Pair], names: Collection[str]) -> float | None:
    """The cosine between the expected and the actual numbers, for the output in which it is least."""
    cosines = []
    for name in names:
        sums = np.zeros(3)
        for old, new in _floats(pairs, name):
            sums += np.vdot(old, new), np.vdot(old, old), np.vdot(new, new)
        cosines += [float(sums[0] / math.sqrt(sums[1] * sums[2]))] if sums[1] * sums[2] else []
    return min(cosines, default=None)


def top_choices_kept(facts: Facts, pairs: Sequence[Pair], names: Collection[str]) -> float | None:
    """The least share of rows in which an output of scores keeps its best one."""
    shares = []
    for name in (name for name in names if _holds_scores(facts, facts.program.main.values[name])):
        same = np.concatenate([np.zeros(0, bool), *(_same_top(old, new) for old, new in _floats(pairs, name))])
        shares += [float(same.mean())] if same.size else []
    return min(shares, default=None)


def _floats(pairs: Sequence[Pair], name: str) -> Iterator[tuple[Array, Array]]:
    """Each pair of float arrays of one shape, with zeros where either is masked or not finite."""
    for _, old, new in (arrays for pair in pairs for arrays in pair.arrays([name])):
        if old.dtype.kind == "f" and old.shape == new.shape and old.size:
            old, new = finite_parts(old, new)
            yield old.astype(np.float64), new.astype(np.float64)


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
