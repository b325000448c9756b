"""Run a model on its samples, or on made-up inputs, and at other sizes. Then run the file as it is shipped."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Watched
from onnxlint.evaluate.judge.verdict import Pair, judge
from onnxlint.evaluate.plan.fitting import demand_fit, fitted
from onnxlint.evaluate.plan.planner import Planner, shapes_of
from onnxlint.evaluate.plan.sample_files import RawSample, read_samples
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.regions import ports_of
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.result import described
from onnxlint.evaluate.run import RUN_SECONDS, RunCounter, Runs
from onnxlint.evaluate.running import proofs, stale
from onnxlint.evaluate.running.baked import Baked, Symptom, find_baked
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.evaluate.running.proofs import NanOutput
from onnxlint.evaluate.running.reshapes import constant_reshapes
from onnxlint.evaluate.running.resizing import OpenAxis, Resize, open_axes, resized, try_other_sizes
from onnxlint.evaluate.running.stale import Correction, StaleShape
from onnxlint.evaluate.twin import cut_for
from onnxlint.facts.idioms import steering
from onnxlint.facts.rounding import computes_in_16_bits
from onnxlint.ops import traits
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.inputs.draws import Inputs
from onnxlint.runtime.shipped import open_as_shipped
from onnxlint.typecheck.checker import Typing

log = logging.getLogger(__name__)

_MOST_TRACED_SIZES = 40  # that are tried in the search for the one size at which a model works

_ONLY_AS_SHIPPED = "all that the outputs need runs unoptimised, so an optimisation or an unused node is at fault"


class RunResult(NamedTuple):
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    has_samples: bool = False
    not_run: Failure | None = None  # why there is no verdict
    crash: Crash | None = None
    baked: Baked = Baked()
    stale: Sequence[StaleShape] = ()
    correction: Correction = Correction()  # of all the stale shapes
    nan: NanOutput | None = None

    @property
    def has_faults(self) -> bool:
        return bool(self.crash or self.baked.sizes or self.stale or self.nan)


def check_running(typing: Typing, request: Request, others: Sequence[tuple[str, Reference]] = ()) -> RunResult:
    """`others` are the model's source and its last version, with words for each. Raises `MisfitError` for a sample."""
    samples = list(read_samples(request, typing.program))
    try:
        with ExitStack() as sessions:
            return _RunCheck(typing, request, samples, others, sessions).run()
    except RunError as error:
        return RunResult(tuple(sample.label for sample in samples), bool(samples), error.failure)


