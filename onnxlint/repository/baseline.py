"""The baseline: known findings that no longer fail a run. Its paths are relative to its own folder."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from onnxlint.model.atomic import replace_file
from onnxlint.report.results import FileReport
from onnxlint.repository import dvc, git
from onnxlint.repository.config import Config
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import read_settings_file, relative_to
from onnxlint.rules.registry import AGAINST_RULES, DRIFT_RULES

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

VERSION = 1
DEFAULT_NAME = ".onnxlint-baseline.json"
_REQUIRED_FIELDS = ("path", "rule", "severity", "fingerprint")
BaselineEntry = dict[str, Any]


def baseline_path(config: Config, model: str) -> str:
    """The path of a model's baseline: the configured one, or else the default at its repository's root. It need not
    exist.
    """
    if config.baseline:
        return config.baseline
    return os.path.join(
        git.find_checkout_root(os.path.dirname(model) or os.curdir) or os.path.abspath(config.folder), DEFAULT_NAME
    )


class Baseline:
    """The entries of a baseline file, which are accepted findings, by the path of their model."""

    def __init__(self, path: str, data: bytes) -> None:
        """Parse `data`, the content of the file at `path`. Empty data gives a baseline with no entries."""
        self.path, self.folder = path, os.path.dirname(os.path.abspath(path))
        self.entries: dict[str, list[BaselineEntry]] = {}
        for entry in _parse_baseline_entries(path, data) if data else ():
            self.entries.setdefault(posixpath.normpath(entry["path"]), []).append(entry)
        self.is_edited = False

    @classmethod
    def read(cls, path: str, *, may_be_missing: bool = False) -> Baseline:
        if not os.path.exists(path):
            if may_be_missing:
                return cls(path, b"")
            raise SettingsError(f"{path}: the baseline does not exist; create it with --write-baseline {path}")
        if not os.path.isfile(path):
            raise SettingsError(f"{path}: is not a file; a baseline has a name such as onnxlint-baseline.json")
        if not (data := read_settings_file(path)) and not may_be_missing:
            raise SettingsError(f"{path}: is not a baseline, as it is not JSON: it is empty")
        return cls(path, data)

    def entries_for_model(self, model_path: str) -> list[BaselineEntry]:
        return self.entries.get(relative_to(self.folder, model_path), [])

    def follow_renames(self, since: str | None = None) -> None:
        """Move the entries of each model that no longer exists to its new path, if git shows that it was renamed.

        It looks at staged renames, the history, and the difference from the commit `since`.
        """
        gone = [name for name in self.entries if not dvc.exists_or_is_unfetched(os.path.join(self.folder, name))]
        if not gone or (root := git.find_checkout_root(self.folder)) is None:
            return
        from onnxlint.repository.moved import current_paths_of_renamed_files

        folder = os.path.realpath(self.folder)
        from_root = {relative_to(root, os.path.join(folder, name)): name for name in gone}
        inside_root = [name for name in from_root if not name.startswith("../")]
        for old, new in current_paths_of_renamed_files(root, inside_root, since).items():
            path = relative_to(folder, os.path.join(root, new))
            self.entries.setdefault(path, []).extend(e | {"path": path} for e in self.entries.pop(from_root[old]))
            self.is_edited = True

    def models_with_dropped_entries(self, later: Baseline) -> set[str]:
        """Return the absolute paths of the models that have an entry here which the `later` baseline lacks.

        Entries that accept a single change between two versions do not count, since they are meant to expire.
        """
        paths = {os.path.normpath(os.path.join(self.folder, name)): entries for name, entries in self.entries.items()}
        return {
            path
            for path, entries in paths.items()
            if not _entry_comparison_keys(e for e in entries if not _is_one_time_change_entry(e))
            <= _entry_comparison_keys(later.entries_for_model(path))
        }

    def replace_entries_with_findings(
        self, files: Iterable[FileReport], rules_for: Callable[[str], Collection[str]]
    ) -> None:
        """Record this run's findings, in place of the old entries for the models and rules that it has checked.

        Entries for other rules, and for other files that still exist, stay.
        """
        self.follow_renames()
        self.entries = {
            path: e for path, e in self.entries.items() if dvc.exists_or_is_unfetched(os.path.join(self.folder, path))
        }
        for file in files:
            if not file.error and not file.skipped:
                path, checked = relative_to(self.folder, file.path), rules_for(file.path)
                unchecked = [
                    entry
                    for entry in self.entries.get(path, ())
                    if entry["rule"] not in checked or (file.changes is None and _is_one_time_change_entry(entry))
                ]
                self.entries[path] = unchecked + [
                    _entry_for_finding(path, finding) for finding in file.unfixed_findings
                ]

    def accept_findings(self, model_path: str, findings: Iterable[Finding]) -> None:
        """Add an entry for each finding, in place of any older entry with the same fingerprint.

        Older entries that accept a single change between two versions are kept.
        """
        path = relative_to(self.folder, model_path)
        for finding in findings:
            others = [
                e
                for e in self.entries_for_model(model_path)
                if e["fingerprint"] != finding.fingerprint or _is_one_time_change_entry(e)
            ]
            self.entries[path], self.is_edited = [*others, _entry_for_finding(path, finding)], True

    def drop_change_entries_already_on_main(self) -> None:
        """Remove the entries that accept a from-to change of a model, if the main branch's baseline has them too.

        Such a change is merged, so no later run compares with the version before it.
        """
        from onnxlint.repository import remote
        from onnxlint.repository.revision import Revision

        if not any("from" in entry for entries in self.entries.values() for entry in entries):
            return
        try:
            root = git.find_checkout_root(self.folder) or self.folder
            main = Revision(root, remote.main_branch_commit(root))
            merged = Baseline(self.path, main.read_file(main.path_in_repository(self.path))).entries
        except (git.GitError, SettingsError):  # then nothing is known to be merged
            return
        for path, entries in self.entries.items():
            self.entries[path] = [
                e for e in entries if not ("from" in e and _is_one_time_change_entry(e) and e in merged.get(path, ()))
            ]
            self.is_edited |= len(self.entries[path]) < len(entries)

    def write(self) -> int:
        """Write the baseline to its file, and return the number of entries."""
        entries = [entry for group in self.entries.values() for entry in group]
        entries.sort(key=lambda e: (e["path"], e["rule"], str(e.get("origin") or ""), e["fingerprint"]))
        try:
            os.makedirs(self.folder, exist_ok=True)
            replace_file(self.path, [json.dumps({"version": VERSION, "findings": entries}, indent=2).encode(), b"\n"])
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be written: {error.strerror or error}") from error
        return len(entries)


def _parse_baseline_entries(path: str, data: bytes) -> list[BaselineEntry]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        if b"\n<<<<<<< " in b"\n" + data:
            advice = "take one side with `git checkout --ours`, and run --accept or --write-baseline again"
            raise SettingsError(f"{path}: has a merge conflict; {advice}") from error
        raise SettingsError(f"{path}: is not a baseline, as it is not JSON: {error}") from error
    version, findings = map(document.get, ("version", "findings")) if isinstance(document, dict) else (None, None)
    if isinstance(version, int) and version > VERSION:
        raise SettingsError(f"{path}: has baseline version {version}; upgrade onnxlint to read it")
    if version != VERSION or not isinstance(findings, list):
        raise SettingsError(f"{path}: is not a baseline: it needs `version` 1 and a list of `findings`")
    for number, entry in enumerate(findings, 1):
        if problem := _why_entry_is_malformed(entry):
            raise SettingsError(f"{path}: finding {number} {problem}")
    return findings


def _why_entry_is_malformed(entry: object) -> str | None:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(field), str) for field in _REQUIRED_FIELDS):
        return f"needs the strings {', '.join(_REQUIRED_FIELDS)}"
    if entry["severity"] not in ("error", "warning"):
        return "needs a severity of `error` or `warning`"
    if "context" in entry and not _is_valid_context_field(entry["context"]):
        return "has a `context` without `source` and `readers`"
    if ("from" in entry or "to" in entry) and not all(isinstance(entry.get(key), str) for key in ("from", "to")):
        return "needs the strings `from` and `to`, or neither"
    if not isinstance(entry.get("error", 0), int | float):
        return "has an `error` that is no number"
    return None


def _is_valid_context_field(context: object) -> bool:
    match context:
        case {"source": str(), "readers": list(readers)}:
            return all(isinstance(reader, str) for reader in readers)
    return False


def _entry_for_finding(path: str, finding: Finding) -> BaselineEntry:
    details = finding._details
    entry = {"path": path} | {name: getattr(finding, name) for name in ("rule", "severity", "origin", "fingerprint")}
    entry["context"] = details.context._asdict()
    if details.change:
        entry["from"], entry["to"] = details.change
    if details.error is not None:
        entry["error"] = float(f"{details.error:.3g}")
    return entry


def _is_one_time_change_entry(entry: BaselineEntry) -> bool:
    """Whether an entry accepts a single change between two versions of a model, such as a raised opset.

    Its finding disappears once the changed model is the version compared with. Other findings persist.
    """
    if "from" in entry:
        return "error" not in entry
    return entry["rule"] in AGAINST_RULES | DRIFT_RULES and not str(entry.get("origin")).startswith("reference.")


def _entry_comparison_keys(entries: Iterable[BaselineEntry]) -> set[tuple[object, ...]]:
    return {(entry["fingerprint"], entry["severity"], entry.get("error")) for entry in entries}
