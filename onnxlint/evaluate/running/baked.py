"""Find baked sizes: axes that are declared dynamic while the graph hard-codes the size that it was traced with."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.idioms import steering
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, OutputPair, judge_output_pairs
from onnxlint.evaluate.running.opening import DynamicReshapeSearch
from onnxlint.evaluate.running.probe import Shape, ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.reshapes import COMPUTED, Targets, filter_nodes_upstream_of, reshape_grows_wrong_axis
from onnxlint.evaluate.running.resizing import (
    DynamicAxis,
    RunsAtTwoSizes,
    UnresizableAxis,
    case_with_scaled_axis_sizes,
    resize_case,
    reverse_along_axes,
)
from onnxlint.ir.declarations import declared_dims
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.runtime.emulation.cuts import with_upstream_values

_SAME = 1e-6  # a longer input may take another kernel, which rounds otherwise
# The operands that nothing is broadcast to: a stored class token or first state has to have the batch's very size.
_STATES = {"Concat": slice(None), "LSTM": slice(5, 7), "GRU": slice(5, 6), "RNN": slice(5, 6)}


class HardCodedSizeSymptom(Enum):
    """How a hard-coded axis size shows when the model is run at another size."""

    FAILS = auto()  # at any other size
    SPILLS = auto()  # into another axis of an output
    IS_IGNORED = auto()  # past the traced size, and an output that has the axis keeps its size


class HardCodedAxisSize(NamedTuple):
    """An axis that is declared dynamic, but whose size the graph hard-codes."""

    axis: DynamicAxis
    size: int  # at which the model was run
    symptom: HardCodedSizeSymptom
    node: Node | None
    output: Value | None = None  # that shows it, unless the run fails
    is_repaired: bool = False  # by the new targets


class HardCodedSizeResult(NamedTuple):
    """The hard-coded axis sizes that were found, and the new Reshape targets that repair them."""

    sizes: Sequence[HardCodedAxisSize] = ()
    opened: Collection[Node] = ()  # the Reshapes that get new targets
    operands: Mapping[Use, Shape] = {}  # that give them those, with which the model has been verified at other sizes


class _OutputAxis(NamedTuple):
    """One axis of an output: what it declares, and its size in the smaller and in the larger run."""

    declared: int | str
    small: int
    large: int

    def is_declared_unchanging(self, unmoved: Collection[str]) -> bool:
        """Whether the axis is declared with a fixed size, or named like a dynamic axis that was not resized.

        `unmoved` has the names of those axes.
        """
        return isinstance(self.declared, int) or self.declared in unmoved


def find_hard_coded_sizes(
    probe: ShapeRecordingRunner,
    reshapes: Targets,
    trials: Sequence[RunsAtTwoSizes | UnresizableAxis],
    axes: Sequence[DynamicAxis],
) -> HardCodedSizeResult:
    """Find the dynamic `axes` whose size is hard-coded, from the `trials` at other sizes, and try to repair them.

    `reshapes` are the Reshapes with a constant target.
    """
    search = DynamicReshapeSearch(probe, reshapes, [each for each in trials if isinstance(each, RunsAtTwoSizes)])
    names = {axis.name for axis in axes if axis.name}
    sizes = (
        _hard_coded_size_from_crashes(search, each)
        if isinstance(each, UnresizableAxis)
        else _hard_coded_size_from_outputs(search, each, names)
        for each in trials
    )
    found = [size for size in sizes if size]
    return HardCodedSizeResult(found, search.targets.keys(), search.constants_for_target_shapes(search.targets))


def _hard_coded_size_from_crashes(search: DynamicReshapeSearch, stuck: UnresizableAxis) -> HardCodedAxisSize | None:
    """Show that the graph hard-codes the size of an axis at whose other sizes it fails, or else return None.

    That is shown if each failing node has the size in a constant, or if making Reshape targets dynamic lets the other
    sizes run.
    """
    size = stuck.axis.size_in_case(stuck.base.case)
    for group, crashes in stuck.attempts:
        if any(other.size_in_case(stuck.base.case) != size for other in group):
            continue  # the failure may be another axis' own
        failing = [crash.node for crash in crashes]
        has_reshapes_ahead = any(node and filter_nodes_upstream_of(node.outputs, search.reshapes) for node in failing)
        opened = search.find_and_record_reshape_targets(group, stuck.base) if has_reshapes_ahead else None
        if opened or all(node and _hard_codes_size(search, node, size) for node in failing):
            return HardCodedAxisSize(
                stuck.axis, size, HardCodedSizeSymptom.FAILS, opened or failing[-1], is_repaired=opened is not None
            )
    return None


def _hard_codes_size(search: DynamicReshapeSearch, node: Node, size: int) -> bool:
    """Whether the node has a constant that ties it to the axis size `size`, such as a Reshape's target.

    False if the shape of one of its inputs depends on data, since the numbers that fill the resized inputs may then
    cause the failure.
    """
    facts = search.probe.typing.facts
    if not steering.values_with_data_dependent_shape(facts).isdisjoint(node.inputs):
        return False
    if (target := search.reshapes.get(node)) is not None:
        return COMPUTED not in target or (size > 1 and size in target)
    stored = (
        value for value in node.inputs[_STATES.get(node.op, slice(0))] if not facts.constants.is_overridable(value)
    )
    return any(value.full_stored_tensor is not None and size in value.full_stored_tensor.dims for value in stored)


def _hard_coded_size_from_outputs(
    search: DynamicReshapeSearch, resize: RunsAtTwoSizes, names: Collection[str]
) -> HardCodedAxisSize | None:
    """Detect a hard-coded axis size from the output shapes of runs at two sizes; None if there is none.

    It shows when resizing the input changes the wrong axis of an output, or leaves the matching axis unchanged. `names`
    are the names of the dynamic axes.
    """
    probe, axis = search.probe, resize.axes[0]
    size, unmoved = axis.size_in_case(resize.small.case), set(names) - {each.name for each in resize.axes}
    for output in dict.fromkeys(probe.typing.program.main.exit.inputs):
        dims = _output_axes_in_both_runs(output, resize)
        kept = _output_size_unchanged_by_resize(output, resize, search.resizes)
        grown = [dim for dim in dims if dim.small != dim.large and dim.is_declared_unchanging(unmoved)]
        if not kept and not grown:
            continue
        small = probe.rerun_if_inner_shapes_missing(resize.small)
        large = probe.rerun_if_inner_shapes_missing(resize.large)
        ahead = filter_nodes_upstream_of([output], search.reshapes)
        spilling = (node for node in ahead if reshape_grows_wrong_axis(node, search.reshapes[node], small, large))
        if node := next(spilling, None):
            is_repaired = search.find_and_record_reshape_targets(resize.axes, small) is not None
            return HardCodedAxisSize(axis, size, HardCodedSizeSymptom.SPILLS, node, output, is_repaired)
        # An axis of the open one's very size is that axis, declared in the wrong place. Any other has taken it in.
        if kept == size and any(dim.declared == dim.small != size for dim in grown):
            return HardCodedAxisSize(
                axis, size, HardCodedSizeSymptom.SPILLS, ahead[-1] if ahead else output.node, output
            )
        if kept and _ignores_input_past_size(probe, resize, output, kept):
            return HardCodedAxisSize(axis, kept, HardCodedSizeSymptom.IS_IGNORED, output.node, output)
    return None


def _output_size_unchanged_by_resize(
    output: Value, resize: RunsAtTwoSizes, resizes: Sequence[RunsAtTwoSizes]
) -> int | None:
    """The size of an output axis that has the resized input axis' name but never changed size; or None."""
    name = resize.axes[0].name
    moved = {
        at
        for each in resizes
        for at, dim in enumerate(_output_axes_in_both_runs(output, each))
        if dim.small != dim.large
    }
    dims = enumerate(_output_axes_in_both_runs(output, resize))
    return next((dim.small for at, dim in dims if name and dim.declared == name and at not in moved), None)


