"""Hold a model to its declared shapes: compare them with its runs, and run the file as ONNX Runtime believes it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.evaluate import policies
from onnxlint.evaluate.judge.verdict import Pair, judge
from onnxlint.evaluate.plan.planner import shapes_of
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import RUN_SECONDS
from onnxlint.evaluate.running.probe import Crash, Observation, Probe
from onnxlint.evaluate.running.resizing import Resize, open_axes
from onnxlint.evaluate.running.stale import (
    Correction,
    StaleShape,
    corrected_dims,
    has_inner_shapes,
    stale_inner_values,
    stale_outputs,
)
from onnxlint.ir.flow import has_random_nodes
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import BITS
from onnxlint.runtime.emulation.runner import Outputs
from onnxlint.runtime.failures import Cause, Failure, RunError
from onnxlint.runtime.inputs.draws import Inputs
from onnxlint.runtime.shipped import open_as_shipped

log = logging.getLogger(__name__)

_MOST_OTHER_SIZES = 2  # at which the file is run as it is shipped
_ONLY_AS_SHIPPED = "all that the outputs need runs unoptimised, so an optimisation or an unused node is at fault"


class Declarations(NamedTuple):
    stale: Sequence[StaleShape] = ()
    correction: Correction = Correction()  # of all the stale shapes
    crash: Crash | None = None  # of the file as it is shipped, on a sample, and for no fault of a declaration
    not_run: Failure | None = None  # why the file could not be run as it is shipped
    was_shipped: bool = False  # the file has been loaded and run as it is, with the default optimisations


def check_declarations(
    probe: Probe, inputs: Inputs, usual: Sequence[Observation], resizes: Sequence[Resize]
) -> Declarations:
    """`usual` are the runs on the samples, or on made-up inputs, and `resizes` those at other sizes."""
    return _DeclarationCheck(probe, inputs, usual, resizes).run()


class _DeclarationCheck:
    def __init__(self, probe: Probe, inputs: Inputs, usual: Sequence[Observation], resizes: Sequence[Resize]) -> None:
        self.probe, self.typing, self.inputs, self.usual = probe, probe.typing, inputs, usual
        self.axes = open_axes(inputs, usual[0].case)
        self.has_tried_all_axes = {axis for each in resizes for axis in each.axes} == set(self.axes)
        pairs = (seen for each in resizes for seen in (each.small, each.large))
        self.runs = list({id(seen.case): seen for seen in (*usual, *pairs)}.values())
        self.is_16_bit = computes_in_16_bits(self.typing.program, self.typing.types)

    def run(self) -> Declarations:
        found, suspects = self._of_outputs(), self._worth_shipping()
        for seen, shipped in zip(suspects, self._as_shipped(suspects) if suspects else (), strict=False):
            if isinstance(shipped, Failure) and shipped.cause is not Cause.RUN_FAILED:
                # A 16-bit model is meant for a GPU, so it is no loss if the CPU cannot run it.
                is_excused = self.is_16_bit and shipped.cause is not Cause.REFUSED
                return found if is_excused else found._replace(not_run=shipped)
            if not self._agrees(seen, shipped):
                return self._blamed(found, seen, shipped) or self._unexplained(found, seen, shipped)
        return found._replace(was_shipped=bool(suspects))

    def _of_outputs(self) -> Declarations:
        """The outputs that a run contradicts, and what they should declare."""
        unsure = self._unsure_outputs()
        if not (stale := list(stale_outputs(self.typing, self.runs, unsure))):
            return Declarations()
        corrected = {}
        for value in (each.value for each in stale if each.value):
            is_settled = self.has_tried_all_axes and value not in unsure
            corrected[value.name] = corrected_dims(value, self.runs, self.axes, is_settled=is_settled)
        # An inner declaration that is left would bring the old size back.
        return Declarations(stale, Correction(corrected, _names(self._stale_inner(self.runs))))

    def _unsure_outputs(self) -> Collection[Value]:
        """Those whose shapes rest on a guess, unless there is a sample: a number, a rank or a sequence's length."""
        if any(port.dims is None or port.type not in BITS for port in self.inputs.ports):
            return self.typing.program.main.exit.inputs
        return steering.shaped_by_numbers(self.typing.facts)

    def _worth_shipping(self) -> list[Observation]:
        """The usual runs, and those at other sizes that contradict an inner declaration."""
        # On the CPU, ONNX Runtime holds 16-bit weights in float32 too, which is slow for a large model.
        others = [seen for seen in self.runs[len(self.usual) :] if stale_inner_values(self.typing, seen, self.axes)]
        return [*(() if self.is_16_bit else self.usual), *others[:_MOST_OTHER_SIZES]]

    def _stale_inner(self, runs: Sequence[Observation]) -> list[StaleShape]:
        with_shapes = map(self.probe.with_shapes, runs)
        return [each for seen in with_shapes for each in stale_inner_values(self.typing, seen, self.axes)]

    def _blamed(self, found: Declarations, seen: Observation, shipped: Outputs | Failure) -> Declarations | None:
        """The inner declarations are to blame if the file works without them."""
        inner = self._stale_inner([seen, *self.runs])
        has_unwatched_shapes = len(self.typing.program.scopes) > 1
        if not (inner or has_unwatched_shapes or isinstance(shipped, Failure)):
            return None  # right shapes also let ONNX Runtime fuse nodes, which then round otherwise
        for correction in self._corrections(found.correction, inner):
            if self._agrees(seen, *self._as_shipped([seen], correction)):
                culprit = inner[0] if inner else StaleShape(None, seen=seen)
                if isinstance(shipped, Failure):
                    culprit = culprit._replace(
                        harm=f"fails: {shipped.detail}", breaks_sample=not seen.case.is_generated
                    )
                else:
                    culprit = culprit._replace(harm="returns other numbers than the graph computes")
                return Declarations([*found.stale, culprit], correction)
        return None

    def _corrections(self, of_outputs: Correction, inner: Sequence[StaleShape]) -> Iterator[Correction]:
        """Without the inner shapes that are seen to be wrong, and then without any."""
        if inner:
            yield of_outputs._replace(inner=_names(inner))
        if has_inner_shapes(self.typing.program):
            yield of_outputs._replace(inner=None)

    def _unexplained(self, found: Declarations, seen: Observation, shipped: Outputs | Failure) -> Declarations:
        """Other numbers may be an optimised kernel's rounding, and a failure counts only on a sample."""
        if not isinstance(shipped, Failure):
            return found
        if not seen.case.is_generated:
            return found._replace(crash=Crash(seen.case, shipped, note=_ONLY_AS_SHIPPED))
        return found._replace(not_run=shipped) if self.usual[0].case.is_generated else found

    def _as_shipped(self, runs: Sequence[Observation], correction: Correction | None = None) -> list[Outputs | Failure]:
        """What the file gives on these cases, up to the first that fails."""
        results: list[Outputs | Failure] = []
        try:
            with open_as_shipped(self.typing, correction.apply_to if correction else None) as runner:
                for seen in runs:
                    self.probe.runs.counter.count()
                    results.append(runner.run(seen.case.feeds, RUN_SECONDS))
                    log.debug("the file as it is shipped runs on %s", shapes_of(seen.case.feeds))
        except RunError as error:
            log.debug("the file as it is shipped does not run: %s", error)
            results.append(error.failure)
        return results

    def _agrees(self, seen: Observation, shipped: Outputs | Failure) -> bool:
        """Whether the file gives the graph's numbers but for rounding. A random model's show nothing."""
        typing, program = self.typing, self.typing.program
        if isinstance(shipped, Failure):
            return False
        if has_random_nodes(program):
            return True
        is_quantized = policies.is_only_quantized(typing)
        policy = policies.for_quantization(typing, Request()) if is_quantized else policies.for_repair(typing)
        return not judge([Pair(seen.case, seen.outputs, shipped)], list(shipped), policy).failed


def _names(stale: Sequence[StaleShape]) -> set[str]:
    return {each.value.name for each in stale if each.value}
