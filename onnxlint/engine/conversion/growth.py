"""Find the nodes that may hold large numbers on inputs that were not run: sums, states and raw features."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms.paths import producer_nodes, value_and_copies
from onnxlint.ir.constraints import producing_constraint
from onnxlint.ir.flow import pass_through_inputs, pass_through_outputs, reachable_from
from onnxlint.ir.graph import STATE, Node, Use, Value
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import FLOATS, SIGNIFICANT_BITS
from onnxlint.ops import traits

_LARGE = 2 ** SIGNIFICANT_BITS["float16"]  # from here on, float16 skips whole numbers
_MOST_READ = 1 << 20  # numbers of a first layer's weights; a table of raw features has few columns


def nodes_carrying_large_values(facts: ProgramFacts, starts: Iterable[Value]) -> list[Node]:
    """The nodes that produce or read the large-valued tensors `starts`, or large values derived from them.

    The search downstream ends where numbers are of ordinary size again. The nodes that compute a count or a size by
    which a large value is divided are included too.
    """
    large = reachable_from(
        starts, lambda value: (later for use in value.uses for later in _results_that_stay_large(facts, use))
    )
    readers = (node for value in large for node, _ in value.uses if node.outputs and not node.bodies)
    nodes = [*producer_nodes(large), *(node for node in readers if node.op not in traits.IGNORES_TYPE)]
    # What a large value is divided by is as large: a count, or another sum.
    divisors = (node.inputs[1] for node in nodes if node.op == "Div")
    counts = reachable_from(
        divisors,
        lambda value: (
            value.node.inputs
            if value.node
            and _is_cheap_op_with_unbounded_result(value.node)
            and facts.idiom_finder.position_analysis.is_position_or_size(value)
            else ()
        ),
    )
    return list(
        dict.fromkeys(
            [*nodes, *producer_nodes(v for v in counts if facts.idiom_finder.position_analysis.is_position_or_size(v))]
        )
    )


def _results_that_stay_large(facts: ProgramFacts, use: Use) -> list[Value]:
    node, slot = use
    if node.bodies or node.is_scope_output_node:
        return pass_through_outputs(use)
    others = [value for value in node.inputs if value.name and value is not node.inputs[slot]]
    is_averaged = node.op == "Div" and (slot == 1 or not all(map(facts.is_constant, others)))
    is_scaled = node.op == "Mul" and any(
        value.producer_op in ("Reciprocal", "Div") and facts.idiom_finder.position_analysis.is_position_or_size(value)
        for value in others
    )
    if is_averaged or is_scaled or node.op in traits.BOUNDS_RESULT | traits.IGNORES_TYPE or node.op == "Log":
        return []
    return [value for value in node.outputs if facts.types.actual_type(value) in FLOATS]


def loop_state_updates(facts: ProgramFacts) -> Iterator[tuple[list[Node], list[Value]]]:
    """Yield (updating nodes, new values) for each float32 Loop or Scan state that only cheap ops update.

    Cheap ops are those like Add or Mul, unlike MatMul or a norm. The new values are listed only if the nodes do nothing
    but add to the state. Each iteration rounds such a state again, and old errors fade only if the state itself decays.
    """
    for scope in facts.program.scopes:
        for state in (value for value in scope.inputs if facts.types.actual_type(value) == "float32"):
            if (constraint := producing_constraint(state)) is None or constraint.kind != STATE:
                continue
            returned = [use.node.inputs[use.slot] for use in constraint.uses if use.node.is_scope_output_node]
            loop = set(reachable_from([state], _results_of_cheap_readers)).intersection(
                reachable_from(returned, _operands_of_cheap_producer)
            )
            nodes = sorted(
                (node for node in producer_nodes(loop) if node.op not in traits.NO_ARITHMETIC),
                key=lambda node: node.index,
            )
            if nodes:
                yield nodes, returned if all(node.op in traits.SUMS for node in nodes) else []


def _is_cheap_op_with_unbounded_result(node: Node) -> bool:
    return not node.bodies and node.op not in traits.HEAVY | traits.BOUNDS_RESULT | traits.IGNORES_TYPE


def _results_of_cheap_readers(value: Value) -> Iterator[Value]:
    for use in value.uses:
        yield from (
            use.node.outputs
            if _is_cheap_op_with_unbounded_result(use.node) and not use.node.is_scope_output_node
            else pass_through_outputs(use)
        )


def _operands_of_cheap_producer(value: Value) -> list[Value]:
    return (
        value.node.inputs
        if value.node and _is_cheap_op_with_unbounded_result(value.node)
        else pass_through_inputs(value)
    )


def layers_with_long_same_sign_sums(facts: ProgramFacts) -> Iterator[Node]:
    """The MatMul, Gemm and Conv nodes that add up many terms with weights of mostly one sign.

    In 16 bits such a sum stops growing, once it is so large that further terms are rounded away.
    """
    model = facts.program.model
    for node in facts.program.nodes_with_op("MatMul", "Gemm", "Conv"):
        weights = node.inputs[1].full_stored_tensor if len(node.inputs) > 1 else None
        if weights is None or len(weights.dims) < 2 or not tensors.is_readable(model, weights):
            continue
        is_by_rows = node.op == "Conv" or node.int_attribute("transB")
        terms = math.prod(weights.dims[1:]) if is_by_rows else weights.dims[-2]
        if terms > _LARGE // 2 and tensors.element_count(weights):
            some = arrays.read_first_numbers(model, weights, tensors.SMALL).astype(np.float64)
            if 2 * abs(some.sum()) > np.abs(some).sum():
                yield node


def nodes_matching_constant_magnitude(facts: ProgramFacts, constant: Value) -> list[Node]:
    """The nodes whose results probably have about the magnitude of this large constant.

    They compute the data that is added to the constant or divided by it. The search upstream stops at a model input, or
    at an expensive op such as MatMul.
    """
    meetings = (use for copy in value_and_copies(constant) for use in copy.uses if _is_addend_divisor_or_statistic(use))
    operands = (value for node, _ in meetings for value in node.inputs if value.name and not facts.is_constant(value))
    if facts.idiom_finder.mask_analysis.reaches_scores(constant):
        return []

    def equally_large_operands(value: Value) -> list[Value]:
        sources = [source for source in _operands_of_cheap_producer(value) if facts.types.actual_type(source) in FLOATS]
        factors = (
            facts.ranges.range_of(source).peak
            for source in sources
            if value.producer_op == "Mul" and facts.is_constant(source)
        )
        return [] if any(factor > _LARGE for factor in factors) else sources  # such a factor is what makes it large

    values = reachable_from(operands, equally_large_operands)
    return producer_nodes(value for value in values if value.producer_op not in traits.BOUNDS_RESULT)


def _is_addend_divisor_or_statistic(use: Use) -> bool:
    """Whether a constant at this node input would be about as large as the node's data.

    That holds for a term of a sum, for a divisor, and for a BatchNormalization's mean and variance.
    """
    node, slot = use
    return node.op in traits.SUMS or (node.op == "Div" and slot == 1) or (node.op == "BatchNormalization" and slot > 2)


def first_nodes_on_large_inputs(facts: ProgramFacts) -> Iterator[Node]:
    """Yield the first nodes after each float32 model input that seems to hold large, unscaled numbers.

    Large means beyond 2,048, where float16 skips whole numbers. The magnitude is estimated from the constants with
    which these nodes scale or shift the input.
    """
    for start in (value for value in facts.program.main.inputs if facts.types.actual_type(value) == "float32"):
        if start.stored_type:
            continue
        early = reachable_from(
            [start], lambda value: (v for v in _results_of_cheap_readers(value) if _has_one_variable_operand(facts, v))
        )
        uses = [use for value in early for use in value.uses if not use.node.is_scope_output_node]
        if large := [use.node for use in uses if _implied_data_magnitude(facts, use) > _LARGE]:
            ahead = reachable_from((value for node in large for value in node.inputs), _operands_of_cheap_producer)
            scaled = (
                value
                for node in large
                if node.op in traits.SUMS
                for value in _results_of_cheap_readers(node.outputs[0])
            )
            yield from (*producer_nodes(value for value in (*ahead, *scaled) if value in early), *large)


def _has_one_variable_operand(facts: ProgramFacts, value: Value) -> bool:
    operands = [
        operand for operand in _operands_of_cheap_producer(value) if operand.name and not facts.is_constant(operand)
    ]
    return facts.types.actual_type(value) in FLOATS and len(set(operands)) == 1


def _implied_data_magnitude(facts: ProgramFacts, use: Use) -> float:
    """Estimate the magnitude of the data at a node input, from the constants that scale or shift it.

    The node is assumed to bring the data to an ordinary size. The estimate is infinite for a Log, and 0 without a clue.
    """
    node, slot = use
    if node.op == "Log":
        return np.inf
    sizes = [0.0]
    for other, value in enumerate(node.inputs):
        if other == slot or (numbers := _absolute_values_of_constant(facts, value)) is None or not numbers.any():
            continue
        if _is_addend_divisor_or_statistic(Use(node, other)):
            is_variance = node.op == "BatchNormalization" and other == 4
            sizes.append(float(numbers.max()) ** (0.5 if is_variance else 1))
        elif node.op == "Mul":
            sizes.append(1 / float(numbers[numbers > 0].min()))
        elif node.op in ("MatMul", "Gemm") and (slot, other, numbers.ndim) == (0, 1, 2):
            by_feature = numbers.max(axis=0 if node.int_attribute("transB") else 1)
            sizes.append(1 / float(by_feature[by_feature > 0].min()))
    return max(sizes)


def _absolute_values_of_constant(facts: ProgramFacts, value: Value) -> np.ndarray | None:
    model, tensor = facts.program.model, value.full_stored_tensor
    if tensor is None or value.stored_type not in FLOATS or facts.idiom_finder.mask_analysis.reaches_scores(value):
        return None
    if not 0 < tensors.element_count(tensor) <= _MOST_READ or not tensors.is_readable(model, tensor):
        return None
    numbers = np.abs(np.concatenate(list(arrays.read_array_chunks(model, tensor)))).reshape(tensor.dims)
    return np.where(np.isfinite(numbers), numbers, 0)
