"""Give a value its type, and check that against what the file declares."""

from onnxlint.analysis.typecheck import conversions
from onnxlint.analysis.typecheck.conflicts import (
    ConflictKind,
    ConflictMarker,
    ConflictSite,
    TypeConflict,
    TypeDoubtReason,
    TypeGuess,
)
from onnxlint.analysis.typecheck.recorder import ConflictRecorder
from onnxlint.ir.constraints import constraint_of_use, is_model_output, producing_constraint, type_sources
from onnxlint.ir.graph import UNDEFINED, Node, Value, operand
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, innermost_type
from onnxlint.ops import traits

_OPERANDS_SEARCHED = 4  # of each reader; a Concat may have thousands, each of them misdeclared


def assign_and_check_type(
    recorder: ConflictRecorder,
    value: Value,
    type_: str | None,
    kind: ConflictKind = ConflictKind.STALE,
    *,
    after_clash: bool = False,
) -> None:
    """Set a value's type, and record a conflict if the file declares another.

    Pass `after_clash` if the operands of the value's producer disagree in type. The value's type is then uncertain, so
    a declaration that differs counts as part of that same conflict.
    """
    declared = value.declared
    recorder.types.table[value] = type_ = type_ or (declared if declared != UNDEFINED else None)
    if type_ and (other := _conflicting_declared_type(value, type_)):
        _record_misdeclaration(
            recorder,
            ConflictSite(kind, _producer_or_subgraph_owner(value), value, type_, other),
            after_clash=after_clash,
        )
    elif declared and (taint := recorder.taints.get(value)):
        recorder.taints[value] = taint.after_matching_declaration()


def _conflicting_declared_type(value: Value, type_: str) -> str | None:
    for declared in (value.declared, *value.also_declared):
        if declared and declared != type_:
            return declared
    return None


def _producer_or_subgraph_owner(value: Value) -> Node | None:
    return value.node or (value.scope.owner if value.is_input else None)


def _record_misdeclaration(recorder: ConflictRecorder, site: ConflictSite, *, after_clash: bool) -> None:
    """Record that a value's inferred and declared types differ, and choose which of the two was meant."""
    value, declared = site.value, site.against or ""
    taint = recorder.taints.get(value)
    if taint and not after_clash and not _conflict_explains_declared_type(taint, declared):
        taint = None
    conflict = (
        taint.conflict
        if taint
        else recorder.conflict_from_same_missing_cast(site.node, type_sources(value), (site.found, declared))
    )
    conflict = conflict or recorder.record_conflict(value, site)
    conflict.misdeclared.append(value)
    conflict.obstacle = conflict.obstacle or conversions.float_bit_pattern_warning(
        recorder.facts, value, site.found, declared
    )
    if not taint and conversions.may_hold_float_bits(recorder.facts, value, site.found, declared):
        conflict.guess = TypeGuess(TypeDoubtReason.NUMBERS_OR_BITS, site.found, declared)
    if declared == value.declared and recorder.resolver.is_declared_type_intended(value, declared, taint):
        _adopt_declared_type(recorder, conflict, value, declared)
    else:
        _keep_produced_type(recorder, conflict, site, taint)
    conflict.target = conflict.target or recorder.types.intended(value)


def _conflict_explains_declared_type(taint: ConflictMarker, declared: str) -> bool:
    return taint.explains_annotations and innermost_type(declared) in taint.conflict.types


def _adopt_declared_type(recorder: ConflictRecorder, conflict: TypeConflict, value: Value, declared: str) -> None:
    """Treat the declared type as the one the author meant, and blame the value's producer for the conflict."""
    if value.is_model_input and recorder.facts.constants.model.allows_overriding_initializers:
        # Callers may feed this initializer, so its declared type is part of the interface.
        if not recorder.facts.constants.known(value) or declared not in NUMBERS:
            conflict.obstacle = f"`{value.name}` cannot be stored as {declared}"
        recorder.types.set_intended_type(value, declared)
    else:
        if value.producer_op in traits.DIVIDES and recorder.types.intended(value) in INTS and declared in FLOATS:
            _require_float_division(recorder, conflict, value, "float64" if declared == "float64" else "float32")
        recorder.set_type_and_record_mismatches(conflict, value, declared)
    recorder.taints[value] = ConflictMarker(conflict, explains_annotations=False)


def _require_float_division(recorder: ConflictRecorder, conflict: TypeConflict, value: Value, float_: str) -> None:
    """Require float operands for an integer division, as a quotient declared as float should keep its fraction."""
    constraint = producing_constraint(value)
    for use in constraint.uses if constraint else ():
        recorder.record_mismatch(conflict, use, float_)
    recorder.types.table[value] = float_
    conflict.guess = TypeGuess(TypeDoubtReason.ROUNDING_DIVISION)


def _keep_produced_type(
    recorder: ConflictRecorder, conflict: TypeConflict, site: ConflictSite, taint: ConflictMarker | None
) -> None:
    """Keep the type that the value is produced in, and blame its declaration for the conflict."""
    value, declared = site.value, site.against or ""
    if value.declared and value.declared not in (site.found, UNDEFINED):
        for use in filter(is_model_output, value.uses):  # an output keeps its declared type
            recorder.record_mismatch(conflict, use, value.declared)
    # What was written for the declared type clashes now, and all for this one cause.
    explains_clashes = (value.is_input and not value.stored_type) or _reader_has_operand_of_type(
        recorder, value, declared
    )
    recorder.taints[value] = taint or ConflictMarker(conflict, explains_clashes=explains_clashes)


def _reader_has_operand_of_type(recorder: ConflictRecorder, value: Value, type_: str) -> bool:
    """Whether a node that reads the value also has an operand of type `type_` that must match the value's type.

    Only the first `_OPERANDS_SEARCHED` operands of each reader are checked.
    """
    readers = filter(None, map(constraint_of_use, value.uses))
    uses = (use for reader in readers for use in reader.uses[:_OPERANDS_SEARCHED])
    return any(recorder.types.intended(operand(use)) == type_ for use in uses)
