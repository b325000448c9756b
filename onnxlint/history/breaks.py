"""Pair the inputs and outputs of two versions, and find the differences that would break a caller."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from onnxlint.history.interface import Interface, InterfacePort

Side = Literal["input", "output"]


class Pair(NamedTuple):
    """One input or output in both versions. One that is gone has no `new`, and one that is added no `old`."""

    old: InterfacePort | None
    new: InterfacePort | None


class Break(NamedTuple):
    side: Side
    name: str | None  # as callers know it; None if the order is what changed
    what: str  # completes "the input `x` ..." or "the inputs ..."
    outcome: str  # what it has become, which tells this change from a later one


def pairs(old: Sequence[InterfacePort], new: Sequence[InterfacePort]) -> list[Pair]:
    """By name. One that is gone counts as renamed if an added one of the same form takes its place."""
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
                yield Break(
                    side, pair.old.name, f"is gone; it was {pair.old.form}{_in_its_place(side, paired)}", "gone"
                )
            elif pair.new and side == "input" and not pair.new.has_default:
                yield Break(side, pair.new.name, f"is new and has no default; it is {pair.new.form}", "required")
        if _is_reordered(side, paired, after):
            order = _names(after)
            yield Break(side, None, f"were in the order {_names(before)}, and are now {order}", f"{side}s {order}")


def _changes(side: Side, old: InterfacePort, new: InterfacePort) -> Iterator[Break]:
    if old.name != new.name:
        yield Break(side, old.name, f"is renamed to `{new.name}`", new.name)
    is_retyped = old.type and new.type and new.type not in (old.type, *_widened(side, old.type))
    if (detail := _shape_change(side, old, new)) or is_retyped:
        lead = "has another type" if not detail else f"has another type, and {detail}" if is_retyped else detail
        yield Break(side, old.name, f"{lead}: it was {old.form}, and is now {new.form}", new.form)
    if old.has_default and not new.has_default:
        yield Break(side, old.name, "had a default, and now has to be given", "required")


def _widened(side: Side, type_: str) -> tuple[str, ...]:
    """An optional input takes all that the plain one did."""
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
    """For callers that go by position. A shift that only follows from another break is none of its own."""
    kept = [(position, pair.old, pair.new) for position, pair in enumerate(paired) if pair.old and pair.new]
    if side == "input":  # runtimes do not count those with a default
        required = [new for _, old, new in kept if not old.has_default and not new.has_default]
        return required != [each for each in after if each in required]
    has_moved = any(after[position : position + 1] != (new,) for position, _, new in kept)
    return has_moved and [new for _, _, new in kept] != list(after[: len(kept)])


def _names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(f"`{each.name}`" for each in parameters)
