"""Cosine similarity and top-1 agreement of a quantised model's outputs. They are reported, but decide nothing."""

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.quantized.quantizers import QDQ_OPS
from onnxlint.evaluate.judge.errors import Array
from onnxlint.evaluate.judge.slices import zero_out_non_finite
from onnxlint.evaluate.judge.verdict import OutputPair
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Value
from onnxlint.ops import traits


def lowest_cosine_similarity(pairs: Sequence[OutputPair], names: Collection[str]) -> float | None:
    """The lowest cosine similarity between expected and actual numbers, over the named float outputs."""
    cosines = []
    for name in names:
        sums = np.zeros(3)
        for old, new in _comparable_float_arrays(pairs, name):
            sums += np.vdot(old, new), np.vdot(old, old), np.vdot(new, new)
        cosines += [float(sums[0] / math.sqrt(sums[1] * sums[2]))] if sums[1] * sums[2] else []
    return min(cosines, default=None)


def lowest_top1_agreement(facts: ProgramFacts, pairs: Sequence[OutputPair], names: Collection[str]) -> float | None:
    """The fraction of rows whose argmax is unchanged, for the worst of the outputs that hold class scores."""
    shares = []
    for name in (name for name in names if _may_hold_class_scores(facts, facts.program.main.values[name])):
        same = np.concatenate(
            [np.zeros(0, bool), *(_same_argmax_per_row(old, new) for old, new in _comparable_float_arrays(pairs, name))]
        )
        shares += [float(same.mean())] if same.size else []
    return min(shares, default=None)


def _comparable_float_arrays(pairs: Sequence[OutputPair], name: str) -> Iterator[tuple[Array, Array]]:
    """Yield an output's (expected, actual) float arrays of equal shape, zeroed where masked or not finite."""
    for _, old, new in (arrays for pair in pairs for arrays in pair.expected_and_actual_arrays([name])):
        if old.dtype.kind == "f" and old.shape == new.shape and old.size:
            old, new = zero_out_non_finite(old, new)
            yield old.astype(np.float64), new.astype(np.float64)


def _may_hold_class_scores(facts: ProgramFacts, output: Value) -> bool:
    """Whether the output comes from a softmax or a last layer, with only a bias, scaling or data movement after it."""

    def inputs_to_trace_back(value: Value) -> list[Value]:
        operands = value.node.inputs[:2] if value.node else []
        adds_bias = value.producer_op == "Add" and any(map(facts.is_constant, operands))
        return operands if adds_bias or value.producer_op in (*traits.WRAPPERS, *QDQ_OPS, "Mul") else []

    layers = traits.SOFTMAXES | traits.HEAVY | traits.QUANTIZED_HEAVY | {"QLinearSoftmax"}
    return any(value.producer_op in layers - traits.FILTERS for value in reachable_from([output], inputs_to_trace_back))


def _same_argmax_per_row(expected: Array, actual: Array) -> Array:
    if expected.ndim == 0 or expected.shape[-1] < 2:
        return np.zeros(0, bool)
    same: Array = (expected.argmax(-1) == actual.argmax(-1))[expected.any(-1)]
    return same.ravel()
