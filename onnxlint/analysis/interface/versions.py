"""The other models that a model is held against: its own last version, and the source of which it is a variant."""

import hashlib
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from onnxlint.analysis.interface.ports import Interface
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.model import external, tensors
from onnxlint.model.model import Model
from onnxlint.model.wire import Span

Status = Literal["new", "unchanged", "changed", "not-compared"]


class Previous(NamedTuple):
    """A model's version at `--against`."""

    label: str
    status: Status
    reason: str | None = None  # why it was not compared
    former_path: str | None = None  # from the repository's root, if the model was renamed
    typing: Typing | None = None  # these three are there if it has changed
    interface: Interface | None = None
    size: int = 0

    @property
    def place(self) -> str:
        """Words for the old version."""
        return f"{self.former_path or 'the version'} at {short_label(self.label)}"


class SourceMove(NamedTuple):
    """How far a source's outputs have moved since its last version."""

    error: float
    digests: tuple[str, str]  # of the two versions


class Source(NamedTuple):
    """The model that a variant was made from."""

    path: str
    typing: Typing | None  # None if it cannot be read
    is_by_name: bool  # no flag and no key has named it
    binds_interface: bool  # the variant has to serve its callers
    is_variant_unchanged: bool  # since `--against`
    previous: Callable[[], Previous | None]  # opens the source's last version
    moves: dict[str, SourceMove | None]  # by the source's path; shared by its variants, so that it is measured once
    why_not_run: str | None = None  # why the outputs of a pair that was found by name cannot be compared


class LostSource(NamedTuple):
    """The source that a variant had in the last version."""

    path: str
    is_gone: bool  # or else it is there, and no longer wider than the variant
    is_by_name: bool


def short_label(label: str) -> str:
    """A revision's name for a report, with a commit's hash cut short."""
    return label[:12] if re.fullmatch("[0-9a-f]{40,64}", label) else label


def size_of(model: Model) -> int:
    """A model's bytes, with the data that lies in other files, as its tensors declare it."""
    return (model.source.size if model.text is None else len(model.text)) + tensors.external_bytes(model)


def digest_of(model: Model) -> str:
    """A short hash of a model's file and its data files, by which a baseline knows one version."""
    digest = hashlib.sha256()
    for chunk in model.source.chunks(Span(0, model.source.size)):
        digest.update(chunk)
    for file in map(model.data_file, sorted(external.locations(model.proto))):
        if file and not file.problem:
            with open(file.path, "rb") as data:
                digest.update(hashlib.file_digest(data, "sha256").digest())
    return digest.hexdigest()[:20]
