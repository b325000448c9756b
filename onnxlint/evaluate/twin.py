"""Run a model with nothing rounded, as its *twin*, to find its cases, its baseline and each value's peak."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.search import find_earliest_bad_value
from onnxlint.evaluate.plan.fitting import case_from_sample, raise_if_sample_at_fault
from onnxlint.evaluate.plan.planner import InputPlanner, describe_feed_shapes, possible_sound_or_image_inputs
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.plan.usage import RealisticCaseMaker
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.evaluate.run import Baseline, RunConfiguration
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.runtime.emulation.cuts import (
    GraphSlice,
    is_neither_model_input_nor_stored,
    whole_model_slice,
    with_upstream_values,
)
from onnxlint.runtime.emulation.overrides import NO_OVERRIDES, EmulationOverrides
from onnxlint.runtime.emulation.probes import KernelInternalValueKey
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.inputs.draws import InputGenerator

log = logging.getLogger(__name__)
HEADROOM = 4  # a value that comes this near to the limit on a few samples will pass it on others
_GENERATED_IF_SMALL, _GENERATED_IF_LARGE = 4, 2
_MOST_NAN = 0.5  # of an output in exact arithmetic; with more, agreeing with the rest shows nothing
_NEAR = 8  # values upstream of a NaN, among which its cause is looked for


def slice_with_sampled_inputs(typing: TypeCheckResult, samples: Sequence[RawSample]) -> GraphSlice:
    """The input and output names with which to run the whole model on these samples.

    An input that has a default is included only if every sample gives it.
    """
    cut = whole_model_slice(typing.program)
    defaults = (value.name for value in typing.program.main.inputs if value.stored_type and samples)
    return cut._replace(inputs=(*cut.inputs, *(n for n in defaults if all(n in sample.arrays for sample in samples))))


class UnroundedModelRunner:
    """Runs a model with no rounding to 16 bits, to get the correct outputs and each tensor's largest value."""

    def __init__(
        self, evaluator: Evaluator, overrides: EmulationOverrides = NO_OVERRIDES, *, wants_peaks: bool = True
    ) -> None:
        self._wants_peaks = wants_peaks
        self.evaluator, self.typing, self.overrides = evaluator, evaluator.typing, overrides
        self.version = RunConfiguration((), overrides)
        self.inputs = InputGenerator(self.typing.facts, input_specs_of_graph_cut(self.typing, evaluator.cut))
        self.peaks: dict[Value, float] = {}  # over all cases so far
        self.inner_peaks: dict[Value, float] = {}  # of the sum that a kernel holds on its way to the value
        self.loud_peaks: dict[Value, float] = {}  # of either, on generated signals far louder than the samples
        self.weight_counts: dict[Value, float] = {}  # of each Softmax, if a target sums its products in 16 bits
        self.is_far_end_too_costly = False
        self._not_finite: set[Value | KernelInternalValueKey] = set()  # in some run so far, and so likely in the next
        self._program, self._runs = self.typing.program, evaluator.runs
        self._results: dict[int, tuple[Feeds, Outputs, Mapping[Value | KernelInternalValueKey, float]]] = {}
        ports = self.inputs.ports
        evaluator.record_input_size(sum(math.prod(n for n in port.dims or () if isinstance(n, int)) for port in ports))

    def run_samples_and_realistic_cases(self, samples: Sequence[RawSample], *, has_angles: bool = False) -> Baseline:
        """Run the samples, or else generated inputs, and return the outputs as a baseline.

        Inputs that imitate real use, such as decoding steps or speech, are run as well.
        """
        cases = [case_from_sample(sample, self.inputs) for sample in samples]
        with self._open_input_planner() as (planner, run):
            for case in cases:
                self._run_sample(case, run)
            cases = cases or self._generate_cases(planner)
            usage, outputs = RealisticCaseMaker(planner), self._recorded_outputs(cases[0].feeds)
            cases += usage.make_extra_cases(cases[0], outputs, has_angles=has_angles)
            self.is_far_end_too_costly = usage.is_far_end_too_costly
            return self._make_baseline_and_record_peaks(cases)

    def run_generated_cases(self, samples: Sequence[InputCase]) -> Baseline:
        """Run generated inputs, to complement the samples, and return the outputs as a baseline.

        If their sound or image inputs are all much larger in magnitude than the samples', each tensor's largest value
        goes into `loud_peaks` instead of `peaks`. Such values need no safety margin against overflow.
        """
        names = possible_sound_or_image_inputs(self._program, self.inputs)
        with self._open_input_planner() as (planner, _):
            cases = self._generate_cases(planner)
            return self._make_baseline_and_record_peaks(
                cases, are_loud=all(_far_exceeds_sample_magnitudes(case, samples, names) for case in cases)
            )

    def run_cases(self, cases: Sequence[InputCase]) -> Baseline:
        """Run these cases, and return the outputs as a baseline."""
        with self._open_input_planner() as (_, run):
            for case in cases:
                run(case.feeds)
            return self._make_baseline_and_record_peaks(cases)

    def compute_values(self, case: InputCase, values: Sequence[Value]) -> list[NDArray[Any]]:
        """Run the model unrounded on a case, and return the arrays of these tensors of the main graph."""
        cut = self._runs.cut._replace(outputs=tuple(value.name for value in values))
        (outputs,) = self._runs.run_cases(self.version, [case], cut)
        return [arrays[0] for arrays in outputs.values()]

    def computed_float_values(self) -> list[Value]:
        """The float tensors that the main graph computes."""
        type_of = self.typing.types.actual_type
        return [
            value
            for value in self._program.main.values.values()
            if is_neither_model_input_nor_stored(value) and type_of(value) in FLOATS
        ]

    def require_comparable_outputs(self, baseline: Baseline, *, is_own: bool) -> None:
        """Raise `RunError` if the baseline's outputs are all empty, or one is mostly NaN or positive infinity.

        `is_own` says that the baseline came from this model. The message then also names the node where the NaN or
        infinity begins.
        """
        runs = zip(baseline.cases, baseline.outputs, strict=True)
        arrays = [
            (case, name, a)
            for case, outputs in runs
            for name in self.evaluator.outputs
            for a in outputs[name]
            if a.size
        ]
        if not arrays:
            raise RunError(FailureCause.NO_RESULT, "all its outputs are empty")
        for case, name, array in arrays:
            # Not -inf, as most of an output may be masked.
            for word, is_lost in (("NaN", np.isnan), ("infinite", np.isposinf)) if array.dtype.kind == "f" else ():
                if is_lost(array).mean() > _MOST_NAN:
                    cause = self._describe_first_non_finite(case, name, is_lost) if is_own else ""
                    raise RunError(FailureCause.NO_RESULT, f"`{name}` is {word} even in exact arithmetic{cause}")

    def _describe_first_non_finite(
        self, case: InputCase, output: str, is_lost: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> str:
        """Describe the first node upstream of `output` that gives NaN or infinity, and a constant that may be why.

        `is_lost` is the test for such numbers, for example `np.isnan`.
        """

        def non_finite_values(values: list[Value]) -> list[Value]:
            return [
                value
                for value, array in zip(values, self.compute_values(case, values), strict=True)
                if is_lost(array).any()
            ]

        first = find_earliest_bad_value(
            self._program, self._program.main.values[output], self.computed_float_values(), non_finite_values
        )
        if first.node is None:
            return ""
        words = f"; that begins at {first.node.op} `{first.name}`"
        constant = describe_constant_behind_non_finite(self.typing, first)
        return f"{words}, and {constant}" if constant else words

    @property
    def _configuration_recording_peaks(self) -> RunConfiguration:
        return RunConfiguration((), self.overrides._replace(is_probed=self._wants_peaks, not_finite=self._not_finite))

    @contextmanager
    def _open_input_planner(self) -> Iterator[tuple[InputPlanner, Callable[[Feeds], Outputs]]]:
        """Open a session of the unrounded model. Yields an `InputPlanner`, and a function that runs inputs."""
        with ExitStack() as sessions:
            opened = cache(lambda: sessions.enter_context(self._runs.open_session(self._configuration_recording_peaks)))

            def run_and_record(feeds: Feeds) -> Outputs:
                is_shared, names = self.overrides == NO_OVERRIDES, self._runs.cut.outputs
                known = (
                    memory.cached_outputs(self.typing, feeds, names) if is_shared and not self._wants_peaks else None
                )
                outputs = known or self._runs.run(opened(), feeds)
                if is_shared and not known:
                    memory.cache_outputs(self.typing, feeds, outputs)
                self._results[id(feeds)] = feeds, outputs, {} if known else opened().peaks
                return self._recorded_outputs(feeds)

            yield InputPlanner(self._program, self.inputs, run_and_record), run_and_record
        self._results.clear()

    def _recorded_outputs(self, feeds: Feeds) -> Outputs:
        return {name: self._results[id(feeds)][1][name] for name in self.evaluator.outputs}

    def _make_baseline_and_record_peaks(self, cases: Sequence[InputCase], *, are_loud: bool = False) -> Baseline:
        """Make a baseline from cases that were already run, and record each tensor's largest magnitude in them.

        Runs of other inputs, which were tried and discarded, are not recorded.
        """
        for case in cases:
            for probed, peak in self._finite_peaks_rerunning_if_needed(case).items():
                value = probed.value if isinstance(probed, KernelInternalValueKey) else probed
                peaks = self._peak_dict_for_probed_value(probed, is_loud=are_loud)
                if math.isfinite(peak):
                    peaks[value] = max(peak, peaks.get(value, 0.0))
        return Baseline(cases, [self._results[id(case.feeds)][1] for case in cases])

    def _peak_dict_for_probed_value(
        self, probed: Value | KernelInternalValueKey, *, is_loud: bool
    ) -> dict[Value, float]:
        """Choose which of this runner's dictionaries, such as `peaks` or `inner_peaks`, records a probe's maximum."""
        if isinstance(probed, KernelInternalValueKey) and probed.what == "count":
            return self.weight_counts
        if is_loud:
            return self.loud_peaks
        return self.inner_peaks if isinstance(probed, KernelInternalValueKey) else self.peaks

    def _finite_peaks_rerunning_if_needed(self, case: InputCase) -> Mapping[Value | KernelInternalValueKey, float]:
        """The largest finite magnitude of each tensor on a case.

        The case is run again if an infinity, such as a mask's, has hidden a tensor's finite numbers.
        """
        peaks = self._results[id(case.feeds)][2]
        if not (hidden := {probed for probed, peak in peaks.items() if not peak < math.inf}):
            return peaks
        self._not_finite |= hidden
        version, cut = self._configuration_recording_peaks, self._runs.cut
        values = [
            probed.value if isinstance(probed, KernelInternalValueKey) else probed
            for probed in peaks
            if probed in hidden
        ]
        if all(value.scope is self._program.main for value in values):  # then only what leads to them has to run
            version, cut = RunConfiguration((), version.overrides._replace(shapes_of=values)), cut._replace(outputs=())
        with self._runs.open_session(version, cut) as runner:
            self._runs.run(runner, case.feeds)
            return {**peaks, **runner.peaks}

    def _generate_cases(self, planner: InputPlanner) -> list[InputCase]:
        count = _GENERATED_IF_SMALL if self.evaluator.is_small else _GENERATED_IF_LARGE
        return [tried.case for tried in planner.find_ordinary_cases(count)]

    def _run_sample(self, case: InputCase, run: Callable[[Feeds], Outputs]) -> None:
        log.debug("inputs: %s (%s)", describe_feed_shapes(case.feeds), case.label)
        try:
            run(case.feeds)
        except RunError as error:
            if error.failure.cause is FailureCause.RUN_FAILED:
                raise_if_sample_at_fault(case, self.inputs.ports, error.failure)
            raise


def describe_constant_behind_non_finite(typing: TypeCheckResult, value: Value) -> str | None:
    """Describe a constant that may have made `value` NaN or infinite, or return None.

    That is a float constant a few steps upstream whose elements are all 0, all NaN or all infinite.
    """
    for source in with_upstream_values([value])[:_NEAR]:
        number = typing.facts.constants.uniform_number(source) if source.stored_type in FLOATS else None
        if number is not None and (number == 0 or not math.isfinite(number)):
            return f"the constant `{source.name}` before it is {number:g}, which may have been lost"
    return None


def _far_exceeds_sample_magnitudes(case: InputCase, samples: Sequence[InputCase], names: Sequence[str]) -> bool:
    """Whether one of the named inputs of `case` has values several times larger than in any sample.

    The factor is `HEADROOM`. An input that is all zeros in the samples does not count.
    """

    def largest_magnitude(of: InputCase, name: str) -> float:
        return float(np.abs(of.feeds[name]).max(initial=0))

    return any(
        0 < HEADROOM * max(largest_magnitude(sample, name) for sample in samples) < largest_magnitude(case, name)
        for name in names
    )