class _RunCheck:
    def __init__(
        self,
        typing: Typing,
        request: Request,
        samples: Sequence[RawSample],
        others: Sequence[tuple[str, Reference]],
        sessions: ExitStack,
    ) -> None:
        self.typing, self.others, self.counter = typing, others, RunCounter(request.progress)
        self.counter.step = "running"
        cut = cut_for(typing, samples)
        self.inputs = Inputs(typing.facts, ports_of(typing, cut))
        self.samples = [fitted(sample, self.inputs) for sample in samples]
        self.reshapes = constant_reshapes(typing)
        around = (value for node in self.reshapes for value in (node.inputs[0], node.outputs[0]))
        watched = list(dict.fromkeys((*stale.declared_inner_values(typing), *around)))
        # With the values that excuses look at, the run also serves as the baseline for the model's variants.
        cut = Watched.of(typing, cut, policies.for_floats(typing, request).excuses).added_to(cut)
        self.probe = Probe(Runs(typing, cut, self.counter), watched, sessions)

    def run(self) -> RunResult:
        results = [self.probe.run_once(case) for case in self.samples]
        usual = [result for result in results if isinstance(result, Observation)]
        crash = next((result for result in results if isinstance(result, Crash)), None)
        if crash:
            demand_fit(crash.case, self.inputs.ports, crash.failure)
        found = RunResult(described(self.samples) if self.samples else (), bool(self.samples), crash=crash)
        try:
            usual = usual or [self._working_case()]
        except RunError as error:
            crash = crash or proofs.crash_on_any_input(self.probe, self.inputs) or self._crash_that_others_avoid()
            return found._replace(crash=crash, not_run=None if crash else error.failure)
        axes = open_axes(self.inputs, usual[0].case)
        resizes = list(try_other_sizes(self.probe, axes, usual[0]))
        baked = find_baked(self.probe, self.reshapes, resizes)
        if crash is None and not any(each.symptom is Symptom.FAILS for each in baked.sizes):
            crash = self._crash_that_others_avoid()
        # Where a size is baked, the declaration is right, and correcting it would hide the fault.
        sound = [
            each for each in resizes if isinstance(each, Resize) and each.axes[0] not in {b.axis for b in baked.sizes}
        ]
        spills = any(each.symptom is not Symptom.FAILS for each in baked.sizes)
        runs = {
            id(seen.case): seen for seen in (*usual, *(seen for each in sound for seen in (each.small, each.large)))
        }
        found = found._replace(
            inputs=found.inputs or described([usual[0].case]),
            crash=crash,
            baked=baked,
            nan=proofs.nan_output(self.probe, self.inputs, usual, self.others),
        )
        is_settled = {axis for each in sound for axis in each.axes} == set(axes)
        return found if spills else self._with_declarations(found, list(runs.values()), len(usual), axes, is_settled)

    def _crash_that_others_avoid(self) -> Crash | None:
        return proofs.crash_that_others_avoid(self.probe, self.others)

    def _working_case(self) -> Observation:
        """Made-up inputs that the model runs on. Raises `RunError` if there are none."""
        seen: dict[int, Observation] = {}

        def run(feeds: Feeds) -> Outputs:
            if isinstance(result := self.probe.run_once(Case(feeds)), Crash):
                raise RunError(*result.failure)
            seen[id(feeds)] = result
            return {value.name: result.outputs[value.name] for value in self.typing.program.main.exit.inputs}

        if result := self._at_a_traced_size():  # near the sample that has failed, if there is one
            return result
        try:
            ((case, _),) = Planner(self.typing.program, self.inputs, run).usual(1)
        except RunError as error:
            if error.failure.cause is Cause.NO_INPUTS and (result := self._at_a_traced_size()):
                return result
            raise
        return seen[id(case.feeds)]._replace(case=case)

    def _at_a_traced_size(self) -> Observation | None:
        results = map(self.probe.run, islice(self._at_traced_sizes(), _MOST_TRACED_SIZES))
        return next((result for result in results if isinstance(result, Observation)), None)

    def _at_traced_sizes(self) -> Iterator[Case]:
        """The first case that failed at a constant Reshape, with each open axis at each size that a target holds."""
        if crash := next((crash for crash in self.probe.crashes if crash.node in self.reshapes), None):
            assert crash.node
            targets = (self.reshapes[crash.node], *self.reshapes.values())
            sizes = dict.fromkeys((*(size for target in targets for size in target if size > 0), 1, 2, 3))
            axes = open_axes(self.inputs, crash.case)
            for size in sizes:
                yield from (resized(crash.case, [(axis, size)]) for axis in axes if axis.size_in(crash.case) != size)

    def _with_declarations(
        self, found: RunResult, runs: list[Observation], usual: int, axes: Sequence[OpenAxis], is_settled: bool
    ) -> RunResult:
        """Add the stale shapes, and what goes wrong only in the file as it is shipped. The first runs are the usual."""
        typing = self.typing
        unsure = steering.shaped_by_numbers(typing.facts)
        if any(port.dims is None for port in self.inputs.ports):  # a guessed rank contradicts nothing
            unsure = set(typing.program.main.exit.inputs)
        outputs = list(stale.stale_outputs(typing, runs, unsure))
        corrected = {
            value.name: stale.corrected_dims(value, runs, axes, is_settled=is_settled and value not in unsure)
            for value in (each.value for each in outputs)
            if value
        }
        found = found._replace(stale=outputs, correction=Correction(corrected))
        contradicting = [seen for seen in runs[usual:] if stale.stale_inner_values(typing, seen, axes)]
        # On the CPU, ONNX Runtime holds 16-bit weights in float32 too, which is slow for a large model.
        is_cheap = not computes_in_16_bits(typing.program, typing.types)
        suspects = [*(runs[:usual] if is_cheap else ()), *contradicting[:2]]
        if outputs:  # an inner declaration that is left would bring the old size back
            inner = [each for seen in runs for each in self._stale_inner(seen, axes)]
            found = found._replace(correction=Correction(corrected, {each.value.name for each in inner if each.value}))
        for seen, shipped in zip(suspects, self._as_shipped(suspects) if suspects else (), strict=False):
            if isinstance(shipped, Failure) and shipped.cause is not Cause.RUN_FAILED:
                is_models = shipped.cause is Cause.REFUSED or not computes_in_16_bits(typing.program, typing.types)
                return found._replace(not_run=shipped) if is_models else found
            if isinstance(shipped, Failure) or self._differ(seen, seen.outputs, shipped):
                return self._with_harm(found, seen, shipped, runs, axes)
        return found

    def _stale_inner(self, seen: Observation, axes: Sequence[OpenAxis]) -> list[StaleShape]:
        return stale.stale_inner_values(self.typing, self.probe.with_shapes(seen), axes)

    def _with_harm(
        self,
        found: RunResult,
        seen: Observation,
        shipped: Outputs | Failure,
        runs: list[Observation],
        axes: Sequence[OpenAxis],
    ) -> RunResult:
        """The declarations are to blame if the file works once they are corrected."""
        inner = [each for run in (seen, *runs) for each in self._stale_inner(run, axes)]
        names = {each.value.name for each in inner if each.value}
        has_shapes = stale.has_inner_shapes(self.typing.program)
        for dropped in [*([names] if names else []), *([None] if has_shapes else [])]:
            correction = found.correction._replace(inner=dropped)
            (mended,) = self._as_shipped([seen], correction)
            if isinstance(mended, Failure) or self._differ(seen, seen.outputs, mended):
                continue
            harm = (
                f"fails: {shipped.detail}"
                if isinstance(shipped, Failure)
                else "returns other numbers than the graph computes"
            )
            breaks_sample = isinstance(shipped, Failure) and not seen.case.is_generated
            culprit = (inner[0] if inner else StaleShape(None, seen=seen))._replace(
                harm=harm, breaks_sample=breaks_sample
            )
            return found._replace(stale=[*found.stale, culprit], correction=correction)
        if isinstance(shipped, Failure) and found.crash is None and not seen.case.is_generated:
            note = _ONLY_AS_SHIPPED
            return found._replace(crash=Crash(seen.case, shipped, note=note))
        return found._replace(not_run=shipped) if isinstance(shipped, Failure) and not found.has_samples else found

    def _as_shipped(self, runs: Sequence[Observation], correction: Correction | None = None) -> list[Outputs | Failure]:
        """What the file gives on these cases, up to the first that fails."""
        results: list[Outputs | Failure] = []
        try:
            with open_as_shipped(self.typing, correction.apply_to if correction else None) as runner:
                for seen in runs:
                    self.counter.count()
                    results.append(runner.run(seen.case.feeds, RUN_SECONDS))
                    log.debug("the file as it is shipped runs on %s", shapes_of(seen.case.feeds))
        except RunError as error:
            log.debug("the file as it is shipped does not run: %s", error)
            results.append(error.failure)
        return results

    def _differ(self, seen: Observation, expected: Outputs, actual: Outputs) -> bool:
        """Whether two runs differ by more than rounding. Two runs of a random model always do, which shows nothing."""
        typing = self.typing
        if typing.program.with_op(*traits.RANDOM) or any(node.input(2) for node in typing.program.with_op("Dropout")):
            return False
        is_quantized = policies.is_only_quantized(typing)
        policy = policies.for_quantization(typing, Request()) if is_quantized else policies.for_repair(typing)
        return judge([Pair(seen.case, expected, actual)], list(actual), policy).failed
