"""The model whose outputs count as right: a variant's float32 source, or a model's last version."""

import hashlib
import os
import pickle
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np

from onnxlint.compare.comparator import Comparator, Truth
from onnxlint.compare.constants import Originals
from onnxlint.compare.pairing import Pairing
from onnxlint.compare.trials import SECONDS, Trials
from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.ir.build import build
from onnxlint.model import external
from onnxlint.model.dtypes import BITS
from onnxlint.model.errors import MisfitError, ModelError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.runtime.emulation.cuts import Cut, name_of, whole
from onnxlint.runtime.emulation.emitter import AS_WRITTEN, Variant, carrier, everywhere, nowhere
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs, open_runner
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.cases import Case
from onnxlint.typecheck.checker import Typing, typecheck

_MOST_REMEMBERED = 8  # runs: enough for the cases of a few variants, each of which may give a language model's logits
_remembered: dict[bytes, Outputs] = {}  # so that the variants of one source have it run once


@contextmanager
def open_reference(reference: str | bytes) -> Iterator["Reference"]:
    label = reference if isinstance(reference, str) else "in memory"
    with ExitStack() as stack:
        try:
            model = stack.enter_context(open_model(reference)) if isinstance(reference, str) else from_bytes(reference)
            typing = typecheck(build(model))
        except ModelError as error:
            raise MisfitError(f"the reference {label} {error}") from error
        yield Reference(typing, label)


class Reference:
    def __init__(self, typing: Typing, label: str) -> None:
        self.typing, self.label = typing, label
        self.pairing = Pairing(typing.program)
        self.originals = Originals(typing.program, self.pairing)
        self.is_16_bit = computes_in_16_bits(typing.program, typing.types)
        self._whole = whole(typing.program)

    def truth(
        self, trials: Trials, cases: Sequence[Case], variant: Variant = AS_WRITTEN, *, as_deployed: bool = False
    ) -> Truth:
        """Its outputs under the names of the model on trial, with those of the watched values that it has too.

        It is run exactly, unless it is wanted `as_deployed`, in true 16-bit arithmetic.
        """
        if lacking := [name for name in self._whole.inputs if name not in trials.cut.inputs]:
            raise MisfitError(f"the reference {self.label} takes `{lacking[0]}`, and the model does not")
        names, watched = self._output_names(trials.outputs), trials.comparator.watched
        # What it watches itself is the same for each of its variants.
        own = map(name_of, Comparator(self.typing, self._whole, trials.tolerance).watched)
        feeds = [{**case.feeds, **case.unrounded} for case in cases]
        try:
            results = self.run(trials, feeds, [*self._whole.outputs, *own], variant, as_deployed=as_deployed)
        except RunError as error:
            if error.failure.is_about_machine or variant is not AS_WRITTEN:
                raise
            what = f"does not run on the same inputs: {error}"
            if error.failure.cause is Cause.REFUSED:
                what = f"does not load, so mend that first: {error.failure.detail}"
            raise MisfitError(f"the reference {self.label} {what}") from error
        outputs = [{name: result[source] for name, source in names.items()} for result in results]
        inner = [self.pairing.translated(watched, result) for result in results]
        return Truth(cases, [more | each for each, more in zip(outputs, inner, strict=True)])

    def run(
        self,
        trials: Trials,
        all_feeds: Sequence[Feeds],
        wanted: Sequence[str],
        variant: Variant = AS_WRITTEN,
        *,
        as_deployed: bool = False,
    ) -> list[Outputs]:
        """The values with these names of its own, for each set of the model's inputs."""
        values = self.typing.program.main.values
        cut = Cut(tuple(name for name in trials.cut.inputs if name in values), tuple(dict.fromkeys(wanted)))
        adapted = [{name: self._adapted(name, feeds[name]) for name in sorted(cut.inputs)} for feeds in all_feeds]
        keys = [_digest(self._identity, cut.outputs, as_deployed, feeds) for feeds in adapted]
        known = _remembered if variant is AS_WRITTEN else {}
        results = {key: known[key] for key in keys if key in known}
        if missing := {key: feeds for key, feeds in zip(keys, adapted, strict=True) if key not in results}:
            with open_runner(self.typing, cut, everywhere if as_deployed else nowhere, variant) as runner:
                for key, feeds in missing.items():
                    trials.announce()
                    known[key] = results[key] = runner.run(feeds, SECONDS)
        for key in list(known)[:-_MOST_REMEMBERED]:
            del known[key]
        return [results[key] for key in keys]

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

    @cached_property
    def _identity(self) -> object:
        return _identity(self.typing.program.model)


def _identity(model: Model) -> object:
    """What tells one version of a model's files from the next. A model in memory is only ever itself."""
    if model.path is None or model.status is None:
        return uuid.uuid4()
    files = filter(None, map(model.data_file, sorted(external.locations(model.proto))))
    statuses = [model.status, *(os.stat(file.path) for file in files if not file.problem)]
    graph = model.proto.SerializeToString().replace(model.payloads.prefix, b"")  # which is new at each opening
    return graph, [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(pickle.dumps(parts)).digest()
