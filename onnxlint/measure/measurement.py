"""Measure a model: run it exactly, run it rounded, and if the two differ, find out why and what mends it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from onnxlint.compare.regions import ports_of
from onnxlint.facts.chains import Chains
from onnxlint.ir.graph import Value
from onnxlint.measure.fitting import fitted, wanted
from onnxlint.measure.generated import generate
from onnxlint.measure.origins import Diagnosis, harmful_constants, restoring
from onnxlint.measure.remedy import Search
from onnxlint.measure.request import TOLERANCES, Request
from onnxlint.measure.result import Damage, Measurement, Origin
from onnxlint.measure.sample_files import RawSample, read_samples
from onnxlint.measure.source import Source
from onnxlint.measure.trials import Trials, Truth, add_peaks
from onnxlint.model.errors import MisfitError
from onnxlint.model.proto import TensorProto
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.emulation.emitter import Variant
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.emulation.runner import Feeds, Outputs
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.ports import UNBOUNDED
from onnxlint.typecheck.checker import Typing

_GENERATED_IF_SMALL, _GENERATED_IF_LARGE = 4, 2
# Of the tolerance. Where no one cause passes it, the search goes on for those that contribute.
_THRESHOLDS = (1, 0.25)
_MOST_NAN = 0.5  # of an output in exact arithmetic; with more, agreeing with the rest shows nothing
_MOST_DESCRIBED = 4  # inputs


def measure(typing: Typing, request: Request, reference: Source | None) -> Measurement:
    """Raises `MisfitError` if a sample or the reference does not fit."""
    chains = Chains(typing.program, typing.types)
    types = {typing.types.actual(value) or "" for node in chains.nodes for value in (*node.inputs, *node.outputs)}
    default = max((TOLERANCES[type_] for type_ in types if type_ in TOLERANCES), default=TOLERANCES["float16"])
    tolerance = default if request.tolerance is None else request.tolerance
    samples = list(read_samples(request, typing.program))
    try:
        return _Measurer(typing, chains, request, samples, tolerance, reference).run()
    except RunError as error:
        return Measurement(tolerance, tuple(sample.label for sample in samples), not samples, error.failure)


class _Measurer:
    def __init__(
        self,
        typing: Typing,
        chains: Chains,
        request: Request,
        samples: list[RawSample],
        tolerance: float,
        reference: Source | None,
    ) -> None:
        self.typing, self.chains, self.request, self.samples = typing, chains, request, samples
        self.reference = reference
        cut = _cut_for(typing, samples)
        self.ports = ports_of(typing, cut, lambda value: UNBOUNDED)
        self.trials = Trials(typing, cut, tolerance, request.progress)
        self.peaks: dict[Value, float] = {}
        self.lost: Mapping[Value, TensorProto] = {}
        self.base = Variant()  # with the harmful constants restored, once they are known

    def run(self) -> Measurement:
        trials = self.trials
        trials.begin("measuring")
        twin = self._run_exactly([fitted(sample, self.ports) for sample in self.samples])
        truth = twin
        if self.reference:
            truth = twin._replace(outputs=self.reference.outputs(trials, twin.feeds))
        _demand_numbers(truth, trials.outputs)
        found = trials.error(truth, self.chains.rounding)
        inputs = tuple(sample.label for sample in self.samples) or (_shapes(twin.feeds[0]),)
        result = Measurement(trials.tolerance, inputs, not self.samples, None, found.error, found.output, self.peaks)
        result = result._replace(omits_quantization_noise=trials.has_left_out_noise)
        return self._explain(result, twin, truth) if result.is_wrong else result

    def _run_exactly(self, feeds: Sequence[Feeds]) -> Truth:
        """On generated inputs if there are no `feeds`. The peaks are added to those seen so far."""
        results: dict[int, tuple[Feeds, Outputs, Mapping[Value, float]]] = {}
        with self.trials.open((), self.base._replace(is_probed=True)) as runner:

            def run(sample: Feeds) -> Outputs:
                outputs = self.trials.run_exactly(runner, sample)
                results[id(sample)] = sample, outputs, runner.peaks
                return {name: outputs[name] for name in self.trials.outputs}

            for number, sample in enumerate(feeds):
                try:
                    run(sample)
                except RunError as error:
                    self._blame_sample(number, error, run)
                    raise
            count = _GENERATED_IF_SMALL if self.trials.is_small else _GENERATED_IF_LARGE
            feeds = feeds or generate(self.typing.program, self.ports, run, count)
        for sample in feeds:
            add_peaks(self.peaks, results[id(sample)][2])
        return Truth(feeds, [results[id(sample)][1] for sample in feeds], is_pooled=not self.samples)

    def _blame_sample(self, number: int, error: RunError, run: Callable[[Feeds], Outputs]) -> None:
        """If the model fails on generated inputs too, the fault may be its own, and it is only not measured."""
        if error.failure.cause is not Cause.RUN_FAILED or not self.samples:
            return
        if number == 0:
            try:
                generate(self.typing.program, self.ports, run, 1)
            except RunError:
                return
        label, detail = self.samples[number].label, error.failure.detail
        raise MisfitError(f"the model fails on the sample {label}: {detail}; it wants {wanted(self.ports)}") from error

    def _explain(self, result: Measurement, twin: Truth, truth: Truth) -> Measurement:
        """The model is known to be wrong, and stays so if a later run fails."""
        try:
            self.trials.begin("finding the cause")
            constants, exact = self._restore_constants(twin, truth)
            if (gap := self._exact_error(truth, exact)) > result.tolerance:
                result, truth = result._replace(unexplained=gap), exact
            diagnosis = Diagnosis(self.trials, self.chains, exact, self.peaks, self.base)
            origins = list(constants)
            for share in _THRESHOLDS:
                origins += diagnosis.origins(share * result.tolerance)
                if origins or result.unexplained:
                    break
            unfit = self._unfit_outputs(exact)
            origins = [self._with_unfit_output(origin, unfit, diagnosis) for origin in origins]
            result = result._replace(origins=tuple(origins), peaks=dict(self.peaks), lost=self.lost)
            return self._with_remedy(result, truth, unfit)
        except RunError as error:
            return result._replace(interruption=error.failure)

    def _exact_error(self, truth: Truth, exact: Truth) -> float:
        """How far the model is from the truth if nothing is rounded."""
        if self.trials.compare(truth, exact.outputs).error <= self.trials.tolerance:
            return 0.0
        return self.trials.error(truth, (), self.base).error  # which sees through near ties

    def _restore_constants(self, twin: Truth, truth: Truth) -> tuple[list[Origin], Truth]:
        """The constants that do harm, and the exact run with those as the reference has them."""
        if self.reference is None:
            return [], twin
        self.lost = self.reference.lost_constants(self.typing)
        tolerance, gap = self.trials.tolerance, self.trials.compare(truth, twin.outputs).error
        if not self.lost or gap <= _THRESHOLDS[-1] * tolerance:
            return [], twin
        # What is left with all of them restored is down to the weights, and no constant is to blame for it.
        with self.trials.open((), restoring(self.typing, self.lost)) as runner:
            best = twin._replace(outputs=[self.trials.run_exactly(runner, feeds) for feeds in twin.feeds])
        if gap <= self.trials.compare(truth, best.outputs).error:
            return [], twin
        origins = list(harmful_constants(self.trials, best, self.lost, min(tolerance, gap / 2)))
        if not origins:
            return [], twin
        self.base, self.peaks = (
            restoring(self.typing, {origin.value: self.lost[origin.value] for origin in origins}),
            {},
        )
        return origins, self._run_exactly(twin.feeds)

    def _unfit_outputs(self, exact: Truth) -> list[Value]:
        """Those that would be wrong even if nothing but their own type rounded them."""
        unfit = []
        for value in filter(self.chains.is_half, dict.fromkeys(self.typing.program.main.exit.inputs)):
            name, type_ = value.name, self.chains.type_of(value) or ""
            stored = [outputs | {name: [rounded(outputs[name][0], type_)]} for outputs in exact.outputs]
            if self.trials.compare(exact, stored).error > self.trials.tolerance:
                unfit.append(value)
        return unfit

    def _with_unfit_output(self, origin: Origin, unfit: Sequence[Value], diagnosis: Diagnosis) -> Origin:
        if not unfit or origin.damage is Damage.CONSTANT or (node := origin.value.node) is None:
            return origin
        nodes = diagnosis.carried_on([node]) if origin.damage is Damage.OVERFLOW else self.chains.onward(node)
        reached = {
            copy for later in nodes for value in self.chains.results(later) for copy in self.chains.copies(value)
        }
        return origin._replace(unfit_output=next(filter(reached.__contains__, unfit), None))

    def _with_remedy(self, result: Measurement, truth: Truth, unfit: Sequence[Value]) -> Measurement:
        origins = [origin for origin in result.origins if self.request.retype_outputs or not origin.unfit_output]
        if not origins:
            return result
        self.trials.begin("finding a repair")
        if self.samples and any(origin.damage is Damage.OVERFLOW for origin in origins):
            with suppress(RunError):  # the user's samples will have to do
                self._run_exactly([])
        if not self.request.retype_outputs:
            truth, unfit = truth._replace(ignored={value.name for value in unfit}), ()
        return result._replace(
            remedy=Search(self.trials, self.chains, truth, unfit).remedy(origins, self.peaks, self.lost)
        )


def _cut_for(typing: Typing, samples: Sequence[RawSample]) -> Cut:
    """An input with a default is fed too, if every sample has it."""
    cut = whole(typing.program)
    defaults = (value.name for value in typing.program.main.inputs if value.stored_type and samples)
    return cut._replace(inputs=(*cut.inputs, *(n for n in defaults if all(n in sample.arrays for sample in samples))))


def _demand_numbers(truth: Truth, names: Sequence[str]) -> None:
    arrays = [(name, array) for outputs in truth.outputs for name in names for array in outputs[name] if array.size]
    if not arrays:
        raise RunError(Cause.NO_RESULT, "all its outputs are empty")
    for name, array in arrays:
        # Not -inf, as most of an output may be masked.
        for word, is_lost in (("NaN", np.isnan), ("infinite", np.isposinf)) if array.dtype.kind == "f" else ():
            if is_lost(array).mean() > _MOST_NAN:
                raise RunError(Cause.NO_RESULT, f"`{name}` is {word} even in exact arithmetic")


def _shapes(feeds: Feeds) -> str:
    shapes = [f"{name}{list(np.shape(feed))}" for name, feed in feeds.items()]
    rest = len(shapes) - _MOST_DESCRIBED
    return ", ".join(shapes[:_MOST_DESCRIBED]) + (f" and {rest} more" if rest > 0 else "")
