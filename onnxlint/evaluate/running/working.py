"""Generate inputs that a model runs on, even if it takes only the size that it was traced with."""

from collections.abc import Iterator
from itertools import islice

from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.plan.planner import InputPlanner
from onnxlint.evaluate.running.probe import FailedRun, ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.reshapes import Targets
from onnxlint.evaluate.running.resizing import can_afford_input_growth, find_dynamic_axes, resize_case
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.inputs.draws import InputGenerator

_MOST_TRACED_SIZES = 40  # that are tried in the search for the one size at which a model works


def find_case_that_runs(probe: ShapeRecordingRunner, inputs: InputGenerator, reshapes: Targets) -> SuccessfulRun:
    """Generate a case that the model runs on, and return that run. Raises `RunError` if none is found."""
    if seen := _find_run_at_traced_size(probe, inputs, reshapes):  # near the sample that has failed, if there is one
        return seen
    try:
        return _run_first_generated_case(probe, inputs)
    except RunError as error:
        if error.failure.cause is FailureCause.NO_INPUTS and (
            seen := _find_run_at_traced_size(probe, inputs, reshapes)
        ):
            return seen
        raise


def _run_first_generated_case(probe: ShapeRecordingRunner, inputs: InputGenerator) -> SuccessfulRun:
    """Run the first ordinary case that the input planner finds, and return that run."""
    program, seen = probe.typing.program, dict[int, SuccessfulRun]()

    def run_and_record(feeds: Feeds) -> Outputs:
        if isinstance(result := probe.run_cached(InputCase(feeds)), FailedRun):
            raise RunError(*result.failure)
        seen[id(feeds)] = result
        return {value.name: result.outputs[value.name] for value in program.main.exit.inputs}

    ((case, _),) = InputPlanner(program, inputs, run_and_record).find_ordinary_cases(1)
    return seen[id(case.feeds)]._replace(case=case)


def _find_run_at_traced_size(
    probe: ShapeRecordingRunner, inputs: InputGenerator, reshapes: Targets
) -> SuccessfulRun | None:
    results = map(probe.run, islice(_cases_at_traced_sizes(probe, inputs, reshapes), _MOST_TRACED_SIZES))
    return next((result for result in results if isinstance(result, SuccessfulRun)), None)


def _cases_at_traced_sizes(
    probe: ShapeRecordingRunner, inputs: InputGenerator, reshapes: Targets
) -> Iterator[InputCase]:
    """Yield resized copies of the first inputs that failed at a Reshape with a constant target shape.

    Each dynamic axis is tried at each size in such targets, and at 1, 2 and 3, as the model may have been traced at one
    of them.
    """
    if crash := next((crash for crash in probe.crashes if crash.node in reshapes), None):
        assert crash.node
        targets = (reshapes[crash.node], *reshapes.values())
        axes = find_dynamic_axes(inputs, crash.case)
        for size in dict.fromkeys((*(size for target in targets for size in target if size > 0), 1, 2, 3)):
            for axis in axes:
                factor = size / axis.size_in_case(crash.case)
                if factor != 1 and can_afford_input_growth(crash.case, factor):
                    yield resize_case(crash.case, [(axis, size)])
