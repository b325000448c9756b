"""Find the deleted model that a new one was renamed from, by the content that they share.

git's own measure would hold both files in memory, and with Git LFS it sees only their pointers.
"""

import posixpath
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cached_property, lru_cache
from itertools import takewhile

from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.model.sniff import UnfetchedFileError
from onnxlint.model.walk import all_tensors
from onnxlint.model.wire import ByteSource, ByteSpan
from onnxlint.repository import stored
from onnxlint.repository.revision import Revision
from onnxlint.repository.stored import StoredContent, VersionUnavailableError

_RENAME_SIMILARITY = 0.5  # the likeness that git asks of a rename
_SAMPLE_BYTES = 256  # from the middle of a weight: its start is often a row of zeros
_MAX_MODELS_PER_PIECE = 16  # of a piece that are looked at; one that many models have tells none of them apart
PieceSizes = Counter[int]  # how many bytes each part of a model takes, by a hash of that part
Opener = Callable[[Revision, str, StoredContent], AbstractContextManager[Model]]


class DeletedModelIndex:
    """The models deleted since a revision, indexed by content so that many renames are found in linear time."""

    def __init__(self, revision: Revision, suffix: str, open_stored: Opener) -> None:
        self._revision, self._open = revision, open_stored
        self.doubt: str | None = None  # a deleted model that could not be looked at
        self.contents: dict[str, StoredContent] = {}
        self._by_id: dict[str, list[str]] = {}
        for name in revision.deleted_files:
            with suppress(VersionUnavailableError):
                if name.lower().endswith((".onnx", suffix)) and (
                    content := stored.find_content_at_revision(revision, name)
                ):
                    self.contents[name] = content
                    self._by_id.setdefault(content.id, []).append(name)
        self._algorithms = {content.hash_algorithm for content in self.contents.values()}

    def find_name_before_rename(self, name: str, model: Model, content: ByteSource) -> str | None:
        """Return the path of the deleted model most similar to this one; None unless they share half their content."""
        ids = (stored.content_hash(content, algorithm) for algorithm in self._algorithms if algorithm)
        scores = {other: 1.0 for id_ in ids for other in self._by_id.get(id_, ())}
        if self.contents and not scores:
            own, (pieces, owners) = hash_nodes_and_tensors(model), self._node_and_tensor_hash_index
            namesakes = self._paths_by_file_name.get(posixpath.basename(name), [])
            likely = {other for piece in own for other in owners.get(piece, ())}.union(
                namesakes[:_MAX_MODELS_PER_PIECE]
            )
            scores = {other: content_similarity(own, pieces[other]) for other in sorted(likely) if other in pieces}
        best = max(scores, key=lambda other: (scores[other], _common_suffix_length(name, other)), default=None)
        return best if best and scores[best] >= _RENAME_SIMILARITY else None

    @cached_property
    def _paths_by_file_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.contents:
            names.setdefault(posixpath.basename(name), []).append(name)
        return names

    @cached_property
    def _node_and_tensor_hash_index(self) -> tuple[dict[str, PieceSizes], dict[int, list[str]]]:
        """Two maps: from each deleted model to its node and tensor hashes, and from each hash to its models.

        Each hash lists at most `_MAX_MODELS_PER_PIECE` models.
        """
        pieces: dict[str, PieceSizes] = {}
        owners: dict[int, list[str]] = {}
        for name, content in self.contents.items():
            try:
                with self._open(self._revision, name, content) as model:
                    pieces[name] = hash_nodes_and_tensors(model)
            except (UnfetchedFileError, VersionUnavailableError) as error:
                self.doubt = f"{name} renamed, whose version there {error}"
            except ModelError:  # no readable model is like it
                pass
            for piece in pieces.get(name, ()):
                if len(owners.setdefault(piece, [])) < _MAX_MODELS_PER_PIECE:
                    owners[piece].append(name)
        return pieces, owners


deleted_model_index = lru_cache(maxsize=4)(DeletedModelIndex)


def _common_suffix_length(name: str, other: str) -> int:
    """The length of two paths' common suffix, which is long after a move into another folder."""
    return sum(takewhile(bool, map(str.__eq__, reversed(name), reversed(other))))


def hash_nodes_and_tensors(model: Model) -> PieceSizes:
    """Hash each node, input, output and tensor of a model, and map each hash to the item's size in bytes.

    The hashes are rough: a node's attributes are ignored, and a large tensor is only sampled.
    """
    graph, pieces = model.proto.graph, PieceSizes()
    for node in graph.node:
        wiring = (node.op_type, *node.input, *node.output)
        pieces[hash(wiring)] += sum(map(len, wiring))
    for declaration in (*graph.input, *graph.output):
        pieces[hash(declaration.SerializeToString())] += declaration.ByteSize()
    for tensor in all_tensors(model.proto):
        if (payload := model.payloads.find_for_tensor(tensor)) and isinstance(span := payload.content, ByteSpan):
            middle = (span.start + span.end) // 2
            pieces[hash(model.source.read(middle, middle + _SAMPLE_BYTES))] += span.size
        elif tensor.external_data:  # the data file is often renamed with its model
            pieces[hash((tensor.name, tensor.data_type, *tensor.dims))] += tensor.ByteSize()
        else:
            pieces[hash(tensor.SerializeToString())] += tensor.ByteSize()
    return pieces


def content_similarity(first: PieceSizes, second: PieceSizes) -> float:
    """Return the fraction, 0 to 1, of the larger model's bytes that lie in nodes and tensors which both have."""
    return (first & second).total() / max(first.total(), second.total(), 1)
