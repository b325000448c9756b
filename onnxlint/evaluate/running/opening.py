"""Give constant Reshapes targets that follow an open axis, and verify the model with them at sizes that it refused."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.judge.verdict import Pair, judge
from onnxlint.evaluate.plan.planner import finite_share
from onnxlint.evaluate.running.probe import Observation, Probe, Shape
from onnxlint.evaluate.running.reshapes import COMPUTED, COPY, INFER, Targets, grown_axis, new_operands, places_for
from onnxlint.evaluate.running.resizing import OpenAxis, Resize, scaled
from onnxlint.ir.declarations import declared_dims
from onnxlint.ir.graph import Node, Use
from onnxlint.runtime.emulation.disturbances import replacing_with
from onnxlint.runtime.emulation.overrides import Overrides
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)

_MOST_RUNS = 100  # of the search for one axis


class ReshapeSearch:
    def __init__(self, probe: Probe, reshapes: Targets, resizes: Sequence[Resize]) -> None:
        """The model has to go on running at the sizes of the `resizes`."""
        self.probe, self.reshapes, self.resizes = probe, reshapes, resizes
        self.targets: Targets = {}  # the new ones, for all the axes that have been repaired
        self._names = [value.name for value in probe.typing.program.main.exit.inputs]
        self._last_run = 0

    def operands(self, targets: Targets) -> dict[Use, Shape]:
        """The constants that give the Reshapes these targets."""
        changes = (new_operands(node, self.reshapes[node], target) for node, target in targets.items())
        return {use: sizes for change in changes for use, sizes in change.items()}

    def repair(self, axes: Sequence[OpenAxis], base: Observation) -> Node | None:
        """Open the Reshapes that hold these axes, and return the first. None if no verified way is found."""
        base = self.probe.with_shapes(base)
        # The layers of a network repeat, so Reshapes with the same target and data are decided together.
        groups: dict[tuple[Shape, ...], list[Node]] = {}
        for node, target in self.reshapes.items():
            if (result := base.shapes.get(node.outputs[0])) is not None and len(result) == len(target):
                groups.setdefault((target, base.shapes[node.inputs[0]], result), []).append(node)
        self._last_run = self.probe.runs.counter.runs + _MOST_RUNS
        try:
            for targets in self._candidates(list(groups.values()), self.targets, base, scaled(base.case, axes, 2)):
                opened = [node for node in self.reshapes if targets.get(node) != self.targets.get(node)]
                if opened and self._is_right(targets, axes, base):
                    log.debug("new targets: %s", {node.label: targets[node] for node in opened})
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
            if (axis := grown_axis(before, data)) is not None:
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
        with self.probe.opened(_with_operands(self.operands(targets)), [node.inputs[0]]) as runner:
            seen = self.probe.run(case, runner)
        return seen.shapes[node.inputs[0]] if isinstance(seen, Observation) else None

    def _is_right(self, targets: Targets, axes: Sequence[OpenAxis], base: Observation) -> bool:
        """Whether the model runs at other sizes, and on a longer batch gives what the original gives on each block."""
        at_other_sizes = self._at_sizes_of_other_axes(axes)
        with self.probe.opened(_with_operands(self.operands(targets)), ()) as runner:
            results = [self.probe.run(scaled(base.case, axes, factor), runner) for factor in (1, 2, 3)]
            for before in at_other_sizes:
                after = self.probe.run(before.case, runner)
                if not isinstance(after, Observation) or not self._agree(before, after.outputs):
                    return False
        seen = [result for result in results if isinstance(result, Observation)]
        if len(seen) < len(results) or min(finite_share(each.outputs) for each in seen) < finite_share(base.outputs):
            return False
        same, double, _ = seen
        if not self._agree(base, same.outputs) or not self._keeps_fixed_sizes(axes, base, double):
            return False
        second = self.probe.run(_second_block(double.case, axes))
        if not isinstance(second, Observation) or self._drops_a_block(base, second, double):
            return False
        if self._agree(double, _joined(base.outputs, second.outputs, double.outputs)):
            return True
        return self._mixes_positions(axes, base, second, double)

    def _at_sizes_of_other_axes(self, axes: Sequence[OpenAxis]) -> list[Observation]:
        """What the model, as repaired so far, gives where other axes are resized. A further repair has to keep that."""
        seen = [each for resize in self.resizes if resize.axes != axes for each in (resize.small, resize.large)]
        if not self.targets or not seen:
            return seen
        with self.probe.opened(_with_operands(self.operands(self.targets)), ()) as runner:
            return [again for each in seen if isinstance(again := self.probe.run(each.case, runner), Observation)]

    def _drops_a_block(self, first: Observation, second: Observation, double: Observation) -> bool:
        """Whether an output that tells two blocks apart is, for both at once, just that of the first."""
        return any(
            self._agree(first, double.outputs, name) and not self._agree(first, second.outputs, name)
            for name in self._names
        )

    def _keeps_fixed_sizes(self, axes: Sequence[OpenAxis], base: Observation, double: Observation) -> bool:
        """Whether the outputs keep the sizes that they declare. One may still declare the traced size in its place."""
        main = self.probe.typing.program.main
        traced = {(at, axis.size_in(base.case)) for axis in axes for _, at in axis.places}
        for value in main.exit.inputs:
            dims = declared_dims(main.ports.get(value.name)) or ()
            for old, new in zip(base.outputs[value.name], double.outputs[value.name], strict=False):
                sizes = enumerate(zip(dims, old.shape, new.shape, strict=False))
                if any(dim == before != after and (at, dim) not in traced for at, (dim, before, after) in sizes):
                    return False
        return True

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

    def _agree(self, seen: Observation, outputs: Outputs, *names: str) -> bool:
        """In the named outputs, or else in all."""
        pair = Pair(Case(seen.case.feeds), seen.outputs, outputs)
        return bool(outputs) and not judge([pair], names or self._names, policies.for_repair(self.probe.typing)).failed


def _opened(node: Node, target: Shape, axis: int, data: Shape, result: Shape) -> Iterator[Shape]:
    """The targets with which this axis of the data could grow, the likeliest first."""
    places = places_for(axis, data, result)
    if places and target[places[0]] == COMPUTED:
        yield target
        return
    # The axis may be a product, such as length * batch, of which any factor may be the one that grows.
    touched = (at for at in range(len(result)) if _may_hold_same_factor(data, axis, result, at))
    for place in (place for place in dict.fromkeys((*places, *touched)) if target[place] != COMPUTED):
        is_copied = place == axis and result[place] == data[axis] and not node.integer("allowzero")
        if target[place] == INFER or (is_copied and target[place] == COPY):
            yield target
        elif is_copied:
            yield (*target[:place], COPY, *target[place + 1 :])
        else:  # a target has one -1 at most, so another one becomes the size that it stands for
            fixed = [result[at] if size == INFER else size for at, size in enumerate(target)]
            yield (*fixed[:place], INFER, *fixed[place + 1 :])


def _may_hold_same_factor(data: Shape, axis: int, result: Shape, at: int) -> bool:
    """Whether an axis of a Reshape's data and one of its result overlap. One of size 1 overlaps both its neighbours."""
    start, end = math.prod(data[:axis]), math.prod(data[: axis + 1])
    other_start, other_end = math.prod(result[:at]), math.prod(result[: at + 1])
    if 1 in (data[axis], result[at]):
        return other_start <= end and start <= other_end
    return other_start < end and start < other_end


def _with_operands(operands: Mapping[Use, Shape]) -> Overrides:
    return Overrides(disturbances={use: replacing_with("int64", sizes) for use, sizes in operands.items()})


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
            if (axis := grown_axis(one.shape, both.shape)) is None or one.shape != two.shape
            else np.concatenate([one, two], axis)
            for one, two, both in triples
        ]
    return joined


def _first_positions(outputs: Outputs, like: Outputs, double: Outputs) -> Outputs:
    """Each array at the start of the axis that grows with the input, or whole if it has none."""
    return {
        name: [
            array if (axis := grown_axis(one.shape, both.shape)) is None else np.take(array, [0], axis)
            for array, one, both in zip(arrays, like[name], double[name], strict=False)
        ]
        for name, arrays in outputs.items()
    }
