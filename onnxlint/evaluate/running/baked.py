"""Find the axes that are declared open while the graph holds the size that it was traced with."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.evaluate.judge.verdict import Pair, Policy, judge
from onnxlint.evaluate.running.probe import Observation, Probe, Shape
from onnxlint.evaluate.running.reshapes import ReshapeSearch, is_spilling, leading_to
from onnxlint.evaluate.running.resizing import OpenAxis, Resize, Stuck, scaled
from onnxlint.ir.graph import Node, Value
from onnxlint.runtime.emulation.cuts import sources_of
from onnxlint.runtime.inputs.ports import declared_dims

_SAME = 1e-6  # a longer input may take another kernel, which rounds otherwise


class Symptom(Enum):
    FAILS = auto()  # at any other size
    SPILLS = auto()  # into another axis of an output
    IS_IGNORED = auto()  # past the traced size, and an output that has the axis keeps its size


class BakedSize(NamedTuple):
    axis: OpenAxis
    size: int  # at which the model was run
    symptom: Symptom
    node: Node | None
    output: Value | None = None  # that shows it, unless the run fails
    is_repaired: bool = False  # by the new targets


class Baked(NamedTuple):
    sizes: Sequence[BakedSize] = ()
    targets: Mapping[Node, Shape] = {}  # for the Reshapes, with which the model has been verified at other sizes


def find_baked(probe: Probe, reshapes: Mapping[Node, Shape], results: Sequence[Resize | Stuck]) -> Baked:
    """`reshapes` are those with a constant target."""
    search, sizes = ReshapeSearch(probe, reshapes), []
    for result in results:
        found = _of_stuck(search, result) if isinstance(result, Stuck) else _of_resized(probe, search, result)
        sizes += [found] if found else []
    return Baked(sizes, search.targets)


def _of_stuck(search: ReshapeSearch, stuck: Stuck) -> BakedSize | None:
    """The size is baked if every other one fails at a constant Reshape, or if opening the Reshapes makes them work."""
    size = stuck.axis.size_in(stuck.base.case)
    for group, crashes in stuck.attempts:
        if any(other.size_in(stuck.base.case) != size for other in group):
            continue  # the failure may be another axis' own
        failing = [crash.node for crash in crashes]
        has_reshapes_ahead = any(node and leading_to(node.outputs, search.reshapes) for node in failing)
        opened = search.repair(group, stuck.base) if has_reshapes_ahead else None
        if opened or all(node in search.reshapes for node in failing):
            return BakedSize(stuck.axis, size, Symptom.FAILS, opened or failing[-1], is_repaired=opened is not None)
    return None


def _of_resized(probe: Probe, search: ReshapeSearch, resize: Resize) -> BakedSize | None:
    axis = resize.axes[0]
    size = axis.size_in(resize.small.case)
    for output, keeps_size in _suspect_outputs(probe, resize):
        small, large = probe.with_shapes(resize.small), probe.with_shapes(resize.large)
        ahead = leading_to([output], search.reshapes)
        if node := next((node for node in ahead if is_spilling(node, search.reshapes[node], small, large)), None):
            is_repaired = search.repair(resize.axes, small) is not None
            return BakedSize(axis, size, Symptom.SPILLS, node, output, is_repaired)
        if keeps_size and _ignores_what_is_added(probe, resize, output):
            return BakedSize(axis, size, Symptom.IS_IGNORED, output.node, output)
    return None


def _suspect_outputs(probe: Probe, resize: Resize) -> Iterator[tuple[Value, bool]]:
    """Each output that does not follow the axis as it declares, and whether it names that axis and keeps its size."""
    main, moved = probe.typing.program.main, {axis.name for axis in resize.axes}
    input_axes = {dim for value in main.inputs for dim in declared_dims(value.declaration) or () if dim}
    for output in dict.fromkeys(main.exit.inputs):
        small, large = resize.small.outputs[output.name], resize.large.outputs[output.name]
        dims = declared_dims(main.ports.get(output.name))
        if dims is None or len(small) != 1 or len(large) != 1 or not len(dims) == small[0].ndim == large[0].ndim:
            continue
        sizes = list(zip(dims, small[0].shape, large[0].shape, strict=True))
        keeps_size = any(dim and dim == resize.axes[0].name and old == new for dim, old, new in sizes)
        changed = [dim for dim, old, new in sizes if old != new]
        if keeps_size or any(isinstance(dim, int) or dim in input_axes - moved for dim in changed):
            yield output, keeps_size


def _ignores_what_is_added(probe: Probe, resize: Resize, output: Value) -> bool:
    """Whether an output that reads the axis is the same, number for number, however much is added along it."""
    base, name = resize.large, output.name
    first_input = resize.axes[0].places[0][0]
    if first_input not in {value.name for value in sources_of([output])}:
        return False
    longer = [probe.run(scaled(base.case, resize.axes, factor)) for factor in (2, 3)]
    return all(
        isinstance(each, Observation)
        and not judge([Pair(base.case, base.outputs, each.outputs)], [name], Policy(tolerance=_SAME)).failed
        for each in longer
    )
