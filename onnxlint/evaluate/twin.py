"""Run a model in exact arithmetic, as its *twin*: the planner finds the cases by it, and it gives each value's peak."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import earliest_bad
from onnxlint.evaluate.plan.fitting import demand_fit, fitted
from onnxlint.evaluate.plan.planner import Planner, shapes_of, signals
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.plan.usage import Usage
from onnxlint.evaluate.regions import ports_of
from onnxlint.evaluate.run import Baseline, Version
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.runtime.emulation.cuts import Cut, is_computed, sources_of, whole
from onnxlint.runtime.emulation.overrides import AS_WRITTEN, Overrides
from onnxlint.runtime.emulation.probes import InnerQuantity
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.draws import Inputs

log = logging.getLogger(__name__)
HEADROOM = 4  # a value that comes this near to the limit on a few samples will pass it on others
_GENERATED_IF_SMALL, _GENERATED_IF_LARGE = 4, 2
_MOST_NAN = 0.5  # of an output in exact arithmetic; with more, agreeing with the rest shows nothing
_NEAR = 8  # values upstream of a NaN, among which its cause is looked for


def cut_for(typing: Typing, samples: Sequence[RawSample]) -> Cut:
    """The cut of the whole model for these samples. An input with a default is fed too, if every sample has it."""
    cut = whole(typing.program)
    defaults = (value.name for value in typing.program.main.inputs if value.stored_type and samples)
    return cut._replace(inputs=(*cut.inputs, *(n for n in defaults if all(n in sample.arrays for sample in samples))))


class Twin:
    """Runs a model with nothing rounded, which gives the baseline and the largest number in each value."""

    def __init__(self, evaluator: Evaluator, overrides: Overrides = AS_WRITTEN, *, wants_peaks: bool = True) -> None:
        self._wants_peaks = wants_peaks
        self.evaluator, self.typing, self.overrides = evaluator, evaluator.typing, overrides
        self.version = Version((), overrides)
        self.inputs = Inputs(self.typing.facts, ports_of(self.typing, evaluator.cut))
        self.peaks: dict[Value, float] = {}  # over all cases so far
        self.inner_peaks: dict[Value, float] = {}  # of the sum that a kernel holds on its way to the value
        self.loud_peaks: dict[Value, float] = {}  # of either, on generated signals far louder than the samples
        self.weight_counts: dict[Value, float] = {}  # of each Softmax, if a target sums its products in 16 bits
        self.is_far_end_too_costly = False
        self._not_finite: set[Value | InnerQuantity] = set()  # in some run so far, and so likely in the next
        self._program, self._runs = self.typing.program, evaluator.runs
        self._results: dict[int, tuple[Feeds, Outputs, Mapping[Value | InnerQuantity, float]]] = {}
        ports = self.inputs.ports
        evaluator.note_input_size(sum(math.prod(n for n in port.dims or () if isinstance(n, int)) for port in ports))

    def on_samples(self, samples: Sequence[RawSample], *, has_angles: bool = False) -> Baseline:
        """Run the samples, or generated inputs in their place, and beside them the ways that the model is used."""
        cases = [fitted(sample, self.inputs) for sample in samples]
        with self._planner() as (planner, run):
            for case in cases:
                self._run_sample(case, run)
            cases = cases or self._generate(planner)
            usage, outputs = Usage(planner), self._outputs(cases[0].feeds)
            cases += usage.beside(cases[0], outputs, has_angles=has_angles)
            self.is_far_end_too_costly = usage.is_far_end_too_costly
            return self._baseline(cases)

    def on_generated(self, samples: Sequence[Case]) -> Baseline:
        """Run generated inputs, to complement the samples, and return the outputs as a baseline.

        If all are much larger in magnitude than the samples, the baseline says so: their peaks need no safety margin.
        """
        names = signals(self._program, self.inputs)
        with self._planner() as (planner, _):
            cases = self._generate(planner)
            return self._baseline(cases, are_loud=all(_is_far_louder(case, samples, names) for case in cases))

    def on(self, cases: Sequence[Case]) -> Baseline:
        """Run these cases, and return the outputs as a baseline."""
        with self._planner() as (_, run):
            for case in cases:
                run(case.feeds)
            return self._baseline(cases)

    def values(self, case: Case, values: Sequence[Value]) -> list[NDArray[Any]]:
        """The arrays that these tensors of the main graph hold on a case."""
        cut = self._runs.cut._replace(outputs=tuple(value.name for value in values))
        (outputs,) = self._runs.outputs(self.version, [case], cut)
        return [arrays[0] for arrays in outputs.values()]

    def floats(self) -> list[Value]:
        """The float tensors that the main graph computes."""
        type_of = self.typing.types.actual
        return [
            value for value in self._program.main.values.values() if is_computed(value) and type_of(value) in FLOATS
        ]

    def demand_numbers(self, baseline: Baseline, *, is_own: bool) -> None:
        """Raise `RunError` if there is nothing to compare with. In the twin's own outputs, it traces the cause."""
        runs = zip(baseline.cases, baseline.outputs, strict=True)
        arrays = [
            (case, name, a)
            for case, outputs in runs
            for name in self.evaluator.outputs
            for a in outputs[name]
            if a.size
        ]
        if not arrays:
            raise RunError(Cause.NO_RESULT, "all its outputs are empty")
        for case, name, array in arrays:
            # Not -inf, as most of an output may be masked.
            for word, is_lost in (("NaN", np.isnan), ("infinite", np.isposinf)) if array.dtype.kind == "f" else ():
                if is_lost(array).mean() > _MOST_NAN:
                    cause = self._first_lost(case, name, is_lost) if is_own else ""
                    raise RunError(Cause.NO_RESULT, f"`{name}` is {word} even in exact arithmetic{cause}")

    def _first_lost(self, case: Case, output: str, is_lost: Callable[[NDArray[Any]], NDArray[Any]]) -> str:
        """Words for the first node that gives such a number, and for a constant before it that may be to blame."""

        def lost_among(values: list[Value]) -> list[Value]:
            return [
                value for value, array in zip(values, self.values(case, values), strict=True) if is_lost(array).any()
            ]

        first = earliest_bad(self._program, self._program.main.values[output], self.floats(), lost_among)
        if first.node is None:
            return ""
        words, constant = f"; that begins at {first.node.op} `{first.name}`", lost_constant_before(self.typing, first)
        return f"{words}, and {constant}" if constant else words

    @property
    def _version_recording_peaks(self) -> Version:
        return Version((), self.overrides._replace(is_probed=self._wants_peaks, not_finite=self._not_finite))

    @contextmanager
    def _planner(self) -> Iterator[tuple[Planner, Callable[[Feeds], Outputs]]]:
        """A planner that runs the twin, and the function by which it does."""
        with self._runs.open(self._version_recording_peaks) as runner:

            def run(feeds: Feeds) -> Outputs:
                is_shared, names = self.overrides is AS_WRITTEN, self._runs.cut.outputs
                known = memory.recalled(self.typing, feeds, names) if is_shared and not self._wants_peaks else None
                outputs = known or self._runs.run(runner, feeds)
                if is_shared and not known:
                    memory.remember(self.typing, feeds, outputs)
                self._results[id(feeds)] = feeds, outputs, runner.peaks
                return self._outputs(feeds)

            yield Planner(self._program, self.inputs, run), run
        self._results.clear()

    def _outputs(self, feeds: Feeds) -> Outputs:
        return {name: self._results[id(feeds)][1][name] for name in self.evaluator.outputs}

    def _baseline(self, cases: Sequence[Case], *, are_loud: bool = False) -> Baseline:
        """Make a baseline of cases that have been run, and record their peaks. Those of mere tries do not count."""
        for case in cases:
            for probed, peak in self._finite_peaks(case).items():
                value = probed.value if isinstance(probed, InnerQuantity) else probed
                peaks = self._table(probed, is_loud=are_loud)
                if math.isfinite(peak):
                    peaks[value] = max(peak, peaks.get(value, 0.0))
        return Baseline(cases, [self._results[id(case.feeds)][1] for case in cases])

    def _table(self, probed: Value | InnerQuantity, *, is_loud: bool) -> dict[Value, float]:
        """Where a probe's peaks are kept."""
        if isinstance(probed, InnerQuantity) and probed.what == "count":
            return self.weight_counts
        if is_loud:
            return self.loud_peaks
        return self.inner_peaks if isinstance(probed, InnerQuantity) else self.peaks

    def _finite_peaks(self, case: Case) -> Mapping[Value | InnerQuantity, float]:
        """The peaks of a case. It is run again if an infinity, such as a mask's, has hidden a value's other numbers."""
        peaks = self._results[id(case.feeds)][2]
        if not (hidden := {probed for probed, peak in peaks.items() if not peak < math.inf}):
            return peaks
        self._not_finite |= hidden
        version, cut = self._version_recording_peaks, self._runs.cut
        values = [probed.value if isinstance(probed, InnerQuantity) else probed for probed in peaks if probed in hidden]
        if all(value.scope is self._program.main for value in values):  # then only what leads to them has to run
            version, cut = Version((), version.overrides._replace(shapes_of=values)), cut._replace(outputs=())
        with self._runs.open(version, cut) as runner:
            self._runs.run(runner, case.feeds)
            return {**peaks, **runner.peaks}

    def _generate(self, planner: Planner) -> list[Case]:
        count = _GENERATED_IF_SMALL if self.evaluator.is_small else _GENERATED_IF_LARGE
        return [tried.case for tried in planner.usual(count)]

    def _run_sample(self, case: Case, run: Callable[[Feeds], Outputs]) -> None:
        log.debug("inputs: %s (%s)", shapes_of(case.feeds), case.label)
        try:
            run(case.feeds)
        except RunError as error:
            if error.failure.cause is Cause.RUN_FAILED:
                demand_fit(case, self.inputs.ports, error.failure)
            raise


def lost_constant_before(typing: Typing, value: Value) -> str | None:
    """Words for a constant of 0 or infinity shortly before a value that is not finite."""
    for source in sources_of([value])[:_NEAR]:
        number = typing.facts.constants.number(source) if source.stored_type in FLOATS else None
        if number is not None and (number == 0 or not math.isfinite(number)):
            return f"the constant `{source.name}` before it is {number:g}, which may have been lost"
    return None


def _is_far_louder(case: Case, samples: Sequence[Case], names: Sequence[str]) -> bool:
    """Whether one of these inputs passes all the samples' by the headroom. Silence says nothing of loudness."""

    def peak(of: Case, name: str) -> float:
        return float(np.abs(of.feeds[name]).max(initial=0))

    return any(0 < HEADROOM * max(peak(sample, name) for sample in samples) < peak(case, name) for name in names)
