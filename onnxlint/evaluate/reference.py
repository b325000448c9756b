"""Another model whose outputs count as right: a variant's source, a model's last version, or a repair's original."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult, typecheck
from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import Evaluator, WatchedInnerValues
from onnxlint.evaluate.pairing import ValuePairing
from onnxlint.evaluate.run import DEPLOYED, EXACT, Baseline, ModelRunner, RunConfiguration, RunCounter
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.build import build_program
from onnxlint.model.dtypes import BITS
from onnxlint.model.errors import MeasurementInputError, ModelError
from onnxlint.model.model import model_from_bytes, open_model
from onnxlint.runtime.emulation.cuts import GraphSlice, whole_model_slice
from onnxlint.runtime.emulation.halves import numpy_stand_in_type
from onnxlint.runtime.emulation.overrides import NO_OVERRIDES
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.failures import FailureCause, RunError


@contextmanager
def open_reference(reference: str | bytes) -> Iterator["ReferenceModel"]:
    """Read the model to compare with, from a path or bytes. Raises `MeasurementInputError` if it cannot be read."""
    label = reference if isinstance(reference, str) else "in memory"
    with ExitStack() as stack:
        try:
            model = (
                stack.enter_context(open_model(reference))
                if isinstance(reference, str)
                else model_from_bytes(reference)
            )
            typing = typecheck(build_program(model))
        except ModelError as error:
            raise MeasurementInputError(f"the reference {label} {error}") from error
        yield ReferenceModel(typing, label)


class ReferenceModel:
    """A model whose outputs count as correct in a comparison, such as the source of an fp16 copy."""

    def __init__(self, typing: TypeCheckResult, label: str, *, is_converted: bool = False) -> None:
        """Wrap a model as a reference.

        `is_converted` says that onnxlint itself has just converted this reference into the model under test.
        """
        self.typing, self.label, self.is_converted = typing, label, is_converted
        self.pairing = ValuePairing(typing.program)
        self.is_16_bit = computes_in_16_bits(typing.program, typing.types)
        self.as_deployed = DEPLOYED if self.is_16_bit else EXACT
        self._whole = whole_model_slice(typing.program)
        self._matcher: WeightMatcher | None = None

    def weight_matcher_for(self, typing: TypeCheckResult) -> WeightMatcher:
        """The matcher that pairs another model's constants with this reference's."""
        if self._matcher is None or self._matcher.typing is not typing:
            self._matcher = WeightMatcher(typing, self.typing, self.pairing)
        return self._matcher

    def run_as_baseline(
        self, evaluator: Evaluator, cases: Sequence[InputCase], version: RunConfiguration = EXACT
    ) -> Baseline:
        """Run the reference on these cases, and return its outputs under the names of the evaluator's model."""
        if lacking := [name for name in self._whole.inputs if name not in evaluator.cut.inputs]:
            raise MeasurementInputError(f"the reference {self.label} takes `{lacking[0]}`, and the model does not")
        names = self._match_output_names(evaluator.outputs)
        # What it watches itself is the same for each of its variants.
        wanted = (
            WatchedInnerValues.needed_for_comparison(self.typing, self._whole, evaluator.policy.excuses)
            .cut_with_watched_outputs(self._whole)
            .outputs
        )
        feeds = [{**case.feeds, **case.unrounded} for case in cases]
        try:
            results = self.run(feeds, wanted, evaluator.runs.counter, version)
        except RunError as error:
            if error.failure.is_machine_dependent or version.overrides is not NO_OVERRIDES:
                raise
            what = f"does not run on the same inputs: {error}"
            if error.failure.cause is FailureCause.REFUSED:
                what = f"does not load, so mend that first: {error.failure.detail}"
            raise MeasurementInputError(f"the reference {self.label} {what}") from error
        watched = evaluator.watched.values
        outputs = [
            self.pairing.counterpart_outputs_by_name(watched, result)
            | {name: result[own] for name, own in names.items()}
            for result in results
        ]
        return Baseline(cases, outputs)

    def run(
        self, all_feeds: Sequence[Feeds], wanted: Sequence[str], counter: RunCounter, version: RunConfiguration = EXACT
    ) -> list[Outputs]:
        """Run the reference on another model's inputs, and return the `wanted` values for each set of them."""
        values = self.typing.program.main.values
        cut = GraphSlice(tuple(sorted(name for name in all_feeds[0] if name in values)), tuple(dict.fromkeys(wanted)))
        adapted = [
            {name: self._cast_feed_to_input_type(name, feeds[name]) for name in cut.inputs} for feeds in all_feeds
        ]
        rounds, is_as_written = version.rounded is None, version in (EXACT, DEPLOYED)
        known = [
            memory.cached_outputs(self.typing, feeds, cut.outputs, rounds=rounds) if is_as_written else None
            for feeds in adapted
        ]
        missing = [InputCase(feeds) for feeds, outputs in zip(adapted, known, strict=True) if outputs is None]
        results = ModelRunner(self.typing, cut, counter).run_cases(version, missing) if missing else []
        for case, outputs in zip(missing, results if is_as_written else (), strict=False):
            memory.cache_outputs(self.typing, case.feeds, outputs, rounds=rounds)
        return [outputs or results.pop(0) for outputs in known]

    def _match_output_names(self, outputs: Sequence[str]) -> dict[str, str]:
        """Map each of the judged model's outputs to the reference's: by name if all match, or else by position."""
        own = self._whole.outputs
        if set(outputs) <= set(own):
            return {name: name for name in outputs}
        if len(outputs) != len(own):
            lacking = next(name for name in outputs if name not in own)
            raise MeasurementInputError(f"the reference {self.label} has no output `{lacking}`")
        return dict(zip(outputs, own, strict=True))

    def _cast_feed_to_input_type(self, name: str, feed: Feed) -> Feed:
        type_ = self.typing.types.actual_type(self.typing.program.main.values[name])
        return (
            feed.astype(numpy_stand_in_type(type_))
            if isinstance(feed, np.ndarray) and type_ and BITS.get(type_)
            else feed
        )
