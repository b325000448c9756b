"""Find each model's config, turn the flags into its job, and warn of settings that have no effect."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from onnxlint.engine.jobs import JobFactory
from onnxlint.engine.options import Options
from onnxlint.engine.run import Job
from onnxlint.report.formats import FORMATS_WITH_OVERVIEW
from onnxlint.report.results import FileReport
from onnxlint.repository.baseline import Baseline, baseline_path
from onnxlint.repository.config import AllowEntry, Config, ConfigFinder, read_explicit_config
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import matches_any_glob, relative_to

if TYPE_CHECKING:
    from onnxlint.repository.change import CommitRange
    from onnxlint.repository.revision import Revision


def _options_from_arguments(arguments: Namespace, against: str | None) -> Options:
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
        committing=_is_run_by_pre_commit(),
        program=_onnxlint_shell_command(),
        may_fetch=arguments.may_fetch,
        wants_overview=arguments.summary or arguments.output_format in FORMATS_WITH_OVERVIEW,
        verbose=arguments.verbose,
    )


def _is_run_by_pre_commit() -> bool:
    return bool(os.environ.get("PRE_COMMIT"))


def _onnxlint_shell_command() -> str:
    """Return what the user has to type to start this onnxlint, for use in suggested commands.

    In a pre-commit hook that is the full path, since onnxlint may be installed only in the hook's environment.
    """
    folder, name = os.path.split(os.path.abspath(sys.argv[0]))
    if name == "__main__.py" and os.path.basename(folder) == "onnxlint":
        return f"{shlex.quote(sys.executable)} -m onnxlint"
    is_off_path = name.removesuffix(".exe") == "onnxlint" and (
        _is_run_by_pre_commit() or folder not in os.get_exec_path()
    )
    return shlex.quote(os.path.join(folder, name)) if is_off_path else "onnxlint"


def _hook_commit_range_if_against_head(arguments: Namespace) -> "CommitRange | None":
    """Return the range of commits that pre-commit asks to check, if `--against` is HEAD; otherwise None.

    `--against HEAD` then means the commit before that range.
    """
    if not (_is_run_by_pre_commit() and arguments.against == "HEAD"):
        return None
    from onnxlint.repository.change import hook_commit_range

    return hook_commit_range(os.curdir)


class Settings:
    """The flags and the config files of one run of the command."""

    def __init__(self, arguments: Namespace, warn: Callable[[str], None]) -> None:
        self.commits = _hook_commit_range_if_against_head(arguments)
        self.against: str | None = self.commits.start if self.commits else arguments.against
        self.arguments, self.options = arguments, _options_from_arguments(arguments, self.against)
        self.jobs = JobFactory(self.options, lambda option: f"--{option}")
        self.select, self.committing = self.jobs.select, self.options.committing
        # Whether the change is what the index holds.
        self.is_staged = self.committing and self.against == "HEAD" and not self.commits
        self.paths: list[str] = arguments.paths or ([] if arguments.changed else [os.curdir])
        fixed = (
            read_explicit_config(arguments.config, warn)
            if arguments.config
            else Config()
            if arguments.isolated
            else None
        )
        self.configs = ConfigFinder(warn, fixed)
        if arguments.changed and self.jobs.is_against_file:
            raise SettingsError(f"--changed needs a revision, and --against names the file {arguments.against}")

    @property
    def should_check_variants(self) -> bool:
        """Whether to also check the models derived from each named model, such as its fp16 and int8 copies.

        True when measuring, unless a flag such as `--reference` or `--fix-to` pairs the model with another file.
        """
        arguments = self.arguments
        has_partner = arguments.reference or arguments.fix_to or arguments.convert or self.jobs.is_against_file
        return self.options.needs_measuring and not has_partner

    def _path_for_config_lookup(self, path: str) -> str:
        """Return the path by which a model's config is looked up: its own, or where its conversion is written."""
        return str(self.arguments.fix_to) if self.arguments.convert and self.arguments.fix_to else path

    def config_for_model(self, path: str) -> Config:
        """Return a model's config: that of `--config`, or else the nearest one in or above the model's folder."""
        return self.configs.config_for_model(self._path_for_config_lookup(path))

    def is_excluded(self, path: str) -> bool:
        by_flag = any(matches_any_glob(glob, path, os.curdir) for glob in self.arguments.exclude)
        return by_flag or self.configs.config_for_model(path).excludes(path)

    def rules_for_model(self, path: str) -> frozenset[str]:
        """Return the names of the rules that the flags and the model's config turn on for it."""
        return self.jobs.selected_rules(self.config_for_model(path), self._path_for_config_lookup(path))

    def job_for_model(self, path: str) -> Job:
        """Combine the flags and a model's config into a `Job`: all settings for checking or fixing that model."""
        return self.jobs.make_job(self.config_for_model(path), self._path_for_config_lookup(path), path)

    def baseline_for_accept(self, path: str) -> Baseline:
        """The baseline that `--accept` adds a model's findings to."""
        baseline = self.jobs.load_baseline(self.config_for_model(path), path)
        assert baseline  # the flags that would leave none are refused
        return baseline

    def against_revision_for_model(self, path: str) -> "Revision | None":
        """Resolve `--against` to a commit in the model's repository; None if it is not given, or names a file."""
        against = self.jobs.locate_previous_version(path)
        return None if against is None or isinstance(against.source, str | bytes) else against.source

    def causes_failing_exit(self, file: FileReport) -> bool:
        """Whether a file has an unfixed finding at the `fail-on` level or above, so that the run should fail.

        For `--convert` with `--fix-to`, it is instead whether no converted model was written.
        """
        if file.conversion and self.arguments.fix_to:  # only a model that is within the tolerance is written
            return not file.written_to
        level = self.arguments.fail_on or self.config_for_model(file.path).fail_on
        return any(level == "warning" or finding.severity == "error" for finding in file.unfixed_findings)

    def is_configured_baseline(self, baseline: str, path: str) -> bool:
        """Whether `baseline` is the file that the model at `path` uses without `--baseline`, by config or default."""
        return os.path.realpath(baseline_path(self.config_for_model(path), path)) == os.path.realpath(baseline)

    def empty_selection_warnings(self, files: list[FileReport]) -> list[str]:
        """Return a warning for each empty `--select` or config `select` that leaves a model with no rule to check.

        Turning all rules off with `ignore` is taken as deliberate, and gets no warning.
        """
        configs = dict.fromkeys(self.config_for_model(file.path) for file in files if not file.has_rules)
        if self.select is None:
            places = [f"{found.path}: `select`" for found in configs if found.selects_no_rules]
        else:
            places = ["--select"] if configs and not self.select else []
        return [f"{place} is empty, so no rule is checked; remove it to get the default rules" for place in places]

    def unused_config_warnings(self, files: list[FileReport]) -> Iterator[str]:
        """Yield a warning for each `allow` entry, and each glob of a per-file setting, that matched nothing.

        There is none if this run may have missed the models or rules that the entry or glob is for.
        """
        groups: dict[Config, list[FileReport]] = {}
        for file in files:
            groups.setdefault(self.config_for_model(file.path), []).append(file)
        for found, group in groups.items():
            used = {number for file in group for number in file.allowances_used}
            for number, entry in enumerate(found.allow):
                if number not in used and self._run_covers_allow_entry(entry, found, group):
                    fields = ", ".join(f"{key}: {glob}" for key, glob in entry._asdict().items() if glob)
                    yield f"{found.path}: `allow` entry {number + 1} ({fields}) matches nothing in the models checked"
            for key, glob in found.per_file_globs:
                has_match = any(found.glob_matches(glob, file.path) for file in group)
                if not has_match and self._searched_folders_cover_glob(glob, found):
                    yield f"{found.path}: the `{key}` glob `{glob}` matches nothing in the models checked"

    def _run_covers_allow_entry(self, entry: AllowEntry, found: Config, files: list[FileReport]) -> bool:
        """Whether this run has checked the files and rules that an `allow` entry is for, and so can call it unused."""
        if self._may_miss_glob_matches(entry.path):
            return False
        if meant := [file for file in files if entry.path is None or found.glob_matches(entry.path, file.path)]:
            checked = {rule for file in meant for rule in self.rules_for_model(file.path)}
            all_read = not any(file.error or file.skipped for file in meant)
            return all_read and any(fnmatchcase(rule, entry.rule) for rule in checked)
        return self._searched_folders_cover_glob(entry.path or "", found)

    def _may_miss_glob_matches(self, glob: str | None) -> bool:
        """Whether this run may have missed models that the glob matches, as a hook or `--changed` checks only changed
        ones.
        """
        return (self.committing or self.arguments.changed) and (glob is None or any(sign in glob for sign in "*?["))

    def _searched_folders_cover_glob(self, glob: str, found: Config) -> bool:
        """Whether the glob, read from its config's folder, lies within a folder that this run has fully searched."""
        target = os.path.join(found.folder, glob.lstrip("/"))
        folders = () if self._may_miss_glob_matches(glob) else filter(os.path.isdir, self.paths)
        return any(not relative_to(folder, target).startswith("../") for folder in folders)
