"""The baseline: known findings that no longer fail a run. Its paths are relative to its own folder."""

import json
import os
from collections.abc import Iterable
from typing import Any

from onnxlint.model.atomic import replace_file
from onnxlint.report.results import FileReport

VERSION = 1
_FIELDS = ("path", "rule", "severity", "fingerprint")


class SettingsError(Exception):
    """A flag, a config file or a baseline is wrong. The message names which."""


def relative_to(folder: str, path: str) -> str:
    """Links in the folders are resolved, and the file's own is not: it is known by its name."""
    parent, name = os.path.split(os.path.abspath(path))
    resolved = os.path.join(os.path.realpath(parent), name)
    try:
        return os.path.relpath(resolved, os.path.realpath(folder)).replace(os.sep, "/")
    except ValueError:  # another drive
        return resolved.replace(os.sep, "/")


def read_text(path: str) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes."""
    try:
        with open(path, "rb") as file:
            data = file.read()
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: is not UTF-8 text") from error


class Baseline:
    def __init__(self, path: str, *, may_be_missing: bool = False) -> None:
        self.path, self.folder = path, os.path.dirname(os.path.abspath(path))
        self.entries: dict[str, list[dict[str, Any]]] = {}
        if not os.path.exists(path):
            if may_be_missing:
                return
            raise SettingsError(f"{path}: the baseline does not exist; create it with --write-baseline")
        for entry in self._read():
            self.entries.setdefault(entry["path"], []).append(entry)

    def _read(self) -> list[dict[str, Any]]:
        try:
            document = json.loads(read_text(self.path))
        except (ValueError, RecursionError) as error:
            raise SettingsError(f"{self.path}: is not a baseline, as it is not JSON: {error}") from error
        version, findings = map(document.get, ("version", "findings")) if isinstance(document, dict) else (None, None)
        if isinstance(version, int) and version > VERSION:
            raise SettingsError(f"{self.path}: has baseline version {version}; upgrade onnxlint to read it")
        if version != VERSION or not isinstance(findings, list):
            raise SettingsError(f"{self.path}: is not a baseline: it needs `version` 1 and a list of `findings`")
        for number, entry in enumerate(findings, 1):
            if not isinstance(entry, dict) or not all(isinstance(entry.get(field), str) for field in _FIELDS):
                raise SettingsError(f"{self.path}: finding {number} needs the strings {', '.join(_FIELDS)}")
        return findings

    def known(self, model_path: str) -> dict[str, str]:
        """A model's fingerprints, with the severity that each had."""
        entries = self.entries.get(relative_to(self.folder, model_path), ())
        return {entry["fingerprint"]: entry["severity"] for entry in entries}

    def write(self, files: Iterable[FileReport]) -> int:
        """Replace the entries of the files that were read, and keep those of other files that still exist."""
        kept = {path: e for path, e in self.entries.items() if os.path.lexists(os.path.join(self.folder, path))}
        for file in files:
            if not file.error and not file.skipped:
                path = relative_to(self.folder, file.path)
                kept[path] = [
                    {
                        "path": path,
                        "rule": f.rule,
                        "severity": f.severity,
                        "origin": f.origin,
                        "fingerprint": f.fingerprint,
                    }
                    for f in file.remaining
                ]
        entries = [entry for group in kept.values() for entry in group]
        entries.sort(key=lambda e: (e["path"], e["rule"], str(e.get("origin") or ""), e["fingerprint"]))
        try:
            replace_file(self.path, [json.dumps({"version": VERSION, "findings": entries}, indent=2).encode(), b"\n"])
        except OSError as error:
            raise SettingsError(f"{self.path}: cannot be written: {error.strerror or error}") from error
        return len(entries)
