"""The `onnxlint` command."""

import gc
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence

from onnxlint.cli import console
from onnxlint.cli.arguments import parse
from onnxlint.cli.batch import run_all
from onnxlint.cli.console import exit_on_termination
from onnxlint.cli.destinations import check_destinations, check_report_file, kept_from_fixing, with_refusal
from onnxlint.cli.progress import ProgressBar
from onnxlint.cli.settings import Settings
from onnxlint.cli.tasks import deleted_since, select
from onnxlint.engine.files import free_previous_models_graph
from onnxlint.model.errors import ModelError
from onnxlint.report import formats
from onnxlint.report.results import Report
from onnxlint.report.summary import statistics, summary
from onnxlint.report.terminal import labelled, overview_lines
from onnxlint.repository.baseline import Baseline
from onnxlint.repository.discovery import find_models
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.names import rule_names
from onnxlint.repository.paths import matches
from onnxlint.rules.registry import RULES


def main() -> int:
    """The entry point of the `onnxlint` command."""
    return as_process(lambda: run(sys.argv[1:]))


def as_process(command: Callable[[], int]) -> int:
    """Run a command that has the process to itself."""
    exit_on_termination()
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's import starts a spinning thread on each core
    try:
        return command()
    except KeyboardInterrupt:
        console.tell("interrupted")
        return 130
    finally:
        gc.freeze()  # or the exit takes a large graph apart, object by object


def run(argv: Sequence[str]) -> int:
    """Run the command with these arguments, and return its exit status."""
    arguments = parse(argv)
    try:
        if arguments.list_rules:
            rows = (f"{rule.name:21} {rule.severity:8} {rule.enabled:15} {rule.summary}\n" for rule in RULES.values())
            console.write("".join(rows))
        elif arguments.explain is not None:
            rules = [rule for rule in RULES.values() if rule.name in rule_names([arguments.explain])]
            console.write("\n".join(f"# {r.name} ({r.severity}, {r.enabled})\n\n{r.explanation}\n" for r in rules))
        elif arguments.show:
            return _show(arguments)
        else:
            report, status = lint_paths(arguments)
            print_report(arguments, report)
            return status
    except SettingsError as error:
        console.tell(f"error: {error}")
        return 2
    return 0


def lint_paths(arguments: Namespace, warn: Callable[[str], None] = console.warn) -> tuple[Report, int]:
    """Do all that the arguments ask for, and return the report with its exit status."""
    settings = Settings(arguments, warn)
    tasks, validated, ignored = select(settings)
    check_destinations(arguments, tasks + validated, settings)
    baseline = Baseline.read(arguments.write_baseline, may_be_missing=True) if arguments.write_baseline else None
    kept = kept_from_fixing(tasks) if arguments.fix else {}
    tasks = [(path, job._replace(mode="check") if path in kept else job) for path, job in tasks]
    files = run_all(tasks, arguments.jobs, ProgressBar(enabled=not arguments.quiet and not arguments.verbose))
    files = [with_refusal(file, kept.get(file.path), unsafe=arguments.unsafe_fixes) for file in files]
    for message in settings.empty_selections(files):
        warn(message)
    for message in () if arguments.quiet else settings.idle_entries(files):
        console.tell(message)
    wants_fixes = (arguments.fix or arguments.diff) and not arguments.quiet and not settings.committing
    if wants_fixes and any(job.baseline and file.suppressed for (_, job), file in zip(tasks, files, strict=True)):
        console.tell("findings in the baseline are not fixed; add --baseline= to fix them too")
    if baseline or arguments.accept:
        from onnxlint.cli.accepting import accept, write_baseline

        files = write_baseline(baseline, files, settings) if baseline else accept(files, settings)
    failed = any(map(settings.fails, files)) and not arguments.exit_zero
    changed = arguments.exit_non_zero_on_fix and any(file.changed for file in files)
    color = console.wants_color(arguments.color, to_file=bool(arguments.output_file))
    status = 2 if any(file.error for file in files) else int(failed or changed)
    diff_omits_unsafe = arguments.diff and not arguments.unsafe_fixes
    report = Report(files, color, arguments.quiet, settings.committing, ignored, diff_omits_unsafe)
    if arguments.against:
        report = report._replace(deleted=deleted_since(files, settings), is_of_change=arguments.changed)
    if any(file.remaining for file in files) and not arguments.accept:
        from onnxlint.cli.accepting import accept_command

        report = report._replace(accept_command=accept_command(files, settings))
    return report, status


def print_report(arguments: Namespace, report: Report) -> None:
    """Write the report to stdout or to its file. What a person would miss there goes to stderr."""
    for_people = arguments.output_format in formats.FOR_TERMINALS
    errors = [f"error: {file.path}: {file.error}" for file in report.files if file.error]
    overviews = [line for file in report.files if arguments.summary for line in overview_lines(file)]
    counts = statistics(report) if arguments.statistics else []
    closing = [] if report.quiet else summary(report)
    if arguments.diff:
        text, aside = "".join(file.diff for file in report.files), errors + overviews + counts + closing
    elif arguments.statistics and for_people:
        text, aside = "".join(f"{line}\n" for line in overviews + counts + closing), errors
    else:
        shows_errors = for_people or arguments.output_format == "github"  # both streams end in one log
        shows_overviews = for_people or arguments.output_format in formats.WITH_OVERVIEW
        text = formats.render(arguments.output_format, report)
        aside = ([] if shows_errors else errors) + ([] if shows_overviews else overviews) + counts
    if arguments.output_file:
        aside = errors + overviews + counts + closing
    console.write(text, arguments.output_file, as_utf8=not for_people)
    for line in aside:
        console.log(line)


def _show(arguments: Namespace) -> int:
    from onnxlint.analysis.typecheck.checker import typecheck
    from onnxlint.ir.build import build
    from onnxlint.model.model import open_model
    from onnxlint.model.sniff import PointerError
    from onnxlint.report.graph_text import graph_text
    from onnxlint.report.overview import overview
    from onnxlint.report.text import plain

    paths, lines, status = find_models(arguments.paths or [os.curdir], console.tell).models, [], 0
    check_report_file("--output-file", arguments.output_file, paths)
    paths = [path for path in paths if not any(matches(glob, path, os.curdir) for glob in arguments.exclude)]
    for path in paths:
        lines += [f"# {plain(path)}"] if len(paths) > 1 else []
        try:
            with open_model(path) as model:
                typing = typecheck(build(model))
                lines += labelled(overview(typing), "") + graph_text(typing, checksums=True)
        except ModelError as error:
            skipped = isinstance(error, PointerError) and arguments.skip_pointers
            console.log(f"{'skipped' if skipped else 'error'}: {path}: {error}")
            # git gives up on a whole diff or log if its text converter fails once.
            status = status if skipped or arguments.exit_zero else 2
        free_previous_models_graph()
    console.write("".join(f"{line}\n" for line in lines), arguments.output_file, as_utf8=True)
    return status
