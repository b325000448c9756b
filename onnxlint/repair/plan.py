"""One plan for all fixes: the type that each value will have, and the type that each input wants.

Wherever the two differ, the editor converts. So a plan is always valid; the planner's work is to move
types towards their sources until as few conversions as possible are left.
"""

import heapq
from collections.abc import Iterable

from onnxlint.analysis import rounding
from onnxlint.analysis.analysis import Analysis
from onnxlint.analysis.graph import Node, Use, Value, operand
from onnxlint.analysis.ops import TYPE_ATTRIBUTES
from onnxlint.analysis.rounding import CLAMPS, Fit
from onnxlint.analysis.ties import STATE, Tie, cast_source, ignores_type, is_converted, maker_of, reader_of, typed_uses
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, HALVES, holds
from onnxlint.rules.base import Fix


class Plan:
    def __init__(
        self, analysis: Analysis, fixes: list[Fix], protected: Iterable[Value], *, retype_outputs: bool
    ) -> None:
        """`protected` values are the evidence of problems that stay, which a repair must not erase."""
        self.program, self.facts = analysis.program, analysis.facts
        self.types: dict[Value, str] = {}
        self.sources: dict[Value, str] = {}  # the constants, Casts and attributes that change
        self.bypasses: dict[Use, Node] = {use: cast for fix in fixes for use, cast in fix.bypasses.items()}
        self.renames = [node for fix in fixes for node in fix.renames]
        faults = {fault: None for fix in fixes for fault in fix.faults}
        needs = sorted((need for fault in faults for need in fault.needs), key=lambda need: need.turn)
        self.wants: dict[Use, str] = {need.use: need.type for need in needs}
        self.relabels = {value for fault in faults for value in fault.relabels}
        left = [fault for fault in analysis.faults if fault not in faults]
        self.frozen: set[Tie | Value] = set(protected)
        for fault in left:
            self.frozen.update(fault.ties, fault.relabels)
        self._named_elsewhere = _quantization_parameters(analysis)

        for fault in faults:
            self.types |= fault.restores
            self.sources |= fault.restores
        for subject, type_ in (item for fix in fixes for item in fix.retypes.items()):
            if isinstance(subject, Tie):
                self._retype_tie(subject, type_)
            elif self.can_store(subject, type_):
                self._retype_source(subject, type_)
        self._spread({value: type_ for fix in fixes for value, type_ in fix.narrowings.items()})
        if retype_outputs:
            self._release_outputs()
        self._push_back()

    def type_of(self, value: Value) -> str | None:
        return self.types.get(value) or value.produced

    def is_pinned(self, value: Value) -> bool:
        """Whether something besides nodes relies on this constant as it is."""
        overridable = value.is_input and (not value.is_model_input or self.program.model.has_overridable_inputs)
        return overridable or value.name in self._named_elsewhere

    def can_store(self, value: Value, type_: str) -> bool:
        """Whether a constant can be stored anew in this type. If not, it gets a Cast."""
        if value.tensor is None or value in self.frozen or self.is_pinned(value):
            return False
        if tensors.is_bulk_external(value.tensor) or not self.facts.is_pliable.is_storable(value, type_):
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

    def _retype_tie(self, tie: Tie, type_: str) -> None:
        if not ignores_type(tie.uses[0]):
            self.wants |= dict.fromkeys(tie.uses, type_)
        for value in tie.outputs:
            self._retype(value, type_)

    def _spread(self, narrowings: dict[Value, str]) -> None:
        """Carry a narrow type forward from the Casts that widened it, as far as everything it meets allows."""
        order = self.program.order
        queue: list[tuple[int, int, Tie, str]] = []
        queued: set[Tie] = set()

        def follow(value: Value, type_: str) -> None:
            for use in value.uses:
                if (tie := reader_of(use)) and tie not in queued and not ignores_type(use):
                    queued.add(tie)
                    latest = max(order.get(other, 0) for other in tie.operands)
                    heapq.heappush(queue, (latest, len(queued), tie, type_))

        for value, type_ in narrowings.items():
            self._retype_source(value, type_)
            follow(value, type_)
        while queue:
            *_, tie, type_ = heapq.heappop(queue)
            if self._can_narrow(tie, type_):
                moved = [value for value in tie.outputs if self.type_of(value) != type_]
                self._retype_tie(tie, type_)
                for value in moved:
                    follow(value, type_)

    def _can_narrow(self, tie: Tie, type_: str) -> bool:
        if tie.kind == STATE or tie in self.frozen or not tie.is_open or not tie.accepts(type_):
            return False
        if not self.frozen.isdisjoint(tie.outputs):
            return False
        if tie.op == "CastLike":
            return self.facts.constants.fits(tie.node.inputs[0], type_)
        return all(self.type_of(value) == type_ or self._yields(value, type_) for value in tie.operands)

    def _yields(self, value: Value, type_: str) -> bool:
        if self.facts.is_scalar(value):
            return not self.facts.magnitudes.is_out_of_range(value, type_)
        return value.type is not None and (holds(type_, value.type) or self.facts.is_pliable(value, type_))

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
            if not type_ or type_ in (self.type_of(value), value.produced) or not self.facts.is_pliable(value, type_):
                continue
            tie = maker_of(value)
            if tie is None or cast_source(value):
                if self.can_store(value, type_) if value.given else _has_kernel(value, type_):
                    self._retype_source(value, type_)
            elif tie not in self.frozen and all(self._agreed(v, type_) == type_ for v in tie.outputs):
                self._retype_tie(tie, type_)
                for source in tie.operands:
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
        targets = [use[0].outputs[0].type or "" for use in value.uses if is_converted(use)]
        return type_ if all(t == type_ or (t in FLOATS and holds(type_, t)) for t in targets) else None


def _has_kernel(value: Value, type_: str) -> bool:
    """ONNX Runtime can run a generator in 16 bits only if its input has that type too."""
    node = value.node
    if node is None or node.op not in TYPE_ATTRIBUTES or type_ not in HALVES:
        return True
    return node.op.endswith("Like") and all(source.type == type_ for source in node.inputs)


def _quantization_parameters(analysis: Analysis) -> set[str]:
    annotations = analysis.program.model.proto.graph.quantization_annotation
    return {entry.value for annotation in annotations for entry in annotation.quant_parameter_tensor_names}
