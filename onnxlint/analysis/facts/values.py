"""Facts about single values: which are constants or scalars, their ranges, and their quantisation parameters."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.constants import ConstantAnalysis, LargeTensorReader
from onnxlint.analysis.facts.retypable import RetypabilityCheck
from onnxlint.analysis.facts.scalars import RankAndScalarInference
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import direct_source_values, draws_random_numbers
from onnxlint.ir.graph import Program, Value
from onnxlint.ir.memo import MemoizedValueFunction, sort_by_analysis_cost, take_until_inclusive
from onnxlint.ir.types import TypeTable

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.mask_flow import AttentionMaskFlow
    from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
    from onnxlint.analysis.facts.ranges import RangeAnalysis


class ValueFacts:
    """The analyses of single values (constants, scalars, ranges), given one assignment of types to values.

    Each runs on first use. The arguments `scalars` and `stored` do not depend on types, so several instances can share
    them.
    """

    def __init__(
        self, program: Program, types: TypeTable, scalars: RankAndScalarInference, stored: LargeTensorReader
    ) -> None:
        self.program, self.types, self.scalars = program, types, scalars
        self.is_scalar = scalars.is_scalar
        self.constants = ConstantAnalysis(types, stored)
        self.is_retypable = RetypabilityCheck(types, self.constants, scalars)
        self.is_constant = MemoizedValueFunction(self._operands_until_non_constant, self._compute_is_constant, False)
        self._extreme: dict[str, MemoizedValueFunction[bool]] = {}

    @cached_property
    def ranges(self) -> "RangeAnalysis":
        """The analysis of each value's range of numbers. It assumes the types that the values actually have."""
        from onnxlint.analysis.facts.ranges import RangeAnalysis

        return RangeAnalysis(self.constants, self.attention_mask_flow, self.types.actual_type)

    @cached_property
    def attention_mask_flow(self) -> "AttentionMaskFlow":
        from onnxlint.analysis.facts.idioms.mask_flow import AttentionMaskFlow

        return AttentionMaskFlow(self.constants)

    @cached_property
    def quant_parameter_reader(self) -> "QuantParameterReader":
        """The reader for the scales and zero points of quantised tensors."""
        from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader

        return QuantParameterReader(self.constants)

    def _operands_until_non_constant(self, value: Value) -> Iterator[Value]:
        """Yield the operands of the value's producer, and stop after the first that is not a constant.

        One such operand shows that the value is no constant either, so the rest need no analysis.
        """
        return take_until_inclusive(
            lambda part: not self.is_constant(part), sort_by_analysis_cost(direct_source_values(value))
        )

    def _compute_is_constant(self, value: Value) -> bool:
        """Whether the value is computed from stored tensors alone, with no random draw. It reads no data."""
        if value.node and draws_random_numbers(value.node):
            return False
        parts = sort_by_analysis_cost(direct_source_values(value))
        return bool(value.stored_type) or (bool(parts) and all(map(self.is_constant, parts)))

    def has_constant_out_of_range(self, value: Value, dtype: str) -> bool:
        """Whether this is a constant that does not fit `dtype`, or a scalar computed from one, like `norm + 1e-12`."""

        def operands_of_computed_scalar(value: Value) -> list[Value]:
            return type_sources(value) if self.is_scalar(value) and not self.constants.known(value) else []

        def is_or_uses_unfit_constant(value: Value) -> bool:
            if self.constants.known(value):
                return not self.constants.constant_fits_type(value, dtype)
            return any(map(self._extreme[dtype], operands_of_computed_scalar(value)))

        return self._extreme.setdefault(
            dtype, MemoizedValueFunction(operands_of_computed_scalar, is_or_uses_unfit_constant, False)
        )(value)
