"""Constant propagation: the numbers that a value holds, where stored tensors alone determine them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.rounding import Fit
from onnxlint.ir.constraints import cast_source, constraint_of, type_sources
from onnxlint.ir.graph import STATE, Value
from onnxlint.ir.memo import Memo, nearest_first, until
from onnxlint.ir.types import Types
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, NUMBERS, holds
from onnxlint.model.model import Model
from onnxlint.ops import traits

_MOST_SOURCES = 16  # a value that is made of more constants counts as computed, which keeps the cost linear


class LargeTensors:
    """Answers questions about large stored tensors, reading their data in chunks and only on request."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._fits: dict[tuple[Value, str], Fit] = {}
        self._uniform: dict[Value, list[float]] = {}
        self._extremes: dict[Value, list[float]] = {}

    def fit(self, value: Value, dtype: str) -> Fit:
        """The worst that happens to any of the tensor's numbers in a Cast to `dtype`."""
        if value.tensor is None or holds(dtype, value.stored_type or ""):
            return Fit.EXACT
        if dtype not in NUMBERS:
            return Fit.OVERFLOWS
        if (value, dtype) not in self._fits:
            from onnxlint.model.arrays import witnesses

            fits = (rounding.fit(number, dtype) for number in witnesses(self.model, value.tensor, dtype))
            self._fits[value, dtype] = max(fits, default=Fit.EXACT)
        return self._fits[value, dtype]

    def uniform(self, value: Value) -> list[float]:
        """The one number that fills the tensor, or else two that differ. Reading stops at the first difference."""
        if value not in self._uniform and value.tensor is not None:
            from onnxlint.model.arrays import first_two_distinct

            self._uniform[value] = first_two_distinct(self.model, value.tensor)
        return self._uniform[value]

    def extremes(self, value: Value) -> list[float]:
        """A few of the tensor's numbers, whose range is that of them all."""
        if value not in self._extremes and value.tensor is not None:
            from onnxlint.model.arrays import extremes

            self._extremes[value] = extremes(self.model, value.tensor)
        return self._extremes[value]


class KnownNumbers(NamedTuple):
    """The distinct numbers that a constant holds, and the stored tensors that they come from."""

    numbers: tuple[float, ...]
    unread: tuple[Value, ...]  # large constants whose numbers count too, and are read only on request
    sources: tuple[Value, ...]  # every stored constant behind the value


