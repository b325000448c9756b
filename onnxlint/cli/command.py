"""The `onnxlint` command."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from onnxlint.cli import console
from onnxlint.cli.arguments import parse_arguments
from onnxlint.cli.batch import process_all_models
from onnxlint.cli.console import install_termination_handlers
from onnxlint.cli.destinations import (
    models_protected_from_fix,
    refuse_overwriting_files_in_use,
    refuse_report_overwriting_model,
    with_fix_refused_error,
)
from onnxlint.cli.progress import ProgressBar
from onnxlint.cli.settings import Settings
from onnxlint.cli.tasks import deleted_model_names, select_models_to_check
from onnxlint.engine.files import free_last_model_memory
from onnxlint.model.errors import ModelError
from onnxlint.report import formats
from onnxlint.report.results import Report
from onnxlint.report.summary import statistics_lines, summary_lines
from onnxlint.report.terminal import align_labelled_lines, precision_overview_lines
from onnxlint.repository.baseline import Baseline
from onnxlint.repository.discovery import find_models
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.names import parse_rule_names
from onnxlint.repository.paths import matches_any_glob
from onnxlint.rules.registry import RULES


def main() -> int:
    """The entry point of the `onnxlint` command."""
    return run_as_main_process(lambda: run(sys.argv[1:]))


def run_as_main_process(command: Callable[[], int]) -> int:
    """Run a command as the whole process: with garbage collection off, and a clean exit on Ctrl-C or termination."""
    install_termination_handlers()
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's import starts a spinning thread on each core
    try:
        return command()
    except KeyboardInterrupt:
        console.print_notice("interrupted")
        return 130
    finally:
        gc.freeze()  # or the exit takes a large graph apart, object by object


def run(argv: Sequence[str]) -> int:
    """Run the command with these arguments, and return its exit status."""
    arguments = parse_arguments(argv)
    try:
        if arguments.list_rules:
            rows = (
                f"{rule.name:21} {rule.severity:8} {rule.enabled_when:15} {rule.summary}\n" for rule in RULES.values()
            )
            console.write_report("".join(rows))
        elif arguments.explain is not None:
            rules = [rule for rule in RULES.values() if rule.name in parse_rule_names([arguments.explain])]
            console.write_report(
                "\n".join(f"# {r.name} ({r.severity}, {r.enabled_when})\n\n{r.explanation}\n" for r in rules)
            )
        elif arguments.show:
            return _show_graph_text(arguments)
        else:
            report, status = lint_paths(arguments)
            print_report(arguments, report)
            return status
    except SettingsError as error:
        console.print_notice(f"error: {error}")
        return 2
    return 0


def lint_paths(arguments: Namespace, warn: Callable[[str], None] = console.print_warning) -> tuple[Report, int]:
    """Check, fix or convert the models that the arguments name, and return the report and the exit status."""
    settings = Settings(arguments, warn)
    tasks, validated, ignored = select_models_to_check(settings)
    refuse_overwriting_files_in_use(arguments, tasks + validated, settings)
    baseline = Baseline.read(arguments.write_baseline, may_be_missing=True) if arguments.write_baseline else None
    kept = models_protected_from_fix(tasks) if arguments.fix else {}
    tasks = [(path, job._replace(mode="check") if path in kept else job) for path, job in tasks]
    files = process_all_models(
        tasks, arguments.jobs, ProgressBar(enabled=not arguments.quiet and not arguments.verbose)
    )
    files = [with_fix_refused_error(file, kept.get(file.path), unsafe=arguments.unsafe_fixes) for file in files]
    for message in settings.empty_selection_warnings(files):
        warn(message)
    for message in () if arguments.quiet else settings.unused_config_warnings(files):
        console.print_notice(message)
    wants_fixes = (arguments.fix or arguments.diff) and not arguments.quiet and not settings.committing
    if wants_fixes and any(job.baseline and file.suppressed for (_, job), file in zip(tasks, files, strict=True)):
        console.print_notice("findings in the baseline are not fixed; add --baseline= to fix them too")
    if baseline or arguments.accept:
        from onnxlint.cli.accepting import accept_warnings, write_baseline

        files = write_baseline(baseline, files, settings) if baseline else accept_warnings(files, settings)
    failed = any(map(settings.causes_failing_exit, files)) and not arguments.exit_zero
    changed = arguments.exit_non_zero_on_fix and any(file.changed for file in files)
    color = console.wants_color(arguments.color, to_file=bool(arguments.output_file))
    status = 2 if any(file.error for file in files) else int(failed or changed)
    diff_omits_unsafe = arguments.diff and not arguments.unsafe_fixes
    report = Report(files, color, arguments.quiet, settings.committing, ignored, diff_omits_unsafe)
    if arguments.against:
        report = report._replace(deleted=deleted_model_names(files, settings), is_of_change=arguments.changed)
    if any(file.unfixed_findings for file in files) and not arguments.accept:
        from onnxlint.cli.accepting import suggest_accept_command

        report = report._replace(accept_command=suggest_accept_command(files, settings))
    return report, status


def print_report(arguments: Namespace, report: Report) -> None:
    """Write the report to stdout or to `--output-file`.

    File errors, `--summary` and `--statistics` go to stderr if the format does not show them. With `--output-file` or
    `--diff` they always do, along with the closing summary.
    """
    for_people = arguments.output_format in formats.TERMINAL_FORMATS
    errors = [f"error: {file.path}: {file.error}" for file in report.files if file.error]
    overviews = [line for file in report.files if arguments.summary for line in precision_overview_lines(file)]
    counts = statistics_lines(report) if arguments.statistics else []
    closing = [] if report.quiet else summary_lines(report)
    if arguments.diff:
        text, aside = "".join(file.diff for file in report.files), errors + overviews + counts + closing
    elif arguments.statistics and for_people:
        text, aside = "".join(f"{line}\n" for line in overviews + counts + closing), errors
    else:
        shows_errors = for_people or arguments.output_format == "github"  # both streams end in one log
        shows_overviews = for_people or arguments.output_format in formats.FORMATS_WITH_OVERVIEW
        text = formats.render(arguments.output_format, report)
        aside = ([] if shows_errors else errors) + ([] if shows_overviews else overviews) + counts
    if arguments.output_file:
        aside = errors + overviews + counts + closing
    console.write_report(text, arguments.output_file, as_utf8=not for_people)
    for line in aside:
        console.print_to_stderr(line)


def _show_graph_text(arguments: Namespace) -> int:
    from onnxlint.analysis.typecheck.checker import typecheck
    from onnxlint.ir.build import build_program
    from onnxlint.model.model import open_model
    from onnxlint.model.sniff import UnfetchedFileError
    from onnxlint.report.graph_text import graph_text_lines
    from onnxlint.report.overview import precision_overview
    from onnxlint.report.text import sanitize_text

    paths, lines, status = find_models(arguments.paths or [os.curdir], console.print_notice).models, [], 0
    refuse_report_overwriting_model("--output-file", arguments.output_file, paths)
    paths = [path for path in paths if not any(matches_any_glob(glob, path, os.curdir) for glob in arguments.exclude)]
    for path in paths:
        lines += [f"# {sanitize_text(path)}"] if len(paths) > 1 else []
        try:
            with open_model(path) as model:
                typing = typecheck(build_program(model))
                lines += align_labelled_lines(precision_overview(typing), "") + graph_text_lines(typing, checksums=True)
        except ModelError as error:
            skipped = isinstance(error, UnfetchedFileError) and arguments.skip_pointers
            console.print_to_stderr(f"{'skipped' if skipped else 'error'}: {path}: {error}")
            # git gives up on a whole diff or log if its text converter fails once.
            status = status if skipped or arguments.exit_zero else 2
        free_last_model_memory()
    console.write_report("".join(f"{line}\n" for line in lines), arguments.output_file, as_utf8=True)
    return status
