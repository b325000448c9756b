"""Cache the latest runs of whole models, so that a source is run once for its own check and all its variants."""

import hashlib
import os
import pickle
import uuid
from collections.abc import Collection
from weakref import WeakKeyDictionary

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.model import external
from onnxlint.model.model import Model
from onnxlint.runtime.emulation.runner import Feeds, Outputs

_MOST_RUNS = 16  # a source's cases and a variant's; each may give a language model's logits
_runs: dict[bytes, Outputs] = {}
_identities: WeakKeyDictionary[TypeCheckResult, bytes] = WeakKeyDictionary()


def cached_outputs(
    typing: TypeCheckResult, feeds: Feeds, names: Collection[str], *, rounds: bool = False
) -> Outputs | None:
    """The cached arrays of the named values for a run on these feeds; None unless all of them are cached."""
    key = _cache_key(typing, feeds, rounds)
    if outputs := _runs.pop(key, {}):
        _runs[key] = outputs  # what is in use is forgotten last
    return {name: outputs[name] for name in names} if outputs and outputs.keys() >= set(names) else None


def cache_outputs(typing: TypeCheckResult, feeds: Feeds, outputs: Outputs, *, rounds: bool = False) -> None:
    """Cache the outputs of an unmodified model on these feeds. `rounds` says whether it was run with rounding."""
    _runs[_cache_key(typing, feeds, rounds)] = dict(outputs)
    for key in list(_runs)[:-_MOST_RUNS]:
        del _runs[key]


def _cache_key(typing: TypeCheckResult, feeds: Feeds, rounds: bool) -> bytes:
    if typing not in _identities:
        _identities[typing] = _sha256_of_object(_model_fingerprint(typing.program.model))
    return _sha256_of_object(
        (_identities[typing], rounds, [(name, _sha256_of_object(feeds[name])) for name in sorted(feeds)])
    )


def _model_fingerprint(model: Model) -> object:
    """A fingerprint that changes whenever a model's files do. A model in memory gets a random one."""
    if model.path is None or model.status is None:
        return uuid.uuid4()
    files = filter(None, map(model.find_data_file, sorted(external.data_file_locations(model.proto))))
    statuses = [model.status, *(os.stat(file.path) for file in files if not file.problem)]
    graph = model.proto.SerializeToString().replace(model.payloads.prefix, b"")  # which is new at each opening
    return graph, [(each.st_dev, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]


def _sha256_of_object(anything: object) -> bytes:
    return hashlib.sha256(pickle.dumps(anything)).digest()