class Constants:
    """Tells which values are constants, what numbers they hold, and whether those fit a type.

    `known(value)` gives the numbers, or None. `is_float64_from_constants(value)` tells a value that is float64 only
    because constants are.
    """

    def __init__(self, types: Types, stored: LargeTensors) -> None:
        self.types, self.stored, self.model = types, stored, stored.model
        self.known: Memo[KnownNumbers | None] = Memo(self._operands_until_variable, self._derive_known, None)
        self.is_float64_from_constants = Memo(self._float64_sources, self._derive_float64_from_constants, False)
        self._wrapped: dict[Value, Value] = {}
        self._fits: dict[tuple[Value, str], Fit] = {}

    def number(self, value: Value) -> float | None:
        """The number in a constant whose elements are all equal. None for any other value."""
        known = self.known(value)
        if known is None or len(known.numbers) > 1:
            return None
        numbers = {*known.numbers, *(number for large in known.unread for number in self.stored.uniform(large))}
        return numbers.pop() if len(numbers) == 1 else None

    def literal(self, value: Value) -> KnownNumbers | None:
        """The numbers of a small constant, perhaps reshaped, negated or cast. Unlike `known`, it is always cheap."""
        if value.tensor is not None and (number := tensors.plain_scalar(value.tensor)) is not None:
            return KnownNumbers((number,), (), (value,))
        stored = self._unwrapped(value) if _wrapped_by(value) else value
        if stored.tensor is None or tensors.count(stored.tensor) > tensors.SMALL:
            return None
        known = self.known(value)
        return known if known and not known.unread else None

    def _unwrapped(self, value: Value) -> Value:
        """The value that this one is a reshaped, negated or cast form of."""
        path: dict[Value, None] = {}
        while value not in self._wrapped and value not in path and (inner := _wrapped_by(value)):
            path[value] = None
            value = inner
        core = self._wrapped.get(value, value)
        self._wrapped |= dict.fromkeys(path, core)
        return core

    def fit(self, value: Value, dtype: str) -> Fit | None:
        """The worst that happens to any of a constant's numbers in a Cast to `dtype`. None if it is no constant."""
        if (known := self.known(value)) is None:
            return None
        if (value, dtype) not in self._fits:
            fits = [rounding.fit(number, dtype) for number in known.numbers]
            fits += [self.stored.fit(large, dtype) for large in known.unread]
            if self.is_overridable(value) and not holds(dtype, self.types.actual(value) or ""):
                fits.append(Fit.ROUNDED if dtype in FLOATS else Fit.TRUNCATED)
            self._fits[value, dtype] = max(fits, default=Fit.EXACT)
        return self._fits[value, dtype]

    def overflows(self, value: Value, dtype: str) -> bool:
        """Whether the value is a constant with a number beyond the range of `dtype`."""
        if (known := self.known(value)) is None:
            return False
        if known.unread or not math.isfinite(sum(known.numbers)):
            return self.fit(value, dtype) == Fit.OVERFLOWS
        extremes = (min(known.numbers), max(known.numbers)) if known.numbers else ()
        return any(rounding.fit(number, dtype) == Fit.OVERFLOWS for number in extremes)

    def is_overridable(self, value: Value) -> bool:
        """Whether the constant derives from an input's default, which a caller may replace with other numbers."""
        known = self.known(value) if self.model.has_overridable_inputs else None
        return known is not None and any(source.is_model_input for source in known.sources)

    def fits(self, value: Value, dtype: str, worst: Fit = Fit.ROUNDED) -> bool:
        """Whether the value is a constant that a Cast to `dtype` changes by no more than `worst`."""
        fit = self.fit(value, dtype)
        return fit is not None and fit <= worst

    def _operands_until_variable(self, value: Value) -> Iterator[Value]:
        """The value's operands up to the first that is no constant, after which the rest do not matter."""
        return until(lambda ingredient: not self.known(ingredient), nearest_first(_foldable_operands(value)))

    def _derive_known(self, value: Value) -> KnownNumbers | None:
        if value.tensor is not None:
            if (numbers := tensors.numbers(self.model, value.tensor)) is not None:
                return KnownNumbers(tuple(dict.fromkeys(numbers)), (), (value,))
            return KnownNumbers((), (value,), (value,)) if tensors.is_readable(self.model, value.tensor) else None
        ingredients = _foldable_operands(value)
        if not ingredients or not all(map(self.known, nearest_first(ingredients))):
            return None
        parts = [part for part in map(self.known, ingredients) if part]
        if cast_source(value):
            return _fold_cast(parts[0], self.types.actual(value) or "")
        if value.node and value.op in traits.ADDS_ZEROS:  # or, for a Pad up to opset 10, its attribute
            parts.append(KnownNumbers((value.node.number("value", 0),), (), ()))
        if len(parts) == 1 and value.op not in traits.ARITHMETIC:
            return parts[0]
        sources = tuple(dict.fromkeys(source for part in parts for source in part.sources))
        if len(sources) > _MOST_SOURCES:
            return None
        if value.op in traits.ARITHMETIC:
            return _fold_arithmetic(value.op, self.types.actual(value), parts, sources)
        numbers = tuple(dict.fromkeys(number for part in parts for number in part.numbers))
        return KnownNumbers(numbers, tuple({large: None for part in parts for large in part.unread}), sources)

    def _float64_sources(self, value: Value) -> list[Value]:
        return type_sources(value) if self.types.actual(value) == "float64" else []

    def _derive_float64_from_constants(self, value: Value) -> bool:
        """Whether the value is float64 only because constants are."""
        if self.types.actual(value) != "float64":
            return False
        if value.stored_type:
            return True
        doubles = [source for source in type_sources(value) if self.types.intended(source) == "float64"]
        return bool(doubles) and all(self.is_float64_from_constants(source) for source in doubles)


def _wrapped_by(value: Value) -> Value | None:
    """The value that this one only reshapes, negates, casts or takes as a function's argument, if any."""
    if value.node:
        return value.node.input(0) if value.node.op in traits.WRAPPERS else None
    is_argument = value.is_input and value.scope.is_function
    return next(iter(type_sources(value)), None) if is_argument else None


def _foldable_operands(value: Value) -> list[Value]:
    """The operands that the value's numbers can be folded from. Empty if its op is not folded."""
    if value.tensor is not None:
        return []
    if source := cast_source(value):
        return [source]
    if value.node and value.op in traits.ARITHMETIC:
        return value.node.inputs
    constraint = constraint_of(value)
    return constraint.operands if constraint and constraint.kind != STATE and constraint.op in traits.MOVES else []


def _fold_cast(known: KnownNumbers, dtype: str) -> KnownNumbers | None:
    """The numbers after a Cast to `dtype`. None if that is undefined, or would take reading a large tensor."""
    if any(not holds(dtype, large.stored_type or "") for large in known.unread):
        return None
    numbers = [rounding.cast(number, dtype) for number in known.numbers]
    if None in numbers:
        return None
    return known._replace(numbers=tuple({number: None for number in numbers if number is not None}))


def _fold_arithmetic(
    op: str, dtype: str | None, parts: list[KnownNumbers], sources: tuple[Value, ...]
) -> KnownNumbers | None:
    """The numbers that an arithmetic op gives on constants. Only Neg is folded for more than one number."""
    if op == "Neg" and not parts[0].unread:
        return parts[0]._replace(numbers=tuple(-number for number in parts[0].numbers))
    if dtype not in FLOATS or any(len(part.numbers) != 1 or part.unread for part in parts):
        return None
    try:
        number = traits.ARITHMETIC[op](*(float(part.numbers[0]) for part in parts))
    except (ArithmeticError, ValueError, TypeError):
        return None
    return _fold_cast(KnownNumbers((number,), (), sources), dtype)
