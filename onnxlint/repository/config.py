"""Read `.onnxlint.yaml`, or `[tool.onnxlint]` in `pyproject.toml`.

A pull request can edit these files, so no key may write a file or run a model.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from onnxlint.repository import near_misses
from onnxlint.repository.errors import SettingsError, unknown_name_error
from onnxlint.repository.names import parse_precision_name, parse_rule_names, parse_target_names
from onnxlint.repository.paths import matches_any_glob, read_settings_file
from onnxlint.rules.registry import RULES

CONFIG_FILE_NAMES = (".onnxlint.yaml", ".onnxlint.yml", "pyproject.toml")
_FLAGS_ONLY = ("fix", "unsafe-fixes", "runtime", "measure", "inputs", "against", "changed", "accept")
_KEYS = (
    "select", "extend-select", "ignore", "exclude", "per-file-ignores", "allow", "baseline", "fail-on", "skip-pointers",
    "expect", "target", "reference", "tolerance",
)  # fmt: skip
_ALLOW_KEYS = ("rule", "path", "node", "origin", "reason")
_EMPTY_VALUES = ("", "null", "~")
FAIL_ON_LEVELS = ("warning", "error")

_T = TypeVar("_T")
PerFile = tuple[tuple[str | None, _T], ...]  # each a glob, or None for every model, and its value


class AllowEntry(NamedTuple):
    """One entry of the config's `allow` list, which silences findings. Each field is a glob; None matches anything."""

    rule: str
    path: str | None
    node: str | None
    origin: str | None

    def matches_finding(self, rule: str, node: str | None, origin: str | None) -> bool:
        pairs = ((self.rule, rule), (self.node, node), (self.origin, origin))
        return all(p is None or (name is not None and (name == p or fnmatchcase(name, p))) for p, name in pairs)


class Config(NamedTuple):
    """The settings of one config file. `Config()` with no arguments is used when there is no file."""

    path: str = ""
    select: frozenset[str] | None = None
    extend_select: frozenset[str] = frozenset()
    ignore: frozenset[str] = frozenset()
    exclude: tuple[str, ...] = ()
    per_file_ignores: tuple[tuple[str, frozenset[str]], ...] = ()
    allow: tuple[AllowEntry, ...] = ()
    baseline: str | None = None
    fail_on: str = "warning"
    skip_pointers: bool = False
    expect: PerFile[str] = ()
    targets: PerFile[tuple[str, ...]] = ()
    references: PerFile[str | None] = ()
    tolerances: PerFile[float] = ()

    @property
    def folder(self) -> str:
        return os.path.dirname(os.path.abspath(self.path)) if self.path else os.curdir

    @property
    def selects_no_rules(self) -> bool:
        return self.select == frozenset() and not (self.extend_select or self.expect or self.has_targets)

    @property
    def has_targets(self) -> bool:
        return any(names for _, names in self.targets)

    @property
    def per_file_globs(self) -> list[tuple[str, str]]:
        """The (key, glob) pair of each glob under the keys `expect`, `target`, `reference` and `tolerance`."""
        keys: dict[str, PerFile[object]] = {
            "expect": self.expect,
            "target": self.targets,
            "reference": self.references,
            "tolerance": self.tolerances,
        }
        return [(key, glob) for key, entries in keys.items() for glob, _ in entries if glob is not None]

    def glob_matches(self, pattern: str, path: str) -> bool:
        return matches_any_glob(pattern, path, self.folder)

    def excludes(self, path: str) -> bool:
        return any(self.glob_matches(glob, path) for glob in self.exclude)

    def glob_and_value_for_path(self, key: PerFile[_T], path: str) -> tuple[str | None, _T] | None:
        """Return the (glob, value) pair of a per-file setting that applies to a path, or None.

        The last glob that matches decides, so that exceptions follow the general case.
        """
        return next(
            ((glob, value) for glob, value in reversed(key) if glob is None or self.glob_matches(glob, path)), None
        )

    def value_for_path(self, key: PerFile[_T], path: str) -> _T | None:
        entry = self.glob_and_value_for_path(key, path)
        return entry[1] if entry else None

    def comparable_settings_for(self, path: str) -> tuple[object, ...]:
        """Return the settings that apply to one model, except `baseline`, as a tuple for comparing two configs."""
        ignored = [names for glob, names in self.per_file_ignores if self.glob_matches(glob, path)]
        allowed = {
            entry._replace(path=None) for entry in self.allow if not entry.path or self.glob_matches(entry.path, path)
        }
        rules = self.select, self.extend_select, self.ignore.union(*ignored), allowed
        values = (
            self.value_for_path(self.expect, path),
            self.value_for_path(self.targets, path),
            self.value_for_path(self.tolerances, path),
        )
        return (
            self.excludes(path),
            self.fail_on,
            self.skip_pointers,
            rules,
            values,
            self.glob_and_value_for_path(self.references, path),
        )


