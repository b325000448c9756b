"""Recognise Gelus that are written as `x * 0.5 * (1 + gate)`, where the gate is Erf or Tanh of a polynomial in `x`."""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.paths import producer_nodes, sole_reader_output
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits

GATES = ("Erf", "Tanh")
GELU_CONSTANTS = (math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715)
_SCALING = traits.COPIES | traits.MULTIPLIES
_POLYNOMIAL = _SCALING | {"Add", "Pow"}
_MOST_VALUES = 16  # before or after the gate; the longest spelling has half as many, and each may have a Cast


def find_decomposed_gelus(facts: ValueFacts) -> Iterator[list[Node]]:
    """The nodes of each Gelu that is written as several nodes."""
    for gate in facts.program.nodes_with_op(*GATES):
        if gate.inputs and gate.outputs and (values := _gelu_values_around_erf_or_tanh(facts, gate)):
            yield producer_nodes(values)


def _gelu_values_around_erf_or_tanh(facts: ValueFacts, gate: Node) -> list[Value]:
    """The values computed inside the Gelu that this Erf or Tanh is part of. Empty if it is in no Gelu."""
    after = _single_reader_arithmetic_path(gate.outputs[0])
    product = next((value for value in after[1:] if len(_operands_except_uniform_constants(facts, value)) == 2), None)
    if product is None or product.producer_op != "Mul":
        return []
    end = after.index(product) + 1
    if not any(value.producer_op == "Add" for value in after[:end]):
        return []
    # The half may come before the product, on either side, or after it.
    if end < len(after) and after[end].producer_op == "Mul" and 0.5 in _uniform_numbers_of_operands(facts, after[end]):
        end += 1
    others = [value for value in _operands_except_uniform_constants(facts, product) if value not in after]
    scaled = reachable_from(
        others,
        lambda value: (
            _operands_except_uniform_constants(facts, value) if _is_copy_or_constant_scaling(facts, value) else []
        ),
    )
    for index, x in enumerate(scaled):
        if (before := _polynomial_intermediates(facts, gate.inputs[0], x)) is not None:
            return [*before, *scaled[:index], *after[:end]]
    return []


def _single_reader_arithmetic_path(start: Value) -> list[Value]:
    """The start value and the results of the arithmetic after it, for as long as each value has only one reader."""
    path = [start]
    while len(path) < _MOST_VALUES and (later := sole_reader_output(path[-1])) and later[0].producer_op in _POLYNOMIAL:
        path += later
    return path


def _polynomial_intermediates(facts: ValueFacts, result: Value, x: Value) -> list[Value] | None:
    """The values between `x` and the result. None unless the result is a polynomial in `x` alone."""
    values = [result]
    for value in values:  # grows as it is read
        if value is x:
            continue
        if value.producer_op not in _POLYNOMIAL or len(values) > _MOST_VALUES:
            return None
        values += [other for other in _operands_except_uniform_constants(facts, value) if other not in values]
    return [value for value in values if value is not x] if x in values else None


def _is_copy_or_constant_scaling(facts: ValueFacts, value: Value) -> bool:
    """Whether the value is a copy of one other value, or a Mul or Div of that value and a constant number."""
    return value.producer_op in _SCALING and len(_operands_except_uniform_constants(facts, value)) == 1


def _uniform_numbers_of_operands(facts: ValueFacts, value: Value) -> list[float | None]:
    """For each input of the value's producer: its number if it is a constant of equal elements, else None."""
    return [facts.constants.uniform_number(other) for other in value.node.inputs] if value.node else []


def _operands_except_uniform_constants(facts: ValueFacts, value: Value) -> list[Value]:
    """The distinct inputs of the value's producer, except constants whose elements are all equal.

    For a CastLike, only the input that it converts counts.
    """
    if value.node is None:
        return []
    inputs = value.node.inputs[:1] if value.producer_op in traits.CASTS else value.node.inputs
    return [other for other in dict.fromkeys(inputs) if facts.constants.uniform_number(other) is None]
