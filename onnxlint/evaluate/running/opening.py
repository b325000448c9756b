"""Repair Reshapes that hard-code a dynamic axis: find new target shapes, and verify them at other sizes."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.judge.verdict import OutputPair, judge_output_pairs
from onnxlint.evaluate.plan.planner import lowest_finite_fraction
from onnxlint.evaluate.running.probe import Shape, ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.reshapes import (
    COMPUTED,
    COPY,
    INFER,
    Targets,
    constants_for_new_reshape_target,
    first_changed_axis,
    reshape_output_axes_for_input_axis,
)
from onnxlint.evaluate.running.resizing import DynamicAxis, RunsAtTwoSizes, case_with_scaled_axis_sizes
from onnxlint.ir.declarations import declared_dims
from onnxlint.ir.graph import Node, Use
from onnxlint.runtime.emulation.disturbances import replace_with_constant_perturbation
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)

_MOST_RUNS = 100  # of the search for one axis


class DynamicReshapeSearch:
    """Searches for Reshape targets with which the model also runs at other sizes of a dynamic axis."""

    def __init__(self, probe: ShapeRecordingRunner, reshapes: Targets, resizes: Sequence[RunsAtTwoSizes]) -> None:
        """Prepare a search among `reshapes`. A repaired model must still run at the sizes of the `resizes`."""
        self.probe, self.reshapes, self.resizes = probe, reshapes, resizes
        self.targets: Targets = {}  # the new ones, for all the axes that have been repaired
        self._names = [value.name for value in probe.typing.program.main.exit.inputs]
        self._last_run = 0

    def constants_for_target_shapes(self, targets: Targets) -> dict[Use, Shape]:
        """Map node inputs to the new constants that they must read for the Reshapes to get these target shapes."""
        changes = (
            constants_for_new_reshape_target(node, self.reshapes[node], target) for node, target in targets.items()
        )
        return {use: sizes for change in changes for use, sizes in change.items()}

    def find_and_record_reshape_targets(self, axes: Sequence[DynamicAxis], base: SuccessfulRun) -> Node | None:
        """Find and record new targets for the Reshapes that hard-code these axes.

        Returns the first Reshape that changes, or None if no targets pass verification.
        """
        base = self.probe.rerun_if_inner_shapes_missing(base)
        # The layers of a network repeat, so Reshapes with the same target and data are decided together.
        groups: dict[tuple[Shape, ...], list[Node]] = {}
        for node, target in self.reshapes.items():
            if (result := base.shapes.get(node.outputs[0])) is not None and len(result) == len(target):
                groups.setdefault((target, base.shapes[node.inputs[0]], result), []).append(node)
        self._last_run = self.probe.runs.counter.runs + _MOST_RUNS
        try:
            for targets in self._candidate_target_shapes(
                list(groups.values()), self.targets, base, case_with_scaled_axis_sizes(base.case, axes, 2)
            ):
                opened = [node for node in self.reshapes if targets.get(node) != self.targets.get(node)]
                if opened and self._do_new_shapes_work(targets, axes, base):
                    log.debug("new targets: %s", {node.display_name: targets[node] for node in opened})
                    self.targets = targets
                    return opened[0]
        except RunError as error:
            log.debug("the search for new targets stops: %s", error)
        return None

    def _candidate_target_shapes(
        self, groups: list[list[Node]], targets: Targets, base: SuccessfulRun, grown: InputCase
    ) -> Iterator[Targets]:
        """Yield each set of new Reshape target shapes that may let the enlarged inputs `grown` run.

        The search is depth first. The Reshapes in each of the `groups` get the same target.
        """
        for index, (node, *others) in enumerate(groups):
            if (data := self._reshape_input_shape(node, targets, grown)) is None:
                return
            before, result = base.shapes[node.inputs[0]], base.shapes[node.outputs[0]]
            if (axis := first_changed_axis(before, data)) is not None:
                current = targets.get(node, self.reshapes[node])
                for target in dict.fromkeys(_dynamic_target_shapes(node, current, axis, before, result)):
                    changed = dict.fromkeys((node, *others), target) if target != current else {}
                    yield from self._candidate_target_shapes(groups[index + 1 :], {**targets, **changed}, base, grown)
                return
        yield targets

    def _reshape_input_shape(self, node: Node, targets: Targets, case: InputCase) -> Shape | None:
        """Run the model with these target shapes, and return the shape of this Reshape's data input.

        None if the run fails before that, or if the search has used up its budget of runs.
        """
        if self.probe.runs.counter.runs >= self._last_run:
            log.debug("the search for new targets stops: it has had its %d runs", _MOST_RUNS)
            return None
        with self.probe.open_session(
            _overrides_replacing_operands(self.constants_for_target_shapes(targets)), [node.inputs[0]]
        ) as runner:
            seen = self.probe.run(case, runner)
        return seen.shapes[node.inputs[0]] if isinstance(seen, SuccessfulRun) else None

    def _do_new_shapes_work(self, targets: Targets, axes: Sequence[DynamicAxis], base: SuccessfulRun) -> bool:
        """Whether the model with these Reshape targets runs at other sizes, and gives the right outputs there.

        On an input of twice the size, it must match the original model run on each half. That is not required if the
        model mixes positions, as attention does.
        """
        at_other_sizes = self._runs_with_other_axes_resized(axes)
        with self.probe.open_session(
            _overrides_replacing_operands(self.constants_for_target_shapes(targets)), ()
        ) as runner:
            results = [
                self.probe.run(case_with_scaled_axis_sizes(base.case, axes, factor), runner) for factor in (1, 2, 3)
            ]
            for before in at_other_sizes:
                after = self.probe.run(before.case, runner)
                if not isinstance(after, SuccessfulRun) or not self._do_outputs_agree(before, after.outputs):
                    return False
        seen = [result for result in results if isinstance(result, SuccessfulRun)]
        if len(seen) < len(results):
            return False
        if min(lowest_finite_fraction(each.outputs) for each in seen) < lowest_finite_fraction(base.outputs):
            return False
        same, double, _ = seen
        if not self._do_outputs_agree(base, same.outputs) or not self._keeps_declared_output_sizes(axes, base, double):
            return False
        second = self.probe.run(_second_half_of_case(double.case, axes))
        if not isinstance(second, SuccessfulRun) or self._ignores_second_half_of_input(base, second, double):
            return False
        if self._do_outputs_agree(double, _concatenate_outputs(base.outputs, second.outputs, double.outputs)):
            return True
        return self._first_output_depends_on_last_input(axes, base, second, double)

    def _runs_with_other_axes_resized(self, axes: Sequence[DynamicAxis]) -> list[SuccessfulRun]:
        """Runs of the model, as repaired so far, in which axes other than `axes` are resized.

        A further repair must not change their outputs.
        """
        seen = [each for resize in self.resizes if resize.axes != axes for each in (resize.small, resize.large)]
        if not self.targets or not seen:
            return seen
        with self.probe.open_session(
            _overrides_replacing_operands(self.constants_for_target_shapes(self.targets)), ()
        ) as runner:
            return [again for each in seen if isinstance(again := self.probe.run(each.case, runner), SuccessfulRun)]

    def _ignores_second_half_of_input(self, first: SuccessfulRun, second: SuccessfulRun, double: SuccessfulRun) -> bool:
        """Whether some output ignores the second half of a doubled input.

        Such an output is equal in the runs `double` and `first` (the first half alone), but differs in `second`.
        """
        return any(
            self._do_outputs_agree(first, double.outputs, name)
            and not self._do_outputs_agree(first, second.outputs, name)
            for name in self._names
        )

    def _keeps_declared_output_sizes(
        self, axes: Sequence[DynamicAxis], base: SuccessfulRun, double: SuccessfulRun
    ) -> bool:
        """Whether the outputs keep their declared fixed sizes when the input is doubled along `axes`.

        An output axis may change if it has the resized axis' index and declares its old size, which is probably left
        over from tracing.
        """
        main = self.probe.typing.program.main
        traced = {(at, axis.size_in_case(base.case)) for axis in axes for _, at in axis.places}
        for value in main.exit.inputs:
            dims = declared_dims(main.input_output_declarations.get(value.name)) or ()
            for old, new in zip(base.outputs[value.name], double.outputs[value.name], strict=False):
                sizes = enumerate(zip(dims, old.shape, new.shape, strict=False))
                if any(dim == before != after and (at, dim) not in traced for at, (dim, before, after) in sizes):
                    return False
        return True

    def _first_output_depends_on_last_input(
        self, axes: Sequence[DynamicAxis], base: SuccessfulRun, other: SuccessfulRun, double: SuccessfulRun
    ) -> bool:
        """Whether changing the input's last position changes the output's first position, as in attention.

        If so, the output for a doubled input cannot be checked against those for its two halves.
        """
        if axes[0].size_in_case(base.case) == 1:
            return False
        if not self._do_outputs_agree(base, self._outputs_or_empty_on_failure(base.case)):  # the model is random
            return False
        feeds = {
            name: np.array(feed) if isinstance(feed, np.ndarray) else feed for name, feed in base.case.feeds.items()
        }
        for name, at in (place for axis in axes for place in axis.places):
            np.moveaxis(np.asarray(feeds[name]), at, 0)[-1] = np.moveaxis(np.asarray(other.case.feeds[name]), at, 0)[-1]
        first = partial(_outputs_at_first_position, like=base.outputs, double=double.outputs)
        changed = self._outputs_or_empty_on_failure(InputCase(feeds))
        return bool(changed) and not self._do_outputs_agree(base._replace(outputs=first(base.outputs)), first(changed))

    def _outputs_or_empty_on_failure(self, case: InputCase) -> Outputs:
        seen = self.probe.run(case)
        return seen.outputs if isinstance(seen, SuccessfulRun) else {}

    def _do_outputs_agree(self, seen: SuccessfulRun, outputs: Outputs, *names: str) -> bool:
        """Whether `outputs` match those of the run `seen`, apart from rounding.

        If any `names` are given, only those outputs are compared.
        """
        pair = OutputPair(InputCase(seen.case.feeds), seen.outputs, outputs)
        return (
            bool(outputs)
            and not judge_output_pairs([pair], names or self._names, policies.repair_policy(self.probe.typing)).failed
        )


def _dynamic_target_shapes(node: Node, target: Shape, axis: int, data: Shape, result: Shape) -> Iterator[Shape]:
    """Yield target shapes that would let a Reshape accept any size on this input axis, the likeliest first."""
    places = reshape_output_axes_for_input_axis(axis, data, result)
    if places and target[places[0]] == COMPUTED:
        yield target
        return
    # The axis may be a product, such as length * batch, of which any factor may be the one that grows.
    touched = (at for at in range(len(result)) if _do_reshape_axes_overlap(data, axis, result, at))
    for place in (place for place in dict.fromkeys((*places, *touched)) if target[place] != COMPUTED):
        is_copied = place == axis and result[place] == data[axis] and not node.int_attribute("allowzero")
        if target[place] == INFER or (is_copied and target[place] == COPY):
            yield target
        elif is_copied:
            yield (*target[:place], COPY, *target[place + 1 :])
        else:  # a target has one -1 at most, so another one becomes the size that it stands for
            fixed = [result[at] if size == INFER else size for at, size in enumerate(target)]
            yield (*fixed[:place], INFER, *fixed[place + 1 :])


def _do_reshape_axes_overlap(data: Shape, axis: int, result: Shape, at: int) -> bool:
    """Whether `axis` of a Reshape's input and axis `at` of its output overlap in the flattened element order.

    An axis of size 1 overlaps both its neighbours.
    """
    start, end = math.prod(data[:axis]), math.prod(data[: axis + 1])
    other_start, other_end = math.prod(result[:at]), math.prod(result[: at + 1])
    if 1 in (data[axis], result[at]):
        return other_start <= end and start <= other_end
    return other_start < end and start < other_end


def _overrides_replacing_operands(operands: Mapping[Use, Shape]) -> EmulationOverrides:
    return EmulationOverrides(
        disturbances={use: replace_with_constant_perturbation("int64", sizes) for use, sizes in operands.items()}
    )


def _second_half_of_case(double: InputCase, axes: Sequence[DynamicAxis]) -> InputCase:
    feeds = dict(double.feeds)
    for name, at in (place for axis in axes for place in axis.places):
        feeds[name] = np.split(np.asarray(feeds[name]), 2, at)[1]
    return InputCase(feeds)


def _concatenate_outputs(first: Outputs, second: Outputs, double: Outputs) -> Outputs:
    """Concatenate the outputs for two halves of an input, along the axis that is longer in `double`."""
    joined: Outputs = {}
    for name, arrays in first.items():
        triples = zip(arrays, second[name], double[name], strict=False)
        joined[name] = [
            one
            if (axis := first_changed_axis(one.shape, both.shape)) is None or one.shape != two.shape
            else np.concatenate([one, two], axis)
            for one, two, both in triples
        ]
    return joined


def _outputs_at_first_position(outputs: Outputs, like: Outputs, double: Outputs) -> Outputs:
    """Slice each output down to index 0 of its resized axis, if it has one.

    That is the axis whose size differs between the outputs `like` and `double`.
    """
    return {
        name: [
            array if (axis := first_changed_axis(one.shape, both.shape)) is None else np.take(array, [0], axis)
            for array, one, both in zip(arrays, like[name], double[name], strict=False)
        ]
        for name, arrays in outputs.items()
    }