class ConfigFinder:
    """Finds each model's config file, in its folder or the nearest above. A `fixed` config replaces the search."""

    def __init__(self, warn: Callable[[str], None] | None, fixed: Config | None = None) -> None:
        self._warn, self._fixed = warn, fixed
        self._content: Callable[[str], bytes | None] = self.read_if_exists
        self._by_folder: dict[str, Config] = {}

    @staticmethod
    def read_if_exists(path: str) -> bytes | None:
        return read_settings_file(path) if os.path.isfile(path) else None

    def copy_with_file_reader(self, content: Callable[[str], bytes | None]) -> "ConfigFinder":
        """Return a new finder that reads config files by calling `content(path)`, as from an earlier revision."""
        finder = ConfigFinder(None, self._fixed)
        finder._content = content
        if self._fixed and self._fixed.path:
            with suppress(SettingsError):
                finder._fixed = Config()
                finder._fixed = parse_config(self._fixed.path, content(self._fixed.path) or b"") or Config()
        return finder

    def config_for_model(self, model: str) -> Config:
        return self._fixed or self._nearest_config(os.path.dirname(model))

    def enclosing_configs(self, model: str) -> Iterator[Config]:
        """Yield the config that applies to a model, then the overridden ones in the folders above, nearest first."""
        with suppress(SettingsError):  # a run that checks a model of that config says what is wrong with it
            yield (config := self.config_for_model(model))
            while not self._fixed and config.path and (parent := os.path.dirname(config.folder)) != config.folder:
                yield (config := self._nearest_config(parent))

    def _nearest_config(self, folder: str) -> Config:
        folder = os.path.abspath(folder)
        if folder not in self._by_folder:
            files = ((path, self._content(path)) for path in (os.path.join(folder, name) for name in CONFIG_FILE_NAMES))
            found = next(filter(None, (parse_config(path, data) for path, data in files if data is not None)), None)
            if self._warn:
                for message in near_misses.unread_config_warnings(folder, found.path if found else None):
                    self._warn(message)
            parent = os.path.dirname(folder)
            self._by_folder[folder] = found or (self._nearest_config(parent) if parent != folder else Config())
        return self._by_folder[folder]


