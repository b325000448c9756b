"""The type that each heavy op computes in, and where a type that is too wide begins. No weights are read."""

from collections import Counter
from typing import NamedTuple

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.ir.constraints import cast_source
from onnxlint.ir.flow import direct_source_values
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import BITS, FLOATS, holds_all_values_of
from onnxlint.ops import traits

KEPT_WIDE_NOTE = "onnxlint: kept wide on purpose"  # in a heavy op's doc_string


class TooWideLayerGroup(NamedTuple):
    """Layers (MatMul, Conv and the like) that all inherit a needlessly wide type from the same value."""

    origin: Value  # the first wide value
    type: str
    layers: list[Node]


class LayerPrecisions:
    """Finds the type that each layer computes in, and the upstream value that it inherits the type from.

    A layer is a MatMul, Conv or similar op on activations. `layers` maps each to its type.
    """

    def __init__(self, program: Program, facts: ProgramFacts) -> None:
        self._program, self._type_of = program, facts.types.intended
        self.is_constant = facts.is_constant
        self.origin_of: MemoizedValueFunction[Value | None] = MemoizedValueFunction(
            self._non_constant_sources_of_same_type, self._find_type_origin, None
        )
        heavy = program.nodes_with_op(*traits.ANY_HEAVY)
        self.layers = {
            node: type_
            for node in heavy
            if facts.idiom_finder.is_heavy_op_on_activations(node) and (type_ := self._layer_compute_type(node))
        }

    def layer_counts_by_type(self) -> Counter[str]:
        """How many layers compute in each type."""
        return Counter(self.layers.values())

    def narrowest_float_type(self) -> str | None:
        """The float type with the fewest bits that any layer computes in."""
        return min(
            (type_ for type_ in self.layer_counts_by_type() if type_ in FLOATS), key=BITS.__getitem__, default=None
        )

    def float_layers_not_fitting_in(self, expected: str) -> list[Node]:
        """The layers that compute in a float type with numbers that the type `expected` cannot represent.

        So float16 and bfloat16 each count as wider than the other.
        """
        return [
            node for node, type_ in self.layers.items() if type_ in FLOATS and not holds_all_values_of(expected, type_)
        ]

    def group_layers_by_type_origin(self, layers: list[Node]) -> list[TooWideLayerGroup]:
        """Group the layers by the upstream value that they inherit their type from, the largest group first."""
        by_origin: dict[Value, list[Node]] = {}
        for node in sorted(layers, key=self._topological_position):
            data = self._data_inputs_of_compute_type(node)
            origins = [origin for value in data if (origin := self.origin_of(value))] or data
            by_origin.setdefault(min(origins, key=self._origin_sort_key), []).append(node)
        regions = (TooWideLayerGroup(origin, self.layers[nodes[0]], nodes) for origin, nodes in by_origin.items())
        return sorted(regions, key=lambda region: -len(region.layers))

    def _topological_position(self, node: Node) -> int:
        return max((self._program.topological_index_by_value.get(value, 0) for value in node.outputs), default=0)

    def _data_inputs_of_compute_type(self, node: Node) -> list[Value]:
        """The layer's inputs that have its compute type. Constants are left out, unless there is nothing else."""
        typed = [value for value in node.inputs if self._type_of(value) == self.layers[node]]
        return [value for value in typed if not self.is_constant(value)] or typed

    def _layer_compute_type(self, node: Node) -> str | None:
        operands = node.non_omitted_inputs
        if node.op in traits.QUANTIZED_HEAVY:
            return next((type_ for value in operands if (type_ := self._type_of(value)) not in FLOATS), None)
        # A runtime fuses an op between DequantizeLinear nodes into one on their integers.
        quantized = [value.node.inputs[0] for value in operands[:2] if value.node and _is_dequantized(value)]
        return self._type_of(quantized[0] if len(quantized) == 2 else operands[0])

    def _non_constant_sources_of_same_type(self, value: Value) -> list[Value]:
        type_ = self._type_of(value)
        return [
            other
            for other in direct_source_values(value)
            if self._type_of(other) == type_ and not self.is_constant(other)
        ]

    def _find_type_origin(self, value: Value) -> Value:
        """The value that this one inherits its type from, found by following same-type operands upstream."""
        origins = (
            origin for other in self._non_constant_sources_of_same_type(value) if (origin := self.origin_of(other))
        )
        return min(origins, key=self._origin_sort_key, default=value)

    def _origin_sort_key(self, origin: Value) -> tuple[bool, int]:
        """A sort key to choose among the values that a layer may inherit its type from.

        Activations come first, the earliest of them foremost. Masks and sizes come last: they are computed early, but
        only take the type of the data that they are combined with.
        """
        source = cast_source(origin)
        is_from_integers = source is not None and self._type_of(source) not in FLOATS
        is_made_up = origin.node is not None and not source and not traits.has_trait(origin.producer_op, "indexes")
        return is_from_integers or is_made_up, self._program.topological_index_by_value.get(origin, 0)


def is_marked_as_widened_on_purpose(layer: Node) -> bool:
    """Whether the node's `doc_string` has the note that onnxlint leaves when it widens a layer on purpose."""
    return KEPT_WIDE_NOTE in str(layer.proto.doc_string)


def _is_dequantized(value: Value) -> bool:
    return value.node is not None and value.producer_op == "DequantizeLinear" and bool(value.node.inputs)
