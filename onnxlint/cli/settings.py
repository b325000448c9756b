"""Find each model's config, turn the flags into its job, and warn of settings that have no effect."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from onnxlint.engine.jobs import Jobs
from onnxlint.engine.options import Options
from onnxlint.engine.run import Job
from onnxlint.report.formats import WITH_OVERVIEW
from onnxlint.report.results import FileReport
from onnxlint.repository.baseline import Baseline, baseline_path
from onnxlint.repository.config import Allowance, Config, ConfigFinder, read_named
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import matches, relative_to

if TYPE_CHECKING:
    from onnxlint.repository.change import Range
    from onnxlint.repository.revision import Revision


def _options(arguments: Namespace, against: str | None) -> Options:
    return Options(
        select=arguments.select,
        extend_select=arguments.extend_select,
        ignore=arguments.ignore,
        expect=arguments.expect,
        target=arguments.target,
        runtime=arguments.runtime,
        measure=arguments.measure,
        inputs=tuple(arguments.inputs),
        reference=arguments.reference,
        tolerance=arguments.tolerance,
        provider=arguments.provider,
        custom_ops=tuple(arguments.custom_ops),
        against=against,
        mode="diff" if arguments.diff else "fix" if arguments.fix else "check",
        unsafe=arguments.unsafe_fixes,
        retype_outputs=arguments.retype_outputs,
        fix_to=arguments.fix_to,
        convert=arguments.convert,
        convert_io=arguments.convert_io,
        keep_float32=tuple(arguments.keep_float32),
        baseline=arguments.baseline,
        writes_baseline=bool(arguments.write_baseline),
        reads_default_baseline=not arguments.isolated,
        accepts=arguments.accept,
        skip_pointers=arguments.skip_pointers,
        committing=_is_hook(),
        program=_program(),
        may_fetch=arguments.may_fetch,
        wants_overview=arguments.summary or arguments.output_format in WITH_OVERVIEW,
        verbose=arguments.verbose,
    )


def _is_hook() -> bool:
    return bool(os.environ.get("PRE_COMMIT"))


def _program() -> str:
    """The words that start this onnxlint in the user's shell. A hook's may lie only in pre-commit's environment."""
    folder, name = os.path.split(os.path.abspath(sys.argv[0]))
    if name == "__main__.py" and os.path.basename(folder) == "onnxlint":
        return f"{shlex.quote(sys.executable)} -m onnxlint"
    is_off_path = name.removesuffix(".exe") == "onnxlint" and (_is_hook() or folder not in os.get_exec_path())
    return shlex.quote(os.path.join(folder, name)) if is_off_path else "onnxlint"


def _range(arguments: Namespace) -> "Range | None":
    """The revision that `--against` stands for. In a hook, HEAD is what precedes the commits that are checked."""
    if not (_is_hook() and arguments.against == "HEAD"):
        return None
    from onnxlint.repository.change import range_of_hook

    return range_of_hook(os.curdir)


