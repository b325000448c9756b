"""Choose the type that was meant where different types meet. docs/fixes.md has this as a table."""

from collections.abc import Iterable
from typing import NamedTuple

from onnxlint.analysis import ops
from onnxlint.analysis.demand import NO_DEMAND, Demand, Demands, Strength
from onnxlint.analysis.facts import Facts
from onnxlint.analysis.faults import Range
from onnxlint.analysis.graph import Value
from onnxlint.analysis.pliable import keeps_integers
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.ties import OPERATOR, STATE, Tie, cast_source, is_model_output, maker_of
from onnxlint.model.dtypes import ALL_FLOATS, BITS, FLOATS, HALVES, INTS, NUMBERS, holds

# Smaller integers are left out: runtimes have few kernels for them.
_HOLDERS = ("int32", "int64", "float32", "float64")


class Ruling(NamedTuple):
    type: str
    origin: Value | None = None  # the one cause, if that is not each operand that has to change
    unsafe: str | None = None
    no_fix: str | None = None
    range: Range = Range.FINE
    cast_back: str | None = None


_NO_COMMON_INTEGER = Ruling("int64", unsafe="no type holds every value of both")


def widest(types: Iterable[str]) -> str | None:
    """A type that holds every value of all of these."""
    types = list(dict.fromkeys(types))
    return next((wide for wide in (*types, *_HOLDERS) if all(holds(wide, type_) for type_ in types)), None)


