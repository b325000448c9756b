"""The range of every value, worked out on request from the graph's constants, input types and ops."""

from collections.abc import Callable

from onnxlint.facts import estimates
from onnxlint.facts.constants import Constants
from onnxlint.facts.estimates import Estimate
from onnxlint.facts.idioms.mask_flow import MaskFlow
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.flow import is_self_product
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES, INT_RANGES
from onnxlint.ops import traits, transfer
from onnxlint.ops.value_range import UNKNOWN, ValueRange, any_of, exactly, whole_numbers

_MOST_WEIGHTS_READ = 2**22  # elements; a larger 16-bit tensor is taken to span its type
_ANYTHING, _ZERO_OR_ONE = Estimate(UNKNOWN), Estimate(whole_numbers(0, 1))


class Ranges:
    """Gives each value its `estimate`: its range, and what is assumed of it.

    `held_in` gives the type that a value is rounded to, or None if a repair may yet widen it.
    """

    def __init__(self, constants: Constants, mask_flow: MaskFlow, held_in: Callable[[Value], str | None]) -> None:
        self.constants, self.mask_flow, self.held_in = constants, mask_flow, held_in
        self.estimate = Memo(_operands, self._derive, _ANYTHING)

    def of(self, value: Value) -> ValueRange:
        return self.estimate(value).range

    def _derive(self, value: Value) -> Estimate:
        dtype = self.held_in(value)
        if dtype == "bool":
            return _ZERO_OR_ONE
        if value.tensor is not None and not self.constants.is_overridable(value):
            return self._of_stored(value)
        if self.mask_flow.is_switch(value):
            return _ZERO_OR_ONE
        unrounded = self._unrounded(value)
        if dtype in INT_RANGES and not unrounded.range.integral:  # a quotient or a Cast rounds towards zero
            unrounded = unrounded._replace(range=unrounded.range.join(exactly(0)))
        return unrounded.held_in(dtype) if dtype else unrounded

    def _of_stored(self, value: Value) -> Estimate:
        known, dtype = self.constants.known(value), value.stored_type or ""
        if known and not known.unread:
            return Estimate(any_of(map(exactly, known.numbers)))
        assert value.tensor is not None
        if not known or (dtype in HALVES and tensors.count(value.tensor) > _MOST_WEIGHTS_READ):
            return _ANYTHING.held_in(dtype)
        return Estimate(any_of(map(exactly, self.constants.stored.extremes(value))))

    def _unrounded(self, value: Value) -> Estimate:
        """The estimate before the result is rounded to its type."""
        if source := cast_source(value):
            return self.estimate(source)
        if picking := _picking(value):
            op, node = picking.op, picking.node
        elif value.node and value is value.node.outputs[0] and value.op not in traits.PICKS:
            op, node = value.op, value.node
        else:
            return _ANYTHING
        operands = [self.estimate(operand) for operand in _operands(value)]
        result = transfer.result_range(op, node, [operand.range for operand in operands])
        return estimates.of_result(op, result.within(0, result.high) if is_self_product(value) else result, operands)


def _picking(value: Value) -> Constraint | None:
    """The constraint whose operands' numbers this value holds. A loop's state may grow with each turn, and has none."""
    constraint = constraint_of(value)
    return constraint if constraint and constraint.kind != STATE and constraint.op in traits.PICKS else None


def _operands(value: Value) -> list[Value]:
    """The values whose ranges make that of this one."""
    if source := cast_source(value):
        return [source]
    if picking := _picking(value):
        return picking.operands
    node = value.node
    return [source for source in node.inputs if source.name] if node and transfer.reads_operands(node.op) else []
