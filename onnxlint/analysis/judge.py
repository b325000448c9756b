"""Record each disagreement under the fault that causes it, and say which type the analysis goes on with."""

from collections.abc import Iterable
from itertools import count

from onnxlint.analysis import ops
from onnxlint.analysis.acceptance import accepted, conversion_risk
from onnxlint.analysis.demand import NO_DEMAND, Demands, Strength
from onnxlint.analysis.facts import Facts
from onnxlint.analysis.faults import Blame, Fault, Kind, Need, Range, Symptom
from onnxlint.analysis.graph import UNDEFINED, Use, Value, operand
from onnxlint.analysis.memo import Memo
from onnxlint.analysis.promotion import Promotion, Ruling
from onnxlint.analysis.ties import (
    OPERATOR,
    Tie,
    feeders,
    is_model_output,
    maker_of,
    reader_of,
    typed_uses,
)
from onnxlint.model.dtypes import FLOATS, HALVES, INTS, NUMBERS, element, holds

Verdict = tuple[Ruling, Blame | None]  # with no blame if nothing was wrong


class Judge:
    def __init__(self, facts: Facts, demands: Demands | None, *, inputs_are_overridable: bool) -> None:
        self.facts = facts
        self.demands = demands
        self.inputs_are_overridable = inputs_are_overridable
        self.faults: dict[Value, Fault] = {}
        self._turns = count()
        self._origin: Memo[Value | None] = Memo(feeders, self._derive_origin, None)

    def fault(self, origin: Value, symptom: Symptom) -> Fault:
        fault = self.faults.setdefault(origin, Fault(origin, symptom))
        if symptom.kind < fault.symptom.kind:
            fault.symptom, fault.target = symptom, None
        fault.types.update(element(type_) for type_ in (symptom.found, symptom.against) if type_)
        return fault

    def origin(self, value: Value) -> Value:
        return self._origin(value) or value

    def _derive_origin(self, value: Value) -> Value | None:
        """The one constant, Cast or argument that a value merely carries on."""
        sources = [source for source in feeders(value) if source.type == value.produced]
        tie = maker_of(value)
        if tie is None or not sources or value.written:
            return value if tie is None and not value.is_model_input and self._is_chosen(value) else None
        if tie.node.is_call and value.is_input:
            return self.origin(sources[0])
        if tie.op == "CastLike":
            return value
        origins = {self._origin(source) for source in sources}
        if len(origins) == 1 and (tie.op in ops.MOVES or self.facts.is_scalar(value)):
            return origins.pop()
        return None

    @staticmethod
    def _is_chosen(value: Value) -> bool:
        return bool(value.given) or value.op in ops.CASTS or value.op in ops.TYPE_ATTRIBUTES

    def need(self, fault: Fault, use: Use, target: str, source: str | None = None) -> None:
        value = operand(use)
        source = source or value.type or target
        fault.needs.append(Need(next(self._turns), use, target))
        fault.types.add(element(target))
        if not {source, target} <= NUMBERS and not self.facts.is_pliable(value, target):
            fault.no_fix = fault.no_fix or f"no Cast turns {source} into {target} and keeps its meaning"
        fault.unsafe = fault.unsafe or conversion_risk(value, source, target, self.facts)

    def cause(self, values: Iterable[Value], types: Iterable[str]) -> Fault | None:
        """The earlier fault that a clash between these types follows from."""
        elements = set(map(element, types))
        blames = (value.blame for value in values if value.blame and value.blame.displaced)
        return next((blame.fault for blame in blames if elements <= blame.fault.types), None)

    def settle(self, tie: Tie, uses: list[Use] | None = None) -> Verdict | None:
        """Rule on a tie, and note what its operands need. None if no operand's type is known."""
        values = [value for value in tie.operands if value.type]
        types = list({value.type: None for value in values if value.type})
        if len(types) < 2 and all(map(tie.accepts, types)):
            return (Ruling(types[0]), None) if types else None
        if len(types) > 1:
            ruling = Promotion(tie, self.facts, self.demands).decide()
        else:  # rejected together, so one fault: the constants only match the tensor
            ruling = Ruling(types[0], min(values, key=lambda value: bool(self.facts.constants.known(value))))
        if not tie.accepts(ruling.type):
            demand = self.demands.of_result(tie) if self.demands else NO_DEMAND
            ruling = accepted(tie, ruling, self.facts, demand.type or demand.cast_to)
        cause = self.cause(values, types)
        faults: dict[Fault, None] = {}
        for use in tie.uses:
            value = operand(use)
            if value.type and (value.type != ruling.type or not tie.accepts(value.type)):
                symptom = self._symptom(tie, use, types, ruling)
                fault = cause or self.fault(self.origin(ruling.origin or value), symptom)
                faults[fault] = None
                if not ruling.no_fix and (uses is None or use in uses):
                    self.need(fault, use, ruling.type)
        for fault in faults:
            fault.ties.append(tie)
            fault.types.update(map(element, types))
            fault.target = fault.target or ruling.type
            fault.needs_range |= bool(ruling.range)
            fault.unsafe = ruling.unsafe or fault.unsafe
            fault.no_fix = ruling.no_fix or fault.no_fix
        return ruling, Blame(next(iter(faults)), True, self._displaces(tie, ruling), ruling.range)

    @staticmethod
    def _symptom(tie: Tie, use: Use, types: list[str], ruling: Ruling) -> Symptom:
        if tie.accepts(operand(use).type or ""):
            kind = Kind.MIXED if tie.kind == OPERATOR else Kind.BRANCH
            use = next((other for other in tie.uses[:8] if operand(other) is ruling.origin), use)
        else:
            kind = Kind.UNSUPPORTED
        value = operand(use)
        others = [type_ for type_ in types if type_ != value.type]
        against = ruling.type if ruling.type in others else next(iter(others), None)
        return Symptom(kind, tie.node, value, value.type or "", against, use[1])

    def _displaces(self, tie: Tie, ruling: Ruling) -> bool:
        if ruling.range or ruling.no_fix:
            return True
        if ruling.cast_back or self.demands is None:
            return False
        demand = self.demands.of_result(tie)
        moved = [value for value in tie.operands if value.type == demand.type != ruling.type]
        # Widening a constant on the way to a wide output leaves the result where it always was.
        return bool(moved) and (demand.final != ruling.type or not all(map(self.facts.constants.known, moved)))

    def _convert_result(self, fault: Fault, value: Value, target: str) -> None:
        """Go on as if `value` were `target`, which every consumer then needs."""
        source = value.produced
        value.written, value.type = None if source == target else source, target
        for use in typed_uses(value):
            self.need(fault, use, target, source)

    def cast_back(self, fault: Fault, value: Value, target: str) -> None:
        """Return a result to the type of its operands, which is no risk: it is known to fit."""
        unsafe = fault.unsafe
        self._convert_result(fault, value, target)
        fault.unsafe = unsafe
        fault.relabels.append(value)

    def annotation(self, value: Value, kind: Kind = Kind.STALE, *, excused: bool = False) -> None:
        """Rule on a value that is declared otherwise than it is produced."""
        found, blame = value.type or "", value.blame
        declared = next(type_ for type_ in (value.declared, *value.also_declared) if type_ not in (None, found))
        assert declared is not None
        follows = blame and blame.explains_annotations and element(declared) in blame.fault.types
        if blame and (excused or follows):
            fault = blame.fault
        else:
            node = value.node or (value.scope.owner if value.is_input else None)
            fault, blame = self.fault(value, Symptom(kind, node, value, found, declared)), None
        fault.relabels.append(value)
        if declared == value.declared and self._sides_with_annotation(value, declared, blame):
            if value.is_model_input and self.inputs_are_overridable:
                self._restore_default(fault, value, declared)
            elif value.op in ("Div", "ReduceMean") and found in INTS and declared in FLOATS:
                self._divide_as_floats(fault, value, declared)
            else:
                self._convert_result(fault, value, declared)
            value.blame = Blame(fault, explains_annotations=False)
        else:
            for use in value.uses:
                if is_model_output(use) and value.declared not in (None, found, UNDEFINED):
                    self.need(fault, use, value.declared or found)
            range_ = self._range(value, declared) if {found, declared} <= FLOATS else Range.FINE
            # What was written for the declared type clashes now, and all for this one cause.
            displaced = bool(range_) or (value.is_input and not value.given) or self._meets(value, declared)
            value.blame = blame or Blame(fault, True, displaced, range_)
            fault.needs_range |= bool(range_) and self._meets(value, declared)
        fault.target = fault.target or value.type

    def _meets(self, value: Value, type_: str) -> bool:
        ties = (tie for use in value.uses if (tie := reader_of(use)))
        return any(operand(use).type == type_ for tie in ties for use in tie.uses[:4])

    def _range(self, value: Value, dtype: str) -> Range:
        if self.facts.constants.known(value):
            return Range.FINE if self.facts.constants.fits(value, dtype) else Range.EXCEEDED
        is_narrowed = dtype in HALVES and value.type in FLOATS - HALVES
        return Range.AT_RISK if is_narrowed and self.facts.magnitudes.must_stay_wide(value) else Range.FINE

    def _sides_with_annotation(self, value: Value, declared: str, blame: Blame | None) -> bool:
        found = value.type or ""
        if value.is_input and declared != UNDEFINED and (not value.given or self.inputs_are_overridable):
            return value.is_model_input
        demand = self.demands.of(value) if self.demands else NO_DEMAND
        if demand.type != declared or (blame and (blame.stays_wide() or holds(declared, found))):
            return False
        if not {found, declared} <= NUMBERS:
            return self.facts.is_pliable(value, declared)
        if self._range(value, declared):
            return False
        if demand.strength >= Strength.SOFT:
            # Widening the other operands loses nothing, unless the result has to be narrowed in the end anyway.
            return demand.final == declared or not conversion_risk(value, found, declared, self.facts)
        return {found, declared} <= FLOATS and (bool(blame) or self.facts.is_pliable(value, declared))

    def _divide_as_floats(self, fault: Fault, value: Value, declared: str) -> None:
        """A quotient of integers that is declared as a float was probably meant to keep its fraction."""
        wide, tie = "float64" if declared == "float64" else "float32", maker_of(value)
        for use in tie.uses if tie else ():
            self.need(fault, use, wide)
        value.type = wide
        self._convert_result(fault, value, declared)
        fault.unsafe = "the file does not show whether the division was meant to round"

    def _restore_default(self, fault: Fault, value: Value, declared: str) -> None:
        """Callers may feed this initializer, so its declared type is part of the interface."""
        if not self.facts.constants.known(value) or declared not in NUMBERS:
            fault.no_fix = f"`{value.name}` cannot be stored as {declared}"
        fault.unsafe = fault.unsafe or conversion_risk(value, value.type or "", declared, self.facts)
        fault.restores[value] = declared
        value.written, value.type = value.type, declared
