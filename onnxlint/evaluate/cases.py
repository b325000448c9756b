"""A set of inputs that a model is judged on."""

from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from onnxlint.runtime.emulation.runner import Feeds
from onnxlint.runtime.inputs.draws import GeneratedInputKind, RandomInputRecipe


class InputTrustLevel(Enum):
    """How far a failure on a set of inputs can be trusted to show a real fault in the model."""

    SAMPLE = auto()  # the user gave it
    PLAUSIBLE = auto()  # it was generated, and a caller might well send the like
    DOUBTFUL = auto()  # the model was not made for such numbers, so it may pass on them, but cannot fail


class InputCase(NamedTuple):
    """One set of inputs for a model: a user's sample, or generated numbers."""

    feeds: Feeds  # rounded to the types of the model's inputs
    trust: InputTrustLevel = InputTrustLevel.PLAUSIBLE
    label: str = ""  # a sample's file, or the use of the model that the case stands for
    recipe: RandomInputRecipe | None = None  # by which it was drawn
    unrounded: Feeds = MappingProxyType({})  # a sample's own numbers, where the input's type does not hold them
    completed: tuple[str, ...] = ()  # the inputs that a sample lacks, and that were generated to fit it

    @property
    def is_generated(self) -> bool:
        return self.trust is not InputTrustLevel.SAMPLE

    @property
    def is_plain_random_input(self) -> bool:
        """Whether the inputs are ordinary random ones: neither a user's sample, nor made for a special test."""
        return self.is_generated and not self.label

    @property
    def input_kind(self) -> GeneratedInputKind:
        """The kind of inputs that the case holds, such as large or long. A user's sample counts as ordinary."""
        return self.recipe.kind if self.recipe else GeneratedInputKind.ORDINARY
