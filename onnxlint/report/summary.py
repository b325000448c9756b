"""The sentences that close a report, and those that several formats share."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report, SkipReason
from onnxlint.report.text import count_with_noun, join_first_few, sanitize_text

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_NUMERIC_CHECK_NAMES = frozenset({"outputs", "region-outputs", "measured"})  # the checks that look at numbers


def format_location(file: FileReport, finding: Finding) -> str:
    """The path of a model, and the place of a finding in it."""
    return ", ".join(filter(None, (file.path, finding._details.place)))


def advice_lines(finding: Finding, shorten: Callable[[str], str] = str) -> list[tuple[str, str]]:
    """Return the (label, text) pairs shown under a finding: its notes, and its fix or why it has none.

    The names in notes are not shortened, since people copy from them.
    """
    lines = [("note", note) for note in finding._details.notes]
    if finding._details.no_fix:
        lines.append(("no fix", shorten(finding._details.no_fix)))
    if finding.fix and finding.fix_summary:
        lines.append((f"fix ({finding.fix})", shorten(finding.fix_summary)))
    if finding.unsafe_reason:
        lines.append(("unsafe because", shorten(finding.unsafe_reason)))
    if finding._details.dropped:
        lines.append(("fix dropped", finding._details.dropped))
    return lines


def finding_as_one_line(file: FileReport, finding: Finding) -> str:
    """A finding's location, message and advice in one string, for formats that show little but a message."""
    return "; ".join(
        [f"{format_location(file, finding)}: {finding.message}", *(f"{a}: {b}" for a, b in advice_lines(finding))]
    )


def verification_lines(file: FileReport) -> list[str]:
    """Return lines that list the checks which a repaired model passed, and those that could not be run."""
    if not file.verified:
        return []
    difference = "" if file.max_difference is None else f"; largest output difference {file.max_difference:.3g}"
    return [
        f"verified: {', '.join(file.verified)}{difference}",
        *(f"not verified: {why}" for why in file.not_verified),
    ]


def summary_lines(report: Report, escape: Callable[[str], str] = str) -> list[str]:
    """Return the sentences that end a report: how many findings were found or fixed, and what was skipped.

    `escape` is for the parts that are not onnxlint's own words: the names of a revision and of deleted models.
    """
    files, left = report.files, [finding for _, finding in report.unfixed_findings()]
    failed, skipped = sum(bool(file.error) for file in files), sum(bool(file.skipped) for file in files)
    checked = sum(map(_was_checked, files))
    fixed = sum(finding.fixed for file in files for finding in file.findings)
    levels: Counter[str] = Counter(finding.severity for finding in left)
    counts = " and ".join(count_with_noun(levels[level], level) for level in ("error", "warning") if levels[level])
    skips = Counter(skip for file in files for skip in {check.skip for check in file.checks})
    suppressed = sum(file.suppressed for file in files)
    if converted := [file for file in files if file.conversion and not file.conversion.is_plain]:
        left_over = f"; {counts} left" if counts else ""
        succeeded = sum(not f.conversion.failure for f in converted if f.conversion)
        lines = [f"Converted {count_with_noun(succeeded, 'model')}{left_over}."]
    elif fixed:
        changed = count_with_noun(sum(file.changed for file in files), "model")
        lines = [f"Fixed {count_with_noun(fixed, 'finding')} in {changed}; {counts or 'none'} left."]
    elif improved := sum(file.changed and bool(file.unfixed_findings) for file in files):
        lines = [f"Improved {count_with_noun(improved, 'model')}; {counts} left."]
    elif not files and report.is_of_change:
        lines = ["The change leaves no model to check."]
    elif not files:
        lines = ["No model was checked." if report.ignored.models else "No ONNX models found."]
    elif checked:
        nothing = "no new faults" if suppressed else "nothing to report" if skips[SkipReason.WAIVED] else "no faults"
        lines = [f"Found {counts or nothing} in {count_with_noun(checked, 'model')}."]
    else:
        lines = []
    lines += map(escape, _model_count_by_change_status_lines(files))
    if report.deleted:
        lines.append(
            escape(
                sanitize_text(
                    f"{count_with_noun(len(report.deleted), 'model')} deleted: {join_first_few(report.deleted)}."
                )
            )
        )
    lines += _fix_suggestion_lines(report, after_fix=bool(fixed))
    hidden = sum(finding.fix == "unsafe" for finding in left) if report.diff_omits_unsafe else 0
    at_least = "" if report.ignored.is_exact else "At least "
    tallies = (
        (hidden, "finding", "The diff leaves out the unsafe fix for {}; `--unsafe-fixes` shows it."),
        (sum(map(_was_fixed_without_output_check, files)), "repaired model", "No outputs were compared for {}."),
        (sum(bool(f._details.dropped) for f in left), "finding", "Verification rejected the fix for {}."),
        (
            sum(map(_could_not_compare_with_old_outputs, files)),
            "changed model",
            "The outputs of {} were not compared with the last version.",
        ),
        (suppressed, "finding", "{} allowed or in the baseline."),
        (sum(file.unchecked_nodes for file in files), "node", "{} not checked: unknown op or type."),
        (skipped + sum(file.skipped_data_files for file in files), "pointer file", "{} skipped."),
        (sum(not file.has_rules for file in files), "model", "{} not checked: no rule is selected."),
        (report.ignored.models, "model", f"{at_least}{{}} skipped: ignored by git, and not named."),
        (failed - skips[SkipReason.MISFIT], "file", "{} could not be read or written."),
        *((skips[skip], "model", skip.value) for skip in SkipReason),
    )
    return lines + [line.format(count_with_noun(count, noun)) for count, noun, line in tallies if count]


