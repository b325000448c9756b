"""The patterns found in one program, as `facts.idioms`. A recogniser is imported and run on first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.idiom import Idiom
    from onnxlint.analysis.facts.idioms.masks import Masks
    from onnxlint.analysis.facts.idioms.norms import Norm, SumOfSquares
    from onnxlint.analysis.facts.idioms.positions import Positions


class Idioms:
    """Finds a program's masks, positions, norms and Gelus, and tells which of their nodes need float32."""

    def __init__(self, facts: ValueFacts) -> None:
        self._facts = facts

    @cached_property
    def masks(self) -> "Masks":
        from onnxlint.analysis.facts.idioms.masks import Masks

        return Masks(self._facts)

    @cached_property
    def positions(self) -> "Positions":
        from onnxlint.analysis.facts.idioms.positions import Positions

        return Positions(self._facts)

    @cached_property
    def norms(self) -> "list[Norm]":
        """The layer norms and RMS norms that are written as several nodes."""
        return [found.norm for found in self._sums_of_squares if found.norm]

    @cached_property
    def _sums_of_squares(self) -> "list[SumOfSquares]":
        from onnxlint.analysis.facts.idioms.norms import sums_of_squares

        return list(sums_of_squares(self._facts))

    @cached_property
    def needing_float32(self) -> "list[Idiom]":
        """Every pattern that 16 bits can spoil, with its nodes and the reason, whatever type it has now."""
        from onnxlint.analysis.facts.idioms import counts, norms

        sums = [*norms.fragile_sums(self._facts, self._sums_of_squares), *counts.accumulators(self._facts)]
        return [*self.positions.angles(), *sums, *self.positions.index_arithmetic()]

    def needs_float32(self, node: Node) -> bool:
        """Whether the node is part of a pattern that 16 bits can spoil."""
        return node in self._float32_nodes

    def first_rounded(self, idiom: "Idiom") -> Value | None:
        """The earliest value of the pattern that the model computes in a type that spoils it, if there is one."""
        computed = filter(_is_computed, idiom.fragile)
        rounded = (value for value in computed if self._facts.types.actual(value) in idiom.spoiled_in)
        return min(rounded, key=self._facts.program.order.__getitem__, default=None)

    def is_in_pattern_kept_wide(self, node: Node) -> bool:
        """Whether the node is part of a pattern that 16 bits would spoil, and that the model keeps wide enough."""
        return node in self._protected_nodes

    def fusable_group_of(self, node: Node) -> list[Node]:
        """All nodes of the norm or Gelu that this node is part of. Empty if it is part of neither.

        A runtime fuses them into one kernel, but only if they all compute in one type. A norm ends with its division,
        since its scale and bias must have the type that its data arrives in.
        """
        return self._fusable_groups.get(node, [])

    def is_layer(self, node: Node) -> bool:
        """Whether this is a heavy op on activations, and not one that makes angles or only combines weights."""
        if node.op not in traits.ANY_HEAVY or self.positions.makes_angle(node):
            return False
        return not all(map(self._facts.is_constant, node.given_inputs))

    @cached_property
    def _float32_nodes(self) -> set[Node]:
        return {node for idiom in self.needing_float32 for node in idiom.nodes}

    @cached_property
    def _protected_nodes(self) -> set[Node]:
        return {node for idiom in self.needing_float32 if not self.first_rounded(idiom) for node in idiom.nodes}

    @cached_property
    def _fusable_groups(self) -> dict[Node, list[Node]]:
        from onnxlint.analysis.facts.idioms import gelus

        groups = [*(norm.nodes for norm in self.norms), *gelus.gelus(self._facts)]
        return {node: group for group in groups for node in group}


def _is_computed(value: Value) -> bool:
    """Whether arithmetic or a Cast makes the value, so that it is neither stored nor merely passed on."""
    node = value.node
    return node is not None and not (node.bodies or value.stored_type or node.op in traits.MOVES)
