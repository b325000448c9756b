"""The Reshapes whose targets hold constant sizes, and where an axis of their data ends up."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.running.probe import Observation, Shape
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Program, Use, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import INTS
from onnxlint.runtime.emulation.cuts import reads, with_called, with_nested

COPY, INFER = 0, -1  # in a Reshape's target: the input's size at that place, and whatever is left
COMPUTED = -2  # stands for an entry of a target that is no constant
_KEEPS_NUMBERS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")
_MOST_PARTS = 64  # that an exporter puts one target together from

Targets = Mapping[Node, Shape]


def constant_reshapes(typing: Typing) -> dict[Node, Shape]:
    """The Reshapes whose data is computed and whose target is not, or only in part, in the order of execution."""
    nodes = (node for node in with_nested(typing.program.main.nodes) if node.op == "Reshape" and len(node.inputs) == 2)
    targets = {node: _target_of(typing, node) for node in nodes if node.inputs[0].contents is None}
    return {node: target for node, target in targets.items() if target is not None and not _is_chosen_by_size(node)}


def _target_of(typing: Typing, reshape: Node) -> Shape | None:
    """A tracer writes `x.view(len(x), x.size(1))` as a Concat, with one operand for each size."""
    target = reshape.inputs[1]
    if (whole := _constant_sizes(typing, target)) is not None or target.node is None or target.op != "Concat":
        return whole
    parts = (_constant_sizes(typing, part) for part in target.node.inputs)
    sizes = tuple(part[0] if part and len(part) == 1 else COMPUTED for part in parts)
    return sizes if any(size > 0 for size in sizes) else None


def new_operands(reshape: Node, old: Shape, new: Shape) -> dict[Use, Shape]:
    """The constants that give a Reshape another target, and where they go."""
    concat = reshape.inputs[1].node
    if concat is None or COMPUTED not in old:
        return {Use(reshape, 1): new}
    return {Use(concat, slot): (size,) for slot, size in enumerate(new) if size != old[slot]}


def _constant_sizes(typing: Typing, start: Value) -> Shape | None:
    """They may be an argument of a function, or a Concat of constants that the exporter has not folded."""
    target: list[int] = []
    pending = [start]
    for _ in range(_MOST_PARTS):
        value = pending.pop()
        if value.contents is not None and value.stored_type in INTS:
            numbers = tensors.numbers(typing.program.model, value.contents)
            if numbers is None or typing.facts.constants.is_overridable(value):
                return None
            target += map(int, numbers)
        elif value.node and value.op in ("Concat", *_KEEPS_NUMBERS):
            pending += reversed(value.node.inputs if value.op == "Concat" else value.node.inputs[:1])
        elif value.is_input and value.scope.is_function and (arguments := type_sources(value)):
            pending += arguments
        else:
            return None
        if not pending:
            return tuple(target)
    return None


def _is_chosen_by_size(node: Node) -> bool:
    """Whether the node lies in a branch that a size selects, which then rightly holds that size."""
    while owner := node.scope.owner:
        if owner.op == "If" and any(source.op in ("Shape", "Size") for source in _upstream(owner.inputs)):
            return True
        node = owner
    return False


def values_around(reshapes: Targets, program: Program) -> Iterator[Value]:
    """The data and the result of each Reshape that a run can watch, which it cannot in a subgraph."""
    for node in with_called(program.main.nodes):
        if node in reshapes:
            yield from (node.inputs[0], node.outputs[0])


def leading_to(values: Iterable[Value], nodes: Collection[Node]) -> list[Node]:
    """Those of the nodes that these values are computed by or from."""
    upstream = _upstream(values)
    return [node for node in nodes if node in upstream]


def _upstream(values: Iterable[Value]) -> set[Node]:
    """The nodes that these values come from, also in and out of subgraphs and functions."""

    def sources(value: Value) -> list[Value]:
        if value.node is None:
            return type_sources(value)
        return [*reads(value.node), *(result for body in value.node.bodies.values() for result in body.exit.inputs)]

    return {value.node for value in closure((value for value in values if value.name), sources) if value.node}


def is_spilling(node: Node, target: Shape, small: Observation, large: Observation) -> bool:
    """Whether the Reshape's -1 takes up an axis that grows, although that axis has a fixed place of its own."""
    before, after = small.shapes.get(node.inputs[0]), large.shapes.get(node.inputs[0])
    if INFER not in target or before is None or after is None or (axis := grown_axis(before, after)) is None:
        return False
    result, grown = small.shapes[node.outputs[0]], large.shapes[node.outputs[0]]
    if len(result) != len(target) or result[target.index(INFER)] == grown[target.index(INFER)]:
        return False
    places = places_for(axis, before, result)
    is_held = places[:1] == [axis] and target[axis] == before[axis]  # as the batch is in a target of [1, -1]
    is_copied = target[axis : axis + 1] == (COPY,)
    return not is_copied and (is_held or target.index(INFER) not in places)


def grown_axis(before: Shape, after: Shape) -> int | None:
    changed = [axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]
    return changed[0] if changed and len(before) == len(after) else None


def places_for(axis: int, data: Shape, result: Shape) -> list[int]:
    """The axes of a Reshape's result in which this axis of its data may begin, the likeliest first.

    There are several where sizes are 1, as a traced batch is.
    """
    start = math.prod(data[:axis])
    places = [at for at in range(len(result)) if math.prod(result[:at]) <= start <= math.prod(result[: at + 1])]
    if data[axis] > 1:
        places = [at for at in places if start < math.prod(result[: at + 1])]
    return sorted(places, key=lambda at: (math.prod(result[:at]) != start, at != axis, result[at] != data[axis]))
