"""Give a value its type, and check that against what the file declares."""

from onnxlint.analysis.typecheck import conversions
from onnxlint.analysis.typecheck.conflicts import Conflict, Doubt, Guess, Kind, Site, Taint
from onnxlint.analysis.typecheck.recorder import Recorder
from onnxlint.ir.constraints import constraint_at, constraint_of, is_model_output, type_sources
from onnxlint.ir.graph import UNDEFINED, Node, Value, operand
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, element
from onnxlint.ops import traits

_OPERANDS_SEARCHED = 4  # of each reader; a Concat may have thousands, each of them misdeclared


def assign(
    recorder: Recorder, value: Value, type_: str | None, kind: Kind = Kind.STALE, *, after_clash: bool = False
) -> None:
    """Set a value's type, and record a conflict if the file declares another.

    With `after_clash` the value is the result of operands that disagree. It then has no sure type, so a declaration
    that differs is part of that conflict.
    """
    declared = value.declared
    recorder.types.table[value] = type_ = type_ or (declared if declared != UNDEFINED else None)
    if type_ and (other := _declared_otherwise(value, type_)):
        _record_misdeclaration(recorder, Site(kind, _producer(value), value, type_, other), after_clash=after_clash)
    elif declared and (taint := recorder.taints.get(value)):
        recorder.taints[value] = taint.past_annotation()


def _declared_otherwise(value: Value, type_: str) -> str | None:
    for declared in (value.declared, *value.also_declared):
        if declared and declared != type_:
            return declared
    return None


def _producer(value: Value) -> Node | None:
    return value.node or (value.scope.owner if value.is_input else None)


def _record_misdeclaration(recorder: Recorder, site: Site, *, after_clash: bool) -> None:
    """Record that a value's type differs from its declaration, and choose which of the two was meant."""
    value, declared = site.value, site.against or ""
    taint = recorder.taints.get(value)
    if taint and not after_clash and not _explains_declaration(taint, declared):
        taint = None
    conflict = (
        taint.conflict if taint else recorder.dropped_cast(site.node, type_sources(value), (site.found, declared))
    )
    conflict = conflict or recorder.conflict(value, site)
    conflict.misdeclared.append(value)
    conflict.obstacle = conflict.obstacle or conversions.bits_obstacle(recorder.facts, value, site.found, declared)
    if not taint and conversions.may_hold_float_bits(recorder.facts, value, site.found, declared):
        conflict.guess = Guess(Doubt.NUMBERS_OR_BITS, site.found, declared)
    if declared == value.declared and recorder.resolver.prefers_annotation(value, declared, taint):
        _overrule_producer(recorder, conflict, value, declared)
    else:
        _overrule_annotation(recorder, conflict, site, taint)
    conflict.target = conflict.target or recorder.types.intended(value)


def _explains_declaration(taint: Taint, declared: str) -> bool:
    return taint.explains_annotations and element(declared) in taint.conflict.types


def _overrule_producer(recorder: Recorder, conflict: Conflict, value: Value, declared: str) -> None:
    """Go on with the declared type, and blame the value's producer."""
    if value.is_model_input and recorder.facts.constants.model.has_overridable_inputs:
        # Callers may feed this initializer, so its declared type is part of the interface.
        if not recorder.facts.constants.known(value) or declared not in NUMBERS:
            conflict.obstacle = f"`{value.name}` cannot be stored as {declared}"
        recorder.types.overrule(value, declared)
    else:
        if value.op in traits.DIVIDES and recorder.types.intended(value) in INTS and declared in FLOATS:
            _divide_as_floats(recorder, conflict, value, "float64" if declared == "float64" else "float32")
        recorder.overrule(conflict, value, declared)
    recorder.taints[value] = Taint(conflict, explains_annotations=False)


def _divide_as_floats(recorder: Recorder, conflict: Conflict, value: Value, float_: str) -> None:
    """Make an integer division take floats, as a quotient that is declared so was meant to keep its fraction."""
    constraint = constraint_of(value)
    for use in constraint.uses if constraint else ():
        recorder.mismatch(conflict, use, float_)
    recorder.types.table[value] = float_
    conflict.guess = Guess(Doubt.ROUNDING_DIVISION)


def _overrule_annotation(recorder: Recorder, conflict: Conflict, site: Site, taint: Taint | None) -> None:
    """Go on with the type that the value is produced in, and blame its declaration."""
    value, declared = site.value, site.against or ""
    if value.declared and value.declared not in (site.found, UNDEFINED):
        for use in filter(is_model_output, value.uses):  # an output keeps its declared type
            recorder.mismatch(conflict, use, value.declared)
    # What was written for the declared type clashes now, and all for this one cause.
    explains_clashes = (value.is_input and not value.stored_type) or _meets_type(recorder, value, declared)
    recorder.taints[value] = taint or Taint(conflict, explains_clashes=explains_clashes)


def _meets_type(recorder: Recorder, value: Value, type_: str) -> bool:
    """Whether one of the value's readers also has an operand of this type that must match the value."""
    readers = filter(None, map(constraint_at, value.uses))
    uses = (use for reader in readers for use in reader.uses[:_OPERANDS_SEARCHED])
    return any(recorder.types.intended(operand(use)) == type_ for use in uses)
