"""The range of every value, worked out on request from the graph's constants, input types and ops."""

from collections.abc import Callable

from onnxlint.facts.constants import Constants
from onnxlint.facts.masks import LEAST_MASK, Masks
from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.flow import is_self_product
from onnxlint.ir.graph import STATE, Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES, INT_RANGES
from onnxlint.ops import traits, transfer
from onnxlint.ops.value_range import INF, UNKNOWN, ValueRange, any_of, exactly, whole_numbers

_MOST_WEIGHTS_READ = 2**22  # elements; a larger 16-bit tensor is taken to span its type
_ZERO_OR_ONE = whole_numbers(0, 1)


class Ranges:
    """`held_in` gives the type that a value is rounded to, or None if a repair may yet widen it."""

    def __init__(self, constants: Constants, held_in: Callable[[Value], str | None]) -> None:
        self.constants, self.held_in = constants, held_in
        self.masks = Masks(constants)
        self.of = Memo(_sources, self._derive, UNKNOWN)

    def is_masking(self, constraint: Constraint) -> bool:
        """Whether this op applies a mask to scores that go nowhere but to a Softmax."""
        if constraint.op not in traits.SUMS or not all(map(self.masks.only_reaches_softmax, constraint.outputs)):
            return False
        terms = transfer.terms(constraint.op, [self.of(value) for value in constraint.operands])
        return any(term.high <= 0 and term.low <= -LEAST_MASK for term in terms)

    def _derive(self, value: Value) -> ValueRange:
        dtype = self.held_in(value)
        if dtype == "bool":
            return _ZERO_OR_ONE
        if value.tensor is not None and not self.constants.is_overridable(value):
            return self._stored(value)
        exact = self._exact(value)
        if not self.constants.known(value) and self.masks.is_switch(value):
            exact = _ZERO_OR_ONE
        if dtype in INT_RANGES and not exact.integral:
            exact = exact.join(exactly(0))  # a quotient or a Cast rounds towards zero
        return exact.rounded(dtype) if dtype else exact

    def _stored(self, value: Value) -> ValueRange:
        known, dtype = self.constants.known(value), value.stored_type or ""
        if known and not known.unread:
            return any_of(map(exactly, known.numbers))
        assert value.tensor is not None
        if not known or (dtype in HALVES and tensors.count(value.tensor) > _MOST_WEIGHTS_READ):
            return UNKNOWN.rounded(dtype)
        return any_of(map(exactly, self.constants.stored.extremes(value)))

    def _exact(self, value: Value) -> ValueRange:
        """The range before the result is rounded to its type."""
        if source := cast_source(value):
            return self.of(source)
        node, constraint = value.node, constraint_of(value)
        if constraint and _picks(constraint):
            return self._picked(constraint)
        if node is None or value is not node.outputs[0]:
            return UNKNOWN
        if node.op in traits.NOISE:
            return transfer.noise_range(node.op, node.number)
        if not transfer.reads_ranges(node.op):
            return transfer.result_range(node.op, [UNKNOWN])
        result = transfer.result_range(node.op, [self.of(source) for source in _sources(value)])
        return result.within(0, result.high) if is_self_product(value) else result

    def _picked(self, constraint: Constraint) -> ValueRange:
        picked = any_of(map(self.of, constraint.operands))
        if constraint.op in traits.ADDS_ZEROS:
            return picked.join(exactly(0))
        if constraint.op != "Clip":
            return picked
        node = constraint.node
        if node.attribute("min") or node.attribute("max"):  # before opset 11
            bounds = [exactly(node.number(name, default)) for name, default in (("min", -INF), ("max", INF))]
            return any_of([picked, *bounds]).within(bounds[0].low, bounds[1].high)
        low, high = (self.of(bound) if bound else UNKNOWN for bound in map(node.input, (1, 2)))
        return picked.within(min(low.low, high.low) if node.input(2) else low.low, high.high)


def _picks(constraint: Constraint) -> bool:
    """A loop's state may grow with each turn, so nothing is known of it."""
    return constraint.kind != STATE and constraint.op in traits.PICKS


def _sources(value: Value) -> list[Value]:
    if source := cast_source(value):
        return [source]
    if (constraint := constraint_of(value)) and _picks(constraint):
        return constraint.operands
    node = value.node
    return [source for source in node.inputs if source.name] if node and transfer.reads_ranges(node.op) else []
