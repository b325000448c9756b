"""Recognise Gelus that are written as `x * 0.5 * (1 + gate)`, where the gate is Erf or Tanh of a polynomial in `x`."""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.paths import producers, sole_reader_output
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits

GATES = ("Erf", "Tanh")
GELU_CONSTANTS = (math.sqrt(2), math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715)
_SCALING = traits.COPIES | traits.MULTIPLIES
_POLYNOMIAL = _SCALING | {"Add", "Pow"}
_MOST_VALUES = 16  # before or after the gate; the longest spelling has half as many, and each may have a Cast


def gelus(facts: ValueFacts) -> Iterator[list[Node]]:
    """The nodes of each Gelu that is written as several nodes."""
    for gate in facts.program.with_op(*GATES):
        if gate.inputs and gate.outputs and (values := _gelu_values(facts, gate)):
            yield producers(values)


def _gelu_values(facts: ValueFacts, gate: Node) -> list[Value]:
    """All values of the Gelu around this Erf or Tanh. Empty if it is not part of one."""
    after = _unbranched_path(gate.outputs[0])
    product = next((value for value in after[1:] if len(_variable_operands(facts, value)) == 2), None)
    if product is None or product.op != "Mul":
        return []
    end = after.index(product) + 1
    if not any(value.op == "Add" for value in after[:end]):
        return []
    # The half may come before the product, on either side, or after it.
    if end < len(after) and after[end].op == "Mul" and 0.5 in _constant_operands(facts, after[end]):
        end += 1
    others = [value for value in _variable_operands(facts, product) if value not in after]
    scaled = closure(others, lambda value: _variable_operands(facts, value) if _only_scales(facts, value) else [])
    for index, x in enumerate(scaled):
        if (before := _polynomial(facts, gate.inputs[0], x)) is not None:
            return [*before, *scaled[:index], *after[:end]]
    return []


def _unbranched_path(start: Value) -> list[Value]:
    """The start, and the results of the arithmetic after it for as long as each value has one reader."""
    path = [start]
    while len(path) < _MOST_VALUES and (later := sole_reader_output(path[-1])) and later[0].op in _POLYNOMIAL:
        path += later
    return path


def _polynomial(facts: ValueFacts, result: Value, x: Value) -> list[Value] | None:
    """The values between `x` and the result. None unless the result is a polynomial in `x` alone."""
    values = [result]
    for value in values:  # grows as it is read
        if value is x:
            continue
        if value.op not in _POLYNOMIAL or len(values) > _MOST_VALUES:
            return None
        values += [other for other in _variable_operands(facts, value) if other not in values]
    return [value for value in values if value is not x] if x in values else None


def _only_scales(facts: ValueFacts, value: Value) -> bool:
    return value.op in _SCALING and len(_variable_operands(facts, value)) == 1


def _constant_operands(facts: ValueFacts, value: Value) -> list[float | None]:
    return [facts.constants.number(other) for other in value.node.inputs] if value.node else []


def _variable_operands(facts: ValueFacts, value: Value) -> list[Value]:
    """The operands of the value's producer that are not single constant numbers."""
    if value.node is None:
        return []
    inputs = value.node.inputs[:1] if value.op in traits.CASTS else value.node.inputs
    return [other for other in dict.fromkeys(inputs) if facts.constants.number(other) is None]