class Settings:
    """The flags and the config files of one run of the command."""

    def __init__(self, arguments: Namespace, warn: Callable[[str], None]) -> None:
        self.commits = _range(arguments)
        self.against: str | None = self.commits.start if self.commits else arguments.against
        self.arguments, self.options = arguments, _options(arguments, self.against)
        self.jobs = Jobs(self.options, lambda option: f"--{option}")
        self.select, self.committing = self.jobs.select, self.options.committing
        self.is_staged = (
            self.committing and self.against == "HEAD" and not self.commits
        )  # the change is what the index holds
        self.paths: list[str] = arguments.paths or ([] if arguments.changed else [os.curdir])
        fixed = read_named(arguments.config, warn) if arguments.config else Config() if arguments.isolated else None
        self.configs = ConfigFinder(warn, fixed)
        if arguments.changed and self.jobs.is_against_file:
            raise SettingsError(f"--changed needs a revision, and --against names the file {arguments.against}")

    @property
    def finds_variants(self) -> bool:
        """Whether a source stands for its variants too. It does not where the flags give a model its partner."""
        arguments = self.arguments
        has_partner = arguments.reference or arguments.fix_to or arguments.convert or self.jobs.is_against_file
        return self.options.measures and not has_partner

    def _known_as(self, path: str) -> str:
        """The path whose settings apply to a model: its own, or for a conversion that of the destination."""
        return str(self.arguments.fix_to) if self.arguments.convert and self.arguments.fix_to else path

    def config(self, path: str) -> Config:
        """The config that applies to a model."""
        return self.configs.of(self._known_as(path))

    def is_excluded(self, path: str) -> bool:
        by_flag = any(matches(glob, path, os.curdir) for glob in self.arguments.exclude)
        return by_flag or self.configs.of(path).excludes(path)

    def rules(self, path: str) -> frozenset[str]:
        """The rules that are selected for a model."""
        return self.jobs.rules(self.config(path), self._known_as(path))

    def job(self, path: str) -> Job:
        """All that is to be done to a model."""
        return self.jobs.job(self.config(path), self._known_as(path), path)

    def baseline(self, path: str) -> Baseline:
        """The baseline that `--accept` adds a model's findings to."""
        baseline = self.jobs.baseline(self.config(path), path)
        assert baseline  # the flags that would leave none are refused
        return baseline

    def revision(self, path: str) -> "Revision | None":
        """The commit that `--against` stands for in a model's repository."""
        against = self.jobs.against(path)
        return None if against is None or isinstance(against.source, str | bytes) else against.source

    def fails(self, file: FileReport) -> bool:
        """Whether a file's result makes the command exit with 1."""
        if file.conversion and self.arguments.fix_to:  # only a model that is within the tolerance is written
            return not file.written_to
        level = self.arguments.fail_on or self.config(file.path).fail_on
        return any(level == "warning" or finding.severity == "error" for finding in file.remaining)

    def is_configured_baseline(self, baseline: str, path: str) -> bool:
        """Whether this is the baseline that a model's config names."""
        return os.path.realpath(baseline_path(self.config(path), path)) == os.path.realpath(baseline)

    def empty_selections(self, files: list[FileReport]) -> list[str]:
        """Warnings for each `select` that leaves a model with no rule. Ignoring every rule is taken as meant."""
        configs = dict.fromkeys(self.config(file.path) for file in files if not file.has_rules)
        if self.select is None:
            places = [f"{found.path}: `select`" for found in configs if found.selects_nothing]
        else:
            places = ["--select"] if configs and not self.select else []
        return [f"{place} is empty, so no rule is checked; remove it to get the default rules" for place in places]

    def idle_entries(self, files: list[FileReport]) -> Iterator[str]:
        """The `allow` entries, and the globs of the per-file keys, that have had no effect."""
        groups: dict[Config, list[FileReport]] = {}
        for file in files:
            groups.setdefault(self.config(file.path), []).append(file)
        for found, group in groups.items():
            used = {number for file in group for number in file.allowances_used}
            for number, entry in enumerate(found.allow):
                if number not in used and self._can_judge(entry, found, group):
                    fields = ", ".join(f"{key}: {glob}" for key, glob in entry._asdict().items() if glob)
                    yield f"{found.path}: `allow` entry {number + 1} ({fields}) matches nothing in the models checked"
            for key, glob in found.globs:
                if not any(found.matches(glob, file.path) for file in group) and self._has_searched(glob, found):
                    yield f"{found.path}: the `{key}` glob `{glob}` matches nothing in the models checked"

    def _can_judge(self, entry: Allowance, found: Config, files: list[FileReport]) -> bool:
        """Whether this run has looked where the entry points."""
        if self._sees_only_some(entry.path):
            return False
        if meant := [file for file in files if entry.path is None or found.matches(entry.path, file.path)]:
            checked = {rule for file in meant for rule in self.rules(file.path)}
            all_read = not any(file.error or file.skipped for file in meant)
            return all_read and any(fnmatchcase(rule, entry.rule) for rule in checked)
        return self._has_searched(entry.path or "", found)

    def _sees_only_some(self, glob: str | None) -> bool:
        """A hook, or `--changed`, checks only the models that have changed."""
        return (self.committing or self.arguments.changed) and (glob is None or any(sign in glob for sign in "*?["))

    def _has_searched(self, glob: str, found: Config) -> bool:
        """Whether a folder of this run holds all that the glob could match."""
        target = os.path.join(found.folder, glob.lstrip("/"))
        folders = () if self._sees_only_some(glob) else filter(os.path.isdir, self.paths)
        return any(not relative_to(folder, target).startswith("../") for folder in folders)