def _output_axes_in_both_runs(output: Value, resize: RunsAtTwoSizes) -> list[_OutputAxis]:
    """The output's axes with their sizes in both runs. Empty unless it is one tensor of its declared rank."""
    small, large = resize.small.outputs[output.name], resize.large.outputs[output.name]
    dims = declared_dims(output.scope.input_output_declarations.get(output.name))
    if dims is None or len(small) != 1 or len(large) != 1 or not len(dims) == small[0].ndim == large[0].ndim:
        return []
    return list(map(_OutputAxis, dims, small[0].shape, large[0].shape))


def _ignores_input_past_size(probe: ShapeRecordingRunner, resize: RunsAtTwoSizes, output: Value, size: int) -> bool:
    """Whether the output depends on only the first `size` positions of the resized axis, however long it is.

    That is false for an output that pools the axis or picks its first position on purpose. Such an output merely reuses
    the axis' name.
    """
    base, name = resize.large, output.name
    first_input = resize.axes[0].places[0][0]
    if first_input not in {value.name for value in with_upstream_values([output])}:
        return False

    def gives_same_output(case: InputCase) -> bool:
        seen = probe.run(case)
        if not isinstance(seen, SuccessfulRun):
            return False
        pair = OutputPair(base.case, base.outputs, seen.outputs)
        return not judge_output_pairs([pair], [name], ComparisonPolicy(tolerance=_SAME)).failed

    def case_truncated_to(length: int) -> InputCase:
        return resize_case(base.case, [(axis, length) for axis in resize.axes])

    longer = (case_with_scaled_axis_sizes(base.case, resize.axes, factor) for factor in (2, 3))
    if (
        size > resize.axes[0].size_in_case(base.case)
        or not all(map(gives_same_output, longer))
        or not gives_same_output(case_truncated_to(size))
    ):
        return False
    if size > 1:
        return not gives_same_output(case_truncated_to(size - 1))
    # The first position may happen to hold a maximum.
    return not gives_same_output(reverse_along_axes(base.case, resize.axes))
