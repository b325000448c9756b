"""Read `.onnxlint.yaml`, or `[tool.onnxlint]` in `pyproject.toml`.

A pull request can edit these files, so no key may write a file or run a model.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from onnxlint.repository import near_misses
from onnxlint.repository.errors import SettingsError, unknown
from onnxlint.repository.names import precision_name, rule_names, target_names
from onnxlint.repository.paths import matches, read_bytes
from onnxlint.rules.registry import RULES

NAMES = (".onnxlint.yaml", ".onnxlint.yml", "pyproject.toml")
_FLAGS_ONLY = ("fix", "unsafe-fixes", "runtime", "measure", "inputs", "against", "changed", "accept")
_KEYS = (
    "select", "extend-select", "ignore", "exclude", "per-file-ignores", "allow", "baseline", "fail-on", "skip-pointers",
    "expect", "target", "reference", "tolerance",
)  # fmt: skip
_ALLOW_KEYS = ("rule", "path", "node", "origin", "reason")
_EMPTY = ("", "null", "~")
LEVELS = ("warning", "error")

_T = TypeVar("_T")
PerFile = tuple[tuple[str | None, _T], ...]  # each a glob, or None for every model, and its value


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
    expect: PerFile[str] = ()
    targets: PerFile[tuple[str, ...]] = ()
    references: PerFile[str | None] = ()
    tolerances: PerFile[float] = ()

    @property
    def folder(self) -> str:
        return os.path.dirname(os.path.abspath(self.path)) if self.path else os.curdir

    @property
    def selects_nothing(self) -> bool:
        return self.select == frozenset() and not (self.extend_select or self.expect or self.has_targets)

    @property
    def has_targets(self) -> bool:
        return any(names for _, names in self.targets)

    @property
    def globs(self) -> list[tuple[str, str]]:
        """The keys that map globs to values, once with each glob."""
        keys: dict[str, PerFile[object]] = {
            "expect": self.expect,
            "target": self.targets,
            "reference": self.references,
            "tolerance": self.tolerances,
        }
        return [(key, glob) for key, entries in keys.items() for glob, _ in entries if glob is not None]

    def matches(self, pattern: str, path: str) -> bool:
        return matches(pattern, path, self.folder)

    def excludes(self, path: str) -> bool:
        return any(self.matches(glob, path) for glob in self.exclude)

    def entry(self, key: PerFile[_T], path: str) -> tuple[str | None, _T] | None:
        """The glob and value of a per-file setting that apply to a path, or None.

        The last glob that matches decides, so that exceptions follow the general case.
        """
        return next(((glob, value) for glob, value in reversed(key) if glob is None or self.matches(glob, path)), None)

    def value(self, key: PerFile[_T], path: str) -> _T | None:
        entry = self.entry(key, path)
        return entry[1] if entry else None

    def settings_of(self, path: str) -> tuple[object, ...]:
        """All that the config says of one model, so that two configs can be compared for it."""
        ignored = [names for glob, names in self.per_file_ignores if self.matches(glob, path)]
        allowed = {
            entry._replace(path=None) for entry in self.allow if not entry.path or self.matches(entry.path, path)
        }
        rules = self.select, self.extend_select, self.ignore.union(*ignored), allowed
        values = self.value(self.expect, path), self.value(self.targets, path), self.value(self.tolerances, path)
        return self.excludes(path), self.fail_on, self.skip_pointers, rules, values, self.entry(self.references, path)


class ConfigFinder:
    """Finds each model's config: the nearest, unless one is `fixed` for all."""

    def __init__(self, warn: Callable[[str], None] | None, fixed: Config | None = None) -> None:
        self._warn, self._fixed = warn, fixed
        self._content: Callable[[str], bytes | None] = self.content
        self._by_folder: dict[str, Config] = {}

    @staticmethod
    def content(path: str) -> bytes | None:
        return read_bytes(path) if os.path.isfile(path) else None

    def at(self, content: Callable[[str], bytes | None]) -> "ConfigFinder":
        """The finder for another version of the files."""
        finder = ConfigFinder(None, self._fixed)
        finder._content = content
        if self._fixed and self._fixed.path:
            with suppress(SettingsError):
                finder._fixed = Config()
                finder._fixed = parse(self._fixed.path, content(self._fixed.path) or b"") or Config()
        return finder

    def of(self, model: str) -> Config:
        return self._fixed or self._nearest(os.path.dirname(model))

    def above(self, model: str) -> Iterator[Config]:
        """A model's own config, and those that it takes the place of."""
        with suppress(SettingsError):  # a run that checks a model of that config says what is wrong with it
            yield (config := self.of(model))
            while not self._fixed and config.path and (parent := os.path.dirname(config.folder)) != config.folder:
                yield (config := self._nearest(parent))

    def _nearest(self, folder: str) -> Config:
        folder = os.path.abspath(folder)
        if folder not in self._by_folder:
            files = ((path, self._content(path)) for path in (os.path.join(folder, name) for name in NAMES))
            found = next(filter(None, (parse(path, data) for path, data in files if data is not None)), None)
            if self._warn:
                for message in near_misses.unread(folder, found.path if found else None):
                    self._warn(message)
            parent = os.path.dirname(folder)
            self._by_folder[folder] = found or (self._nearest(parent) if parent != folder else Config())
        return self._by_folder[folder]


