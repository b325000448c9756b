"""What is known of large stored tensors. Their data is read a chunk at a time, and only if it is asked for."""

from onnxlint.facts import rounding
from onnxlint.facts.rounding import Fit
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import NUMBERS, holds
from onnxlint.model.model import Model


class LargeTensors:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._fits: dict[tuple[Value, str], Fit] = {}
        self._uniform: dict[Value, list[float]] = {}
        self._extremes: dict[Value, list[float]] = {}

    def fit(self, value: Value, dtype: str) -> Fit:
        """How the tensor's worst number fares in `dtype`."""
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
        """The tensor's one number, or else two that differ. Weights show that at once, and are not read further."""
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
