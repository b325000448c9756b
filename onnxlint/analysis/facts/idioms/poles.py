"""Recognise divisors, roots and logarithms, which must not be given zero, and the epsilons that guard them."""

from collections.abc import Iterator

from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import MatchingUseSearch, pass_through_inputs, reachable_from
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits

_EXPONENTS = {"quotient": -1.0, "inverse": -1.0, "root": 0.5, "logarithm": 0.0}  # a logarithm grows like no power
_SHAPING = traits.MOVES - traits.FILLS


def exponent_if_divisor_root_or_log(facts: ValueFacts, use: Use) -> float | None:
    """The power to which the op raises this input, if it is a divisor (-1), a root (0.5) or a Log's input (0).

    For the base of a Pow it is the constant exponent, if that is below 1 and not 0. Any other use gives None.
    """
    record = traits.op_record(use.node.op)
    if record.pole != use.slot:
        return None
    if record.transfer != "power":
        return _EXPONENTS.get(record.transfer or "")
    exponent = facts.constants.small_constant_numbers(use.node.inputs[-1])
    if exponent is None or not exponent.numbers:
        return None
    highest = max(exponent.numbers)
    return highest if highest < 1 and highest != 0 else None


def find_zero_epsilons(facts: ValueFacts) -> Iterator[tuple[Node, Value]]:
    """Yield (node, constant) for each epsilon that is zero, and so fails to guard a divisor or a root."""
    needs_guard = MatchingUseSearch(lambda use: bool(exponent_if_divisor_root_or_log(facts, use)), _SHAPING)
    # A lower bound of zero is meant under a root alone, where it keeps out a negative number.
    divides = MatchingUseSearch(lambda use: (exponent_if_divisor_root_or_log(facts, use) or 0) < 0, _SHAPING | {"Sqrt"})
    for node in facts.program.nodes_with_op("Add", "Max", "Clip"):
        is_added = node.op == "Add"
        reaches_pole = needs_guard if is_added else divides
        if not node.outputs or not reaches_pole.from_value(node.outputs[0]):
            continue
        candidates = node.inputs[1:2] if node.op == "Clip" else node.inputs
        for zero in (value for value in candidates if _is_scalar_zero(facts, value)):
            guarded = (value for value in node.inputs[:2] if value is not zero)
            if is_added or all(_is_reduction_or_non_negative(facts, value) for value in guarded):
                yield node, zero


def _is_scalar_zero(facts: ValueFacts, value: Value) -> bool:
    known = facts.constants.small_constant_numbers(value)
    return known is not None and known.numbers == (0,) and facts.is_scalar(value)


def _is_reduction_or_non_negative(facts: ValueFacts, value: Value) -> bool:
    """Whether the value comes from a reduction, as a length or a count does, or is never negative.

    Clamping such a value at zero is pointless, so that zero was probably meant as an epsilon.
    """
    is_total = any(
        traits.has_trait(source.producer_op, "reduces") for source in reachable_from([value], pass_through_inputs)
    )
    return is_total or facts.ranges.range_of(value).low >= 0
