"""Another model whose outputs count as right: a variant's source, a model's last version, or a repair's original."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import Typing, typecheck
from onnxlint.evaluate import memory
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Evaluator, Watched
from onnxlint.evaluate.pairing import Pairing
from onnxlint.evaluate.run import DEPLOYED, EXACT, Baseline, RunCounter, Runs, Version
from onnxlint.evaluate.weights import WeightMatcher
from onnxlint.ir.build import build
from onnxlint.model.dtypes import BITS
from onnxlint.model.errors import MisfitError, ModelError
from onnxlint.model.model import from_bytes, open_model
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.emulation.halves import carrier
from onnxlint.runtime.emulation.overrides import AS_WRITTEN
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs
from onnxlint.runtime.failures import Cause, RunError


@contextmanager
def open_reference(reference: str | bytes) -> Iterator["Reference"]:
    """Read the model at a path, or in these bytes, to compare with. Raises `MisfitError` if it cannot be read."""
    label = reference if isinstance(reference, str) else "in memory"
    with ExitStack() as stack:
        try:
            model = stack.enter_context(open_model(reference)) if isinstance(reference, str) else from_bytes(reference)
            typing = typecheck(build(model))
        except ModelError as error:
            raise MisfitError(f"the reference {label} {error}") from error
        yield Reference(typing, label)


class Reference:
    """A model that another is compared with."""

    def __init__(self, typing: Typing, label: str, *, is_converted: bool = False) -> None:
        """If it `is_converted` by this very run, the model's weights are known to be made from its own."""
        self.typing, self.label, self.is_converted = typing, label, is_converted
        self.pairing = Pairing(typing.program)
        self.is_16_bit = computes_in_16_bits(typing.program, typing.types)
        self.as_deployed = DEPLOYED if self.is_16_bit else EXACT
        self._whole = whole(typing.program)
        self._matcher: WeightMatcher | None = None

    def weights_of(self, typing: Typing) -> WeightMatcher:
        """Match another model's constants with this one's."""
        if self._matcher is None or self._matcher.typing is not typing:
            self._matcher = WeightMatcher(typing, self.typing, self.pairing)
        return self._matcher

    def baseline(self, evaluator: Evaluator, cases: Sequence[Case], version: Version = EXACT) -> Baseline:
        """Run the reference on the evaluator's cases, and return its outputs under the judged model's names."""
        if lacking := [name for name in self._whole.inputs if name not in evaluator.cut.inputs]:
            raise MisfitError(f"the reference {self.label} takes `{lacking[0]}`, and the model does not")
        names = self._output_names(evaluator.outputs)
        # What it watches itself is the same for each of its variants.
        wanted = Watched.of(self.typing, self._whole, evaluator.policy.excuses).added_to(self._whole).outputs
        feeds = [{**case.feeds, **case.unrounded} for case in cases]
        try:
            results = self.run(feeds, wanted, evaluator.runs.counter, version)
        except RunError as error:
            if error.failure.is_about_machine or version.overrides is not AS_WRITTEN:
                raise
            what = f"does not run on the same inputs: {error}"
            if error.failure.cause is Cause.REFUSED:
                what = f"does not load, so mend that first: {error.failure.detail}"
            raise MisfitError(f"the reference {self.label} {what}") from error
        watched = evaluator.watched.values
        outputs = [
            self.pairing.translated(watched, result) | {name: result[own] for name, own in names.items()}
            for result in results
        ]
        return Baseline(cases, outputs)

    def run(
        self, all_feeds: Sequence[Feeds], wanted: Sequence[str], counter: RunCounter, version: Version = EXACT
    ) -> list[Outputs]:
        """Run the reference on another model's inputs, and return the `wanted` values for each set of them."""
        values = self.typing.program.main.values
        cut = Cut(tuple(sorted(name for name in all_feeds[0] if name in values)), tuple(dict.fromkeys(wanted)))
        adapted = [{name: self._adapted(name, feeds[name]) for name in cut.inputs} for feeds in all_feeds]
        rounds, is_as_written = version.rounded is None, version in (EXACT, DEPLOYED)
        known = [
            memory.recalled(self.typing, feeds, cut.outputs, rounds=rounds) if is_as_written else None
            for feeds in adapted
        ]
        missing = [Case(feeds) for feeds, outputs in zip(adapted, known, strict=True) if outputs is None]
        results = Runs(self.typing, cut, counter).outputs(version, missing) if missing else []
        for case, outputs in zip(missing, results if is_as_written else (), strict=False):
            memory.remember(self.typing, case.feeds, outputs, rounds=rounds)
        return [outputs or results.pop(0) for outputs in known]

    def _output_names(self, outputs: Sequence[str]) -> dict[str, str]:
        """Its own name for each of the model's outputs: the same, or else that of the output in the same place."""
        own = self._whole.outputs
        if set(outputs) <= set(own):
            return {name: name for name in outputs}
        if len(outputs) != len(own):
            lacking = next(name for name in outputs if name not in own)
            raise MisfitError(f"the reference {self.label} has no output `{lacking}`")
        return dict(zip(outputs, own, strict=True))

    def _adapted(self, name: str, feed: Feed) -> Feed:
        type_ = self.typing.types.actual(self.typing.program.main.values[name])
        return feed.astype(carrier(type_)) if isinstance(feed, np.ndarray) and type_ and BITS.get(type_) else feed
