"""A set of inputs that a model is judged on."""

from types import MappingProxyType
from typing import NamedTuple

from onnxlint.runtime.emulation.runner import Feeds


class Case(NamedTuple):
    feeds: Feeds  # rounded to the types of the model's inputs
    label: str = ""  # a sample's file, or the use of the model that the case stands for
    is_generated: bool = False
    unrounded: Feeds = MappingProxyType({})  # a sample's own numbers, where the input's type does not hold them
    completed: tuple[str, ...] = ()  # the inputs that a sample lacks, and that were generated to fit it

    @property
    def is_drawn(self) -> bool:
        """Whether it is one of the ordinary generated cases, which differ only by chance."""
        return self.is_generated and not self.label
