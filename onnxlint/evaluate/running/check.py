"""Run a model on its samples, or on made-up inputs, and at other sizes. Then run the file as it is shipped."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import WatchedInnerValues
from onnxlint.evaluate.plan.fitting import case_from_sample, raise_if_sample_at_fault
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import describe_cases
from onnxlint.evaluate.run import ModelRunner, RunCounter
from onnxlint.evaluate.running.baked import HardCodedSizeResult, HardCodedSizeSymptom, find_hard_coded_sizes
from onnxlint.evaluate.running.crashes import Others, find_crash_other_models_avoid, find_unavoidable_crash
from onnxlint.evaluate.running.declarations import DeclaredShapeResult, check_declared_shapes
from onnxlint.evaluate.running.nan import NanOutput, find_nan_output
from onnxlint.evaluate.running.probe import FailedRun, ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.reshapes import Targets, constant_reshape_targets, reshape_inputs_and_outputs
from onnxlint.evaluate.running.resizing import RunsAtTwoSizes, UnresizableAxis, find_dynamic_axes, try_other_axis_sizes
from onnxlint.evaluate.running.stale import inner_values_with_declared_shape
from onnxlint.evaluate.running.working import find_case_that_runs
from onnxlint.evaluate.twin import slice_with_sampled_inputs
from onnxlint.runtime.failures import RunError, RunFailure
from onnxlint.runtime.inputs.draws import InputGenerator


class RunCheckResult(NamedTuple):
    """What running a model found: a crash, hard-coded axis sizes, wrong declared shapes or NaN."""

    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    has_samples: bool = False
    not_run: RunFailure | None = None  # why there is no verdict
    crash: FailedRun | None = None
    baked: HardCodedSizeResult = HardCodedSizeResult()
    stuck: Sequence[UnresizableAxis] = ()  # the open axes that took no other size, which by itself proves nothing
    declarations: DeclaredShapeResult = DeclaredShapeResult()
    nan: NanOutput | None = None

    @property
    def has_faults(self) -> bool:
        return bool(self.crash or self.baked.sizes or self.declarations.stale or self.nan)


def check_model_runs(typing: TypeCheckResult, request: MeasureRequest, others: Others = ()) -> RunCheckResult:
    """Run a model on its samples or on generated inputs, and at other sizes, and return the faults that show.

    Raises `MeasurementInputError` for a sample that does not fit the model.
    """
    samples = list(read_samples(request, typing.program))
    counter = RunCounter(request.progress)
    counter.step = "running"
    try:
        cut = slice_with_sampled_inputs(typing, samples)
        inputs = InputGenerator(typing.facts, input_specs_of_graph_cut(typing, cut))
        cases = [case_from_sample(sample, inputs) for sample in samples]
        # With the values that excuses look at, the run also serves as the baseline for the model's variants.
        excuses = policies.float_rounding_policy(typing, request).excuses
        cut = WatchedInnerValues.needed_for_comparison(typing, cut, excuses).cut_with_watched_outputs(cut)
        reshapes = constant_reshape_targets(typing)
        watched = list(
            dict.fromkeys(
                (*inner_values_with_declared_shape(typing), *reshape_inputs_and_outputs(reshapes, typing.program))
            )
        )
        with ExitStack() as sessions:
            return _run_all_checks(
                ShapeRecordingRunner(ModelRunner(typing, cut, counter), watched, sessions),
                inputs,
                cases,
                reshapes,
                others,
            )
    except RunError as error:
        return RunCheckResult(tuple(sample.label for sample in samples), bool(samples), error.failure)


def _run_all_checks(
    probe: ShapeRecordingRunner, inputs: InputGenerator, samples: Sequence[InputCase], reshapes: Targets, others: Others
) -> RunCheckResult:
    usual, crash = _run_samples(probe, inputs, samples)
    found = RunCheckResult(describe_cases(samples) if samples else (), bool(samples))
    try:
        usual = usual or [find_case_that_runs(probe, inputs, reshapes)]
    except RunError as error:
        crash = crash or find_unavoidable_crash(probe, inputs) or find_crash_other_models_avoid(probe, others)
        return found._replace(crash=crash, not_run=None if crash else error.failure)

    axes = find_dynamic_axes(inputs, usual[0].case)
    trials = list(try_other_axis_sizes(probe, axes, usual[0]))
    baked = find_hard_coded_sizes(probe, reshapes, trials, axes)
    symptoms, baked_axes = {each.symptom for each in baked.sizes}, {each.axis for each in baked.sizes}
    if (
        crash is None and HardCodedSizeSymptom.FAILS not in symptoms
    ):  # or `baked-size` already says why other sizes fail
        crash = find_crash_other_models_avoid(probe, others)

    resizes = [each for each in trials if isinstance(each, RunsAtTwoSizes) and each.axes[0] not in baked_axes]
    # Where a baked size shows in an output, the declaration is right, and correcting it would hide the fault.
    declarations = (
        DeclaredShapeResult()
        if symptoms - {HardCodedSizeSymptom.FAILS}
        else check_declared_shapes(probe, inputs, usual, resizes)
    )
    return found._replace(
        inputs=found.inputs or describe_cases([usual[0].case]),
        not_run=declarations.not_run,
        crash=crash or declarations.crash,
        baked=baked,
        stuck=[each for each in trials if isinstance(each, UnresizableAxis)],
        declarations=declarations,
        nan=find_nan_output(probe, inputs, usual, resizes, others),
    )


def _run_samples(
    probe: ShapeRecordingRunner, inputs: InputGenerator, samples: Sequence[InputCase]
) -> tuple[list[SuccessfulRun], FailedRun | None]:
    """Run each sample. Returns the runs that succeed, and the first that fails."""
    results = [probe.run_cached(case) for case in samples]
    if crash := next((result for result in results if isinstance(result, FailedRun)), None):
        raise_if_sample_at_fault(crash.case, inputs.ports, crash.failure)
    return [result for result in results if isinstance(result, SuccessfulRun)], crash
