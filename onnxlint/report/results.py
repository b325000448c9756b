"""What a run found. Nothing here refers to the model, so results can cross processes."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from onnxlint.report.changes import ModelVersionChanges
    from onnxlint.report.conversion import ConversionReport
    from onnxlint.report.finding import Finding
    from onnxlint.report.measured import MeasurementReport

Overview = tuple[tuple[str, str], ...]  # labelled lines on a model's precision


class SkipReason(Enum):
    """Why a check was skipped or limited. Each value is a summary sentence, with `{}` for the model count."""

    MISFIT = "{} not measured: a sample or the reference cannot be used."
    NEEDS_SAMPLE = "{} not measured in full: generated inputs do not do; add a sample."
    NOT_RUN = "{} not run: no working input could be made up; add a sample."
    CANNOT_RUN = "{} could not be run here; `--runtime` or `--verbose` says why."
    NOT_ON_PROVIDER = "{} not judged on the provider."
    NEWER_TARGET = "{} held to the newest ONNX Runtime that is known, as the target's version is newer."
    NO_SOURCE = "{} not compared with the outputs of the source that the name suggests."
    HAS_ERRORS = "{} not measured: errors have to be repaired first."
    WAIVED = "{} past the tolerance, with the finding ignored or allowed."
    NOT_ASKED = "The numbers of {} with 16-bit arithmetic were not checked; `--measure` does that."


class CheckStatus(NamedTuple):
    """The outcome of one check of a model, such as `types` or `load`: passed, failed or skipped, and why."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    skip: SkipReason | None = None  # if the summary has to count it, as no finding tells of it

    def to_json_dict(self) -> dict[str, str | None]:
        """This check as an entry of `checks` in the JSON report."""
        return {"name": self.name, "status": self.status, "reason": self.reason}


class FileReport(NamedTuple):
    """The results for one file: its findings and checks, and what was fixed or written."""

    path: str
    findings: tuple[Finding, ...] = ()
    error: str | None = None
    skipped: str | None = None
    skipped_data_files: int = 0
    changed: bool = False
    written_to: str | None = None
    own_data: str | None = None  # the data file that was written with it
    shared_data: tuple[str, ...] = ()  # the original's data files, which the written copy still needs
    conversion: ConversionReport | None = None
    unchecked_nodes: int = 0
    suppressed: int = 0  # allowed, or in the baseline
    has_rules: bool = True  # whether any rule is selected for it
    allowances_used: frozenset[int] = frozenset()
    verified: tuple[str, ...] = ()
    not_verified: tuple[str, ...] = ()
    max_difference: float | None = None
    measured: MeasurementReport | None = None
    checks: tuple[CheckStatus, ...] = ()  # of the model as it now is
    diff: str = ""
    overview: Overview = ()  # of the model as it now is, if one was asked for
    changes: ModelVersionChanges | None = None  # with `--against`
    source: str | None = None  # the model that it is a variant of, or was
    size: int | None = None  # with its data files; only with `--measure` or `--against`

    @property
    def unfixed_findings(self) -> list[Finding]:
        """The findings that have not been fixed."""
        return [finding for finding in self.findings if not finding.fixed]


class GitIgnoredCount(NamedTuple):
    """How many models a search left out because git ignores them."""

    models: int = 0
    is_exact: bool = True  # or there may be more


class Report(NamedTuple):
    """The results for all files of a run, with the settings for showing them."""

    files: list[FileReport]
    color: bool = False
    quiet: bool = False
    committing: bool = False
    ignored: GitIgnoredCount = GitIgnoredCount()
    diff_omits_unsafe: bool = False
    deleted: tuple[str, ...] = ()  # the models that the searched folders have lost since `--against`
    is_of_change: bool = False  # only the models that a change affects were checked
    accept_command: str | None = None  # for the warnings of a review

    @property
    def shows_only_failures(self) -> bool:
        """Whether to hide the models that passed: true in a pre-commit hook if any has an error or a finding.

        Fixed findings do not count. The hook's user only needs to see why it failed.
        """
        return self.committing and any(file.error or file.unfixed_findings for file in self.files)

    def unfixed_findings(self) -> list[tuple[FileReport, Finding]]:
        """The findings that have not been fixed, each with its file."""
        return [(file, finding) for file in self.files for finding in file.unfixed_findings]
