"""Give constant Reshapes targets that follow an open axis, and verify the model with them at sizes that it refused."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.judge.verdict import Pair, judge
from onnxlint.evaluate.plan.planner import finite_share
from onnxlint.evaluate.running.probe import Observation, Probe, Shape
from onnxlint.evaluate.running.resizing import OpenAxis, scaled
from onnxlint.ir.flow import before_identities
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model import tensors
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Builder
from onnxlint.runtime.emulation.cuts import sources_of
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import RunError
from onnxlint.typecheck.checker import Typing

log = logging.getLogger(__name__)

COPY, INFER = 0, -1  # in a Reshape's target: the input's size at that place, and whatever is left
_MOST_RUNS = 100  # of the search for one axis

Targets = Mapping[Node, Shape]


def constant_reshapes(typing: Typing) -> dict[Node, Shape]:
    """The Reshapes of the main graph whose data is computed and whose target is not, in the order of execution."""
    targets = {}
    for node in (node for node in typing.program.main.nodes if node.op == "Reshape" and len(node.inputs) == 2):
        data, target = node.inputs[0], before_identities(node.inputs[1])
        is_constant = target.contents is not None and not typing.facts.constants.is_overridable(target)
        if is_constant and data.contents is None and target.tensor is not None:
            targets[node] = tuple(map(int, tensors.numbers(typing.program.model, target.tensor) or ()))
    return targets


def leading_to(values: Iterable[Value], nodes: Collection[Node]) -> list[Node]:
    """Those of the nodes that these values are computed by or from."""
    upstream = {value.node for value in sources_of(value for value in values if value.name)}
    return [node for node in nodes if node in upstream]


def is_spilling(node: Node, target: Shape, small: Observation, large: Observation) -> bool:
    """Whether the Reshape's -1 takes up an axis that grows, although that axis has a fixed place of its own."""
    before, after = small.shapes.get(node.inputs[0]), large.shapes.get(node.inputs[0])
    if INFER not in target or before is None or after is None or (axis := _grown_axis(before, after)) is None:
        return False
    result = small.shapes[node.outputs[0]]
    places = _places_for(axis, before, result)
    is_held = places[:1] == [axis] and target[axis] == before[axis]  # as the batch is in a target of [1, -1]
    is_copied = target[axis : axis + 1] == (COPY,)
    return not is_copied and (is_held or target.index(INFER) not in places)


def _grown_axis(before: Shape, after: Shape) -> int | None:
    changed = [axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]
    return changed[0] if changed and len(before) == len(after) else None


def _places_for(axis: int, data: Shape, result: Shape) -> list[int]:
    """The axes of a Reshape's result in which this axis of its data may begin, the likeliest first.

    There are several where sizes are 1, as a traced batch is.
    """
    start = math.prod(data[:axis])
    places = [at for at in range(len(result)) if math.prod(result[:at]) <= start <= math.prod(result[: at + 1])]
    if data[axis] > 1:
        places = [at for at in places if start < math.prod(result[: at + 1])]
    return sorted(places, key=lambda at: (math.prod(result[:at]) != start, at != axis, result[at] != data[axis]))


