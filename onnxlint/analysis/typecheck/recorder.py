"""Record each disagreement of types under the conflict that causes it, and mark the values that it affects."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.typecheck import conversions
from onnxlint.analysis.typecheck.conflicts import (
    ConflictKind,
    ConflictMarker,
    ConflictSite,
    FirstPassConflicts,
    InputTypeMismatch,
    TypeConflict,
    TypeResolution,
)
from onnxlint.analysis.typecheck.origins import TypeOriginFinder
from onnxlint.ir.constraints import producing_constraint, type_sensitive_uses, type_sources
from onnxlint.ir.graph import OPERATOR, Node, TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, innermost_type
from onnxlint.ops import results, traits
from onnxlint.ops.signatures import TypeList

if TYPE_CHECKING:
    from onnxlint.analysis.typecheck.intent.resolver import IntendedTypeResolver


class OperandTypeOutcome(NamedTuple):
    """The type chosen for operands that must match, with which type checking continues.

    If the operands' types were wrong, `taint` points to the conflict that was recorded.
    """

    resolution: TypeResolution
    taint: ConflictMarker | None = None  # None if nothing was wrong


class ConflictRecorder:
    """Collects the type conflicts of one pass of the checker, with the inputs and values that each affects."""

    def __init__(self, facts: ProgramFacts, draft: FirstPassConflicts | None) -> None:
        self.facts, self.types, self.draft = facts, facts.types, draft
        self.conflicts: dict[Value, TypeConflict] = {}
        self.mismatches: list[InputTypeMismatch] = []
        self.taints: dict[Value, ConflictMarker] = {}
        self.origin = TypeOriginFinder(facts)
        self._integers_among_floats: dict[Value, TypeConflict] = {}
        self._at_node: dict[Node, TypeConflict] = {}
        self._read_as_wider: dict[Value, TypeConflict] = {}  # by a node whose result is declared so

    @cached_property
    def resolver(self) -> "IntendedTypeResolver":
        from onnxlint.analysis.typecheck.intent.resolver import IntendedTypeResolver  # a clean check does without it

        return IntendedTypeResolver(self.facts, self.taints, self.draft)

    def record_conflict(self, origin: Value, site: ConflictSite) -> TypeConflict:
        """Get or create the type conflict that begins at the value `origin`, update it from `site`, and return it.

        A conflict keeps only one site: the first of those whose kind comes earliest in `ConflictKind`.
        """
        conflict = self.conflicts.setdefault(origin, TypeConflict(origin, site))
        if site.kind < conflict.site.kind:
            conflict.site, conflict.target = site, None
        conflict.types.update(innermost_type(type_) for type_ in (site.found, site.against) if type_)
        if site.node:
            self._at_node.setdefault(site.node, conflict)
        if site.kind == ConflictKind.STALE and site.found in HALVES and site.against == "float32":
            self._read_as_wider |= dict.fromkeys(type_sources(origin), conflict)
        return conflict

    def find_causing_conflict(self, values: Iterable[Value], types: Iterable[str]) -> TypeConflict | None:
        """The earlier conflict, if any, that explains why these values disagree in these types."""
        elements = set(map(innermost_type, types))
        taints = (taint for taint in map(self.taints.get, values) if taint and taint.explains_clashes)
        return next((taint.conflict for taint in taints if elements <= taint.conflict.types), None)

    def conflict_from_same_missing_cast(
        self, node: Node | None, values: Iterable[Value], types: Iterable[str]
    ) -> TypeConflict | None:
        """Find an earlier conflict of 16-bit against float32 types that has the same cause as this error, or None.

        The shared cause is one missing Cast. That is assumed if both errors lie in one norm or Gelu that is built from
        basic ops, or if the earlier one is at a node that treats one of `values` as float32.
        """
        pair = set(types)
        if not self.draft or not self.conflicts or len(pair) != 2 or "float32" not in pair or not pair & HALVES:
            return None
        group = self.draft.facts.idiom_finder.nodes_of_same_norm_or_gelu(node) if node else []
        earlier = (*map(self._read_as_wider.get, values), *map(self._at_node.get, group))
        return next((conflict for conflict in earlier if conflict and conflict.types == pair), None)

    def record_mismatch(self, conflict: TypeConflict, use: Use, intended: str) -> None:
        """Record, as part of `conflict`, that this node input should have the type `intended` and does not."""
        self._add_mismatch(InputTypeMismatch(conflict, use, self.types.intended(operand(use)) or intended, intended))

    def set_type_and_record_mismatches(
        self, conflict: TypeConflict, value: Value, intended: str, *, is_round_trip: bool = False
    ) -> None:
        """Record that the value should have the type `intended`, and a mismatch at each input that reads it.

        Inputs that accept any type are skipped.
        """
        found = self.types.actual_type(value) or intended
        self.types.set_intended_type(value, intended)
        for use in type_sensitive_uses(value):
            self._add_mismatch(InputTypeMismatch(conflict, use, found, intended, is_round_trip))

    def _add_mismatch(self, mismatch: InputTypeMismatch) -> None:
        conflict = mismatch.conflict
        self.mismatches.append(mismatch)
        conflict.types.add(innermost_type(mismatch.intended))
        if not mismatch.is_round_trip or not {mismatch.found, mismatch.intended} <= NUMBERS:
            conflict.obstacle = conflict.obstacle or conversions.why_not_convertible(self.facts, mismatch)
            conflict.guess = conflict.guess or conversions.doubt_about_conversion(self.facts, mismatch)

    def choose_type_and_record_conflicts(
        self, constraint: TypeConstraint, uses: list[Use] | None = None
    ) -> OperandTypeOutcome | None:
        """Choose one type for operands that must match, record any conflict among them, and return the outcome.

        Mismatches are recorded at the inputs in `uses`, by default all. None if no operand's type is known.
        """
        type_of = self.types.intended
        types = list({type_: None for type_ in map(type_of, constraint.operands) if type_})
        if len(types) < 2 and all(map(constraint.accepts_type, types)):
            return OperandTypeOutcome(TypeResolution(types[0])) if types else None
        resolution = self.resolver.resolve_constraint_type(constraint)
        cause = self.find_causing_conflict(filter(type_of, constraint.operands), types)
        cause = cause or self.conflict_from_same_missing_cast(constraint.node, constraint.operands, types)
        origin_use = next((use for use in constraint.uses if operand(use) is resolution.origin), None)
        conflicts: dict[TypeConflict, None] = {}
        for use in constraint.uses:
            found = type_of(operand(use))
            if found and (found != resolution.type or not constraint.accepts_type(found)):
                origin = self.origin(resolution.origin or operand(use))
                conflict = cause or self._conflict_of_same_int_tensor(operand(use), resolution)
                conflict = conflict or self.record_conflict(
                    origin, self._make_conflict_site(constraint, use, origin_use, types, resolution)
                )
                if found in INTS and resolution.type in FLOATS and not self.facts.constants.known(operand(use)):
                    self._integers_among_floats.setdefault(
                        self.origin.source_before_data_moves_and_sums(operand(use)), conflict
                    )
                conflicts[conflict] = None
                if not resolution.obstacle and (uses is None or use in uses):
                    self.record_mismatch(conflict, use, resolution.type)
        for conflict in conflicts:
            conflict.constraints.append(constraint)
            conflict.types.update(map(innermost_type, types))
            conflict.target = conflict.target or resolution.type
            conflict.guess = resolution.guess or conflict.guess
            conflict.obstacle = resolution.obstacle or conflict.obstacle
        surprises = self.resolver.will_clash_downstream(constraint, resolution)
        return OperandTypeOutcome(resolution, ConflictMarker(next(iter(conflicts)), explains_clashes=surprises))

    def _conflict_of_same_int_tensor(self, value: Value, resolution: TypeResolution) -> TypeConflict | None:
        """The earlier conflict in which this same integer tensor was combined with floats, or None.

        One missing Cast explains both errors.
        """
        if self.types.intended(value) not in INTS or resolution.type not in FLOATS:
            return None
        return self._integers_among_floats.get(self.origin.source_before_data_moves_and_sums(value))

    def _make_conflict_site(
        self, constraint: TypeConstraint, use: Use, origin_use: Use | None, types: list[str], resolution: TypeResolution
    ) -> ConflictSite:
        if constraint.accepts_type(self.types.intended(operand(use)) or ""):
            kind = ConflictKind.MIXED if constraint.kind == OPERATOR else ConflictKind.BRANCH
            use = origin_use or use
        else:
            kind = ConflictKind.UNSUPPORTED
        found = self.types.intended(operand(use)) or ""
        others = [type_ for type_ in types if type_ != found]
        against = resolution.type if resolution.type in others else next(iter(others), None)
        return ConflictSite(kind, constraint.node, operand(use), found, against, slot=use.slot)


def mark_outputs_affected_by_conflict(
    recorder: ConflictRecorder, node: Node, types: TypeList, clashes: dict[TypeConstraint | None, OperandTypeOutcome]
) -> None:
    """Mark each output of the node whose type depends on a type conflict, at this node or upstream."""
    if not clashes and recorder.taints.keys().isdisjoint(node.inputs):
        return
    for value, type_ in zip(node.outputs, types, strict=True):
        if constraint := producing_constraint(value):
            inherit_conflict_marker(recorder, value, constraint.operands, clashes.get(constraint))
        elif type_ and innermost_type(type_) in FLOATS and node.op not in traits.CASTS:
            # A result that is fixed or wrapped, such as DequantizeLinear's, still goes with its operands.
            clash = next((clash for clash in clashes.values() if clash.resolution.type == innermost_type(type_)), None)
            if clash or results.has_output_rule_using_input_types(node):
                inherit_conflict_marker(recorder, value, node.inputs, clash)
    if not clashes and (taint := recorder.taints.get(node.outputs[0])):
        taint.conflict.affected += 1


def inherit_conflict_marker(
    recorder: ConflictRecorder, value: Value, operands: list[Value], outcome: OperandTypeOutcome | None = None
) -> None:
    """Mark the value as affected by the type conflict in `outcome`, or else by one that affects its operands.

    Of several operands' markers, it takes the one that explains the most kinds of later error. It does nothing in the
    type checker's first pass.
    """
    if not recorder.draft:  # the first pass only drafts types
        return
    taints = [outcome.taint] if outcome and outcome.taint else list(filter(None, map(recorder.taints.get, operands)))
    if taints:
        recorder.taints[value] = max(taints, key=_conflict_marker_priority)


def copy_conflict_marker_to_output(taints: dict[Value, ConflictMarker], node: Node, sources: tuple[int, ...]) -> None:
    """Pass a conflict marker from a node's inputs to its only output, if the node has no type error itself.

    Of the markers at the input indices in `sources`, it takes the one that explains the most kinds of later error. This
    is the fast path of `mark_outputs_affected_by_conflict`, as most of a model may lie downstream of one conflict.
    """
    taint = None
    for slot in sources:
        other = taints.get(node.inputs[slot])
        if other and (
            taint is None
            or (other is not taint and _conflict_marker_priority(other) > _conflict_marker_priority(taint))
        ):
            taint = other
    if taint:
        taint.conflict.affected += 1
        value = node.outputs[0]
        taints[value] = taint.after_matching_declaration() if value.declared else taint


def _conflict_marker_priority(taint: ConflictMarker) -> tuple[bool, bool]:
    return taint.explains_clashes, taint.explains_annotations
