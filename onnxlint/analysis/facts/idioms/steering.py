"""Find the numbers, such as durations and phases, whose slightest error changes the size or timing of what follows."""

from collections.abc import Iterable, Iterator

from onnxlint.analysis.facts.idioms.paths import onward, readers, uses_up_to_layers
from onnxlint.analysis.facts.values import ValueFacts
from onnxlint.ir.constraints import type_sources
from onnxlint.ir.flow import carried_to, closure, downstream, numeric_uses
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import FLOATS, INTS
from onnxlint.ops import traits


def sets_shape(choice: Value) -> bool:
    """Whether the value flows into a count, a length or a shape, as the durations of a speech model do."""
    uses = uses_up_to_layers(choice)
    return any(traits.record(node.op).settings.get(slot) in ("count", "length", "shape") for node, slot in uses)


def durations(facts: ValueFacts) -> Iterator[Value]:
    """The results of rounding floats to whole numbers which then set a shape."""
    type_of = facts.types.actual
    for node in facts.program.with_op(*traits.ROUNDS_TO_WHOLE, *traits.CASTS):
        if node.inputs and node.outputs and type_of(node.inputs[0]) in FLOATS:
            rounds = node.op in traits.ROUNDS_TO_WHOLE or type_of(node.outputs[0]) in INTS
            if rounds and sets_shape(node.outputs[0]):
                yield node.outputs[0]


def sized_by_data(facts: ValueFacts) -> set[Value]:
    """The values whose size depends on numbers that the model computes, and not only on the inputs' sizes."""
    nodes = (node for node in facts.program.nodes() if traits.has(node.op, "sized by data") or node.op == "Loop")
    return _dependents([*durations(facts), *(value for node in nodes for value in node.outputs)])


def computed_from_inputs(facts: ValueFacts) -> set[Value]:
    """The values that depend on the inputs' numbers, and not only on their sizes."""

    def results(value: Value) -> Iterator[Value]:
        for use in numeric_uses(value):
            owner = use.node.scope.owner  # what a subgraph reads may reach any of its owner's results
            yield from (*use.node.outputs, *carried_to(use), *(owner.outputs if owner else ()))

    return set(closure((value for value in facts.program.main.inputs if not value.stored_type), results))


def shaped_by_numbers(facts: ValueFacts) -> set[Value]:
    """The values whose shapes may depend on the inputs' numbers, by a shape input, a branch or an op like NonZero."""
    from_inputs = computed_from_inputs(facts)

    def is_steered(node: Node) -> bool:
        if traits.has(node.op, "sized by data") or (node.bodies and not node.is_call):
            return not from_inputs.isdisjoint(node.inputs)
        settings = traits.record(node.op).settings
        return any(node.input(slot) in from_inputs for slot, kind in settings.items() if kind not in ("index", "mask"))

    return _dependents([value for node in facts.program.nodes() if is_steered(node) for value in node.outputs])


def after_durations_or_phases(facts: ValueFacts) -> set[Value]:
    """The values downstream of a duration or a phase, which shift in time with the slightest error in it."""
    return _dependents([*durations(facts), *phases(facts)])


def _dependents(starts: list[Value]) -> set[Value]:
    return set(downstream(starts, lambda use: carried_to(use) or use.node.outputs))


def phases(facts: ValueFacts) -> Iterator[Value]:
    """Each sine of a running sum, as in a vocoder's oscillator, and the values computed from its spectrum."""
    for total in (node for node in facts.program.with_op("CumSum") if node.outputs):
        waves = [node.outputs[0] for node in readers(onward(facts, total.outputs[0])) if node.op in traits.PHASES]
        yield from waves
        later = downstream(waves, lambda use: use.node.outputs)
        for spectrum in (value for value in later if traits.has(value.op, "fourier")):
            after = onward(facts, spectrum)
            yield from (*after, *(node.outputs[0] for node in readers(after) if node.op not in traits.HEAVY))


def upstream(values: Iterable[Value]) -> set[Node]:
    """The nodes whose numbers go into these values. The walk stops at ops such as Shape, which read no numbers."""

    def sources(value: Value) -> list[Value]:
        node = value.node
        if node is None or node.bodies:
            return type_sources(value)
        return [] if node.op in traits.IGNORES_TYPE else node.inputs

    return {value.node for value in closure(values, sources) if value.node}
