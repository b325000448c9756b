"""Combine the flags with each model's config and baseline. Flags win."""

import os
from argparse import Namespace
from collections.abc import Iterator

from onnxlint import config
from onnxlint.baseline import Baseline, SettingsError
from onnxlint.config import Config, ConfigFinder, rule_names
from onnxlint.engine import Job, selection
from onnxlint.report.results import FileReport
from onnxlint.rules.base import Options
from onnxlint.rules.registry import DEFAULT_RULES, RULES, RUNTIME


class Settings:
    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.select = None if arguments.select is None else rule_names(arguments.select)
        self.extend_select, self.ignore = rule_names(arguments.extend_select), rule_names(arguments.ignore)
        self.committing = bool(os.environ.get("PRE_COMMIT"))
        self._fixed = Config() if arguments.isolated else None
        if arguments.config:
            self._fixed = config.read(arguments.config) or Config(arguments.config)
        self._finder = ConfigFinder()
        self._baselines: dict[str, Baseline] = {}
        for named in (self.select, self.extend_select):
            if named and len(named) < len(RULES) and not arguments.runtime:
                for name in (name for name in named if RULES[name].enabled == RUNTIME):
                    raise SettingsError(f"{name} loads the model, so it needs --runtime")

    def config(self, path: str) -> Config:
        return self._fixed or self._finder.nearest(os.path.dirname(path))

    def is_excluded(self, path: str) -> bool:
        if any(config.matches(glob, path, os.curdir) for glob in self.arguments.exclude):
            return True
        found = self.config(path)
        return any(found.matches(glob, path) for glob in found.exclude)

    def job(self, path: str) -> Job:
        arguments, found = self.arguments, self.config(path)
        configured = ((DEFAULT_RULES if found.select is None else found.select) | found.extend_select) - found.ignore
        rules = (configured if self.select is None else self.select) | self.extend_select
        ignore = self.ignore.union(*(names for glob, names in found.per_file_ignores if found.matches(glob, path)))
        return Job(
            selection(rules, ignore | (found.ignore - rules), runtime=arguments.runtime),
            {n: entry for n, entry in enumerate(found.allow) if entry.path is None or found.matches(entry.path, path)},
            self._known(arguments.baseline or found.baseline, path),
            Options(arguments.skip_pointers or found.skip_pointers, self.committing),
            "diff" if arguments.diff else "fix" if arguments.fix else "check",
            arguments.unsafe_fixes,
            arguments.retype_outputs,
            arguments.fix_to,
        )

    def _known(self, baseline: str | None, path: str) -> dict[str, str]:
        if not baseline or self.arguments.write_baseline:
            return {}
        if baseline not in self._baselines:
            self._baselines[baseline] = Baseline(baseline)
        return self._baselines[baseline].known(path)

    def fails(self, file: FileReport) -> bool:
        level = self.arguments.fail_on or self.config(file.path).fail_on
        return any(level == "warning" or finding.severity == "error" for finding in file.remaining)

    def idle_allowances(self, files: list[FileReport]) -> Iterator[str]:
        """A run on named files, as a hook's is, cannot judge the entries for other files."""
        searched = not self.arguments.paths or any(map(os.path.isdir, self.arguments.paths))
        groups: dict[Config, list[FileReport]] = {}
        for file in files:
            if not file.error and not file.skipped:
                groups.setdefault(self.config(file.path), []).append(file)
        for found, group in groups.items():
            used = {number for file in group for number in file.allowances_used}
            for number, entry in enumerate(found.allow):
                applies = entry.path is None or any(found.matches(entry.path, file.path) for file in group)
                if number not in used and (applies or searched):
                    fields = ", ".join(f"{key}: {glob}" for key, glob in entry._asdict().items() if glob)
                    yield f"{found.path}: `allow` entry {number + 1} ({fields}) matches nothing in the models checked"
