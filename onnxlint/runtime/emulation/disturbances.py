"""Perturb a model's weights in an emulated run, to see how much their last digits matter."""

from collections.abc import Sequence
from functools import partial

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.graph import Use, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import HALVES
from onnxlint.model.proto import GraphProto
from onnxlint.runtime.emulation.builder import Builder, Disturbance
from onnxlint.runtime.emulation.halves import LARGEST

MOST_HAND_WRITTEN = 16  # elements
_JITTER_SCALE = 0.73  # no power of two, and below 1, so that nothing overflows


def jittered_weights(typing: Typing) -> dict[Use, Disturbance]:
    """Disturbances that move each weight of a layer by up to half a step of the model's 16-bit type, if it has one."""
    types, facts = typing.types, typing.facts
    if not (halves := HALVES.intersection(types.table.values())):
        return {}
    half = "bfloat16" if "bfloat16" in halves else "float16"
    layers = filter(facts.idioms.is_layer, typing.program.nodes())
    operands = ((Use(node, slot), value) for node in layers for slot, value in enumerate(node.inputs))
    floats = ((use, value) for use, value in operands if types.actual(value) in {*HALVES, "float32"})
    weights = (use for use, value in floats if facts.is_constant(value) and not _is_hand_written(value))
    return dict.fromkeys(weights, partial(_jitter, half))


def constants_stored_as(typing: Typing, half: str) -> dict[Use, Disturbance]:
    """Disturbances that round each float32 constant to this 16-bit type, as a converter does."""
    stored = (value for _, value, _ in typing.program.stored if value and value.stored_type == "float32")
    uses = (use for value in stored for use in value.uses if not use.node.is_exit)
    return dict.fromkeys(uses, partial(_clamp_and_round, half))


def rounding_to_steps(step: float, builder: Builder, graph: GraphProto, name: str) -> str:
    """Add nodes that round a value to the nearest multiple of `step`."""
    size = builder.constant(graph, "float32", [step], [])
    return builder.node(graph, "Mul", builder.node(graph, "Round", builder.node(graph, "Div", name, size)), size)


def _is_hand_written(value: Value) -> bool:
    """Whether the constant is too small to have been learned, like a matrix of ones. Its digits are all meant."""
    return value.tensor is not None and tensors.count(value.tensor) <= MOST_HAND_WRITTEN


def _jitter(half: str, builder: Builder, graph: GraphProto, name: str) -> str:
    """Add nodes that scale a value, round it and scale it back, which gives errors that are as good as random."""
    scale = builder.constant(graph, "float32", [_JITTER_SCALE], [])
    return builder.node(graph, "Div", builder.rounded(graph, builder.node(graph, "Mul", name, scale), half), scale)


def _clamp_and_round(half: str, builder: Builder, graph: GraphProto, name: str) -> str:
    low, high = (builder.constant(graph, "float32", [sign * LARGEST[half]], []) for sign in (-1, 1))
    return builder.rounded(graph, builder.node(graph, "Min", builder.node(graph, "Max", name, low), high), half)


def replacing_with(type_: str, numbers: Sequence[float], dims: Sequence[int] | None = None) -> Disturbance:
    """The disturbance that feeds a constant in place of an input. It is a vector unless `dims` is given."""
    return lambda builder, graph, _: builder.constant(graph, type_, numbers, dims)
