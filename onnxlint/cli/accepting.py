"""Write findings to the baseline, as `--accept` and `--write-baseline` do, and build an `--accept` command to offer."""

import os
import shlex
from argparse import Namespace

from onnxlint.cli import console
from onnxlint.cli.settings import Settings
from onnxlint.report.results import CheckStatus, FileReport
from onnxlint.report.text import count_with_noun
from onnxlint.repository.baseline import Baseline
from onnxlint.rules.registry import AGAINST_RULES

# The flags that decide what a run finds, and so have to be the same in the run that accepts it.
_BOOLEAN_FLAGS = ("measure", "runtime", "skip_pointers")
_VALUE_FLAGS = ("expect", "reference", "tolerance", "provider", "config", "baseline")
_LIST_FLAGS = ("select", "extend_select", "ignore", "exclude", "target", "inputs", "custom_ops")
_PATH_FLAGS = ("reference", "config", "baseline", "inputs", "custom_ops")
_MAX_LISTED_PATHS = 20


def write_baseline(baseline: Baseline, files: list[FileReport], settings: Settings) -> list[FileReport]:
    """Write all findings to the baseline, the file of accepted findings, and return the reports without them."""
    baseline.replace_entries_with_findings(files, settings.rules_for_model)
    count = baseline.write()
    if not settings.arguments.quiet:
        console.print_notice(f"wrote {count_with_noun(count, 'finding')} to {baseline.path}")
        if not any(settings.is_configured_baseline(baseline.path, file.path) for file in files):
            console.print_notice(f"to use it, pass --baseline, or put `baseline: {baseline.path}` in .onnxlint.yaml")
    for file in files:
        if any(finding.rule == "external-data" for finding in file.findings):
            console.print_warning(f"the baseline now hides that {file.path} lacks its data; fetch it, and write again")
    return [_without_findings_of_severities(file, ("warning", "error")) for file in files]


def accept_warnings(files: list[FileReport], settings: Settings) -> list[FileReport]:
    """Add each model's unfixed warnings to its baseline file, and return the reports without any warnings."""
    count, baselines = 0, [settings.baseline_for_accept(os.path.join(os.curdir, ""))]
    for file in files:
        warnings = [finding for finding in file.unfixed_findings if finding.severity == "warning"]
        baselines.append(baseline := settings.baseline_for_accept(file.path))
        baseline.accept_findings(file.path, warnings)
        count += len(warnings)
    edited = [baseline for baseline in dict.fromkeys(baselines) if baseline.is_edited]
    for baseline in edited:
        baseline.write()
    if not settings.arguments.quiet:
        paths = shlex.join(_path_as_user_would_type_it(os.path.relpath(baseline.path)) for baseline in edited)
        console.print_notice(
            f"accepted {count_with_noun(count, 'warning')}" + (f"; commit that too: git add {paths}" if paths else "")
        )
        if any(finding.severity == "error" for file in files for finding in file.unfixed_findings):
            console.print_notice("an error is not accepted, since the model will not load or run")
    return [_without_findings_of_severities(file, ("warning",)) for file in files]


def _without_findings_of_severities(file: FileReport, levels: tuple[str, ...]) -> FileReport:
    """Return a copy of a model's report in which findings of these severities are only counted as suppressed."""
    left = tuple(finding for finding in file.findings if finding.severity not in levels)
    reasons = {f"{finding.rule}: {finding.message}" for finding in file.findings if finding.severity in levels}
    checks = tuple(
        CheckStatus(check.name, "skipped", "its finding is now in the baseline")
        if check.status == "failed" and check.reason in reasons and not left
        else check
        for check in file.checks
    )
    return file._replace(findings=left, checks=checks, suppressed=file.suppressed + len(file.findings) - len(left))


def suggest_accept_command(files: list[FileReport], settings: Settings) -> str | None:
    """Return the shell command that would add this run's warnings to the baseline of accepted findings.

    None if there are no warnings, if the run fixes or converts, or if baselines are turned off. Also None unless the
    run compares models: it has `--against`, or a finding such as `reference-mismatch`.
    """
    arguments = settings.arguments
    warned = [file for file in files if any(finding.severity == "warning" for finding in file.unfixed_findings)]
    rules = {finding.rule for file in warned for finding in file.unfixed_findings}
    is_review = arguments.against or not rules.isdisjoint({"reference-mismatch", *AGAINST_RULES})
    can_accept = not (arguments.isolated and not arguments.baseline) and arguments.baseline != ""
    if not (warned and is_review and can_accept) or arguments.fix or arguments.diff or arguments.convert:
        return None
    named = {file.path for file in warned}
    paths = [file.path for file in warned if not (settings.should_check_variants and file.source in named)]
    words = _flags_for_accept_command(arguments) + (["--against", settings.against] if settings.against else [])
    if len(paths) > _MAX_LISTED_PATHS:
        words += ["--changed"] * arguments.changed
        paths = [] if settings.committing and arguments.changed else arguments.paths
    return f"{settings.options.program} {shlex.join([*words, '--accept', *map(_path_as_user_would_type_it, paths)])}"


def _flags_for_accept_command(arguments: Namespace) -> list[str]:
    """Return this run's flags that affect what is found, so that a suggested `--accept` run finds the same."""
    flags = [f"--{name.replace('_', '-')}" for name in (*_BOOLEAN_FLAGS, "isolated") if getattr(arguments, name)]
    for name in (*_VALUE_FLAGS, *_LIST_FLAGS):
        given = getattr(arguments, name)
        for value in () if given is None else given if name in _LIST_FLAGS else [given]:
            flags.append(
                f"--{name.replace('_', '-')}={_path_as_user_would_type_it(value) if name in _PATH_FLAGS else value}"
            )
    return flags


def _path_as_user_would_type_it(path: str) -> str:
    """Return a path as the user would type it: relative to their own folder, and with no leading dash.

    It is not quoted. A git hook runs at the repository's root, and `GIT_PREFIX` gives the user's folder.
    """
    if os.environ.get("GIT_PREFIX") and not os.path.isabs(path):
        path = os.path.relpath(path, os.environ["GIT_PREFIX"])
    return os.path.join(os.curdir, path) if path.startswith("-") else path
