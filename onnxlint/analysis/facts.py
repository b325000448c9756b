"""What is known about values beyond their types."""

from onnxlint.analysis.constants import Constants
from onnxlint.analysis.graph import Program
from onnxlint.analysis.magnitudes import Magnitudes
from onnxlint.analysis.pliable import Pliable
from onnxlint.analysis.scalars import Scalars


class Facts:
    """Some facts rest on types, so each pass over the types gets new ones, and keeps what does not."""

    def __init__(self, program: Program, earlier: "Facts | None" = None) -> None:
        self.scalars: Scalars = earlier.scalars if earlier else Scalars(program.model)
        self.constants: Constants = Constants(program.model, earlier.constants.large_fits if earlier else None)
        self.is_scalar = self.scalars.is_scalar
        self.magnitudes = Magnitudes(self.constants, self.scalars)
        self.is_pliable = Pliable(self.constants, self.scalars, self.magnitudes)
