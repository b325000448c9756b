"""Constant propagation: the numbers that a value holds, where stored tensors alone determine them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.ir.constraints import cast_source, producing_constraint, type_sources
from onnxlint.ir.graph import STATE, Value
from onnxlint.ir.memo import MemoizedValueFunction, sort_by_analysis_cost, take_until_inclusive
from onnxlint.ir.types import TypeTable
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, NUMBERS, holds_all_values_of
from onnxlint.model.model import Model
from onnxlint.ops import traits

_MOST_SOURCES = 16  # a value that is made of more constants counts as computed, which keeps the cost linear


class LargeTensorReader:
    """Reads large stored tensors in chunks, on request, to find their range and what a Cast does to them."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._fits: dict[tuple[Value, str], CastEffect] = {}
        self._uniform: dict[Value, list[float]] = {}
        self._extremes: dict[Value, list[float]] = {}

    def worst_cast_effect(self, value: Value, dtype: str) -> CastEffect:
        """The worst effect that a Cast to `dtype` has on any of the tensor's numbers."""
        if value.stored_tensor is None or holds_all_values_of(dtype, value.stored_type or ""):
            return CastEffect.EXACT
        if dtype not in NUMBERS:
            return CastEffect.OVERFLOWS
        if (value, dtype) not in self._fits:
            from onnxlint.model.arrays import extremes_changed_by_cast

            fits = (
                rounding.classify_cast_effect(number, dtype)
                for number in extremes_changed_by_cast(self.model, value.stored_tensor, dtype)
            )
            self._fits[value, dtype] = max(fits, default=CastEffect.EXACT)
        return self._fits[value, dtype]

    def first_two_distinct_numbers(self, value: Value) -> list[float]:
        """The tensor's first number, and the first that differs from it if any does. Reading stops there."""
        if value not in self._uniform and value.stored_tensor is not None:
            from onnxlint.model.arrays import first_two_distinct_numbers

            self._uniform[value] = first_two_distinct_numbers(self.model, value.stored_tensor)
        return self._uniform[value]

    def range_preserving_sample(self, value: Value) -> list[float]:
        """A small sample of the tensor's numbers that has the same range as the whole tensor."""
        if value not in self._extremes and value.stored_tensor is not None:
            from onnxlint.model.arrays import range_preserving_sample

            self._extremes[value] = range_preserving_sample(self.model, value.stored_tensor)
        return self._extremes[value]


class ConstantNumbers(NamedTuple):
    """The distinct numbers that a constant holds, and the stored tensors that they come from."""

    numbers: tuple[float, ...]
    unread_tensors: tuple[Value, ...]  # large constants whose numbers count too, and are read only on request
    sources: tuple[Value, ...]  # every stored constant behind the value