def _model_count_by_change_status_lines(files: list[FileReport]) -> list[str]:
    """The line that counts the models by their status under `--against`, as in "Since HEAD: 1 changed, 2 unchanged"."""
    compared = [file.changes for file in files if file.changes]
    counts = Counter(changes.status.replace("-", " ") for changes in compared)
    parts = [f"{counts[word]:,} {word}" for word in ("changed", "new", "unchanged", "not compared") if counts[word]]
    return [sanitize_text(f"Since {compared[0].compared_version_label}: {', '.join(parts)}.")] if compared else []


def _could_not_compare_with_old_outputs(file: FileReport) -> bool:
    return bool(file.changes and file.changes.drift and file.changes.drift.reason)


def _was_fixed_without_output_check(file: FileReport) -> bool:
    return file.changed and _NUMERIC_CHECK_NAMES.isdisjoint(file.verified)


def _was_checked(file: FileReport) -> bool:
    return bool(file.findings) or (file.has_rules and not file.error and not file.skipped)


def _fix_suggestion_lines(report: Report, *, after_fix: bool) -> list[str]:
    fixable = [
        (file, finding) for file, finding in report.unfixed_findings() if finding.fix and not finding._details.dropped
    ]
    fixes = Counter(finding.fix for _, finding in fixable)
    if any(file.conversion for file, _ in fixable):
        return []  # its own line says what writes one
    if any(file.measured and finding.fix == "safe" for file, finding in fixable):
        fixer = "`--measure --fix`"  # the fixing hook does not measure
    else:
        fixer = "`--fix`, or the hook `onnxlint-fix`," if report.committing else "`--fix`"
    offers = [f"{fixer} repairs {fixes['safe']:,}"] if fixes["safe"] else []
    if fixes["unsafe"]:
        needs_run = any(file.measured and finding.fix == "unsafe" for file, finding in fixable)
        flags = f"{'--measure ' * needs_run}--fix --unsafe-fixes"
        offers.append(f"`{flags}` repairs {fixes['unsafe']:,}{' more' if offers or after_fix else ''}")
    return [f"{'; '.join(offers)}."] if offers else []


def how_to_accept_warnings(report: Report, *, follows_findings: bool = True) -> list[str]:
    """A sentence and the command that accepts the warnings; empty if there is no such command.

    The command stays on one line, however long it is.
    """
    if report.accept_command is None:
        return []
    lead = "If that is meant, accept it" if follows_findings else "If the warnings are meant, accept them"
    return [f"{lead}, and commit the baseline too:", sanitize_text(report.accept_command, sys.maxsize)]


def statistics_lines(report: Report) -> list[str]:
    """The lines of `--statistics`: how many findings each rule has, and how many can be fixed."""
    findings = [finding for _, finding in report.unfixed_findings()]
    fixable = Counter(finding.rule for finding in findings if finding.fix)
    counts = sorted(Counter(finding.rule for finding in findings).items(), key=lambda item: (-item[1], item[0]))
    return [f"{count:6}  {rule:20} {fixable[rule]} fixable" for rule, count in counts]
