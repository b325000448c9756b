"""Record each disagreement of types under the conflict that causes it, and mark the values that it affects."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.typecheck import conversions
from onnxlint.analysis.typecheck.conflicts import Conflict, FirstPass, Kind, Mismatch, Resolution, Site, Taint
from onnxlint.analysis.typecheck.origins import Origins
from onnxlint.ir.constraints import constraint_of, type_sources, typed_uses
from onnxlint.ir.graph import OPERATOR, Constraint, Node, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, element
from onnxlint.ops import results, traits
from onnxlint.ops.signatures import TypeList

if TYPE_CHECKING:
    from onnxlint.analysis.typecheck.intent.resolver import Resolver


class Outcome(NamedTuple):
    """The type that checking goes on with after a constraint, and a taint if its operands clashed."""

    resolution: Resolution
    taint: Taint | None = None  # None if nothing was wrong


class Recorder:
    """Collects the conflicts, mismatches and taints of one pass of the type checker."""

    def __init__(self, facts: Facts, draft: FirstPass | None) -> None:
        self.facts, self.types, self.draft = facts, facts.types, draft
        self.conflicts: dict[Value, Conflict] = {}
        self.mismatches: list[Mismatch] = []
        self.taints: dict[Value, Taint] = {}
        self.origin = Origins(facts)
        self._integers_among_floats: dict[Value, Conflict] = {}
        self._at_node: dict[Node, Conflict] = {}
        self._read_as_wider: dict[Value, Conflict] = {}  # by a node whose result is declared so

    @cached_property
    def resolver(self) -> "Resolver":
        from onnxlint.analysis.typecheck.intent.resolver import Resolver  # a clean check does without it

        return Resolver(self.facts, self.taints, self.draft)

    def conflict(self, origin: Value, site: Site) -> Conflict:
        """The conflict that begins at `origin`, which is created if it is new, with this site added to it."""
        conflict = self.conflicts.setdefault(origin, Conflict(origin, site))
        if site.kind < conflict.site.kind:
            conflict.site, conflict.target = site, None
        conflict.types.update(element(type_) for type_ in (site.found, site.against) if type_)
        if site.node:
            self._at_node.setdefault(site.node, conflict)
        if site.kind == Kind.STALE and site.found in HALVES and site.against == "float32":
            self._read_as_wider |= dict.fromkeys(type_sources(origin), conflict)
        return conflict

    def cause(self, values: Iterable[Value], types: Iterable[str]) -> Conflict | None:
        """The earlier conflict that explains why these values clash in these types, if there is one."""
        elements = set(map(element, types))
        taints = (taint for taint in map(self.taints.get, values) if taint and taint.explains_clashes)
        return next((taint.conflict for taint in taints if elements <= taint.conflict.types), None)

    def dropped_cast(self, node: Node | None, values: Iterable[Value], types: Iterable[str]) -> Conflict | None:
        """The earlier conflict between 16 bits and float32 that the same missing Cast explains.

        That is one in the same spelled-out norm or Gelu, or at another node that takes one of the values as float32.
        """
        pair = set(types)
        if not self.draft or not self.conflicts or len(pair) != 2 or "float32" not in pair or not pair & HALVES:
            return None
        group = self.draft.facts.idioms.fusable_group_of(node) if node else []
        earlier = (*map(self._read_as_wider.get, values), *map(self._at_node.get, group))
        return next((conflict for conflict in earlier if conflict and conflict.types == pair), None)

    def mismatch(self, conflict: Conflict, use: Use, intended: str) -> None:
        """Record that this input should arrive in the intended type, and does not."""
        self._add(Mismatch(conflict, use, self.types.intended(operand(use)) or intended, intended))

    def overrule(self, conflict: Conflict, value: Value, intended: str, *, is_round_trip: bool = False) -> None:
        """Go on as if `value` had the intended type, and record a mismatch at each of its readers."""
        found = self.types.actual(value) or intended
        self.types.overrule(value, intended)
        for use in typed_uses(value):
            self._add(Mismatch(conflict, use, found, intended, is_round_trip))

    def _add(self, mismatch: Mismatch) -> None:
        conflict = mismatch.conflict
        self.mismatches.append(mismatch)
        conflict.types.add(element(mismatch.intended))
        if not mismatch.is_round_trip or not {mismatch.found, mismatch.intended} <= NUMBERS:
            conflict.obstacle = conflict.obstacle or conversions.obstacle(self.facts, mismatch)
            conflict.guess = conflict.guess or conversions.guess(self.facts, mismatch)

    def settle(self, constraint: Constraint, uses: list[Use] | None = None) -> Outcome | None:
        """Choose one type for a constraint, and record the mismatches at `uses`, or at all its inputs.

        None if no operand's type is known.
        """
        type_of = self.types.intended
        types = list({type_: None for type_ in map(type_of, constraint.operands) if type_})
        if len(types) < 2 and all(map(constraint.accepts, types)):
            return Outcome(Resolution(types[0])) if types else None
        resolution = self.resolver.resolve(constraint)
        cause = self.cause(filter(type_of, constraint.operands), types)
        cause = cause or self.dropped_cast(constraint.node, constraint.operands, types)
        origin_use = next((use for use in constraint.uses if operand(use) is resolution.origin), None)
        conflicts: dict[Conflict, None] = {}
        for use in constraint.uses:
            found = type_of(operand(use))
            if found and (found != resolution.type or not constraint.accepts(found)):
                origin = self.origin(resolution.origin or operand(use))
                conflict = cause or self._same_integer_conflict(operand(use), resolution)
                conflict = conflict or self.conflict(origin, self._site(constraint, use, origin_use, types, resolution))
                if found in INTS and resolution.type in FLOATS and not self.facts.constants.known(operand(use)):
                    self._integers_among_floats.setdefault(self.origin.integer_root(operand(use)), conflict)
                conflicts[conflict] = None
                if not resolution.obstacle and (uses is None or use in uses):
                    self.mismatch(conflict, use, resolution.type)
        for conflict in conflicts:
            conflict.constraints.append(constraint)
            conflict.types.update(map(element, types))
            conflict.target = conflict.target or resolution.type
            conflict.guess = resolution.guess or conflict.guess
            conflict.obstacle = resolution.obstacle or conflict.obstacle
        surprises = self.resolver.surprises_readers(constraint, resolution)
        return Outcome(resolution, Taint(next(iter(conflicts)), explains_clashes=surprises))

    def _same_integer_conflict(self, value: Value, resolution: Resolution) -> Conflict | None:
        """The earlier conflict in which the same integer tensor met floats. One missing Cast explains both."""
        if self.types.intended(value) not in INTS or resolution.type not in FLOATS:
            return None
        return self._integers_among_floats.get(self.origin.integer_root(value))

    def _site(
        self, constraint: Constraint, use: Use, origin_use: Use | None, types: list[str], resolution: Resolution
    ) -> Site:
        if constraint.accepts(self.types.intended(operand(use)) or ""):
            kind = Kind.MIXED if constraint.kind == OPERATOR else Kind.BRANCH
            use = origin_use or use
        else:
            kind = Kind.UNSUPPORTED
        found = self.types.intended(operand(use)) or ""
        others = [type_ for type_ in types if type_ != found]
        against = resolution.type if resolution.type in others else next(iter(others), None)
        return Site(kind, constraint.node, operand(use), found, against, slot=use.slot)


def mark_outputs_after_clash(
    recorder: Recorder, node: Node, types: TypeList, clashes: dict[Constraint | None, Outcome]
) -> None:
    """Mark the node's outputs whose types depend on a clash, at this node or upstream."""
    if not clashes and recorder.taints.keys().isdisjoint(node.inputs):
        return
    for value, type_ in zip(node.outputs, types, strict=True):
        if constraint := constraint_of(value):
            inherit_taint(recorder, value, constraint.operands, clashes.get(constraint))
        elif type_ and element(type_) in FLOATS and node.op not in traits.CASTS:
            # A result that is fixed or wrapped, such as DequantizeLinear's, still goes with its operands.
            clash = next((clash for clash in clashes.values() if clash.resolution.type == element(type_)), None)
            if clash or results.reads_input_types(node):
                inherit_taint(recorder, value, node.inputs, clash)
    if not clashes and (taint := recorder.taints.get(node.outputs[0])):
        taint.conflict.affected += 1


def inherit_taint(recorder: Recorder, value: Value, operands: list[Value], outcome: Outcome | None = None) -> None:
    """Give the value the taint of a clash's outcome, or else the strongest taint among the operands."""
    if not recorder.draft:  # the first pass only drafts types
        return
    taints = [outcome.taint] if outcome and outcome.taint else list(filter(None, map(recorder.taints.get, operands)))
    if taints:
        recorder.taints[value] = max(taints, key=_taint_strength)


def pass_taint_on(taints: dict[Value, Taint], node: Node, sources: tuple[int, ...]) -> None:
    """Copy the strongest taint among the `sources` inputs to the only output of a node without a clash.

    This is the quick form of `mark_outputs_after_clash`, as most of a model may lie behind one conflict.
    """
    taint = None
    for slot in sources:
        other = taints.get(node.inputs[slot])
        if other and (taint is None or (other is not taint and _taint_strength(other) > _taint_strength(taint))):
            taint = other
    if taint:
        taint.conflict.affected += 1
        value = node.outputs[0]
        taints[value] = taint.past_annotation() if value.declared else taint


def _taint_strength(taint: Taint) -> tuple[bool, bool]:
    return taint.explains_clashes, taint.explains_annotations
