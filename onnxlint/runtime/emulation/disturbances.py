"""Perturb a model's weights in an emulated run, to see how much their last digits matter."""

from collections.abc import Sequence
from functools import partial

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.graph import Use, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Disturbance, GraphBuilder
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES

MAX_HAND_WRITTEN_ELEMENTS = 16  # elements
_JITTER_SCALE = 0.73  # no power of two, and below 1, so that nothing overflows


def weight_noise_perturbations(typing: TypeCheckResult) -> dict[Use, Disturbance]:
    """Map each input that reads a layer's weights to a function that adds noise to them in an emulated run.

    The noise is as large as a 16-bit rounding error. The map is empty if the model has no 16-bit values.
    """
    types, facts = typing.types, typing.facts
    if not (halves := HALVES.intersection(types.table.values())):
        return {}
    half = "bfloat16" if "bfloat16" in halves else "float16"
    layers = filter(facts.idiom_finder.is_heavy_op_on_activations, typing.program.nodes())
    operands = ((Use(node, slot), value) for node in layers for slot, value in enumerate(node.inputs))
    floats = ((use, value) for use, value in operands if types.actual_type(value) in {*HALVES, "float32"})
    weights = (use for use, value in floats if facts.is_constant(value) and not _has_too_few_elements_for_weight(value))
    return dict.fromkeys(weights, partial(_add_rounding_noise, half))


def constant_rounding_perturbations(typing: TypeCheckResult, half: str) -> dict[Use, Disturbance]:
    """Map each input that reads a float32 constant to a function that rounds it in an emulated run.

    The constant is clamped and rounded to the 16-bit type `half`, as a converter would do.
    """
    stored = (value for _, value, _ in typing.program.stored_tensors if value and value.stored_type == "float32")
    uses = (use for value in stored for use in value.uses if not use.node.is_scope_output_node)
    return dict.fromkeys(uses, partial(_add_clamp_and_rounding, half))


def add_rounding_to_multiple(step: float, builder: GraphBuilder, graph: GraphProto, name: str) -> str:
    """Add nodes that round a value to the nearest multiple of `step`."""
    size = builder.add_constant(graph, "float32", [step], [])
    return builder.add_node(
        graph, "Mul", builder.add_node(graph, "Round", builder.add_node(graph, "Div", name, size)), size
    )


def _has_too_few_elements_for_weight(value: Value) -> bool:
    """Whether the constant has so few elements that it was probably written by hand, and so is exact."""
    return value.stored_tensor is not None and tensors.element_count(value.stored_tensor) <= MAX_HAND_WRITTEN_ELEMENTS


def _add_rounding_noise(half: str, builder: GraphBuilder, graph: GraphProto, name: str) -> str:
    """Add nodes that put pseudo-random rounding noise on a value: they scale it, round it and scale it back."""
    scale = builder.add_constant(graph, "float32", [_JITTER_SCALE], [])
    return builder.add_node(
        graph, "Div", builder.add_rounding_to_type(graph, builder.add_node(graph, "Mul", name, scale), half), scale
    )


def _add_clamp_and_rounding(half: str, builder: GraphBuilder, graph: GraphProto, name: str) -> str:
    low, high = (builder.add_constant(graph, "float32", [sign * LARGEST_HALF_VALUES[half]], []) for sign in (-1, 1))
    return builder.add_rounding_to_type(
        graph, builder.add_node(graph, "Min", builder.add_node(graph, "Max", name, low), high), half
    )


def replace_with_constant_perturbation(
    type_: str, numbers: Sequence[float], dims: Sequence[int] | None = None
) -> Disturbance:
    """Make a perturbation that replaces a node input by a constant with these numbers in an emulated run.

    The constant is a vector unless `dims` is given.
    """
    return lambda builder, graph, _: builder.add_constant(graph, type_, numbers, dims)
