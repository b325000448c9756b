"""How a large stored tensor fares in another type. Its data is read once for each type, and only if asked for."""

from onnxlint.facts import rounding
from onnxlint.facts.rounding import Fit
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import NUMBERS, holds
from onnxlint.model.model import Model


class StoredFits:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._fits: dict[tuple[Value, str], Fit] = {}

    def fit(self, value: Value, dtype: str) -> Fit:
        if value.tensor is None or holds(dtype, value.stored_type or ""):
            return Fit.EXACT
        if dtype not in NUMBERS:
            return Fit.OVERFLOWS
        if (value, dtype) not in self._fits:
            from onnxlint.model.arrays import witnesses

            fits = (rounding.fit(number, dtype) for number in witnesses(self.model, value.tensor, dtype))
            self._fits[value, dtype] = max(fits, default=Fit.EXACT)
        return self._fits[value, dtype]
