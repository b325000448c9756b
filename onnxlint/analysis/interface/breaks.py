"""Pair the inputs and outputs of two versions, and find the differences that would break a caller."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from onnxlint.analysis.interface.ports import InterfacePort, ModelInterface, format_class_labels

Side = Literal["input", "output"]
_MOST_LABELS = 8  # in a message


class PortPair(NamedTuple):
    """One model input or output, as it is in the old version of the model and in the new one.

    `new` is None if it was removed, and `old` is None if it was added.
    """

    old: InterfacePort | None
    new: InterfacePort | None


class BreakingChange(NamedTuple):
    """A change to a model's inputs, outputs or class labels that would break a caller."""

    side: Side
    name: str | None  # as callers know it; None if the order is what changed
    change_phrase: str  # completes "the input `x` ..." or "the inputs ..."
    outcome: str  # what it has become, which tells this change from a later one
    states: tuple[str, str]  # before and after, as a baseline records them
    noun: str = ""  # for what is no input or output

    @property
    def description(self) -> str:
        """The change as a sentence."""
        subject = self.noun or (f"{self.side}s" if self.name is None else f"{self.side} `{self.name}`")
        return f"the {subject} {self.change_phrase}"


def pair_old_and_new_ports(old: Sequence[InterfacePort], new: Sequence[InterfacePort]) -> list[PortPair]:
    """Pair the old inputs or outputs with the new ones by name, detecting renames.

    An added one counts as a rename if it takes the place of a removed one, with the same type and a compatible shape.
    """
    by_name, old_names = {each.name: each for each in new}, {each.name for each in old}
    added = [each for each in new if each.name not in old_names]
    gone = [each for each in old if each.name not in by_name]
    # With as many added as gone, they are paired in order, and otherwise by position.
    heirs = dict(zip(gone, added, strict=True) if len(gone) == len(added) else zip(old, new, strict=False))
    renamed = {
        each: heirs[each]
        for each in gone
        if heirs.get(each) in added and _has_compatible_type_and_shape(each, heirs[each])
    }
    paired = [PortPair(each, by_name.get(each.name) or renamed.get(each)) for each in old]
    return paired + [PortPair(None, each) for each in added if each not in renamed.values()]


def _has_compatible_type_and_shape(old: InterfacePort, new: InterfacePort) -> bool:
    return old.type == new.type and not _describe_breaking_shape_change("output", old, new)


def find_breaking_changes(old: ModelInterface, new: ModelInterface) -> Iterator[BreakingChange]:
    """The changes between two interfaces that would break a caller of the old one."""
    sides: dict[Side, tuple[Sequence[InterfacePort], Sequence[InterfacePort]]] = {
        "input": (old.inputs, new.inputs),
        "output": (old.outputs, new.outputs),
    }
    for side, (before, after) in sides.items():
        paired = pair_old_and_new_ports(before, after)
        for pair in paired:
            if pair.old and pair.new:
                yield from _breaking_changes_of_port(side, pair.old, pair.new)
            elif pair.old and not (side == "input" and pair.old.name in new.weights):
                what = f"is gone; it was {pair.old.type_and_shape_text}{_describe_only_added_port(side, paired)}"
                port = f"{side} {pair.old.name}"
                yield BreakingChange(side, pair.old.name, what, "gone", (port, f"no {port}"))
            elif pair.new and side == "input" and not pair.new.has_default:
                what = f"is new and has no default; it is {pair.new.type_and_shape_text}"
                port = f"{side} {pair.new.name}"
                yield BreakingChange(side, pair.new.name, what, "required", (f"no {port}", port))
        if _does_port_order_break_callers(side, paired, after):
            was, now = _join_quoted_names(before), _join_quoted_names(after)
            states = f"{side}s {was}", f"{side}s {now}"
            yield BreakingChange(side, None, f"were in the order {was}, and are now {now}", states[1], states)
    if old.labels and new.labels and set(old.labels) != set(new.labels):
        yield _class_label_change(old, new)


def _class_label_change(old: ModelInterface, new: ModelInterface) -> BreakingChange:
    was, now = (format_class_labels(each.labels, _MOST_LABELS) for each in (old, new))
    what = f"were {was}, and are now {now}" if was != now else f"differ after the first {_MOST_LABELS}"
    states = f"labels {format_class_labels(old.labels)}", f"labels {format_class_labels(new.labels)}"
    return BreakingChange("output", None, what, states[1], states, noun="class labels")


def _breaking_changes_of_port(side: Side, old: InterfacePort, new: InterfacePort) -> Iterator[BreakingChange]:
    if old.name != new.name:
        yield BreakingChange(
            side, old.name, f"is renamed to `{new.name}`", new.name, (f"{side} {old.name}", f"{side} {new.name}")
        )
    is_retyped = old.type and new.type and new.type not in (old.type, *_other_types_safe_for_callers(side, old.type))
    if (detail := _describe_breaking_shape_change(side, old, new)) or is_retyped:
        lead = "has another type" if not detail else f"has another type, and {detail}" if is_retyped else detail
        states = f"{side} {old.name}: {old.type_and_shape_text}", f"{side} {new.name}: {new.type_and_shape_text}"
        yield BreakingChange(
            side,
            old.name,
            f"{lead}: it was {old.type_and_shape_text}, and is now {new.type_and_shape_text}",
            new.type_and_shape_text,
            states,
        )
    if old.has_default and not new.has_default:
        states = f"{side} {old.name} with a default", f"{side} {new.name} without a default"
        yield BreakingChange(side, old.name, "had a default, and now has to be given", "required", states)


def _other_types_safe_for_callers(side: Side, type_: str) -> tuple[str, ...]:
    """The types that may replace `type_` without breaking a caller.

    An input may become `optional(type_)`. An output may not change at all.
    """
    return (f"optional({type_})",) if side == "input" else ()


def _describe_breaking_shape_change(side: Side, old: InterfacePort, new: InterfacePort) -> str | None:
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


def _describe_only_added_port(side: Side, paired: Sequence[PortPair]) -> str:
    """A phrase that names the added input or output, if exactly one was added. Otherwise an empty string."""
    added = [pair.new for pair in paired if pair.new and not pair.old]
    return f", and the new {side} is `{added[0].name}`, {added[0].type_and_shape_text}" if len(added) == 1 else ""


def _does_port_order_break_callers(side: Side, paired: Sequence[PortPair], after: Sequence[InterfacePort]) -> bool:
    """Whether the inputs or outputs were reordered in a way that breaks callers who use them by position.

    A shift that only follows from another breaking change, such as a removal, does not count.
    """
    kept = [(position, pair.old, pair.new) for position, pair in enumerate(paired) if pair.old and pair.new]
    if side == "input":  # runtimes do not count those with a default
        required = [new for _, old, new in kept if not old.has_default and not new.has_default]
        return required != [each for each in after if each in required]
    has_moved = any(after[position : position + 1] != (new,) for position, _, new in kept)
    return has_moved and [new for _, _, new in kept] != list(after[: len(kept)])


def _join_quoted_names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(f"`{each.name}`" for each in parameters)
