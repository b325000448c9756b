"""The patterns found in one program, as `facts.idioms`. A recogniser is imported and run on first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.facts.values import ValueFacts
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits

if TYPE_CHECKING:
    from onnxlint.facts.idioms.idiom import Idiom
    from onnxlint.facts.idioms.masks import Masks
    from onnxlint.facts.idioms.norms import Norm, SumOfSquares
    from onnxlint.facts.idioms.positions import Positions


class Idioms:
    def __init__(self, facts: ValueFacts) -> None:
        self._facts = facts

    @cached_property
    def masks(self) -> "Masks":
        from onnxlint.facts.idioms.masks import Masks

        return Masks(self._facts)

    @cached_property
    def positions(self) -> "Positions":
        from onnxlint.facts.idioms.positions import Positions

        return Positions(self._facts)

    @cached_property
    def norms(self) -> "list[Norm]":
        """The norms that are spelled out in several nodes."""
        return [found.norm for found in self._sums_of_squares if found.norm]

    @cached_property
    def _sums_of_squares(self) -> "list[SumOfSquares]":
        from onnxlint.facts.idioms.norms import sums_of_squares

        return list(sums_of_squares(self._facts))

    @cached_property
    def needing_float32(self) -> "list[Idiom]":
        """Every idiom that 16 bits can spoil, with its nodes and the reason, whatever type the model has it in."""
        from onnxlint.facts.idioms import counts, norms

        sums = [*norms.fragile_sums(self._facts, self._sums_of_squares), *counts.accumulators(self._facts)]
        return [*self.positions.angles(), *sums, *self.positions.index_arithmetic()]

    def needs_float32(self, node: Node) -> bool:
        """Whether the node is part of such an idiom."""
        return node in self._wide_nodes

    def first_rounded(self, idiom: "Idiom") -> Value | None:
        """The value at which the model's 16 bits begin to spoil the idiom, if they do."""
        computed = filter(_is_computed, idiom.fragile)
        rounded = (value for value in computed if self._facts.types.actual(value) in idiom.spoiled_in)
        return min(rounded, key=self._facts.program.order.__getitem__, default=None)

    def is_protected(self, node: Node) -> bool:
        """Whether the node is part of an idiom that the model's types keep from harm."""
        return node in self._protected_nodes

    def unit_of(self, node: Node) -> list[Node]:
        """The spelled-out norm or Gelu that the node is part of, or else nothing.

        A runtime fuses such a unit into one kernel, but only if all its nodes compute in one type. A norm ends
        with its division, since its scale and bias must have the type that its data arrives in.
        """
        return self._units.get(node, [])

    def is_layer(self, node: Node) -> bool:
        """Whether this is a heavy op that works on data. One that makes angles, or only combines weights, is none."""
        if node.op not in traits.ANY_HEAVY or self.positions.makes_angle(node):
            return False
        return not all(map(self._facts.is_constant, node.given_inputs))

    @cached_property
    def _wide_nodes(self) -> set[Node]:
        return {node for idiom in self.needing_float32 for node in idiom.nodes}

    @cached_property
    def _protected_nodes(self) -> set[Node]:
        return {node for idiom in self.needing_float32 if not self.first_rounded(idiom) for node in idiom.nodes}

    @cached_property
    def _units(self) -> dict[Node, list[Node]]:
        from onnxlint.facts.idioms import gelus

        units = [*(norm.nodes for norm in self.norms), *gelus.gelus(self._facts)]
        return {node: unit for unit in units for node in unit}


def _is_computed(value: Value) -> bool:
    """Whether arithmetic or a Cast makes the value, so that it is neither stored nor merely passed on."""
    node = value.node
    return node is not None and not (node.bodies or value.stored_type or node.op in traits.MOVES)
