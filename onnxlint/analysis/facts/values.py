"""Facts about single values: which are constants or scalars, their ranges, and their quantisation parameters."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.constants import Constants, LargeTensors
from onnxlint.analysis.facts.retypable import Retypable
from onnxlint.analysis.facts.scalars import Scalars
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import ingredients
from onnxlint.ir.graph import Program, Value
from onnxlint.ir.memo import Memo, nearest_first, until
from onnxlint.ir.types import Types

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.mask_flow import MaskFlow
    from onnxlint.analysis.facts.quantized.parameters import Parameters
    from onnxlint.analysis.facts.ranges import Ranges


class ValueFacts:
    """The facts about single values under one table of types. Each is worked out on first use.

    `scalars` and `stored` do not depend on types, so several tables can share them.
    """

    def __init__(self, program: Program, types: Types, scalars: Scalars, stored: LargeTensors) -> None:
        self.program, self.types, self.scalars = program, types, scalars
        self.is_scalar = scalars.is_scalar
        self.constants = Constants(types, stored)
        self.is_retypable = Retypable(types, self.constants, scalars)
        self.is_constant = Memo(self._operands_until_variable, self._derive_constant, False)
        self._extreme: dict[str, Memo[bool]] = {}

    @cached_property
    def ranges(self) -> "Ranges":
        """The range of each value, given the type that it actually has."""
        from onnxlint.analysis.facts.ranges import Ranges

        return Ranges(self.constants, self.mask_flow, self.types.actual)

    @cached_property
    def mask_flow(self) -> "MaskFlow":
        from onnxlint.analysis.facts.idioms.mask_flow import MaskFlow

        return MaskFlow(self.constants)

    @cached_property
    def parameters(self) -> "Parameters":
        """Reads the scales and zero points of quantised tensors."""
        from onnxlint.analysis.facts.quantized.parameters import Parameters

        return Parameters(self.constants)

    def _operands_until_variable(self, value: Value) -> Iterator[Value]:
        """The value's operands up to the first that is no constant, after which the rest do not matter."""
        return until(lambda part: not self.is_constant(part), nearest_first(ingredients(value)))

    def _derive_constant(self, value: Value) -> bool:
        """Whether the value is computed from stored tensors alone. Unlike `constants.known`, it reads no numbers."""
        parts = nearest_first(ingredients(value))
        return bool(value.stored_type) or (bool(parts) and all(map(self.is_constant, parts)))

    def involves_unfit_constant(self, value: Value, dtype: str) -> bool:
        """Whether this is a constant that does not fit `dtype`, or a scalar made with one, as `norm + 1e-12` is."""

        def terms(value: Value) -> list[Value]:
            return type_sources(value) if self.is_scalar(value) and not self.constants.known(value) else []

        def derive(value: Value) -> bool:
            if self.constants.known(value):
                return not self.constants.fits(value, dtype)
            return any(map(self._extreme[dtype], terms(value)))

        return self._extreme.setdefault(dtype, Memo(terms, derive, False))(value)