def parse(path: str, data: bytes) -> Config | None:
    """None for a `pyproject.toml` that says nothing about onnxlint."""
    try:
        table = _toml_table(data, path) if path.lower().endswith(".toml") else _yaml_table(data)
        return None if table is None else _config(path, table)
    except (SettingsError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}") from error


def read_named(path: str, warn: Callable[[str], None]) -> Config:
    """A file that the user has pointed to should have settings."""
    if found := parse(path, read_bytes(path)):
        return found
    warn(next(near_misses.misnamed_table(path), f"{path} has no [tool.onnxlint] table"))
    return Config(path)


def _toml_table(data: bytes, path: str) -> Any:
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


def _yaml_table(data: bytes) -> Any:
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


def _keys(table: Any, valid: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise SettingsError(f"{what} must be keys with values, such as `{next(iter(valid))}`")
    settings = {}
    for key, value in table.items():
        spelled = key.strip().lower().replace("_", "-")
        if spelled not in valid and spelled in _FLAGS_ONLY:
            raise SettingsError(f"unknown key `{key}`: none runs or writes a model, so pass --{spelled} instead")
        if spelled not in valid:
            raise unknown("key", key, valid)
        if spelled in settings:
            raise SettingsError(f"the key `{spelled}` is given twice")
        settings[spelled] = value
    return settings


def _strings(value: Any, key: str) -> list[str]:
    return [_string(item, key) for item in (value if isinstance(value, list) else [value])]


def _string(value: Any, key: str) -> str:
    if not isinstance(value, str | int):
        raise SettingsError(f"`{key}` takes text, not a {type(value).__name__}")
    return str(value)


def _config(path: str, table: Any) -> Config:
    settings = {key: value for key, value in _keys(table, _KEYS, "the settings").items() if value not in _EMPTY}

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
        os.path.join(os.path.dirname(path), _string(baseline, "baseline").replace("\\", "/")) if baseline else None,
        fail_on,
        skip in ("true", "yes", "on"),
        _per_file(settings, "expect", lambda type_: precision_name(_string(type_, "expect"))),
        _per_file(settings, "target", lambda names: () if names in _EMPTY else target_names(_strings(names, "target"))),
        _per_file(settings, "reference", _reference),
        _per_file(settings, "tolerance", _tolerance),
    )


def _per_file(settings: dict[str, Any], key: str, read_value: Callable[[Any], _T]) -> PerFile[_T]:
    """A key that takes one value, or a map from globs to values."""
    written = settings.get(key, {})
    by_glob = written if isinstance(written, dict) else {None: written}
    for glob, value in by_glob.items():
        if value == "":  # YAML reads `{"*.onnx": a, b}` as a glob `b` with no value
            raise SettingsError(f"`{key}` has no value for `{glob}`; between braces, a comma starts the next glob")
        if isinstance(value, dict):  # TOML reads `m.onnx = ...` as a table `m`
            raise SettingsError(f"`{key}` has a map for `{glob}`, in place of a value; put each glob in quotes")
    return tuple((glob, read_value(value)) for glob, value in by_glob.items())


def _reference(value: Any) -> str | None:
    return None if value in (*_EMPTY, []) else _string(value, "reference").strip().replace("\\", "/")


def _tolerance(value: Any) -> float:
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < float("inf"):
            return number
    raise SettingsError(f"`tolerance` takes a number above 0, such as 0.2 for 20%, and not `{value}`")


def _allowance(entry: Any) -> Allowance:
    fields = {key: _string(value, key) for key, value in _keys(entry, _ALLOW_KEYS, "an `allow` entry").items()}
    if "rule" not in fields:
        raise SettingsError("an `allow` entry needs a `rule`")
    for key, value in fields.items():
        if not value and key != "reason":  # read as absent, it would allow everything
            raise SettingsError(f"an `allow` entry has an empty `{key}`; give it a value, or remove it")
    rule = fields["rule"].lower().replace("_", "-")
    rule = "*" if rule == "all" else rule
    if not any(fnmatchcase(name, rule) for name in RULES):
        raise unknown("rule", fields["rule"], RULES)
    return Allowance(rule, fields.get("path"), fields.get("node"), fields.get("origin"))


def is_config_file(path: str) -> bool:
    return os.path.basename(path) in NAMES and os.path.isfile(path)
