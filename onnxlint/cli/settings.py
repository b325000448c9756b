"""Combine the flags with each model's config and baseline. Flags win."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from onnxlint.config.baseline import Baseline, Known
from onnxlint.config.file import Allowance, Config, ConfigFinder, read
from onnxlint.config.names import demand_measure, demand_runtime, rule_names
from onnxlint.config.near_misses import misnamed_table
from onnxlint.config.paths import matches, relative_to
from onnxlint.engine import Job, selection
from onnxlint.report.results import FileReport
from onnxlint.rules.base import Options
from onnxlint.rules.registry import DEFAULT_RULES

if TYPE_CHECKING:
    from onnxlint.runtime.measure.request import Request


def _named_config(path: str, warn: Callable[[str], None]) -> Config:
    if found := read(path):
        return found
    warn(next(misnamed_table(path), f"{path} has no [tool.onnxlint] table"))
    return Config(path)


class Settings:
    def __init__(self, arguments: Namespace, warn: Callable[[str], None]) -> None:
        self.arguments = arguments
        self.select = None if arguments.select is None else rule_names(arguments.select)
        self.extend_select, self.ignore = rule_names(arguments.extend_select), rule_names(arguments.ignore)
        self.committing = bool(os.environ.get("PRE_COMMIT"))
        self._fixed = Config() if arguments.isolated else None
        if arguments.config:
            self._fixed = _named_config(arguments.config, warn)
        self._finder = ConfigFinder(warn)
        self._baselines: dict[str, Baseline] = {}
        if not arguments.runtime:
            demand_runtime((self.select or frozenset()) | self.extend_select, "--runtime")
        if not arguments.measure:
            demand_measure((self.select or frozenset()) | self.extend_select, "--measure")

    def config(self, path: str) -> Config:
        return self._fixed or self._finder.nearest(os.path.dirname(path))

    def is_excluded(self, path: str) -> bool:
        if any(matches(glob, path, os.curdir) for glob in self.arguments.exclude):
            return True
        found = self.config(path)
        return any(found.matches(glob, path) for glob in found.exclude)

    def rules(self, path: str) -> frozenset[str]:
        found = self.config(path)
        configured = ((DEFAULT_RULES if found.select is None else found.select) | found.extend_select) - found.ignore
        rules = (configured if self.select is None else self.select) | self.extend_select
        ignore = self.ignore.union(*(names for glob, names in found.per_file_ignores if found.matches(glob, path)))
        ignore |= found.ignore - rules
        return selection(rules, ignore, runtime=self.arguments.runtime, measure=self.arguments.measure)

    def job(self, path: str) -> Job:
        arguments, found = self.arguments, self.config(path)
        return Job(
            self.rules(path),
            {n: entry for n, entry in enumerate(found.allow) if entry.path is None or found.matches(entry.path, path)},
            self._known(found.baseline if arguments.baseline is None else arguments.baseline, path),
            Options(arguments.skip_pointers or found.skip_pointers, self.committing, self._request()),
            "diff" if arguments.diff else "fix" if arguments.fix else "check",
            arguments.unsafe_fixes,
            arguments.retype_outputs,
            arguments.fix_to,
        )

    def _request(self) -> "Request | None":
        arguments = self.arguments
        if not arguments.measure:
            return None
        from onnxlint.runtime.measure.request import Request

        return Request(tuple(arguments.inputs), arguments.reference, arguments.tolerance, arguments.retype_outputs)

    def _known(self, baseline: str | None, path: str) -> dict[str, Known]:
        if not baseline or self.arguments.write_baseline:
            return {}
        if baseline not in self._baselines:
            self._baselines[baseline] = Baseline(baseline)
        return self._baselines[baseline].known(path)

    def fails(self, file: FileReport) -> bool:
        level = self.arguments.fail_on or self.config(file.path).fail_on
        return any(level == "warning" or finding.severity == "error" for finding in file.remaining)

    def is_configured_baseline(self, baseline: str, path: str) -> bool:
        configured = self.config(path).baseline
        return configured is not None and os.path.realpath(configured) == os.path.realpath(baseline)

    def empty_selections(self, files: list[FileReport]) -> list[str]:
        """Where `select` leaves a model with no rule. Ignoring every rule is taken as meant."""
        configs = dict.fromkeys(self.config(file.path) for file in files if not file.has_rules)
        if self.select is None:
            places = [f"{found.path}: `select`" for found in configs if found.selects_nothing]
        else:
            places = ["--select"] if configs and not self.select else []
        return [f"{place} is empty, so no rule is checked; remove it to get the default rules" for place in places]

    def idle_allowances(self, files: list[FileReport]) -> Iterator[str]:
        groups: dict[Config, list[FileReport]] = {}
        for file in files:
            groups.setdefault(self.config(file.path), []).append(file)
        for found, group in groups.items():
            used = {number for file in group for number in file.allowances_used}
            for number, entry in enumerate(found.allow):
                if number not in used and self._can_judge(entry, found, group):
                    fields = ", ".join(f"{key}: {glob}" for key, glob in entry._asdict().items() if glob)
                    yield f"{found.path}: `allow` entry {number + 1} ({fields}) matches nothing in the models checked"

    def _can_judge(self, entry: Allowance, found: Config, files: list[FileReport]) -> bool:
        """Whether this run has looked where the entry points."""
        if self.committing and (entry.path is None or any(sign in entry.path for sign in "*?[")):
            return False  # a hook sees only some of the models
        if meant := [file for file in files if entry.path is None or found.matches(entry.path, file.path)]:
            checked = {rule for file in meant for rule in self.rules(file.path)}
            all_read = not any(file.error or file.skipped for file in meant)
            return all_read and any(fnmatchcase(rule, entry.rule) for rule in checked)
        target = os.path.join(found.folder, (entry.path or "").lstrip("/"))
        folders = filter(os.path.isdir, self.arguments.paths or [os.curdir])
        return any(not relative_to(folder, target).startswith("../") for folder in folders)
