"""Divisors and roots, which must not be zero, and the epsilons that guard them."""

from collections.abc import Iterator

from onnxlint.facts.facts import Facts
from onnxlint.ir.flow import Reach
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits

_EXPONENTS = {"quotient": -1.0, "inverse": -1.0, "root": 0.5, "logarithm": 0.0}  # a logarithm grows like no power
_SHAPING = traits.MOVES - traits.FILLS


def exponent_at(facts: Facts, use: Use) -> float | None:
    """The power that an op raises this input to, if that is below 1, so that zero is a pole."""
    record = traits.record(use.node.op)
    if record.pole != use.slot:
        return None
    if record.transfer != "power":
        return _EXPONENTS.get(record.transfer or "")
    exponent = facts.constants.literal(use.node.inputs[-1])
    return max(exponent.numbers) if exponent and exponent.numbers and 0 != max(exponent.numbers) < 1 else None


def guards(facts: Facts) -> Iterator[tuple[Node, Value]]:
    """Each node that keeps a divisor or a root's operand from zero, with each operand that may be its epsilon."""
    needs_guard = Reach(lambda use: bool(exponent_at(facts, use)), _SHAPING)
    for node in facts.program.with_op("Add"):
        if node.outputs and needs_guard.from_value(node.outputs[0]):
            yield from ((node, value) for value in node.inputs)