class ReshapeSearch:
    def __init__(self, probe: Probe, reshapes: Targets) -> None:
        self.probe, self.reshapes = probe, reshapes
        self.targets: Targets = {}  # the new ones, for all the axes that have been repaired
        self._last_run = 0

    def repair(self, axes: Sequence[OpenAxis], base: Observation) -> Node | None:
        """Open the Reshapes that hold these axes, and return the first. None if no verified way is found."""
        base = self.probe.with_shapes(base)
        # The layers of a network repeat, so Reshapes with the same target and data are decided together.
        groups: dict[tuple[Shape, Shape], list[Node]] = {}
        for node in (node for node in self.reshapes if node.inputs[0] in base.shapes):
            groups.setdefault((self.reshapes[node], base.shapes[node.inputs[0]]), []).append(node)
        self._last_run = self.probe.runs.counter.runs + _MOST_RUNS
        try:
            for targets in self._candidates(list(groups.values()), self.targets, base, scaled(base.case, axes, 2)):
                opened = [node for node in self.reshapes if targets.get(node) != self.targets.get(node)]
                if opened and self._is_right(targets, axes, base):
                    self.targets = targets
                    return opened[0]
        except RunError as error:
            log.debug("the search for new targets stops: %s", error)
        return None

    def _candidates(
        self, groups: list[list[Node]], targets: Targets, base: Observation, grown: Case
    ) -> Iterator[Targets]:
        """Each way to let the grown case through these groups, depth first."""
        for index, (node, *others) in enumerate(groups):
            if (data := self._data_shape(node, targets, grown)) is None:
                return
            before, result = base.shapes[node.inputs[0]], base.shapes[node.outputs[0]]
            if (axis := _grown_axis(before, data)) is not None:
                current = targets.get(node, self.reshapes[node])
                for target in dict.fromkeys(_opened(node, current, axis, before, result)):
                    changed = dict.fromkeys((node, *others), target) if target != current else {}
                    yield from self._candidates(groups[index + 1 :], {**targets, **changed}, base, grown)
                return
        yield targets

    def _data_shape(self, node: Node, targets: Targets, case: Case) -> Shape | None:
        """The shape that arrives at a Reshape. None if the run fails before it, or if the search has had its runs."""
        if self.probe.runs.counter.runs >= self._last_run:
            log.debug("the search for new targets stops: it has had its %d runs", _MOST_RUNS)
            return None
        with self.probe.opened(_with_targets(targets), [node.inputs[0]]) as runner:
            seen = self.probe.run(case, runner)
        return seen.shapes[node.inputs[0]] if isinstance(seen, Observation) else None

    def _is_right(self, targets: Targets, axes: Sequence[OpenAxis], base: Observation) -> bool:
        """Whether the model runs at other sizes, and on a longer batch gives what the original gives on each block."""
        with self.probe.opened(_with_targets(targets), ()) as runner:
            results = [self.probe.run(scaled(base.case, axes, factor), runner) for factor in (1, 2, 3)]
        seen = [result for result in results if isinstance(result, Observation)]
        if len(seen) < len(results) or min(finite_share(each.outputs) for each in seen) < finite_share(base.outputs):
            return False
        same, double, _ = seen
        if not self._agree(base, same.outputs):
            return False
        second = self.probe.run(_second_block(double.case, axes))
        if not isinstance(second, Observation):
            return False
        if self._agree(double, _joined(base.outputs, second.outputs, double.outputs)):
            return True
        return self._mixes_positions(axes, base, second, double)

    def _mixes_positions(
        self, axes: Sequence[OpenAxis], base: Observation, other: Observation, double: Observation
    ) -> bool:
        """Whether the first position depends on the last, as in attention, so that blocks would differ."""
        if axes[0].size_in(base.case) == 1 or not self._agree(base, self._outputs_on(base.case)):  # or it is random
            return False
        feeds = {
            name: np.array(feed) if isinstance(feed, np.ndarray) else feed for name, feed in base.case.feeds.items()
        }
        for name, at in (place for axis in axes for place in axis.places):
            np.moveaxis(np.asarray(feeds[name]), at, 0)[-1] = np.moveaxis(np.asarray(other.case.feeds[name]), at, 0)[-1]
        first = partial(_first_positions, like=base.outputs, double=double.outputs)
        changed = self._outputs_on(Case(feeds))
        return bool(changed) and not self._agree(base._replace(outputs=first(base.outputs)), first(changed))

    def _outputs_on(self, case: Case) -> Outputs:
        seen = self.probe.run(case)
        return seen.outputs if isinstance(seen, Observation) else {}

    def _agree(self, seen: Observation, outputs: Outputs) -> bool:
        names = [value.name for value in self.probe.typing.program.main.exit.inputs]
        pair = Pair(Case(seen.case.feeds), seen.outputs, outputs)
        return bool(outputs) and not judge([pair], names, policies.for_repair(self.probe.typing)).failed


def _opened(node: Node, target: Shape, axis: int, data: Shape, result: Shape) -> Iterator[Shape]:
    """The targets with which this axis of the data could grow, the likeliest first."""
    for place in _places_for(axis, data, result):
        is_copied = place == axis and result[place] == data[axis] and not node.integer("allowzero")
        if target[place] == INFER or (is_copied and target[place] == COPY):
            yield target
        elif is_copied or INFER not in target:
            yield (*target[:place], COPY if is_copied else INFER, *target[place + 1 :])


def _with_targets(targets: Targets) -> Overrides:
    def constant(target: Shape, builder: Builder, graph: GraphProto, old: str) -> str:
        return builder.constant(graph, "int64", list(target))

    return Overrides(disturbances={Use(node, 1): partial(constant, target) for node, target in targets.items()})


def _second_block(double: Case, axes: Sequence[OpenAxis]) -> Case:
    feeds = dict(double.feeds)
    for name, at in (place for axis in axes for place in axis.places):
        feeds[name] = np.split(np.asarray(feeds[name]), 2, at)[1]
    return Case(feeds)


def _joined(first: Outputs, second: Outputs, double: Outputs) -> Outputs:
    """The outputs for two blocks, end to end along the axis that has grown in those for both at once."""
    joined: Outputs = {}
    for name, arrays in first.items():
        triples = zip(arrays, second[name], double[name], strict=False)
        joined[name] = [
            one
            if (axis := _grown_axis(one.shape, both.shape)) is None or one.shape != two.shape
            else np.concatenate([one, two], axis)
            for one, two, both in triples
        ]
    return joined


def _first_positions(outputs: Outputs, like: Outputs, double: Outputs) -> Outputs:
    """Each array at the start of the axis that grows with the input, or whole if it has none."""
    return {
        name: [
            array if (axis := _grown_axis(one.shape, both.shape)) is None else np.take(array, [0], axis)
            for array, one, both in zip(arrays, like[name], double[name], strict=False)
        ]
        for name, arrays in outputs.items()
    }
