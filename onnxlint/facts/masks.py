"""Attention masks: large negative numbers that are added to scores, so that a Softmax gives zeros there."""

from onnxlint.facts.constants import Constants
from onnxlint.ir.constraints import is_converted
from onnxlint.ir.flow import Reach, carried_to
from onnxlint.ir.graph import Use, Value
from onnxlint.ir.memo import Memo
from onnxlint.ops import traits

LEAST_MASK = 1000.0  # the smallest in use is 10,000, and no offset of a score comes near it
_ON_THE_WAY = traits.MOVES | traits.APPLIES_MASK


class Masks:
    def __init__(self, constants: Constants) -> None:
        self._constants = constants
        self._softmaxed = Reach(_is_softmax, _ON_THE_WAY)
        # A value that is multiplied by a mask's constant is 0 or 1, whatever its type allows.
        self.is_switch = Memo(self._switches_after, self._derive_switch, False)
        self.only_reaches_softmax = Memo(_carried, self._derive_scores, False)

    def _switches_after(self, value: Value) -> list[Value]:
        return [later for use in value.uses for later in self._passed_on(use)]

    def _passed_on(self, use: Use) -> list[Value]:
        node, slot = use
        is_complement = node.op == "Sub" and slot == 1 and self._constants.number(node.inputs[0]) == 1
        return node.outputs if is_complement else carried_to(use)

    def _derive_switch(self, value: Value) -> bool:
        return any(map(self._makes_mask, value.uses)) or any(map(self.is_switch, self._switches_after(value)))

    def _makes_mask(self, use: Use) -> bool:
        node, slot = use
        if node.op != "Mul" or len(node.inputs) != 2 or not any(map(self._softmaxed.from_value, node.outputs)):
            return False
        factor = self._constants.number(node.inputs[1 - slot])
        return factor is not None and factor <= -LEAST_MASK

    def _derive_scores(self, value: Value) -> bool:
        def leads_there(use: Use) -> bool:
            later = [] if is_converted(use) else carried_to(use, _ON_THE_WAY)
            return bool(later) and all(map(self.only_reaches_softmax, later))

        uses = [use for use in value.uses if use.node.op not in traits.IGNORES_TYPE]
        return all(_is_softmax(use) or leads_there(use) for use in uses)


def _is_softmax(use: Use) -> bool:
    return use.node.op in traits.SOFTMAXES or use.node.op in traits.ATTENTION


def _carried(value: Value) -> list[Value]:
    return [later for use in value.uses for later in carried_to(use, _ON_THE_WAY)]
