"""Run a model on its samples, or on made-up inputs, and at other sizes. Then run the file as it is shipped."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Watched
from onnxlint.evaluate.plan.fitting import demand_fit, fitted
from onnxlint.evaluate.plan.sample_files import read_samples
from onnxlint.evaluate.regions import ports_of
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.result import described
from onnxlint.evaluate.run import RunCounter, Runs
from onnxlint.evaluate.running.baked import Baked, Symptom, find_baked
from onnxlint.evaluate.running.crashes import Others, crash_on_any_input, crash_that_others_avoid
from onnxlint.evaluate.running.declarations import Declarations, check_declarations
from onnxlint.evaluate.running.nan import NanOutput, nan_output
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.evaluate.running.reshapes import Targets, constant_reshapes, values_around
from onnxlint.evaluate.running.resizing import Resize, Stuck, open_axes, try_other_sizes
from onnxlint.evaluate.running.stale import declared_inner_values
from onnxlint.evaluate.running.working import working_case
from onnxlint.evaluate.twin import cut_for
from onnxlint.runtime.failures import Failure, RunError
from onnxlint.runtime.inputs.draws import Inputs


class RunResult(NamedTuple):
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    has_samples: bool = False
    not_run: Failure | None = None  # why there is no verdict
    crash: Crash | None = None
    baked: Baked = Baked()
    stuck: Sequence[Stuck] = ()  # the open axes that took no other size, which by itself proves nothing
    declarations: Declarations = Declarations()
    nan: NanOutput | None = None

    @property
    def has_faults(self) -> bool:
        return bool(self.crash or self.baked.sizes or self.declarations.stale or self.nan)


def check_running(typing: Typing, request: Request, others: Others = ()) -> RunResult:
    """Raises `MisfitError` for a sample that does not fit the model."""
    samples = list(read_samples(request, typing.program))
    counter = RunCounter(request.progress)
    counter.step = "running"
    try:
        cut = cut_for(typing, samples)
        inputs = Inputs(typing.facts, ports_of(typing, cut))
        cases = [fitted(sample, inputs) for sample in samples]
        # With the values that excuses look at, the run also serves as the baseline for the model's variants.
        cut = Watched.of(typing, cut, policies.for_floats(typing, request).excuses).added_to(cut)
        reshapes = constant_reshapes(typing)
        watched = list(dict.fromkeys((*declared_inner_values(typing), *values_around(reshapes, typing.program))))
        with ExitStack() as sessions:
            return _check(Probe(Runs(typing, cut, counter), watched, sessions), inputs, cases, reshapes, others)
    except RunError as error:
        return RunResult(tuple(sample.label for sample in samples), bool(samples), error.failure)


def _check(probe: Probe, inputs: Inputs, samples: Sequence[Case], reshapes: Targets, others: Others) -> RunResult:
    usual, crash = _run_samples(probe, inputs, samples)
    found = RunResult(described(samples) if samples else (), bool(samples))
    try:
        usual = usual or [working_case(probe, inputs, reshapes)]
    except RunError as error:
        crash = crash or crash_on_any_input(probe, inputs) or crash_that_others_avoid(probe, others)
        return found._replace(crash=crash, not_run=None if crash else error.failure)

    axes = open_axes(inputs, usual[0].case)
    trials = list(try_other_sizes(probe, axes, usual[0]))
    baked = find_baked(probe, reshapes, trials, axes)
    symptoms, baked_axes = {each.symptom for each in baked.sizes}, {each.axis for each in baked.sizes}
    if crash is None and Symptom.FAILS not in symptoms:  # or `baked-size` already says why other sizes fail
        crash = crash_that_others_avoid(probe, others)

    resizes = [each for each in trials if isinstance(each, Resize) and each.axes[0] not in baked_axes]
    # Where a baked size shows in an output, the declaration is right, and correcting it would hide the fault.
    declarations = Declarations() if symptoms - {Symptom.FAILS} else check_declarations(probe, inputs, usual, resizes)
    return found._replace(
        inputs=found.inputs or described([usual[0].case]),
        not_run=declarations.not_run,
        crash=crash or declarations.crash,
        baked=baked,
        stuck=[each for each in trials if isinstance(each, Stuck)],
        declarations=declarations,
        nan=nan_output(probe, inputs, usual, resizes, others),
    )


def _run_samples(probe: Probe, inputs: Inputs, samples: Sequence[Case]) -> tuple[list[Observation], Crash | None]:
    """The runs that work, and the first that does not."""
    results = [probe.run_once(case) for case in samples]
    if crash := next((result for result in results if isinstance(result, Crash)), None):
        demand_fit(crash.case, inputs.ports, crash.failure)
    return [result for result in results if isinstance(result, Observation)], crash
