"""Pair the inputs and outputs of two versions, and find the differences that would break a caller."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from onnxlint.analysis.interface.ports import Interface, InterfacePort, labels_text

Side = Literal["input", "output"]
_MOST_LABELS = 8  # in a message


class Pair(NamedTuple):
    """One input or output in both versions. One that is gone has no `new`, and one that is added no `old`."""

    old: InterfacePort | None
    new: InterfacePort | None


class Break(NamedTuple):
    """A change to an input or an output that would break a caller."""

    side: Side
    name: str | None  # as callers know it; None if the order is what changed
    what: str  # completes "the input `x` ..." or "the inputs ..."
    outcome: str  # what it has become, which tells this change from a later one
    states: tuple[str, str]  # before and after, as a baseline records them
    noun: str = ""  # for what is no input or output

    @property
    def words(self) -> str:
        """The change as a sentence."""
        subject = self.noun or (f"{self.side}s" if self.name is None else f"{self.side} `{self.name}`")
        return f"the {subject} {self.what}"


def pairs(old: Sequence[InterfacePort], new: Sequence[InterfacePort]) -> list[Pair]:
    """Pair the old inputs or outputs with the new by name. One of the same form in a lost one's place is a rename."""
    by_name, old_names = {each.name: each for each in new}, {each.name for each in old}
    added = [each for each in new if each.name not in old_names]
    gone = [each for each in old if each.name not in by_name]
    # With as many added as gone, they are paired in order, and otherwise by position.
    heirs = dict(zip(gone, added, strict=True) if len(gone) == len(added) else zip(old, new, strict=False))
    renamed = {each: heirs[each] for each in gone if heirs.get(each) in added and _is_alike(each, heirs[each])}
    paired = [Pair(each, by_name.get(each.name) or renamed.get(each)) for each in old]
    return paired + [Pair(None, each) for each in added if each not in renamed.values()]


def _is_alike(old: InterfacePort, new: InterfacePort) -> bool:
    return old.type == new.type and not _shape_change("output", old, new)


def breaks(old: Interface, new: Interface) -> Iterator[Break]:
    """The changes between two interfaces that would break a caller of the old one."""
    sides: dict[Side, tuple[Sequence[InterfacePort], Sequence[InterfacePort]]] = {
        "input": (old.inputs, new.inputs),
        "output": (old.outputs, new.outputs),
    }
    for side, (before, after) in sides.items():
        paired = pairs(before, after)
        for pair in paired:
            if pair.old and pair.new:
                yield from _changes(side, pair.old, pair.new)
            elif pair.old and not (side == "input" and pair.old.name in new.weights):
                what, port = f"is gone; it was {pair.old.form}{_in_its_place(side, paired)}", f"{side} {pair.old.name}"
                yield Break(side, pair.old.name, what, "gone", (port, f"no {port}"))
            elif pair.new and side == "input" and not pair.new.has_default:
                what, port = f"is new and has no default; it is {pair.new.form}", f"{side} {pair.new.name}"
                yield Break(side, pair.new.name, what, "required", (f"no {port}", port))
        if _is_reordered(side, paired, after):
            was, now = _names(before), _names(after)
            states = f"{side}s {was}", f"{side}s {now}"
            yield Break(side, None, f"were in the order {was}, and are now {now}", states[1], states)
    if old.labels and new.labels and set(old.labels) != set(new.labels):
        yield _relabelled(old, new)


def _relabelled(old: Interface, new: Interface) -> Break:
    was, now = (labels_text(each.labels, _MOST_LABELS) for each in (old, new))
    what = f"were {was}, and are now {now}" if was != now else f"differ after the first {_MOST_LABELS}"
    states = f"labels {labels_text(old.labels)}", f"labels {labels_text(new.labels)}"
    return Break("output", None, what, states[1], states, noun="class labels")


def _changes(side: Side, old: InterfacePort, new: InterfacePort) -> Iterator[Break]:
    if old.name != new.name:
        yield Break(
            side, old.name, f"is renamed to `{new.name}`", new.name, (f"{side} {old.name}", f"{side} {new.name}")
        )
    is_retyped = old.type and new.type and new.type not in (old.type, *_widened(side, old.type))
    if (detail := _shape_change(side, old, new)) or is_retyped:
        lead = "has another type" if not detail else f"has another type, and {detail}" if is_retyped else detail
        states = f"{side} {old.name}: {old.form}", f"{side} {new.name}: {new.form}"
        yield Break(side, old.name, f"{lead}: it was {old.form}, and is now {new.form}", new.form, states)
    if old.has_default and not new.has_default:
        states = f"{side} {old.name} with a default", f"{side} {new.name} without a default"
        yield Break(side, old.name, "had a default, and now has to be given", "required", states)


def _widened(side: Side, type_: str) -> tuple[str, ...]:
    """Whether an input has only become optional, and so takes all that it did."""
    return (f"optional({type_})",) if side == "input" else ()


def _shape_change(side: Side, old: InterfacePort, new: InterfacePort) -> str | None:
    if old.shape is None or new.shape is None:
        return None
    if len(old.shape) != len(new.shape):
        return "has another rank"
    for axis, (before, after) in enumerate(zip(old.shape, new.shape, strict=True)):
        if isinstance(after, int) and isinstance(before, int) and before != after:
            return f"has another size on axis {axis}"
        if isinstance(after, int) and isinstance(before, str) and side == "input":
            return f"has its open axis {axis} fixed"
    return None


def _in_its_place(side: Side, paired: Sequence[Pair]) -> str:
    added = [pair.new for pair in paired if pair.new and not pair.old]
    return f", and the new {side} is `{added[0].name}`, {added[0].form}" if len(added) == 1 else ""


def _is_reordered(side: Side, paired: Sequence[Pair], after: Sequence[InterfacePort]) -> bool:
    """Whether the order has changed for callers that go by position, other than as the result of another break."""
    kept = [(position, pair.old, pair.new) for position, pair in enumerate(paired) if pair.old and pair.new]
    if side == "input":  # runtimes do not count those with a default
        required = [new for _, old, new in kept if not old.has_default and not new.has_default]
        return required != [each for each in after if each in required]
    has_moved = any(after[position : position + 1] != (new,) for position, _, new in kept)
    return has_moved and [new for _, _, new in kept] != list(after[: len(kept)])


def _names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(f"`{each.name}`" for each in parameters)
