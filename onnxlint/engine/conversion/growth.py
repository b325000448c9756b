"""The nodes that hold large numbers on inputs which no run has seen: sums, states, and raw features."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.idioms.paths import copies, producers
from onnxlint.ir.constraints import constraint_of
from onnxlint.ir.flow import carried_from, carried_to, closure
from onnxlint.ir.graph import STATE, Node, Use, Value
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.ops import traits

_LARGE = 2 ** SIGNIFICANT_BITS["float16"]  # from here on, float16 skips whole numbers
_MOST_READ = 1 << 20  # numbers of a first layer's weights; a table of raw features has few columns


def while_large(facts: Facts, starts: Iterable[Value]) -> list[Node]:
    """The nodes that make these large values, and all that computes with them until they are of ordinary size again."""
    large = closure(starts, lambda value: (later for use in value.uses for later in _still_large(facts, use)))
    readers = (node for value in large for node, _ in value.uses if node.outputs and not node.bodies)
    nodes = [*producers(large), *(node for node in readers if node.op not in traits.IGNORES_TYPE)]
    # What a large value is divided by is as large: a count, or another sum.
    divisors = (node.inputs[1] for node in nodes if node.op == "Div")
    counts = closure(
        divisors,
        lambda value: (
            value.node.inputs
            if value.node and _is_light(value.node) and facts.idioms.positions.is_position(value)
            else ()
        ),
    )
    return list(dict.fromkeys([*nodes, *producers(v for v in counts if facts.idioms.positions.is_position(v))]))


def _still_large(facts: Facts, use: Use) -> list[Value]:
    node, slot = use
    if node.bodies or node.is_exit:
        return carried_to(use)
    others = [value for value in node.inputs if value.name and value is not node.inputs[slot]]
    is_averaged = node.op == "Div" and (slot == 1 or not all(map(facts.is_constant, others)))
    is_scaled = node.op == "Mul" and any(
        value.op in ("Reciprocal", "Div") and facts.idioms.positions.is_position(value) for value in others
    )
    if is_averaged or is_scaled or node.op in traits.BOUNDS_RESULT | traits.IGNORES_TYPE or node.op == "Log":
        return []
    return [value for value in node.outputs if facts.types.actual(value) in FLOATS]


def carried_states(facts: Facts) -> Iterator[tuple[list[Node], list[Value]]]:
    """For each state of a Loop or a Scan that light nodes hand on: those nodes, and the state if they only add to it.

    Each trip rounds such a state again, and nothing but its own decay makes it forget.
    """
    for scope in facts.program.scopes:
        for state in (value for value in scope.inputs if facts.types.actual(value) == "float32"):
            if (constraint := constraint_of(state)) is None or constraint.kind != STATE:
                continue
            returned = [use.node.inputs[use.slot] for use in constraint.uses if use.node.is_exit]
            loop = set(closure([state], _light_results)).intersection(closure(returned, _light_operands))
            nodes = sorted(
                (node for node in producers(loop) if node.op not in traits.NO_ARITHMETIC), key=lambda node: node.index
            )
            if nodes:
                yield nodes, returned if all(node.op in traits.SUMS for node in nodes) else []


def _is_light(node: Node) -> bool:
    return not node.bodies and node.op not in traits.HEAVY | traits.BOUNDS_RESULT | traits.IGNORES_TYPE


def _light_results(value: Value) -> Iterator[Value]:
    for use in value.uses:
        yield from use.node.outputs if _is_light(use.node) and not use.node.is_exit else carried_to(use)


def _light_operands(value: Value) -> list[Value]:
    return value.node.inputs if value.node and _is_light(value.node) else carried_from(value)


def long_sums_of_one_sign(facts: Facts) -> Iterator[Node]:
    """The layers that add up many terms with weights of mostly one sign. A sum in 16 bits stalls on those."""
    model = facts.program.model
    for node in facts.program.with_op("MatMul", "Gemm", "Conv"):
        weights = node.inputs[1].contents if len(node.inputs) > 1 else None
        if weights is None or len(weights.dims) < 2 or not tensors.is_readable(model, weights):
            continue
        is_by_rows = node.op == "Conv" or node.integer("transB")
        terms = math.prod(weights.dims[1:]) if is_by_rows else weights.dims[-2]
        if terms > _LARGE // 2 and tensors.count(weights):
            some = arrays.first_numbers(model, weights, tensors.SMALL).astype(np.float64)
            if 2 * abs(some.sum()) > np.abs(some).sum():
                yield node


def back_to_origin(facts: Facts, constant: Value) -> list[Node]:
    """What makes the values that are added to a large constant or divided by it, back to an input or a heavy op."""
    meetings = (use for copy in copies(constant) for use in copy.uses if _tells_size(use))
    operands = (value for node, _ in meetings for value in node.inputs if value.name and not facts.is_constant(value))
    if facts.idioms.masks.reaches_scores(constant):
        return []

    def as_large(value: Value) -> list[Value]:
        sources = [source for source in _light_operands(value) if facts.types.actual(source) in FLOATS]
        factors = (
            facts.ranges.of(source).peak for source in sources if value.op == "Mul" and facts.is_constant(source)
        )
        return [] if any(factor > _LARGE for factor in factors) else sources  # such a factor is what makes it large

    values = closure(operands, as_large)
    return producers(value for value in values if value.op not in traits.BOUNDS_RESULT)


def _tells_size(use: Use) -> bool:
    """Whether a constant in this place is of the size of the data that it meets."""
    node, slot = use
    return node.op in traits.SUMS or (node.op == "Div" and slot == 1) or (node.op == "BatchNormalization" and slot > 2)


def on_raw_features(facts: Facts) -> Iterator[Node]:
    """The first steps on each float input whose constants show it to be too large for 16 bits to hold whole numbers."""
    for start in (value for value in facts.program.main.inputs if facts.types.actual(value) == "float32"):
        if start.stored_type:
            continue
        early = closure([start], lambda value: (v for v in _light_results(value) if _has_one_source(facts, v)))
        uses = [use for value in early for use in value.uses if not use.node.is_exit]
        if large := [use.node for use in uses if _implied_size(facts, use) > _LARGE]:
            ahead = closure((value for node in large for value in node.inputs), _light_operands)
            scaled = (value for node in large if node.op in traits.SUMS for value in _light_results(node.outputs[0]))
            yield from (*producers(value for value in (*ahead, *scaled) if value in early), *large)


def _has_one_source(facts: Facts, value: Value) -> bool:
    operands = [operand for operand in _light_operands(value) if operand.name and not facts.is_constant(operand)]
    return facts.types.actual(value) in FLOATS and len(set(operands)) == 1


def _implied_size(facts: Facts, use: Use) -> float:
    """How large the data at this input may be, going by what the node does to bring it to an ordinary size."""
    node, slot = use
    if node.op == "Log":
        return np.inf
    sizes = [0.0]
    for other, value in enumerate(node.inputs):
        if other == slot or (numbers := _magnitudes(facts, value)) is None or not numbers.any():
            continue
        if _tells_size(Use(node, other)):
            is_variance = node.op == "BatchNormalization" and other == 4
            sizes.append(float(numbers.max()) ** (0.5 if is_variance else 1))
        elif node.op == "Mul":
            sizes.append(1 / float(numbers[numbers > 0].min()))
        elif node.op in ("MatMul", "Gemm") and (slot, other, numbers.ndim) == (0, 1, 2):
            by_feature = numbers.max(axis=0 if node.integer("transB") else 1)
            sizes.append(1 / float(by_feature[by_feature > 0].min()))
    return max(sizes)


def _magnitudes(facts: Facts, value: Value) -> np.ndarray | None:
    model, tensor = facts.program.model, value.contents
    if tensor is None or value.stored_type not in FLOATS or facts.idioms.masks.reaches_scores(value):
        return None
    if not 0 < tensors.count(tensor) <= _MOST_READ or not tensors.is_readable(model, tensor):
        return None
    numbers = np.abs(np.concatenate(list(arrays.chunks_of(model, tensor)))).reshape(tensor.dims)
    return np.where(np.isfinite(numbers), numbers, 0)
