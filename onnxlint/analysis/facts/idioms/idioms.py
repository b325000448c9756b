"""The patterns found in one program, as `facts.idiom_finder`. A recogniser is imported and run on first use."""

from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.idiom import PatternNeedingFloat32
    from onnxlint.analysis.facts.idioms.masks import AttentionMaskAnalysis
    from onnxlint.analysis.facts.idioms.norms import DecomposedNorm, SumOfSquares
    from onnxlint.analysis.facts.idioms.positions import PositionAnalysis


class IdiomFinder:
    """Finds common patterns of nodes ("idioms"), and tells which of their nodes need float32.

    The patterns include attention masks, position embeddings, and norms and Gelus that are written as several nodes.
    """

    def __init__(self, facts: ValueFacts) -> None:
        self._facts = facts

    @cached_property
    def mask_analysis(self) -> "AttentionMaskAnalysis":
        from onnxlint.analysis.facts.idioms.masks import AttentionMaskAnalysis

        return AttentionMaskAnalysis(self._facts)

    @cached_property
    def position_analysis(self) -> "PositionAnalysis":
        from onnxlint.analysis.facts.idioms.positions import PositionAnalysis

        return PositionAnalysis(self._facts)

    @cached_property
    def decomposed_norms(self) -> "list[DecomposedNorm]":
        """The layer norms and RMS norms that are written as several nodes."""
        return [found.norm for found in self._sums_of_squares if found.norm]

    @cached_property
    def _sums_of_squares(self) -> "list[SumOfSquares]":
        from onnxlint.analysis.facts.idioms.norms import find_sums_of_squares

        return list(find_sums_of_squares(self._facts))

    @cached_property
    def patterns_needing_float32(self) -> "list[PatternNeedingFloat32]":
        """Every pattern of nodes that may give wrong results in 16 bits, whatever type it computes in now."""
        from onnxlint.analysis.facts.idioms import counts, norms

        sums = [
            *norms.sum_of_squares_patterns(self._facts, self._sums_of_squares),
            *counts.find_float_accumulators(self._facts),
        ]
        return [
            *self.position_analysis.find_position_angle_patterns(),
            *sums,
            *self.position_analysis.find_float_index_arithmetic(),
        ]

    def needs_float32(self, node: Node) -> bool:
        """Whether the node is part of a pattern, such as a norm, that may give wrong results in 16 bits."""
        return node in self._nodes_needing_float32

    def first_too_narrow_value(self, idiom: "PatternNeedingFloat32") -> Value | None:
        """The pattern's earliest rounding-sensitive value that is computed in a harmful 16-bit type, or None."""
        computed = filter(_is_arithmetic_or_cast_result, idiom.rounding_sensitive)
        rounded = (value for value in computed if self._facts.types.actual_type(value) in idiom.harmful_types)
        return min(rounded, key=self._facts.program.topological_index_by_value.__getitem__, default=None)

    def is_in_pattern_with_safe_type(self, node: Node) -> bool:
        """Whether the node is in a pattern that may go wrong in 16 bits, but already has a safe type."""
        return node in self._nodes_of_safely_typed_patterns

    def nodes_of_same_norm_or_gelu(self, node: Node) -> list[Node]:
        """All nodes of the norm or Gelu that this node is part of. Empty if it is part of neither.

        A runtime fuses them into one kernel, but only if they all compute in one type. A norm ends with its division,
        since its scale and bias must have the type that its data arrives in.
        """
        return self._norm_or_gelu_nodes_by_member.get(node, [])

    def is_heavy_op_on_activations(self, node: Node) -> bool:
        """Whether the node does a layer's main work, as a MatMul, Conv or attention on activations does.

        One that reads only constants, or computes the angles of a position embedding, does not count.
        """
        if node.op not in traits.ANY_HEAVY or self.position_analysis.computes_position_angle(node):
            return False
        return not all(map(self._facts.is_constant, node.non_omitted_inputs))

    @cached_property
    def _nodes_needing_float32(self) -> set[Node]:
        return {node for idiom in self.patterns_needing_float32 for node in idiom.nodes}

    @cached_property
    def _nodes_of_safely_typed_patterns(self) -> set[Node]:
        return {
            node
            for idiom in self.patterns_needing_float32
            if not self.first_too_narrow_value(idiom)
            for node in idiom.nodes
        }

    @cached_property
    def _norm_or_gelu_nodes_by_member(self) -> dict[Node, list[Node]]:
        from onnxlint.analysis.facts.idioms import gelus

        groups = [*(norm.nodes for norm in self.decomposed_norms), *gelus.find_decomposed_gelus(self._facts)]
        return {node: group for group in groups for node in group}


def _is_arithmetic_or_cast_result(value: Value) -> bool:
    """Whether arithmetic or a Cast makes the value, so that it is neither stored nor merely passed on."""
    node = value.node
    return node is not None and not (node.bodies or value.stored_type or node.op in traits.MOVES)
