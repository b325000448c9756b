"""Check a model's declared shapes against its runs, and run the file unchanged to see whether they do harm."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.evaluate import policies
from onnxlint.evaluate.judge.verdict import OutputPair, judge_output_pairs
from onnxlint.evaluate.plan.planner import describe_feed_shapes
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import RUN_SECONDS
from onnxlint.evaluate.running.probe import FailedRun, ShapeRecordingRunner, SuccessfulRun
from onnxlint.evaluate.running.resizing import RunsAtTwoSizes, find_dynamic_axes
from onnxlint.evaluate.running.stale import (
    DeclaredShapeCorrection,
    StaleDeclaredShape,
    corrected_output_dims,
    declares_inner_shapes,
    find_stale_inner_shapes,
    find_stale_output_shapes,
)
from onnxlint.ir.flow import has_random_nodes
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import BITS
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import FailureCause, RunError, RunFailure
from onnxlint.runtime.inputs.draws import InputGenerator
from onnxlint.runtime.shipped import open_unemulated_session

log = logging.getLogger(__name__)

_MOST_OTHER_SIZES = 2  # at which the file is run as it is shipped
_ONLY_AS_SHIPPED = "all that the outputs need runs unoptimised, so an optimisation or an unused node is at fault"


class DeclaredShapeResult(NamedTuple):
    """The declared shapes that runs of a model contradict, and the correction for them."""

    stale: Sequence[StaleDeclaredShape] = ()
    correction: DeclaredShapeCorrection = DeclaredShapeCorrection()  # of all the stale shapes
    crash: FailedRun | None = None  # of the file as it is shipped, on a sample, and for no fault of a declaration
    not_run: RunFailure | None = None  # why the file could not be run as it is shipped
    was_shipped: bool = False  # the file has been loaded and run as it is, with the default optimisations


def check_declared_shapes(
    probe: ShapeRecordingRunner,
    inputs: InputGenerator,
    usual: Sequence[SuccessfulRun],
    resizes: Sequence[RunsAtTwoSizes],
) -> DeclaredShapeResult:
    """Compare a model's declared shapes with those seen in runs, and rerun the file as its users do.

    `usual` are the runs on the samples or on generated inputs, and `resizes` those at other sizes.
    """
    return _DeclaredShapeCheck(probe, inputs, usual, resizes).run()


class _DeclaredShapeCheck:
    def __init__(
        self,
        probe: ShapeRecordingRunner,
        inputs: InputGenerator,
        usual: Sequence[SuccessfulRun],
        resizes: Sequence[RunsAtTwoSizes],
    ) -> None:
        self.probe, self.typing, self.inputs, self.usual = probe, probe.typing, inputs, usual
        self.axes = find_dynamic_axes(inputs, usual[0].case)
        self.has_tried_all_axes = {axis for each in resizes for axis in each.axes} == set(self.axes)
        pairs = (seen for each in resizes for seen in (each.small, each.large))
        self.runs = list({id(seen.case): seen for seen in (*usual, *pairs)}.values())
        self.is_16_bit = computes_in_16_bits(self.typing.program, self.typing.types)

    def run(self) -> DeclaredShapeResult:
        found, suspects = self._check_output_shapes(), self._runs_to_repeat_unemulated()
        for seen, shipped in zip(suspects, self._run_file_unemulated(suspects) if suspects else (), strict=False):
            if isinstance(shipped, RunFailure) and shipped.cause is not FailureCause.RUN_FAILED:
                # A 16-bit model is meant for a GPU, so it is no loss if the CPU cannot run it.
                is_excused = self.is_16_bit and shipped.cause is not FailureCause.REFUSED
                return found if is_excused else found._replace(not_run=shipped)
            if not self._do_outputs_agree(seen, shipped):
                return self._retry_without_inner_shapes(found, seen, shipped) or self._record_unexplained_failure(
                    found, seen, shipped
                )
        return found._replace(was_shipped=bool(suspects))

    def _check_output_shapes(self) -> DeclaredShapeResult:
        """Find the outputs whose declared shape a run contradicts, and what they should declare."""
        unsure = self._outputs_with_uncertain_shape()
        if not (stale := list(find_stale_output_shapes(self.typing, self.runs, unsure))):
            return DeclaredShapeResult()
        corrected = {}
        for value in (each.value for each in stale if each.value):
            is_settled = self.has_tried_all_axes and value not in unsure
            corrected[value.name] = corrected_output_dims(value, self.runs, self.axes, is_settled=is_settled)
        # An inner declaration that is left would bring the old size back.
        return DeclaredShapeResult(
            stale, DeclaredShapeCorrection(corrected, _value_names(self._stale_inner_shapes(self.runs)))
        )

    def _outputs_with_uncertain_shape(self) -> Collection[Value]:
        """The outputs whose shape generated inputs cannot establish.

        It depends on something that had to be guessed: an input's values, its rank, or a sequence's length.
        """
        if any(port.dims is None or port.type not in BITS for port in self.inputs.ports):
            return self.typing.program.main.exit.inputs
        return steering.values_with_data_dependent_shape(self.typing.facts)

    def _runs_to_repeat_unemulated(self) -> list[SuccessfulRun]:
        """Choose the runs to repeat on the unchanged file, with its declared shapes and optimisations on.

        They are the runs at the usual size, unless the model is 16-bit, plus a few at other sizes that contradict the
        declared shape of an intermediate tensor.
        """
        # On the CPU, ONNX Runtime holds 16-bit weights in float32 too, which is slow for a large model.
        others = [
            seen for seen in self.runs[len(self.usual) :] if find_stale_inner_shapes(self.typing, seen, self.axes)
        ]
        return [*(() if self.is_16_bit else self.usual), *others[:_MOST_OTHER_SIZES]]

    def _stale_inner_shapes(self, runs: Sequence[SuccessfulRun]) -> list[StaleDeclaredShape]:
        with_shapes = map(self.probe.rerun_if_inner_shapes_missing, runs)
        return [each for seen in with_shapes for each in find_stale_inner_shapes(self.typing, seen, self.axes)]

    def _retry_without_inner_shapes(
        self, found: DeclaredShapeResult, seen: SuccessfulRun, shipped: Outputs | RunFailure
    ) -> DeclaredShapeResult | None:
        """Rerun a misbehaving file without the declared shapes of its intermediate tensors.

        If it then works, return the result with those shapes added as the cause. Otherwise return None.
        """
        inner = self._stale_inner_shapes([seen, *self.runs])
        has_unwatched_shapes = len(self.typing.program.scopes) > 1
        if not (inner or has_unwatched_shapes or isinstance(shipped, RunFailure)):
            return None  # right shapes also let ONNX Runtime fuse nodes, which then round otherwise
        for correction in self._candidate_corrections(found.correction, inner):
            if self._do_outputs_agree(seen, *self._run_file_unemulated([seen], correction)):
                culprit = inner[0] if inner else StaleDeclaredShape(None, seen=seen)
                if isinstance(shipped, RunFailure):
                    culprit = culprit._replace(
                        harm=f"fails: {shipped.detail}", breaks_sample=not seen.case.is_generated
                    )
                else:
                    culprit = culprit._replace(harm="returns other numbers than the graph computes")
                return DeclaredShapeResult([*found.stale, culprit], correction)
        return None

    def _candidate_corrections(
        self, of_outputs: DeclaredShapeCorrection, inner: Sequence[StaleDeclaredShape]
    ) -> Iterator[DeclaredShapeCorrection]:
        """Yield the corrections to try: drop the wrong declared shapes of intermediate tensors, then all of them."""
        if inner:
            yield of_outputs._replace(inner=_value_names(inner))
        if declares_inner_shapes(self.typing.program):
            yield of_outputs._replace(inner=None)

    def _record_unexplained_failure(
        self, found: DeclaredShapeResult, seen: SuccessfulRun, shipped: Outputs | RunFailure
    ) -> DeclaredShapeResult:
        """Return `found`, with a failure of the unchanged file that no declared shape explains added to it.

        On a user's sample it is a crash. On generated inputs it is recorded as "not run", or ignored if the model has
        run on samples. Outputs that merely differ are ignored, since an optimised kernel may round differently.
        """
        if not isinstance(shipped, RunFailure):
            return found
        if not seen.case.is_generated:
            return found._replace(crash=FailedRun(seen.case, shipped, note=_ONLY_AS_SHIPPED))
        return found._replace(not_run=shipped) if self.usual[0].case.is_generated else found

    def _run_file_unemulated(
        self, runs: Sequence[SuccessfulRun], correction: DeclaredShapeCorrection | None = None
    ) -> list[Outputs | RunFailure]:
        """Run the file unemulated and optimised on the inputs of these `runs`, with `correction` applied if given.

        Returns the outputs of each run. The first failure ends the list, as its last item.
        """
        results: list[Outputs | RunFailure] = []
        try:
            with open_unemulated_session(self.typing, correction.apply_to if correction else None) as runner:
                for seen in runs:
                    self.probe.runs.counter.count_run()
                    results.append(runner.run(seen.case.feeds, RUN_SECONDS))
                    log.debug("the file as it is shipped runs on %s", describe_feed_shapes(seen.case.feeds))
        except RunError as error:
            log.debug("the file as it is shipped does not run: %s", error)
            results.append(error.failure)
        return results

    def _do_outputs_agree(self, seen: SuccessfulRun, shipped: Outputs | RunFailure) -> bool:
        """Whether `shipped`, the unchanged file's outputs, match those of the run `seen` apart from rounding.

        For a model with random ops, any outputs count as matching.
        """
        typing, program = self.typing, self.typing.program
        if isinstance(shipped, RunFailure):
            return False
        if has_random_nodes(program):
            return True
        is_quantized = policies.is_quantized_without_16_bit_math(typing)
        policy = (
            policies.quantization_policy(typing, MeasureRequest()) if is_quantized else policies.repair_policy(typing)
        )
        return not judge_output_pairs([OutputPair(seen.case, seen.outputs, shipped)], list(shipped), policy).failed


def _value_names(stale: Sequence[StaleDeclaredShape]) -> set[str]:
    return {each.value.name for each in stale if each.value}
