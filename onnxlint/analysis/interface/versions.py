"""The other models that a model is compared with: its own last version, and the source of which it is a variant."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from onnxlint.analysis.interface.ports import ModelInterface
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.model import external, tensors
from onnxlint.model.model import Model
from onnxlint.model.wire import ByteSpan

Status = Literal["new", "unchanged", "changed", "not-compared"]


class PreviousModelVersion(NamedTuple):
    """A model's earlier version, as named by `--against`, and whether the model is new, changed or the same."""

    label: str
    status: Status
    reason: str | None = None  # why it was not compared
    former_path: str | None = None  # from the repository's root, if the model was renamed
    typing: TypeCheckResult | None = None  # these three are there if it has changed
    interface: ModelInterface | None = None
    size: int = 0

    @property
    def description(self) -> str:
        """A phrase for a message that names the old version, such as `the version at main`."""
        return f"{self.former_path or 'the version'} at {short_revision_name(self.label)}"


class SourceOutputDrift(NamedTuple):
    """How much the outputs of a source model have changed since its previous version.

    A source model is the original from which a variant, such as an fp16 or quantised model, was made.
    """

    error: float
    digests: tuple[str, str]  # of the two versions


class VariantSourceModel(NamedTuple):
    """The original model from which a variant, such as an fp16 or quantised model, was made."""

    path: str
    typing: TypeCheckResult | None  # None if it cannot be read
    is_by_name: bool  # no flag and no key has named it
    binds_interface: bool  # the variant has to serve its callers
    is_variant_unchanged: bool  # since `--against`
    previous: Callable[[], PreviousModelVersion | None]  # opens the source's last version
    # By the source's path; shared by its variants, so that it is measured once.
    moves: dict[str, SourceOutputDrift | None]
    why_not_run: str | None = None  # why the outputs of a pair that was found by name cannot be compared


class FormerVariantSource(NamedTuple):
    """The model that an fp16 or quantised model was made from, now deleted or no more precise than its variant."""

    path: str
    is_gone: bool  # or else it is there, and no longer wider than the variant
    is_by_name: bool


def short_revision_name(label: str) -> str:
    """A revision's name for a report, with a commit's hash cut short."""
    return label[:12] if re.fullmatch("[0-9a-f]{40,64}", label) else label


def file_size_with_external_data(model: Model) -> int:
    """The size in bytes of a model's file, plus that of its external data as its tensors declare it."""
    return (model.source.size if model.text is None else len(model.text)) + tensors.external_data_size(model)


def hash_model_and_data(model: Model) -> str:
    """A short hash of a model's file and its external data files.

    The baseline, the file of accepted findings, identifies a version of the model by this hash.
    """
    import hashlib  # slow to import, and an unchanged model needs no hash

    digest = hashlib.sha256()
    for chunk in model.source.chunks(ByteSpan(0, model.source.size)):
        digest.update(chunk)
    for file in map(model.find_data_file, sorted(external.data_file_locations(model.proto))):
        if file and not file.problem:
            with open(file.path, "rb") as data:
                digest.update(hashlib.file_digest(data, "sha256").digest())
    return digest.hexdigest()[:20]
