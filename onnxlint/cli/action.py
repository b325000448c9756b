"""The GitHub Action's step: one run gives the annotations, the job summary, the outputs and the SARIF file."""

import contextlib
import io
import json
import os
import shlex
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from onnxlint.cli import console
from onnxlint.cli.arguments import expand_glob, parse_arguments
from onnxlint.cli.command import lint_paths, print_report, run_as_main_process
from onnxlint.cli.events import base_commit_of_github_event
from onnxlint.report import formats
from onnxlint.report.formats.github import format_annotation
from onnxlint.report.formats.markdown import escape_with_code_spans
from onnxlint.report.results import Report
from onnxlint.repository.errors import SettingsError

_MAX_SUMMARY_BYTES = 1_000_000  # GitHub drops a summary of over 1 MiB whole
_TRUNCATION_NOTICE = "\n\nThe summary is cut here to fit GitHub's limit. The step's log has every finding.\n"


def run() -> int:
    try:
        arguments = _arguments_from_action_inputs()
        # The job summary shows each model's precision, whether or not the log does.
        sarif = os.environ.get("ONNXLINT_SARIF_FILE")
        report, status = lint_paths(
            Namespace(**vars(arguments) | {"summary": True, "sarif_file": sarif, "may_fetch": True}),
            _print_warning_annotation,
        )
        markdown = formats.render("markdown", report)
        if not arguments.summary and arguments.output_format not in formats.FORMATS_WITH_OVERVIEW:
            report = report._replace(files=[file._replace(overview=()) for file in report.files])
        if arguments.output_format != "github" or arguments.output_file or arguments.diff:
            console.write_report(formats.render("github", report), as_utf8=True)
        print_report(arguments, report)
        if not report.files and not report.is_of_change:
            _print_warning_annotation("No model was checked. Is the repository checked out, and is `paths` right?")
        if sarif:
            console.write_report(formats.render("sarif", report), sarif)
    except SettingsError as error:
        console.write_report(f"{format_annotation('error', str(error))}\n", as_utf8=True)
        report, status, markdown = Report([]), 2, f"## onnxlint\n\n**error:** {escape_with_code_spans(str(error))}\n"
    _append_to_file_named_by_env("GITHUB_STEP_SUMMARY", _truncate_job_summary(markdown))
    _append_to_file_named_by_env(
        "GITHUB_OUTPUT", "".join(f"{name}={count}\n" for name, count in _github_step_outputs(report, status).items())
    )
    return status


@contextlib.contextmanager
def _git_trusts_any_checkout() -> Iterator[None]:
    """Let git read a checkout that another user owns, as happens in a container job.

    It uses a temporary global config, since git reads `safe.directory` only from a global file. On exit the file is
    removed, but `GIT_CONFIG_GLOBAL` is not restored.
    """
    user_folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    own = os.environ.get("GIT_CONFIG_GLOBAL")
    included = [os.path.abspath(own)] if own else [os.path.join(user_folder, "git", "config"), "~/.gitconfig"]
    lines = ["[include]", *(f"path = {json.dumps(os.path.expanduser(each), ensure_ascii=False)}" for each in included)]
    with tempfile.TemporaryDirectory(prefix="onnxlint-") as folder:
        os.environ["GIT_CONFIG_GLOBAL"] = os.path.join(folder, "gitconfig")
        with open(os.environ["GIT_CONFIG_GLOBAL"], "w", encoding="utf-8") as file:
            file.write("\n".join([*lines, "[safe]", "directory = *", ""]))
        yield


def _print_warning_annotation(message: str) -> None:
    console.write_report(f"{format_annotation('warning', message)}\n", as_utf8=True)


def _arguments_from_action_inputs() -> Namespace:
    extra = _split_shell_words(os.environ.get("ONNXLINT_ARGS", ""), "args")
    paths = _parse_paths_input(os.environ.get("ONNXLINT_PATHS", ""))
    if against := os.environ.get("ONNXLINT_AGAINST", "").strip():  # an event that has no base leaves it empty
        if base := base_commit_of_github_event(os.curdir) if against == "auto" else against:
            extra.insert(0, f"--against={base}")
        elif "--changed" in extra:  # with nothing to compare with, all models are checked
            extra.remove("--changed")
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            is_default = paths == [os.curdir] and "--changed" in extra  # which would name every model
            return parse_arguments(["--output-format", "github", *extra, "--", *([] if is_default else paths)])
    except SystemExit as stop:
        if not stop.code:  # --help or --version
            raise
        raise SettingsError(f"the input `args`: {complaint.getvalue().partition('error: ')[2].strip()}") from None


def _split_shell_words(text: str, input_name: str) -> list[str]:
    """Split as a shell would, but keep backslashes, which are in Windows paths."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise SettingsError(f"the input `{input_name}` has a quote that is not closed") from None


def _parse_paths_input(listed: str) -> list[str]:
    """Parse the action's `paths` input, which has one path to a line, or several with spaces between them."""
    paths = []
    for line in map(str.strip, listed.splitlines()):
        paths += expand_glob(line) or _split_shell_words(line, "paths")
    return paths


def _github_step_outputs(report: Report, status: int) -> dict[str, int]:
    levels = [finding.severity for _, finding in report.unfixed_findings()]
    return {
        "findings": len(levels),
        "errors": levels.count("error"),
        "warnings": levels.count("warning"),
        "fixed": sum(finding.fixed for file in report.files for finding in file.findings),
        "unreadable": sum(bool(file.error) for file in report.files),
        "exit-code": status,
    }


def _truncate_job_summary(markdown: str) -> str:
    if len(data := markdown.encode()) <= _MAX_SUMMARY_BYTES:
        return markdown
    kept = data[:_MAX_SUMMARY_BYTES].decode(errors="ignore").rpartition("\n")[0]
    return (kept.rpartition("\n### ")[0] or kept) + _TRUNCATION_NOTICE


def _append_to_file_named_by_env(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8", newline="\n") as file:
            file.write(text)


if __name__ == "__main__":
    with _git_trusts_any_checkout():
        sys.exit(run_as_main_process(run))
