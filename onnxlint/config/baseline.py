"""The baseline: known findings that no longer fail a run. Its paths are relative to its own folder."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxlint.config.errors import SettingsError
from onnxlint.config.paths import read_bytes, relative_to
from onnxlint.model import dvc
from onnxlint.model.atomic import replace_file
from onnxlint.report.results import FileReport

if TYPE_CHECKING:
    from onnxlint.report.context import FaultContext
    from onnxlint.report.finding import Finding

VERSION = 1
_FIELDS = ("path", "rule", "severity", "fingerprint")


class Known(NamedTuple):
    severity: str
    context: FaultContext | None  # an entry without one goes by its fingerprint alone

    def hides(self, severity: str) -> bool:
        """A warning that has become an error is news."""
        return self.severity in (severity, "error")


class Baseline:
    def __init__(self, path: str, *, may_be_missing: bool = False) -> None:
        self.path, self.folder = path, os.path.dirname(os.path.abspath(path))
        self.entries: dict[str, list[dict[str, Any]]] = {}
        if not os.path.exists(path):
            if may_be_missing:
                return
            raise SettingsError(f"{path}: the baseline does not exist; create it with --write-baseline {path}")
        if not os.path.isfile(path):
            raise SettingsError(f"{path}: is not a file; a baseline has a name such as onnxlint-baseline.json")
        if may_be_missing and not os.path.getsize(path):
            return
        for entry in self._read():
            self.entries.setdefault(posixpath.normpath(entry["path"]), []).append(entry)

    def _read(self) -> list[dict[str, Any]]:
        data = read_bytes(self.path)
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            if b"\n<<<<<<< " in b"\n" + data:
                raise SettingsError(f"{self.path}: has a merge conflict; delete it and run --write-baseline") from error
            raise SettingsError(f"{self.path}: is not a baseline, as it is not JSON: {error}") from error
        version, findings = map(document.get, ("version", "findings")) if isinstance(document, dict) else (None, None)
        if isinstance(version, int) and version > VERSION:
            raise SettingsError(f"{self.path}: has baseline version {version}; upgrade onnxlint to read it")
        if version != VERSION or not isinstance(findings, list):
            raise SettingsError(f"{self.path}: is not a baseline: it needs `version` 1 and a list of `findings`")
        for number, entry in enumerate(findings, 1):
            if not isinstance(entry, dict) or not all(isinstance(entry.get(field), str) for field in _FIELDS):
                raise SettingsError(f"{self.path}: finding {number} needs the strings {', '.join(_FIELDS)}")
            if entry["severity"] not in ("error", "warning"):
                raise SettingsError(f"{self.path}: finding {number} needs a severity of `error` or `warning`")
            if "context" in entry and not _is_context(entry["context"]):
                raise SettingsError(f"{self.path}: finding {number} has a `context` without `source` and `readers`")
        return findings

    def known(self, model_path: str) -> dict[str, Known]:
        """A model's entries, by fingerprint."""
        entries = self.entries.get(relative_to(self.folder, model_path), ())
        return {entry["fingerprint"]: Known(entry["severity"], _context(entry)) for entry in entries}

    def write(self, files: Iterable[FileReport], rules_for: Callable[[str], Collection[str]]) -> int:
        """Replace what this run has checked. Entries for other rules, and for other files that still exist, stay."""
        kept = {path: e for path, e in self.entries.items() if _exists(os.path.join(self.folder, path))}
        for file in files:
            if not file.error and not file.skipped:
                path, checked = relative_to(self.folder, file.path), rules_for(file.path)
                unchecked = [entry for entry in kept.get(path, ()) if entry["rule"] not in checked]
                kept[path] = unchecked + [_entry(path, finding) for finding in file.remaining]
        entries = [entry for group in kept.values() for entry in group]
        entries.sort(key=lambda e: (e["path"], e["rule"], str(e.get("origin") or ""), e["fingerprint"]))
        try:
            os.makedirs(self.folder, exist_ok=True)
            replace_file(self.path, [json.dumps({"version": VERSION, "findings": entries}, indent=2).encode(), b"\n"])
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be written: {error.strerror or error}") from error
        return len(entries)


def _exists(path: str) -> bool:
    return os.path.lexists(path) or dvc.is_unfetched(path)


def _entry(path: str, finding: Finding) -> dict[str, Any]:
    public = {name: getattr(finding, name) for name in ("rule", "severity", "origin", "fingerprint")}
    return {"path": path, **public, "context": finding._details.context._asdict()}


def _is_context(context: object) -> bool:
    match context:
        case {"source": str(), "readers": list(readers)}:
            return all(isinstance(reader, str) for reader in readers)
    return False


def _context(entry: dict[str, Any]) -> FaultContext | None:
    from onnxlint.report.context import FaultContext

    context = entry.get("context")
    return FaultContext(context["source"], tuple(context["readers"])) if context else None
