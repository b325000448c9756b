"""Find the Reshapes whose target shapes hold constant sizes, and work out where an axis of their data ends up."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.running.probe import Shape, SuccessfulRun
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import INTS
from onnxlint.runtime.emulation.cuts import values_read_by, with_function_body_nodes, with_nested_nodes

COPY, INFER = 0, -1  # in a Reshape's target: the input's size at that place, and whatever is left
COMPUTED = -2  # stands for an entry of a target that is no constant
_KEEPS_NUMBERS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")
_MOST_PARTS = 64  # that an exporter puts one target together from

Targets = Mapping[Node, Shape]


def constant_reshape_targets(typing: TypeCheckResult) -> dict[Node, Shape]:
    """Map each Reshape of non-constant data to its target shape, if that is at least partly constant.

    They come in the order of execution. Reshapes in an If branch that a shape selects are left out.
    """
    nodes = (
        node for node in with_nested_nodes(typing.program.main.nodes) if node.op == "Reshape" and len(node.inputs) == 2
    )
    targets = {
        node: _constant_target_shape(typing, node) for node in nodes if node.inputs[0].full_stored_tensor is None
    }
    return {
        node: target
        for node, target in targets.items()
        if target is not None and not _is_in_size_dependent_branch(node)
    }


def _constant_target_shape(typing: TypeCheckResult, reshape: Node) -> Shape | None:
    """A Reshape's target shape, with `COMPUTED` for each entry that is not constant.

    A partly constant target is read from the Concat that builds it, as tracers write it with one operand for each size.
    None if the target is computed in another way, or that Concat has no constant size above 0.
    """
    target = reshape.inputs[1]
    if (
        (whole := _constant_integers(typing, target)) is not None
        or target.node is None
        or target.producer_op != "Concat"
    ):
        return whole
    parts = (_constant_integers(typing, part) for part in target.node.inputs)
    sizes = tuple(part[0] if part and len(part) == 1 else COMPUTED for part in parts)
    return sizes if any(size > 0 for size in sizes) else None


def constants_for_new_reshape_target(reshape: Node, old: Shape, new: Shape) -> dict[Use, Shape]:
    """Map node inputs to the constants that change a Reshape's target shape from `old` to `new`.

    The input is the Reshape's own, or those of the Concat that builds its target.
    """
    concat = reshape.inputs[1].node
    if concat is None or COMPUTED not in old:
        return {Use(reshape, 1): new}
    return {Use(concat, slot): (size,) for slot, size in enumerate(new) if size != old[slot]}


def _constant_integers(typing: TypeCheckResult, start: Value) -> Shape | None:
    """The integers that a value holds if it is constant, or else None.

    It looks through function arguments, and Concats of constants that the exporter has not folded.
    """
    target: list[int] = []
    pending = [start]
    for _ in range(_MOST_PARTS):
        value = pending.pop()
        if value.full_stored_tensor is not None and value.stored_type in INTS:
            numbers = tensors.read_small_tensor(typing.program.model, value.full_stored_tensor)
            if numbers is None or typing.facts.constants.is_overridable(value):
                return None
            target += map(int, numbers)
        elif value.node and value.producer_op in ("Concat", *_KEEPS_NUMBERS):
            pending += reversed(value.node.inputs if value.producer_op == "Concat" else value.node.inputs[:1])
        elif value.is_input and value.scope.is_function and (arguments := type_sources(value)):
            pending += arguments
        else:
            return None
        if not pending:
            return tuple(target)
    return None


def _is_in_size_dependent_branch(node: Node) -> bool:
    """Whether the node is in an If branch that a shape selects, where a hard-coded size may be right."""
    while owner := node.scope.owner:
        if owner.op == "If" and any(source.op in ("Shape", "Size") for source in _all_upstream_nodes(owner.inputs)):
            return True
        node = owner
    return False


def reshape_inputs_and_outputs(reshapes: Targets, program: Program) -> Iterator[Value]:
    """The data and the result of each Reshape, except those in subgraphs, which a run cannot watch."""
    for node in with_function_body_nodes(program.main.nodes):
        if node in reshapes:
            yield from (node.inputs[0], node.outputs[0])


def filter_nodes_upstream_of(values: Iterable[Value], nodes: Collection[Node]) -> list[Node]:
    """Those of `nodes` that produce these values or lie upstream of them."""
    upstream = _all_upstream_nodes(values)
    return [node for node in nodes if node in upstream]


def _all_upstream_nodes(values: Iterable[Value]) -> set[Node]:
    """All nodes upstream of these values, followed into and out of subgraphs and functions."""

    def direct_source_values(value: Value) -> list[Value]:
        if value.node is None:
            return type_sources(value)
        return [
            *values_read_by(value.node),
            *(result for body in value.node.bodies.values() for result in body.exit.inputs),
        ]

    return {
        value.node
        for value in reachable_from((value for value in values if value.name), direct_source_values)
        if value.node
    }


def reshape_grows_wrong_axis(node: Node, target: Shape, small: SuccessfulRun, large: SuccessfulRun) -> bool:
    """Whether growing an axis of the Reshape's input enlarges the wrong axis of its result.

    That happens if the target has a fixed size where the axis belongs, so that its -1 takes up the growth.
    """
    before, after = small.shapes.get(node.inputs[0]), large.shapes.get(node.inputs[0])
    if INFER not in target or before is None or after is None or (axis := first_changed_axis(before, after)) is None:
        return False
    result, grown = small.shapes[node.outputs[0]], large.shapes[node.outputs[0]]
    if len(result) != len(target) or result[target.index(INFER)] == grown[target.index(INFER)]:
        return False
    places = reshape_output_axes_for_input_axis(axis, before, result)
    is_held = places[:1] == [axis] and target[axis] == before[axis]  # as the batch is in a target of [1, -1]
    is_copied = target[axis : axis + 1] == (COPY,)
    return not is_copied and (is_held or target.index(INFER) not in places)


def first_changed_axis(before: Shape, after: Shape) -> int | None:
    changed = [axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]
    return changed[0] if changed and len(before) == len(after) else None


def reshape_output_axes_for_input_axis(axis: int, data: Shape, result: Shape) -> list[int]:
    """The axes of a Reshape's result that may correspond to this axis of its input, the likeliest first.

    An axis that is split corresponds to its first part. Axes of size 1, such as the batch of a traced model, make
    several answers possible.
    """
    start = math.prod(data[:axis])
    places = [at for at in range(len(result)) if math.prod(result[:at]) <= start <= math.prod(result[: at + 1])]
    if data[axis] > 1:
        places = [at for at in places if start < math.prod(result[: at + 1])]
    return sorted(places, key=lambda at: (math.prod(result[:at]) != start, at != axis, result[at] != data[axis]))
