"""Remember the last runs of whole models, so that a source is run once for its own check and for all its variants."""

import hashlib
import os
import pickle
import uuid
from collections.abc import Collection
from weakref import WeakKeyDictionary

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.model import external
from onnxlint.model.model import Model
from onnxlint.runtime.emulation.runner import Feeds, Outputs

_MOST_RUNS = 16  # a source's cases and a variant's; each may give a language model's logits
_runs: dict[bytes, Outputs] = {}
_identities: WeakKeyDictionary[Typing, bytes] = WeakKeyDictionary()


def recalled(typing: Typing, feeds: Feeds, names: Collection[str], *, rounds: bool = False) -> Outputs | None:
    """The values with these names, if the model has been run on these feeds and they were kept."""
    key = _key(typing, feeds, rounds)
    if outputs := _runs.pop(key, {}):
        _runs[key] = outputs  # what is in use is forgotten last
    return {name: outputs[name] for name in names} if outputs and outputs.keys() >= set(names) else None


def remember(typing: Typing, feeds: Feeds, outputs: Outputs, *, rounds: bool = False) -> None:
    """Keep the results of a model as it is written, run either exactly or with all its roundings."""
    _runs[_key(typing, feeds, rounds)] = dict(outputs)
    for key in list(_runs)[:-_MOST_RUNS]:
        del _runs[key]


def _key(typing: Typing, feeds: Feeds, rounds: bool) -> bytes:
    if typing not in _identities:
        _identities[typing] = _digest(_identity(typing.program.model))
    return _digest((_identities[typing], rounds, [(name, _digest(feeds[name])) for name in sorted(feeds)]))


def _identity(model: Model) -> object:
    """What tells one version of a model's files from the next. A model in memory is only ever itself."""
    if model.path is None or model.status is None:
        return uuid.uuid4()
    files = filter(None, map(model.data_file, sorted(external.locations(model.proto))))
    statuses = [model.status, *(os.stat(file.path) for file in files if not file.problem)]
    graph = model.proto.SerializeToString().replace(model.payloads.prefix, b"")  # which is new at each opening
    return graph, [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]


def _digest(anything: object) -> bytes:
    return hashlib.sha256(pickle.dumps(anything)).digest()