class ConstantAnalysis:
    """Tells which values are constants, what numbers they hold, and whether those fit a type.

    Two attributes are cached functions. `known(value)` returns a constant's numbers, or None for any other value.
    `is_float64_from_constants(value)` tells whether a value gets the type float64 from constants alone.
    """

    def __init__(self, types: TypeTable, stored: LargeTensorReader) -> None:
        self.types, self.stored, self.model = types, stored, stored.model
        self.known: MemoizedValueFunction[ConstantNumbers | None] = MemoizedValueFunction(
            self._operands_until_non_constant, self._compute_constant_numbers, None
        )
        self.is_float64_from_constants = MemoizedValueFunction(
            self._type_sources_if_float64, self._is_float64_due_to_constants, False
        )
        self._wrapped: dict[Value, Value] = {}
        self._fits: dict[tuple[Value, str], CastEffect] = {}

    def uniform_number(self, value: Value) -> float | None:
        """The number in a constant whose elements are all equal. None for any other value."""
        known = self.known(value)
        if known is None or len(known.numbers) > 1:
            return None
        numbers = {
            *known.numbers,
            *(number for large in known.unread_tensors for number in self.stored.first_two_distinct_numbers(large)),
        }
        return numbers.pop() if len(numbers) == 1 else None

    def small_constant_numbers(self, value: Value) -> ConstantNumbers | None:
        """The numbers of a small stored constant, or of a Reshape, Neg or Cast of one. Otherwise None.

        This is always cheap, whereas `self.known(value)` may have to fold a long run of nodes.
        """
        if (
            value.stored_tensor is not None
            and (number := tensors.read_raw_float_scalar(value.stored_tensor)) is not None
        ):
            return ConstantNumbers((number,), (), (value,))
        stored = self._source_before_reshapes_and_casts(value) if _reshape_neg_or_cast_source(value) else value
        if stored.stored_tensor is None or tensors.element_count(stored.stored_tensor) > tensors.SMALL:
            return None
        known = self.known(value)
        return known if known and not known.unread_tensors else None

    def _source_before_reshapes_and_casts(self, value: Value) -> Value:
        """The value at the start of the chain of reshapes, negations and Casts that produces this value."""
        path: dict[Value, None] = {}
        while value not in self._wrapped and value not in path and (inner := _reshape_neg_or_cast_source(value)):
            path[value] = None
            value = inner
        core = self._wrapped.get(value, value)
        self._wrapped |= dict.fromkeys(path, core)
        return core

    def worst_cast_effect(self, value: Value, dtype: str) -> CastEffect | None:
        """The worst effect that a Cast to `dtype` has on any of a constant's numbers. None if it is no constant."""
        if (known := self.known(value)) is None:
            return None
        if (value, dtype) not in self._fits:
            fits = [rounding.classify_cast_effect(number, dtype) for number in known.numbers]
            fits += [self.stored.worst_cast_effect(large, dtype) for large in known.unread_tensors]
            if self.is_overridable(value) and not holds_all_values_of(dtype, self.types.actual_type(value) or ""):
                fits.append(CastEffect.ROUNDED if dtype in FLOATS else CastEffect.TRUNCATED)
            self._fits[value, dtype] = max(fits, default=CastEffect.EXACT)
        return self._fits[value, dtype]

    def constant_overflows_type(self, value: Value, dtype: str) -> bool:
        """Whether the value is a constant with a number beyond the range of `dtype`."""
        if (known := self.known(value)) is None:
            return False
        if known.unread_tensors or not math.isfinite(sum(known.numbers)):
            return self.worst_cast_effect(value, dtype) == CastEffect.OVERFLOWS
        extremes = (min(known.numbers), max(known.numbers)) if known.numbers else ()
        return any(rounding.classify_cast_effect(number, dtype) == CastEffect.OVERFLOWS for number in extremes)

    def is_overridable(self, value: Value) -> bool:
        """Whether the constant derives from an input's default, which a caller may replace with other numbers."""
        known = self.known(value) if self.model.allows_overriding_initializers else None
        return known is not None and any(source.is_model_input for source in known.sources)

    def constant_fits_type(self, value: Value, dtype: str, worst: CastEffect = CastEffect.ROUNDED) -> bool:
        """Whether the value is a constant that survives a Cast to `dtype`.

        `worst` is the worst effect on a number that is still accepted: by default, rounding.
        """
        fit = self.worst_cast_effect(value, dtype)
        return fit is not None and fit <= worst

    def _operands_until_non_constant(self, value: Value) -> Iterator[Value]:
        """Yield the operands that constant folding needs for the value, up to the first non-constant one.

        One such operand shows that the value is no constant either, so the rest need no analysis.
        """
        return take_until_inclusive(
            lambda ingredient: not self.known(ingredient), sort_by_analysis_cost(_foldable_operands(value))
        )

    def _compute_constant_numbers(self, value: Value) -> ConstantNumbers | None:
        if value.stored_tensor is not None:
            if (numbers := tensors.read_small_tensor(self.model, value.stored_tensor)) is not None:
                return ConstantNumbers(tuple(dict.fromkeys(numbers)), (), (value,))
            return (
                ConstantNumbers((), (value,), (value,))
                if tensors.is_readable(self.model, value.stored_tensor)
                else None
            )
        ingredients = _foldable_operands(value)
        if not ingredients or not all(map(self.known, sort_by_analysis_cost(ingredients))):
            return None
        parts = [part for part in map(self.known, ingredients) if part]
        if cast_source(value):
            return _fold_cast(parts[0], self.types.actual_type(value) or "")
        if value.node and value.producer_op in traits.ADDS_ZEROS:  # or, for a Pad up to opset 10, its attribute
            parts.append(ConstantNumbers((value.node.float_attribute("value", 0),), (), ()))
        if len(parts) == 1 and value.producer_op not in traits.ARITHMETIC:
            return parts[0]
        sources = tuple(dict.fromkeys(source for part in parts for source in part.sources))
        if len(sources) > _MOST_SOURCES:
            return None
        if value.producer_op in traits.ARITHMETIC:
            return _fold_arithmetic(value.producer_op, self.types.actual_type(value), parts, sources)
        numbers = tuple(dict.fromkeys(number for part in parts for number in part.numbers))
        return ConstantNumbers(
            numbers, tuple({large: None for part in parts for large in part.unread_tensors}), sources
        )

    def _type_sources_if_float64(self, value: Value) -> list[Value]:
        return type_sources(value) if self.types.actual_type(value) == "float64" else []

    def _is_float64_due_to_constants(self, value: Value) -> bool:
        """Whether the value is a float64 constant, or gets the type float64 from such constants alone."""
        if self.types.actual_type(value) != "float64":
            return False
        if value.stored_type:
            return True
        doubles = [source for source in type_sources(value) if self.types.intended(source) == "float64"]
        return bool(doubles) and all(self.is_float64_from_constants(source) for source in doubles)


