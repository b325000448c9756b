"""Find the numbers, such as durations and phases, whose slightest error changes the size or timing of what follows."""

from collections.abc import Iterable, Iterator

from onnxlint.analysis.facts.idioms.paths import floats_up_to_heavy_or_bounded_op, reader_nodes, uses_up_to_heavy_ops
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import downstream_values, pass_through_outputs, reachable_from, uses_reading_numbers
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import FLOATS, INTS
from onnxlint.ops import traits


def flows_into_shape_input(choice: Value) -> bool:
    """Whether the value flows into a count, length or shape input before any heavy op, such as MatMul.

    The durations of a speech model do.
    """
    uses = uses_up_to_heavy_ops(choice)
    return any(traits.op_record(node.op).settings.get(slot) in ("count", "length", "shape") for node, slot in uses)


def rounded_floats_setting_shapes(facts: ValueFacts) -> Iterator[Value]:
    """The floats rounded to whole numbers that then set a shape, as the durations of a speech model do."""
    type_of = facts.types.actual_type
    for node in facts.program.nodes_with_op(*traits.ROUNDS_TO_WHOLE, *traits.CASTS):
        if node.inputs and node.outputs and type_of(node.inputs[0]) in FLOATS:
            rounds = node.op in traits.ROUNDS_TO_WHOLE or type_of(node.outputs[0]) in INTS
            if rounds and flows_into_shape_input(node.outputs[0]):
                yield node.outputs[0]


def values_sized_by_computed_numbers(facts: ValueFacts) -> set[Value]:
    """The values whose size may depend on numbers that the model computes, and not only on input sizes.

    They are all values downstream of a Loop, of an op such as NonZero, or of a rounded float that sets a shape.
    """
    nodes = (node for node in facts.program.nodes() if traits.has_trait(node.op, "sized by data") or node.op == "Loop")
    return _all_downstream_values(
        [*rounded_floats_setting_shapes(facts), *(value for node in nodes for value in node.outputs)]
    )


def values_depending_on_input_data(facts: ValueFacts) -> set[Value]:
    """The values that depend on the inputs' numbers, and not only on their sizes."""

    def directly_dependent_values(value: Value) -> Iterator[Value]:
        for use in uses_reading_numbers(value):
            owner = use.node.scope.owner  # what a subgraph reads may reach any of its owner's results
            yield from (*use.node.outputs, *pass_through_outputs(use), *(owner.outputs if owner else ()))

    return set(
        reachable_from(
            (value for value in facts.program.main.inputs if not value.stored_type), directly_dependent_values
        )
    )


def values_with_data_dependent_shape(facts: ValueFacts) -> set[Value]:
    """The values whose shapes may depend on the numbers in the model's inputs.

    Those numbers may set a shape, choose a branch, or go into an op such as NonZero.
    """
    from_inputs = values_depending_on_input_data(facts)

    def has_input_dependent_shape(node: Node) -> bool:
        if traits.has_trait(node.op, "sized by data") or (node.bodies and not node.is_call):
            return not from_inputs.isdisjoint(node.inputs)
        settings = traits.op_record(node.op).settings
        return any(node.input(slot) in from_inputs for slot, kind in settings.items() if kind not in ("index", "mask"))

    return _all_downstream_values(
        [value for node in facts.program.nodes() if has_input_dependent_shape(node) for value in node.outputs]
    )


def timing_sensitive_values(facts: ValueFacts) -> set[Value]:
    """The values downstream of a speech model's predicted durations or oscillator phases.

    The slightest error in a duration or phase shifts these values in time.
    """
    return _all_downstream_values([*rounded_floats_setting_shapes(facts), *oscillator_phase_values(facts)])


def _all_downstream_values(starts: list[Value]) -> set[Value]:
    return set(downstream_values(starts, lambda use: pass_through_outputs(use) or use.node.outputs))


def oscillator_phase_values(facts: ValueFacts) -> Iterator[Value]:
    """The values that depend on the phase of a vocoder's oscillator.

    They are each Sin, Cos or Tan of a CumSum, and the values computed from a Fourier transform of that wave.
    """
    for total in (node for node in facts.program.nodes_with_op("CumSum") if node.outputs):
        waves = [
            node.outputs[0]
            for node in reader_nodes(floats_up_to_heavy_or_bounded_op(facts, total.outputs[0]))
            if node.op in traits.PHASES
        ]
        yield from waves
        later = downstream_values(waves, lambda use: use.node.outputs)
        for spectrum in (value for value in later if traits.has_trait(value.producer_op, "fourier")):
            after = floats_up_to_heavy_or_bounded_op(facts, spectrum)
            yield from (*after, *(node.outputs[0] for node in reader_nodes(after) if node.op not in traits.HEAVY))


def nodes_contributing_numbers_to(values: Iterable[Value]) -> set[Node]:
    """The nodes whose results these values are computed from, however far upstream.

    The walk stops at ops such as Shape, which read no numbers.
    """

    def numeric_source_values(value: Value) -> list[Value]:
        node = value.node
        if node is None or node.bodies:
            return type_sources(value)
        return [] if node.op in traits.IGNORES_TYPE else node.inputs

    return {value.node for value in reachable_from(values, numeric_source_values) if value.node}
