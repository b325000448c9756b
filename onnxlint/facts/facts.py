"""What is known about values beyond their types. Each fact is worked out when it is first asked for."""

from onnxlint.facts.constants import Constants
from onnxlint.facts.magnitudes import Magnitudes
from onnxlint.facts.retypable import Retypable
from onnxlint.facts.scalars import Scalars
from onnxlint.facts.stored import StoredFits
from onnxlint.ir.types import Types


class Facts:
    """The facts that go with one table of types. `scalars` and `stored` hold for any, and are shared."""

    def __init__(self, types: Types, scalars: Scalars, stored: StoredFits) -> None:
        self.types, self.scalars = types, scalars
        self.is_scalar = scalars.is_scalar
        self.constants = Constants(types, stored)
        self.magnitudes = Magnitudes(self.constants, scalars)
        self.is_retypable = Retypable(self.constants, scalars, self.magnitudes)