def _reshape_neg_or_cast_source(value: Value) -> Value | None:
    """The input of the reshape, Neg or Cast that produces this value. None if no such op does.

    For an input of a function, it is the argument that the caller passes.
    """
    if value.node:
        return value.node.input(0) if value.node.op in traits.WRAPPERS else None
    is_argument = value.is_input and value.scope.is_function
    return next(iter(type_sources(value)), None) if is_argument else None


def _foldable_operands(value: Value) -> list[Value]:
    """The operands from which constant folding would compute this value. Empty if its op is never folded."""
    if value.stored_tensor is not None:
        return []
    if source := cast_source(value):
        return [source]
    if value.node and value.producer_op in traits.ARITHMETIC:
        return value.node.inputs
    constraint = producing_constraint(value)
    return constraint.operands if constraint and constraint.kind != STATE and constraint.op in traits.MOVES else []


def _fold_cast(known: ConstantNumbers, dtype: str) -> ConstantNumbers | None:
    """The numbers after a Cast to `dtype`. None if that is undefined, or would take reading a large tensor."""
    if any(not holds_all_values_of(dtype, large.stored_type or "") for large in known.unread_tensors):
        return None
    numbers = [rounding.cast_number(number, dtype) for number in known.numbers]
    if None in numbers:
        return None
    return known._replace(numbers=tuple({number: None for number in numbers if number is not None}))


def _fold_arithmetic(
    op: str, dtype: str | None, parts: list[ConstantNumbers], sources: tuple[Value, ...]
) -> ConstantNumbers | None:
    """Constant-fold an arithmetic op, and return the result's numbers, or None if it cannot be folded.

    A Neg folds for any small constant. Any other op must give floats, and each operand must hold one distinct number.
    """
    if op == "Neg" and not parts[0].unread_tensors:
        return parts[0]._replace(numbers=tuple(-number for number in parts[0].numbers))
    if dtype not in FLOATS or any(len(part.numbers) != 1 or part.unread_tensors for part in parts):
        return None
    try:
        number = traits.ARITHMETIC[op](*(float(part.numbers[0]) for part in parts))
    except (ArithmeticError, ValueError, TypeError):
        return None
    return _fold_cast(ConstantNumbers((number,), (), sources), dtype)