class Promotion:
    """The decision for one tie whose operands have several types."""

    def __init__(self, tie: Tie, facts: Facts, demands: Demands | None) -> None:
        self.tie, self.facts, self.constants, self.demands = tie, facts, facts.constants, demands
        self.demand: Demand = demands.of_result(tie) if demands else NO_DEMAND
        self.types = {value: value.type for value in tie.operands if value.type}
        self.needs_range = {value for value in self.types if value.blame and value.blame.stays_wide(tie.op)}

    def decide(self) -> Ruling:
        if not set(self.types.values()) <= NUMBERS:
            computed = [type_ for value, type_ in self.types.items() if not value.given]
            choices = [type_ for type_ in (*computed, *self.types.values()) if self.tie.accepts(type_)]
            target = (choices or list(self.types.values()))[0]
            if all(self.facts.is_pliable(value, target) for value in self.types):
                return Ruling(target)
            return Ruling(target, no_fix="no Cast between these types keeps the values' meaning")
        if ruling := self._bit_patterns():
            return ruling
        strays = [value for value in self.types if self._counts_as_float32(value)]
        self.types |= dict.fromkeys(strays, "float32")
        if self.tie.op in ops.COMPARISONS:
            ruling = self._comparison()
        else:
            ruling = self._required() or self._constant_yields() or self._by_kind()
        if self.tie.op == "Mod" and ruling.type in FLOATS and not self.tie.node.integer("fmod"):
            ruling = ruling._replace(no_fix="a float Mod needs `fmod`, which treats negative numbers differently")
        # Whatever else has to change for a stray float64 is part of the same fault.
        return ruling._replace(origin=strays[0]) if len(strays) == 1 and not ruling.origin else ruling

    def _bit_patterns(self) -> Ruling | None:
        floats = [type_ for type_ in self.types.values() if type_ in ALL_FLOATS]
        for value, type_ in self.types.items() if floats else ():
            same_width = type_ in INTS and BITS[type_] == BITS[floats[0]]
            known = self.constants.known(value) if same_width else None
            # Smaller numbers would be the bit patterns of subnormal floats.
            smallest = 2 ** (23 if BITS[type_] > 16 else 10)
            if known and (known.unread or any(abs(number) >= smallest for number in known.numbers)):
                if BITS[type_] > 16 and type_.startswith("int") and self.facts.is_scalar(value):
                    continue
                return Ruling(floats[0], value, no_fix=f"`{value.name}` may hold {floats[0]} bit patterns")
        return None

    def _counts_as_float32(self, value: Value) -> bool:
        if value.type != "float64":
            return False
        if self.constants.known(value) and not self.constants.fits(value, "float32"):
            return False
        if self.facts.is_scalar(value):
            return self.tie.op in ops.COMPARISONS or self.constants.is_stray_double(value)
        # Weights that use their 64 bits, on their way to a float64 result, are no accident.
        called_for = self.demand[:2] == (Strength.HARD, "float64")
        return self.constants.is_stray_double(value) and (
            not called_for or self.constants.fits(value, "float32", Fit.EXACT)
        )

    def _comparison(self) -> Ruling:
        computed = {type_ for value, type_ in self.types.items() if not self.constants.known(value)}
        constants = [value for value in self.types if self.constants.known(value)]
        if len(computed) == 1:
            (own,) = computed
            exact = all(self.constants.fits(value, own, Fit.EXACT) for value in constants)
            if exact and own != "bool" and self.tie.accepts(own):
                return Ruling(own)
            # Rounding large integers to float32 cannot carry them across a small threshold.
            if own in INTS and all(self._is_small_fraction(value) for value in constants):
                return Ruling("float32")
            if own in HALVES and all(self.constants.fits(v, "float32", Fit.EXACT) for v in constants):
                return Ruling("float32", constants[0])
        if holder := widest(self.types.values()):
            return Ruling(holder, self._single_cause(holder))
        if all(type_ not in FLOATS for type_ in self.types.values()):
            return _NO_COMMON_INTEGER
        return Ruling("float64", self._single_cause("float64"))

    def _is_small_fraction(self, value: Value) -> bool:
        known = self.constants.known(value)
        if not known or known.unread or self.types[value] not in FLOATS - {"float64"}:
            return False
        return all(abs(number) < 2**23 for number in known.numbers)

    def _required(self) -> Ruling | None:
        """The type that the consumers ask for, if only Casts and constants lead away from it."""
        target = self.demand.type
        if self.needs_range or self.demand.strength < Strength.SOFT or target not in self.types.values():
            return None
        if target is None or not all(v.type == target or self.facts.is_pliable(v, target) for v in self.types):
            return None
        if target in FLOATS and any(self._is_quantized(v) or self._is_narrow_weight(v, target) for v in self.types):
            return None
        if target in INTS and not all(holds(target, type_) for type_ in self.types.values()):
            return Ruling(target) if self._loses_nothing_as(target) else None
        return Ruling(target)

    def _loses_nothing_as(self, integer: str) -> bool:
        """Whether computing in a narrower integer type gives what casting the result in the end would."""
        op = self.tie.op
        if FLOATS & set(self.types.values()):
            return self.demand.final == integer and keeps_integers(op, integer)
        ends_here = all(is_model_output(use) for value in self.tie.outputs for use in value.uses)
        # An offset hardly ever carries a number past 32 bits.
        return ends_here or op in ops.SELECTS | {"Div", "Mod"} or (integer == "int32" and op in ("Add", "Sub", "Range"))

    def _constant_yields(self) -> Ruling | None:
        """A constant takes the other side's type where nothing is computed with it: a branch, or a zero point."""
        computed = {type_ for value, type_ in self.types.items() if not self.constants.known(value)}
        if self.tie.kind == OPERATOR:
            computed = computed or {next(iter(self.types.values()))}
            if self.tie.outputs or not computed <= INTS or not all(map(self.tie.accepts, computed)):
                return None
        if len(computed) != 1:
            return None
        (target,) = computed
        fit = all(self.constants.fits(v, target) for v in self.types if self.constants.known(v))
        return Ruling(target) if fit and target != "bool" else None

    def _by_kind(self) -> Ruling:
        floats = [value for value, type_ in self.types.items() if type_ in FLOATS]
        integers = [value for value, type_ in self.types.items() if type_ in INTS]
        if not floats:
            holder = widest(self.types.values())
            return Ruling(holder, self._single_cause(holder)) if holder else _NO_COMMON_INTEGER
        target = self._float_type(floats)
        if not all(map(self._is_literal, integers)):
            if not all(map(self.facts.is_scalar, floats)):
                asked = self.demand.type if self.demand.strength == Strength.HARD else None
                chosen = asked if asked and asked in self.types.values() else target
                return Ruling(chosen, unsafe="the file does not show whether integers or floats were meant")
            # An integer tensor has no float type to hand to the scalar, and may not fit in 16 bits.
            if target in HALVES and not all(holds(target, self.types[value]) for value in integers):
                target = "float32"
            if self.demand.type == "float64":
                target = "float64"
        magnitudes = self.facts.magnitudes
        for value in self.types:
            if not self._yields(value) or holds(target, value.type or ""):
                continue
            if magnitudes.is_out_of_range(value, target):
                wide = "float64" if magnitudes.is_out_of_range(value, "float32") else "float32"
                return Ruling(wide, value, range=Range.EXCEEDED)
            if target in HALVES and magnitudes.is_count(value):
                return Ruling("float32", value, range=Range.AT_RISK)
        return Ruling(target, self._single_cause(target))

    def _is_literal(self, value: Value) -> bool:
        return self.facts.is_scalar(value) or (bool(self.constants.known(value)) and not self._is_quantized(value))

    def _is_narrow_weight(self, value: Value, target: str) -> bool:
        is_narrower = self.types[value] in FLOATS and BITS[self.types[value]] < BITS[target]
        return is_narrower and self.tie.op in ops.HEAVY and self.constants.known(value) is not None

    def _is_quantized(self, value: Value) -> bool:
        """Bytes in bulk, or as a layer's weights, are missing their scale and not just a Cast."""
        known = self.constants.known(value) if self.types[value] in ("int8", "uint8") else None
        return known is not None and (self.tie.op in ops.HEAVY or bool(known.unread) or len(known.numbers) > 16)

    def _yields(self, value: Value) -> bool:
        """Whether the value takes a float tensor's type. An accumulator that is declared wide does not."""
        if self.types[value] not in FLOATS:
            return True
        tie = maker_of(value) if value.is_input and value.declared == self.types[value] else None
        return self.facts.is_scalar(value) and not (tie and tie.kind == STATE)

    def _float_type(self, floats: list[Value]) -> str:
        def wide_enough(values: Iterable[Value]) -> str:
            return widest(self.types[value] for value in values) or "float64"

        leaders = [value for value in floats if value in self.needs_range or not self._yields(value)]
        computed = [value for value in leaders or floats if not self.constants.known(value)]
        if not computed:
            return wide_enough(leaders or floats)
        target = self._kept_narrow(leaders) or wide_enough(computed)
        constants = (value for value in leaders if self.constants.known(value))
        weights = [value for value in constants if not self.constants.fits(value, target, Fit.EXACT)]
        return widest([target, *(self.types[value] for value in weights)]) or "float64"

    def _kept_narrow(self, tensors: list[Value]) -> str | None:
        """The narrower type at a MatMul or Conv, if the rest of the file shows that it was meant."""
        types = sorted({self.types[value] for value in tensors}, key=lambda type_: (BITS[type_], type_))
        if self.demands is None or self.tie.op not in ops.HEAVY or self.needs_range:
            return None
        if not types or set(types) >= HALVES:
            return None
        narrow, demand = types[0], self.demand
        wide = [value for value in tensors if self.types[value] != narrow]
        if any(v.declared == narrow and v not in v.scope.exit.inputs for v in self.tie.outputs):
            return narrow
        if types[-1] == "float64" and narrow == "float32" and self.tie.op in ops.LACKS_FLOAT64:
            return narrow
        has_weight = self.demands.has_weight(self.tie, narrow)
        if has_weight and all((cast_source(value) or value).type == narrow for value in wide):
            return narrow
        if demand.type != narrow and (demand.strength == Strength.HARD or demand.cast_to in (None, narrow)):
            return None
        displaced = all(value.blame and value.blame.displaced for value in wide)
        only_cast_wide = all(self.demands.firm_type(value) is None for value in wide)
        return narrow if displaced or ((has_weight or only_cast_wide) and demand.final in (None, narrow)) else None

    def _single_cause(self, target: str) -> Value | None:
        if target not in self.types.values():  # all operands change, as float16 and bfloat16 do
            return list(self.types)[-1]
        if target != self.demand.type and self.demand.type in self.types.values():
            wide = [value for value, type_ in self.types.items() if type_ == target]
            if self.demand.type in FLOATS and all(map(self.constants.known, wide)):
                return wide[0]
        return None
