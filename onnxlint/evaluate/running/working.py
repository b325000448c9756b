"""Make up inputs that a model runs on, even if it takes only the size that it was traced with."""

from collections.abc import Iterator
from itertools import islice

from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.plan.planner import Planner
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.evaluate.running.reshapes import Targets
from onnxlint.evaluate.running.resizing import is_affordable, open_axes, resized
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.draws import Inputs

_MOST_TRACED_SIZES = 40  # that are tried in the search for the one size at which a model works


def working_case(probe: Probe, inputs: Inputs, reshapes: Targets) -> Observation:
    """Raises `RunError` if there is none."""
    if seen := _at_a_traced_size(probe, inputs, reshapes):  # near the sample that has failed, if there is one
        return seen
    try:
        return _planned(probe, inputs)
    except RunError as error:
        if error.failure.cause is Cause.NO_INPUTS and (seen := _at_a_traced_size(probe, inputs, reshapes)):
            return seen
        raise


def _planned(probe: Probe, inputs: Inputs) -> Observation:
    """The first of the planner's usual cases."""
    program, seen = probe.typing.program, dict[int, Observation]()

    def run(feeds: Feeds) -> Outputs:
        if isinstance(result := probe.run_once(Case(feeds)), Crash):
            raise RunError(*result.failure)
        seen[id(feeds)] = result
        return {value.name: result.outputs[value.name] for value in program.main.exit.inputs}

    ((case, _),) = Planner(program, inputs, run).usual(1)
    return seen[id(case.feeds)]._replace(case=case)


def _at_a_traced_size(probe: Probe, inputs: Inputs, reshapes: Targets) -> Observation | None:
    results = map(probe.run, islice(_at_traced_sizes(probe, inputs, reshapes), _MOST_TRACED_SIZES))
    return next((result for result in results if isinstance(result, Observation)), None)


def _at_traced_sizes(probe: Probe, inputs: Inputs, reshapes: Targets) -> Iterator[Case]:
    """The first case that failed at a constant Reshape, with each open axis at each size that a target holds."""
    if crash := next((crash for crash in probe.crashes if crash.node in reshapes), None):
        assert crash.node
        targets = (reshapes[crash.node], *reshapes.values())
        axes = open_axes(inputs, crash.case)
        for size in dict.fromkeys((*(size for target in targets for size in target if size > 0), 1, 2, 3)):
            for axis in axes:
                if (factor := size / axis.size_in(crash.case)) != 1 and is_affordable(crash.case, factor):
                    yield resized(crash.case, [(axis, size)])
