"""Tell a model that is broken from one that fails on inputs which it was not made for.

A guessed input that fails proves nothing by itself.
"""

from collections.abc import Sequence

import numpy as np

from onnxlint.analysis.facts.idioms import steering
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.run import RunCounter
from onnxlint.evaluate.running.probe import FailedRun, ShapeRecordingRunner
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import ALL_FLOATS, BITS
from onnxlint.runtime.emulation.cuts import whole_model_slice
from onnxlint.runtime.emulation.runner import Feed, Outputs
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import InputGenerator
from onnxlint.runtime.inputs.ports import InputSpec

Others = Sequence[tuple[str, ReferenceModel]]  # a model's source and its last version, with the words for each

_MOST_COMPARED = 8  # failing cases that another model is tried on


def try_run_other_model(other: ReferenceModel, case: InputCase, counter: RunCounter) -> Outputs | None:
    """The outputs of another model (the source or the last version) on a case; None if it cannot run the case."""
    cut = whole_model_slice(other.typing.program)
    try:
        return other.run([case.feeds], cut.outputs, counter)[0] if case.feeds.keys() >= set(cut.inputs) else None
    except RunError:
        return None


def find_crash_other_models_avoid(probe: ShapeRecordingRunner, others: Others) -> FailedRun | None:
    """Find a recorded failure of this model on inputs that one of the `others` runs on, or return None.

    The `others` are its source model and its previous version.
    """
    firsts = {crash.node: crash for crash in reversed(probe.crashes)}.values()
    varied = {id(crash): crash for crash in (*firsts, *probe.crashes)}.values()  # one at each node comes first
    for crash in list(varied)[:_MOST_COMPARED]:
        for words, other in others:
            if try_run_other_model(other, crash.case, probe.runs.counter):
                return crash._replace(note=f"{words} runs on these inputs")
    return None


def find_unavoidable_crash(probe: ShapeRecordingRunner, inputs: InputGenerator) -> FailedRun | None:
    """Find a failure that no input can avoid: all input shapes are fixed, and the numbers make no difference."""
    if not probe.crashes or not all(map(_has_fixed_shape, inputs.ports)):
        return None
    first = probe.crashes[0]
    if first.node is None or not _is_failure_independent_of_data(probe, first.node):
        return None
    for number in (0, 1, 2):
        again = probe.run(InputCase({name: _fill_with_number(feed, number) for name, feed in first.case.feeds.items()}))
        if not isinstance(again, FailedRun) or again.failure != first.failure:
            return None
    return first._replace(
        note="no input can avoid this: all sizes are fixed, and the inputs' numbers play no part in it"
    )


def _has_fixed_shape(port: InputSpec) -> bool:
    """Whether the input is a tensor with only fixed dimensions. A sequence is not, as it may have any length."""
    return port.type in BITS and port.dims is not None and all(isinstance(dim, int) for dim in port.dims)


def _is_failure_independent_of_data(probe: ShapeRecordingRunner, node: Node) -> bool:
    """Whether the node always runs, and neither its shapes nor its integer inputs depend on input values."""
    if node.scope.enclosing_graph.owner or node.bodies:
        return False
    facts = probe.typing.facts
    from_inputs = steering.values_depending_on_input_data(facts)
    reshaped = steering.values_with_data_dependent_shape(facts)
    integers = [value for value in node.inputs if facts.types.actual_type(value) not in ALL_FLOATS]
    if any(map(facts.constants.is_overridable, integers)):
        return False
    return from_inputs.isdisjoint(integers) and reshaped.isdisjoint((*node.inputs, *node.outputs))


def _fill_with_number(feed: Feed, number: int) -> Feed:
    return feed if np.asarray(feed).dtype == object else np.full_like(feed, number)
