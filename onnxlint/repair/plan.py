"""One plan for all fixes: the type that each value will have, and the type that each input wants.

Wherever the two differ, the editor converts. So a plan is always valid; the planner's work is to move
types towards their sources until as few conversions as possible are left.
"""

import heapq
from collections.abc import Iterable

from onnxlint.facts import rounding
from onnxlint.facts.rounding import CLAMPS, Fit
from onnxlint.ir.constraints import cast_source, constraint_at, constraint_of, ignores_type, is_converted, typed_uses
from onnxlint.ir.graph import STATE, Constraint, Node, Program, Use, Value, operand
from onnxlint.ir.types import Types
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES, holds
from onnxlint.ops.traits import TYPE_ATTRIBUTES
from onnxlint.rules.base import Change
from onnxlint.typecheck.checker import Typing


class Plan:
    def __init__(
        self, typing: Typing, changes: list[Change], protected: Iterable[Value], *, retype_outputs: bool
    ) -> None:
        """`protected` values are the evidence of problems that stay, which a repair must not erase."""
        self.program, self.facts, self.before = typing.program, typing.facts, typing.types
        self.types: dict[Value, str] = {}
        self.sources: dict[Value, str] = {}  # the constants, Casts and attributes that change
        self.bypasses: dict[Use, Node] = {use: cast for change in changes for use, cast in change.bypasses.items()}
        self.renames = [node for change in changes for node in change.renames]
        conflicts = {conflict: None for change in changes for conflict in change.conflicts}
        self.wants = {
            mismatch.use: mismatch.intended for mismatch in typing.mismatches if mismatch.conflict in conflicts
        }
        self.relabels = {value for conflict in conflicts for value in conflict.misdeclared}
        self.frozen: set[Constraint | Value] = set(protected)
        for conflict in typing.conflicts:
            if conflict not in conflicts:
                self.frozen.update(conflict.constraints, conflict.misdeclared)
        self._named_elsewhere = _quantization_parameters(typing.program)

        for conflict in conflicts:
            self.types |= typing.mistyped_defaults(conflict)
        self.sources |= self.types
        for subject, type_ in (item for change in changes for item in change.retypes.items()):
            if isinstance(subject, Constraint):
                self._retype_constraint(subject, type_)
            elif self.can_store(subject, type_):
                self._retype_source(subject, type_)
        self._spread({value: type_ for change in changes for value, type_ in change.narrowings.items()})
        if retype_outputs:
            self._release_outputs()
        self._push_back()

    def type_of(self, value: Value) -> str | None:
        return self.types.get(value) or self.before.actual(value)

    def is_pinned(self, value: Value) -> bool:
        """Whether something besides nodes relies on this constant as it is."""
        overridable = value.is_input and (not value.is_model_input or self.program.model.has_overridable_inputs)
        return overridable or value.name in self._named_elsewhere

    def can_store(self, value: Value, type_: str) -> bool:
        """Whether a constant can be stored anew in this type. If not, it gets a Cast."""
        if value.tensor is None or value in self.frozen or self.is_pinned(value):
            return False
        if tensors.is_bulk_external(value.tensor) or not self.facts.is_retypable.is_storable(value, type_):
            return False
        # Stored as float16, a genuine factor of 10000 would look like a converter's clamp from then on.
        known = self.facts.constants.known(value)
        numbers = known.numbers if known and type_ == "float16" else ()
        on_clamp = any(abs(rounding.cast(number, type_) or 0) in CLAMPS for number in numbers)
        return not on_clamp or all(node.op in ("Where", "Add") for node, _ in value.uses)

    def _retype(self, value: Value, type_: str) -> None:
        for use in value.uses:
            if ignores_type(use):
                self.wants[use] = type_
            elif current := self.type_of(value):
                self.wants.setdefault(use, current)
        self.types[value] = type_

    def _retype_source(self, value: Value, type_: str) -> None:
        self._retype(value, type_)
        self.sources[value] = type_

    def _retype_constraint(self, constraint: Constraint, type_: str) -> None:
        if not ignores_type(constraint.uses[0]):
            self.wants |= dict.fromkeys(constraint.uses, type_)
        for value in constraint.outputs:
            self._retype(value, type_)

    def _spread(self, narrowings: dict[Value, str]) -> None:
        """Carry a narrow type forward from the Casts that widened it, as far as everything it meets allows."""
        order = self.program.order
        queue: list[tuple[int, int, Constraint, str]] = []
        queued: set[Constraint] = set()

        def follow(value: Value, type_: str) -> None:
            for use in value.uses:
                if (constraint := constraint_at(use)) and constraint not in queued and not ignores_type(use):
                    queued.add(constraint)
                    latest = max(order.get(other, 0) for other in constraint.operands)
                    heapq.heappush(queue, (latest, len(queued), constraint, type_))

        for value, type_ in narrowings.items():
            self._retype_source(value, type_)
            follow(value, type_)
        while queue:
            *_, constraint, type_ = heapq.heappop(queue)
            if self._can_narrow(constraint, type_):
                moved = [value for value in constraint.outputs if self.type_of(value) != type_]
                self._retype_constraint(constraint, type_)
                for value in moved:
                    follow(value, type_)

    def _can_narrow(self, constraint: Constraint, type_: str) -> bool:
        if (
            constraint.kind == STATE
            or constraint in self.frozen
            or not constraint.can_change_type
            or not constraint.accepts(type_)
        ):
            return False
        if not self.frozen.isdisjoint(constraint.outputs):
            return False
        if constraint.op == "CastLike":
            return self.facts.constants.fits(constraint.node.inputs[0], type_)
        return all(self.type_of(value) == type_ or self._can_follow(value, type_) for value in constraint.operands)

    def _can_follow(self, value: Value, type_: str) -> bool:
        if self.facts.is_scalar(value):
            return not self.facts.magnitudes.is_out_of_range(value, type_)
        own = self.before.intended(value)
        return own is not None and (holds(type_, own) or self.facts.is_retypable(value, type_))

    def _release_outputs(self) -> None:
        exit_ = self.program.main.exit
        for slot, value in enumerate(exit_.inputs):
            wanted, natural = self.wants.get((exit_, slot)), self.type_of(value)
            if wanted and natural and holds(wanted, natural):
                self.wants[exit_, slot] = natural
                self.relabels.add(value)

    def _push_back(self) -> None:
        """Where every reader wants another type, have the value made in it. Readers go first."""
        order = self.program.order
        values = {order[value]: value for use in self.wants if (value := operand(use)) in order}
        queue = [-number for number in values]
        heapq.heapify(queue)
        while queue:
            value = values[-heapq.heappop(queue)]
            type_ = self._agreed(value)
            # Going back to the type in the file would undo this very plan.
            if (
                not type_
                or type_ in (self.type_of(value), self.before.actual(value))
                or not self.facts.is_retypable(value, type_)
            ):
                continue
            constraint = constraint_of(value)
            if constraint is None or cast_source(value):
                if self.can_store(value, type_) if value.stored_type else _has_kernel(self.before, value, type_):
                    self._retype_source(value, type_)
            elif constraint not in self.frozen and all(self._agreed(v, type_) == type_ for v in constraint.outputs):
                self._retype_constraint(constraint, type_)
                for source in constraint.operands:
                    if source in order and order[source] not in values:
                        values[order[source]] = source
                        heapq.heappush(queue, -order[source])

    def _agreed(self, value: Value, unread: str = "") -> str | None:
        """The one type that all of a value's readers want; `unread` if none of them cares."""
        if value in self.frozen:
            return None
        current = self.type_of(value) or ""
        wanted = {self.wants.get(use, current) for use in typed_uses(value)} or {unread}
        if len(wanted) > 1 or not (type_ := wanted.pop()):
            return None
        if holds(type_, current) or self.facts.constants.fits(value, type_, Fit.EXACT):
            return type_
        # A Cast reads any type, but must not be handed fewer digits than it passes on.
        targets = [self.before.intended(use[0].outputs[0]) or "" for use in value.uses if is_converted(use)]
        return type_ if all(t == type_ or (t in FLOATS and holds(type_, t)) for t in targets) else None


def _has_kernel(types: Types, value: Value, type_: str) -> bool:
    """ONNX Runtime can run a generator in 16 bits only if its input has that type too."""
    node = value.node
    if node is None or node.op not in TYPE_ATTRIBUTES or type_ not in HALVES:
        return True
    return node.op.endswith("Like") and all(types.intended(source) == type_ for source in node.inputs)


def _quantization_parameters(program: Program) -> set[str]:
    annotations = program.model.proto.graph.quantization_annotation
    return {entry.value for annotation in annotations for entry in annotation.quant_parameter_tensor_names}