def parse_config(path: str, data: bytes) -> Config | None:
    """Parse the content of a config file. None for a `pyproject.toml` that says nothing about onnxlint."""
    try:
        table = _parse_toml_settings(data, path) if path.lower().endswith(".toml") else _parse_yaml_settings(data)
        return None if table is None else _config_from_table(path, table)
    except (SettingsError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from error


def read_explicit_config(path: str, warn: Callable[[str], None]) -> Config:
    """Read a config file that the user has named, and warn if it has no settings for onnxlint."""
    if found := parse_config(path, read_settings_file(path)):
        return found
    warn(next(near_misses.misnamed_table_warnings(path), f"{path} has no [tool.onnxlint] table"))
    return Config(path)


def _parse_toml_settings(data: bytes, path: str) -> Any:
    shared = os.path.basename(path) == "pyproject.toml"
    if shared and b"onnxlint" not in data.replace(b"\0", b""):  # UTF-16 is refused, not overlooked
        return None
    import tomli

    try:
        document = tomli.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SettingsError("is not UTF-8 text, as TOML must be") from error
    except tomli.TOMLDecodeError as error:
        raise SettingsError(f"is not valid TOML: {error}") from error
    tools = document.get("tool")
    return tools["onnxlint"] if isinstance(tools, dict) and "onnxlint" in tools else None if shared else document


def _parse_yaml_settings(data: bytes) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        """Every scalar stays text: a node may well be named 007, 1e3 or "no"."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, _ in node.value:  # the last would win, and a forgotten `-` would lose an `allow` entry
                if key.value in seen:
                    raise SettingsError(f"line {key.start_mark.line + 1}: the key `{key.value}` is given twice")
                seen.add(key.value)
            return mapping

    try:
        return yaml.load(data, Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; quote a glob that starts with `*`" if "alias" in str(error) else ""
        raise SettingsError(f"is not valid YAML: {line}{error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise SettingsError(f"is not UTF-8 text: {str(error).splitlines()[0]}") from error


def _normalize_and_check_keys(table: Any, valid: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{what} must be keys with values, such as `{next(iter(valid))}`")
    settings = {}
    for key, value in table.items():
        spelled = key.strip().lower().replace("_", "-")
        if spelled not in valid and spelled in _FLAGS_ONLY:
            raise SettingsError(f"unknown key `{key}`: none runs or writes a model, so pass --{spelled} instead")
        if spelled not in valid:
            raise unknown_name_error("key", key, valid)
        if spelled in settings:
            raise SettingsError(f"the key `{spelled}` is given twice")
        settings[spelled] = value
    return settings


def _parse_string_list(value: Any, key: str) -> list[str]:
    return [_parse_string(item, key) for item in (value if isinstance(value, list) else [value])]


def _parse_string(value: Any, key: str) -> str:
    if not isinstance(value, str | int):
        raise SettingsError(f"`{key}` takes text, not a {type(value).__name__}")
    return str(value)


def _config_from_table(path: str, table: Any) -> Config:
    settings = {
        key: value
        for key, value in _normalize_and_check_keys(table, _KEYS, "the settings").items()
        if value not in _EMPTY_VALUES
    }

    def parse_rules_setting(key: str) -> frozenset[str]:
        return parse_rule_names(_parse_string_list(settings.get(key, []), key))

    per_file = settings.get("per-file-ignores", {})
    if not isinstance(per_file, dict):
        raise SettingsError("`per-file-ignores` must map globs to rules")
    fail_on = _parse_string(settings.get("fail-on", "warning"), "fail-on").lower()
    if fail_on not in FAIL_ON_LEVELS:
        raise unknown_name_error("`fail-on` level", fail_on, FAIL_ON_LEVELS)
    skip = _parse_string(settings.get("skip-pointers", False), "skip-pointers").lower()
    if skip not in ("true", "yes", "on", "false", "no", "off"):
        raise SettingsError(f"`skip-pointers` must be true or false, not `{skip}`")
    allow, baseline = settings.get("allow", []), settings.get("baseline")
    return Config(
        path,
        parse_rules_setting("select") if "select" in settings else None,
        parse_rules_setting("extend-select"),
        parse_rules_setting("ignore"),
        tuple(_parse_string_list(settings.get("exclude", []), "exclude")),
        tuple(
            (glob, parse_rule_names(_parse_string_list(names, "per-file-ignores"))) for glob, names in per_file.items()
        ),
        tuple(_parse_allow_entry(entry) for entry in (allow if isinstance(allow, list) else [allow])),
        os.path.join(os.path.dirname(path), _parse_string(baseline, "baseline").replace("\\", "/"))
        if baseline
        else None,
        fail_on,
        skip in ("true", "yes", "on"),
        _parse_per_file_setting(settings, "expect", lambda type_: parse_precision_name(_parse_string(type_, "expect"))),
        _parse_per_file_setting(
            settings,
            "target",
            lambda names: () if names in _EMPTY_VALUES else parse_target_names(_parse_string_list(names, "target")),
        ),
        _parse_per_file_setting(settings, "reference", _parse_reference),
        _parse_per_file_setting(settings, "tolerance", _parse_tolerance),
    )


def _parse_per_file_setting(settings: dict[str, Any], key: str, read_value: Callable[[Any], _T]) -> PerFile[_T]:
    """Parse a setting that takes either one value, or a map from globs to values."""
    written = settings.get(key, {})
    by_glob = written if isinstance(written, dict) else {None: written}
    for glob, value in by_glob.items():
        if value == "":  # YAML reads `{"*.onnx": a, b}` as a glob `b` with no value
            raise SettingsError(f"`{key}` has no value for `{glob}`; between braces, a comma starts the next glob")
        if isinstance(value, dict):  # TOML reads `m.onnx = ...` as a table `m`
            raise SettingsError(f"`{key}` has a map for `{glob}`, in place of a value; put each glob in quotes")
    return tuple((glob, read_value(value)) for glob, value in by_glob.items())


def _parse_reference(value: Any) -> str | None:
    return None if value in (*_EMPTY_VALUES, []) else _parse_string(value, "reference").strip().replace("\\", "/")


def _parse_tolerance(value: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < float("inf"):
            return number
    raise SettingsError(f"`tolerance` takes a number above 0, such as 0.2 for 20%, and not `{value}`")


def _parse_allow_entry(entry: Any) -> AllowEntry:
    fields = {
        key: _parse_string(value, key)
        for key, value in _normalize_and_check_keys(entry, _ALLOW_KEYS, "an `allow` entry").items()
    }
    if "rule" not in fields:
        raise SettingsError("an `allow` entry needs a `rule`")
    for key, value in fields.items():
        if not value and key != "reason":  # read as absent, it would allow everything
            raise SettingsError(f"an `allow` entry has an empty `{key}`; give it a value, or remove it")
    rule = fields["rule"].lower().replace("_", "-")
    rule = "*" if rule == "all" else rule
    if not any(fnmatchcase(name, rule) for name in RULES):
        raise unknown_name_error("rule", fields["rule"], RULES)
    return AllowEntry(rule, fields.get("path"), fields.get("node"), fields.get("origin"))


def is_config_file(path: str) -> bool:
    return os.path.basename(path) in CONFIG_FILE_NAMES and os.path.isfile(path)
