"""Casts that change a constant by more than rounding."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis import ops, rounding
from onnxlint.analysis.analysis import Analysis
from onnxlint.analysis.graph import Node, Value
from onnxlint.analysis.rounding import Fit
from onnxlint.model.dtypes import FLOATS, INTS, holds


class LossyCast(NamedTuple):
    node: Node
    constant: Value
    number: float  # the one that fares worst
    fit: Fit
    is_total: bool  # no number but zero comes through

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    @property
    def outcome(self) -> str:
        after = rounding.cast(self.number, self.result.type or "")
        becomes = "overflows" if after is None else f"becomes {after:g}"
        return f"`{self.constant.name}` is {self.number:g}, which {becomes} in the {self.node.op} to {self.result.type}"


def lossy_casts(analysis: Analysis) -> Iterator[LossyCast]:
    for node in analysis.program.with_op(*ops.CASTS):
        source, target = node.input(0), node.outputs[0].type if node.outputs else None
        if not source or not source.type or target not in FLOATS | INTS or not node.outputs[0].uses:
            continue
        if holds(target, source.type) or not (known := analysis.facts.constants.literal(source)):
            continue
        fits = {number: rounding.fit(number, target) for number in known.numbers if number}
        if fits and (worst := max(fits.values())) >= Fit.TRUNCATED:
            number = next(number for number, fit in fits.items() if fit == worst)
            yield LossyCast(node, known.sources[0], number, worst, min(fits.values()) >= Fit.TRUNCATED)
