"""The entry point to all that is known of a program beyond its types."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.values import ValueFacts

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.idioms import IdiomFinder


class ProgramFacts(ValueFacts):
    """The analyses of single values (constants, ranges), plus the search for patterns such as norms."""

    @cached_property
    def idiom_finder(self) -> "IdiomFinder":
        from onnxlint.analysis.facts.idioms.idioms import IdiomFinder  # a clean check seldom needs them

        return IdiomFinder(self)
