"""Find the axes that are declared open while the graph holds the size that it was traced with."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.idioms import steering
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.judge.verdict import Pair, Policy, judge
from onnxlint.evaluate.running.opening import ReshapeSearch
from onnxlint.evaluate.running.probe import Observation, Probe, Shape
from onnxlint.evaluate.running.reshapes import COMPUTED, Targets, is_spilling, leading_to
from onnxlint.evaluate.running.resizing import OpenAxis, Resize, Stuck, resized, reversed_along, scaled
from onnxlint.ir.declarations import declared_dims
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.runtime.emulation.cuts import sources_of

_SAME = 1e-6  # a longer input may take another kernel, which rounds otherwise
# The operands that nothing is broadcast to: a stored class token or first state has to have the batch's very size.
_STATES = {"Concat": slice(None), "LSTM": slice(5, 7), "GRU": slice(5, 6), "RNN": slice(5, 6)}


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
    opened: Collection[Node] = ()  # the Reshapes that get new targets
    operands: Mapping[Use, Shape] = {}  # that give them those, with which the model has been verified at other sizes


class _OutputAxis(NamedTuple):
    """One axis of an output, in the two runs of a resize."""

    declared: int | str
    small: int
    large: int

    def is_fixed_among(self, unmoved: Collection[str]) -> bool:
        """Whether it declares a size, or the name of one of these open axes."""
        return isinstance(self.declared, int) or self.declared in unmoved


def find_baked(probe: Probe, reshapes: Targets, trials: Sequence[Resize | Stuck], axes: Sequence[OpenAxis]) -> Baked:
    """`reshapes` are those with a constant target, and `axes` all that are open."""
    search = ReshapeSearch(probe, reshapes, [each for each in trials if isinstance(each, Resize)])
    names = {axis.name for axis in axes if axis.name}
    sizes = (_of_stuck(search, each) if isinstance(each, Stuck) else _of_resize(search, each, names) for each in trials)
    found = [size for size in sizes if size]
    return Baked(found, search.targets.keys(), search.operands(search.targets))


def _of_stuck(search: ReshapeSearch, stuck: Stuck) -> BakedSize | None:
    """A size is baked if all others fail at a node that holds it, or if opening the Reshapes makes them work."""
    size = stuck.axis.size_in(stuck.base.case)
    for group, crashes in stuck.attempts:
        if any(other.size_in(stuck.base.case) != size for other in group):
            continue  # the failure may be another axis' own
        failing = [crash.node for crash in crashes]
        has_reshapes_ahead = any(node and leading_to(node.outputs, search.reshapes) for node in failing)
        opened = search.repair(group, stuck.base) if has_reshapes_ahead else None
        if opened or all(node and _holds(search, node, size) for node in failing):
            return BakedSize(stuck.axis, size, Symptom.FAILS, opened or failing[-1], is_repaired=opened is not None)
    return None


def _holds(search: ReshapeSearch, node: Node, size: int) -> bool:
    """Whether a constant of the node's makes it fail at other sizes, and not the numbers that were added."""
    facts = search.probe.typing.facts
    if not steering.shaped_by_numbers(facts).isdisjoint(node.inputs):
        return False
    if (target := search.reshapes.get(node)) is not None:
        return COMPUTED not in target or (size > 1 and size in target)
    stored = (
        value for value in node.inputs[_STATES.get(node.op, slice(0))] if not facts.constants.is_overridable(value)
    )
    return any(value.contents is not None and size in value.contents.dims for value in stored)


def _of_resize(search: ReshapeSearch, resize: Resize, names: Collection[str]) -> BakedSize | None:
    """The size is baked if it shows in the wrong axis of an output, or in none. `names` are those of the open axes."""
    probe, axis = search.probe, resize.axes[0]
    size, unmoved = axis.size_in(resize.small.case), set(names) - {each.name for each in resize.axes}
    for output in dict.fromkeys(probe.typing.program.main.exit.inputs):
        dims = _axes_of(output, resize)
        kept = _kept_size(output, resize, search.resizes)
        grown = [dim for dim in dims if dim.small != dim.large and dim.is_fixed_among(unmoved)]
        if not kept and not grown:
            continue
        small, large = probe.with_shapes(resize.small), probe.with_shapes(resize.large)
        ahead = leading_to([output], search.reshapes)
        if node := next((node for node in ahead if is_spilling(node, search.reshapes[node], small, large)), None):
            is_repaired = search.repair(resize.axes, small) is not None
            return BakedSize(axis, size, Symptom.SPILLS, node, output, is_repaired)
        # An axis of the open one's very size is that axis, declared in the wrong place. Any other has taken it in.
        if kept == size and any(dim.declared == dim.small != size for dim in grown):
            return BakedSize(axis, size, Symptom.SPILLS, ahead[-1] if ahead else output.node, output)
        if kept and _stops_reading_at(probe, resize, output, kept):
            return BakedSize(axis, kept, Symptom.IS_IGNORED, output.node, output)
    return None


def _kept_size(output: Value, resize: Resize, resizes: Sequence[Resize]) -> int | None:
    """The size of an output's axis that has the resized one's name, and follows neither that nor any other."""
    name = resize.axes[0].name
    moved = {at for each in resizes for at, dim in enumerate(_axes_of(output, each)) if dim.small != dim.large}
    dims = enumerate(_axes_of(output, resize))
    return next((dim.small for at, dim in dims if name and dim.declared == name and at not in moved), None)


def _axes_of(output: Value, resize: Resize) -> list[_OutputAxis]:
    """Empty unless the output is one tensor of its declared rank."""
    small, large = resize.small.outputs[output.name], resize.large.outputs[output.name]
    dims = declared_dims(output.scope.ports.get(output.name))
    if dims is None or len(small) != 1 or len(large) != 1 or not len(dims) == small[0].ndim == large[0].ndim:
        return []
    return list(map(_OutputAxis, dims, small[0].shape, large[0].shape))


def _stops_reading_at(probe: Probe, resize: Resize, output: Value, size: int) -> bool:
    """Whether the output is made of just the first so many positions along the axis, however many there are.

    One that pools the axis, or takes its first position, only reuses the axis' name.
    """
    base, name = resize.large, output.name
    first_input = resize.axes[0].places[0][0]
    if first_input not in {value.name for value in sources_of([output])}:
        return False

    def is_same(case: Case) -> bool:
        seen = probe.run(case)
        if not isinstance(seen, Observation):
            return False
        return not judge([Pair(base.case, base.outputs, seen.outputs)], [name], Policy(tolerance=_SAME)).failed

    def cut_to(length: int) -> Case:
        return resized(base.case, [(axis, length) for axis in resize.axes])

    longer = (scaled(base.case, resize.axes, factor) for factor in (2, 3))
    if size > resize.axes[0].size_in(base.case) or not all(map(is_same, longer)) or not is_same(cut_to(size)):
        return False
    if size > 1:
        return not is_same(cut_to(size - 1))
    return not is_same(reversed_along(base.case, resize.axes))  # the first position may happen to hold a maximum
