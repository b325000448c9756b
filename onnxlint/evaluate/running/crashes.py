"""Tell a model that is broken from one that fails on inputs which it was not made for.

A guessed input that fails proves nothing by itself.
"""

from collections.abc import Sequence

import numpy as np

from onnxlint.analysis.facts.idioms import steering
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.run import RunCounter
from onnxlint.evaluate.running.probe import Crash, Probe
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import ALL_FLOATS, BITS
from onnxlint.runtime.emulation.cuts import whole
from onnxlint.runtime.emulation.runner import Feed, Outputs
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import Inputs
from onnxlint.runtime.inputs.ports import Port

Others = Sequence[tuple[str, Reference]]  # a model's source and its last version, with the words for each

_MOST_COMPARED = 8  # failing cases that another model is tried on


def outputs_of(other: Reference, case: Case, counter: RunCounter) -> Outputs | None:
    """What a source or a last version gives on a case, if it takes it."""
    cut = whole(other.typing.program)
    try:
        return other.run([case.feeds], cut.outputs, counter)[0] if case.feeds.keys() >= set(cut.inputs) else None
    except RunError:
        return None


def crash_that_others_avoid(probe: Probe, others: Others) -> Crash | None:
    """A case that the model fails on, and that one of these runs."""
    firsts = {crash.node: crash for crash in reversed(probe.crashes)}.values()
    varied = {id(crash): crash for crash in (*firsts, *probe.crashes)}.values()  # one at each node comes first
    for crash in list(varied)[:_MOST_COMPARED]:
        for words, other in others:
            if outputs_of(other, crash.case, probe.runs.counter):
                return crash._replace(note=f"{words} runs on these inputs")
    return None


def crash_on_any_input(probe: Probe, inputs: Inputs) -> Crash | None:
    """A failure that the sizes alone bring about, in a model that allows only one size for each input."""
    if not probe.crashes or not all(map(_has_one_size, inputs.ports)):
        return None
    first = probe.crashes[0]
    if first.node is None or not _is_beyond_inputs(probe, first.node):
        return None
    for number in (0, 1, 2):
        again = probe.run(Case({name: _filled(feed, number) for name, feed in first.case.feeds.items()}))
        if not isinstance(again, Crash) or again.failure != first.failure:
            return None
    return first._replace(
        note="no input can avoid this: all sizes are fixed, and the inputs' numbers play no part in it"
    )


def _has_one_size(port: Port) -> bool:
    """A sequence may have any length, whatever its tensors declare."""
    return port.type in BITS and port.dims is not None and all(isinstance(dim, int) for dim in port.dims)


def _is_beyond_inputs(probe: Probe, node: Node) -> bool:
    """Whether the node always runs, and the inputs' numbers decide neither its shapes nor its integers."""
    if node.scope.enclosing_graph.owner or node.bodies:
        return False
    facts = probe.typing.facts
    from_inputs, reshaped = steering.computed_from_inputs(facts), steering.shaped_by_numbers(facts)
    integers = [value for value in node.inputs if facts.types.actual(value) not in ALL_FLOATS]
    if any(map(facts.constants.is_overridable, integers)):
        return False
    return from_inputs.isdisjoint(integers) and reshaped.isdisjoint((*node.inputs, *node.outputs))


def _filled(feed: Feed, number: int) -> Feed:
    return feed if np.asarray(feed).dtype == object else np.full_like(feed, number)
