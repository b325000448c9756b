"""Read `.onnxlint.yaml`, or `[tool.onnxlint]` in `pyproject.toml`.

A pull request can edit these files, so no key may write a file or run a model.
"""

import os
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from onnxlint.baseline import SettingsError, read_text, relative_to
from onnxlint.rules.registry import RULES

_NAMES = (".onnxlint.yaml", ".onnxlint.yml", "pyproject.toml")
_KEYS = (
    "select", "extend-select", "ignore", "exclude", "per-file-ignores", "allow", "baseline", "fail-on", "skip-pointers",
)  # fmt: skip
_ALLOW_KEYS = ("rule", "path", "node", "origin", "reason")
LEVELS = ("warning", "error")


class Allowance(NamedTuple):
    """Each field is a glob; None matches anything."""

    rule: str
    path: str | None
    node: str | None
    origin: str | None

    def covers(self, rule: str, node: str | None, origin: str | None) -> bool:
        pairs = ((self.rule, rule), (self.node, node), (self.origin, origin))
        return all(p is None or (name is not None and (name == p or fnmatchcase(name, p))) for p, name in pairs)


class Config(NamedTuple):
    path: str = ""
    select: frozenset[str] | None = None
    extend_select: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    per_file_ignores: tuple[tuple[str, frozenset[str]], ...] = ()
    allow: tuple[Allowance, ...] = ()
    baseline: str | None = None
    fail_on: str = "warning"
    skip_pointers: bool = False

    def matches(self, pattern: str, path: str) -> bool:
        return matches(pattern, path, os.path.dirname(os.path.abspath(self.path)) if self.path else os.curdir)


def matches(pattern: str, path: str, folder: str) -> bool:
    """Whether a glob names the file or a folder above it. One with no slash matches at any depth."""
    pattern = relative_to(folder, pattern) if os.path.isabs(pattern) else pattern.replace("\\", "/").rstrip("/")
    parts = relative_to(folder, path).split("/")
    names = ["/".join(parts[:end]) for end in range(1, len(parts) + 1)] + (parts if "/" not in pattern else [])
    pattern = pattern.removeprefix("./")
    return any(name == p or fnmatchcase(name, p) for p in {pattern, pattern.replace("**/", "")} for name in names)


def unknown(kind: str, name: object, valid: Collection[str]) -> SettingsError:
    from difflib import get_close_matches

    nearest = get_close_matches(str(name).lower(), list(valid), 1, 0)[0]
    return SettingsError(f"unknown {kind} `{name}`; the nearest is `{nearest}`")


def rule_names(names: Iterable[str]) -> frozenset[str]:
    rules: set[str] = set()
    for name in (part for entry in names for part in re.split(r"[,\s]+", entry) if part):
        spelled = name.lower().replace("_", "-")
        if spelled not in RULES and spelled != "all":
            raise unknown("rule", name, RULES)
        rules.update(RULES if spelled == "all" else [spelled])
    return frozenset(rules)


class ConfigFinder:
    def __init__(self) -> None:
        self._by_folder: dict[str, Config] = {}

    def nearest(self, folder: str) -> Config:
        folder = os.path.abspath(folder)
        if folder not in self._by_folder:
            paths = (os.path.join(folder, name) for name in _NAMES)
            found = next((config for path in paths if os.path.isfile(path) and (config := read(path))), None)
            parent = os.path.dirname(folder)
            self._by_folder[folder] = found or (self.nearest(parent) if parent != folder else Config())
        return self._by_folder[folder]


def read(path: str) -> Config | None:
    """None for a `pyproject.toml` that says nothing about onnxlint."""
    text = read_text(path)
    try:
        table = _toml_table(text, path) if path.endswith(".toml") else _yaml_table(text)
        return None if table is None else _config(path, _keys(table, _KEYS, "the settings"))
    except (SettingsError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from error


def _toml_table(text: str, path: str) -> Any:
    shared = os.path.basename(path) == "pyproject.toml"
    if shared and "onnxlint" not in text:
        return None
    import tomllib

    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"is not valid TOML: {error}") from error
    tools = document.get("tool")
    return tools["onnxlint"] if isinstance(tools, dict) and "onnxlint" in tools else None if shared else document


def _yaml_table(text: str) -> Any:
    import yaml

    try:
        # Every scalar stays text: a node may well be named 007, 1e3 or "no".
        root = yaml.compose(text, yaml.BaseLoader)
        names = [str(key.value) for key, _ in root.value] if isinstance(root, yaml.MappingNode) else []
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise SettingsError(f"the key `{repeated}` is given twice")
        return yaml.load(text, yaml.BaseLoader) or {}
    except yaml.YAMLError as error:
        hint = "; quote a glob that starts with `*`" if "alias" in str(error) else ""
        raise SettingsError(f"is not valid YAML: {' '.join(str(error).split())}{hint}") from error


def _keys(table: Any, valid: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{what} must be keys with values, such as `{next(iter(valid))}`")
    settings = {}
    for key, value in table.items():
        spelled = key.strip().lower().replace("_", "-")
        if spelled not in valid:
            raise unknown("key", key, valid)
        if spelled in settings:
            raise SettingsError(f"the key `{spelled}` is given twice")
        if value not in ("", "null", "~"):
            settings[spelled] = value
    return settings


def _strings(value: Any, key: str) -> list[str]:
    return [_string(item, key) for item in (value if isinstance(value, list) else [value])]


def _string(value: Any, key: str) -> str:
    if not isinstance(value, str | int):
        raise SettingsError(f"`{key}` takes text, not a {type(value).__name__}")
    return str(value)


def _config(path: str, settings: dict[str, Any]) -> Config:
    def rules(key: str) -> frozenset[str]:
        return rule_names(_strings(settings.get(key, []), key))

    per_file = settings.get("per-file-ignores", {})
    if not isinstance(per_file, dict):
        raise SettingsError("`per-file-ignores` must map globs to rules")
    fail_on = _string(settings.get("fail-on", "warning"), "fail-on").lower()
    if fail_on not in LEVELS:
        raise unknown("`fail-on` level", fail_on, LEVELS)
    skip = _string(settings.get("skip-pointers", False), "skip-pointers").lower()
    if skip not in ("true", "yes", "on", "false", "no", "off"):
        raise SettingsError(f"`skip-pointers` must be true or false, not `{skip}`")
    allow, baseline = settings.get("allow", []), settings.get("baseline")
    return Config(
        path,
        rules("select") if "select" in settings else None,
        rules("extend-select"),
        rules("ignore"),
        tuple(_strings(settings.get("exclude", []), "exclude")),
        tuple((glob, rule_names(_strings(names, "per-file-ignores"))) for glob, names in per_file.items()),
        tuple(_allowance(entry) for entry in (allow if isinstance(allow, list) else [allow])),
        os.path.join(os.path.dirname(path), _string(baseline, "baseline")) if baseline else None,
        fail_on,
        skip in ("true", "yes", "on"),
    )


def _allowance(entry: Any) -> Allowance:
    fields = {key: _string(value, key) for key, value in _keys(entry, _ALLOW_KEYS, "an `allow` entry").items()}
    if "rule" not in fields:
        raise SettingsError("an `allow` entry needs a `rule`")
    rule = fields["rule"].lower().replace("_", "-")
    rule = "*" if rule == "all" else rule
    if not any(fnmatchcase(name, rule) for name in RULES):
        raise unknown("rule", fields["rule"], RULES)
    return Allowance(rule, fields.get("path"), fields.get("node"), fields.get("origin"))
