"""Casts that change a constant by more than rounding."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.facts import rounding
from onnxlint.facts.constants import Constants
from onnxlint.facts.rounding import Fit
from onnxlint.ir.flow import Reach
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.model.dtypes import FLOATS, INTS, holds
from onnxlint.ops import traits


class LossyCast(NamedTuple):
    node: Node
    target: str
    constant: Value
    number: float  # the one that fares worst
    fit: Fit
    comparisons: list[Use]  # the result's uses that lead to one

    @property
    def result(self) -> Value:
        return self.node.outputs[0]

    @property
    def outcome(self) -> str:
        """What becomes of the number, in words."""
        after = rounding.cast(self.number, self.target)
        becomes = "overflows" if after is None else f"becomes {after:g}"
        return f"`{self.constant.name}` is {self.number:g}, which {becomes} in the {self.node.op} to {self.target}"


def lossy_casts(program: Program, constants: Constants) -> Iterator[LossyCast]:
    type_of = constants.types.intended
    compared = Reach(lambda use: use.node.op in traits.COMPARISONS)
    for node in program.with_op(*traits.CASTS):
        if not (source := node.input(0)) or not node.outputs or not node.outputs[0].uses:
            continue
        start, target = type_of(source), type_of(node.outputs[0])
        if not start or target not in FLOATS | INTS or holds(target, start) or not (known := constants.literal(source)):
            continue
        fits = {number: rounding.fit(number, target) for number in known.numbers if number}
        worst = max(fits.values(), default=Fit.EXACT)
        # A few tiny values among weights are no loss.
        if worst < Fit.TRUNCATED or (worst == Fit.FLUSHED and min(fits.values()) < Fit.TRUNCATED):
            continue
        number = next(number for number, fit in fits.items() if fit == worst)
        comparisons = [use for use in node.outputs[0].uses if compared.from_use(use)]
        yield LossyCast(node, target, known.sources[0], number, worst, comparisons)
