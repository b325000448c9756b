"""The sentences that close a report, and those that several formats share."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from onnxlint.report.results import FileReport, Report, Skip
from onnxlint.report.text import plain, plural, some

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_COMPARISONS = frozenset({"outputs", "region-outputs", "measured"})  # the checks that look at numbers


def location(file: FileReport, finding: Finding) -> str:
    """The path of a model, and the place of a finding in it."""
    return ", ".join(filter(None, (file.path, finding._details.place)))


def advice(finding: Finding, shorten: Callable[[str], str] = str) -> list[tuple[str, str]]:
    """The labelled lines under a finding. Notes keep their names whole, since people copy from them."""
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


def sentence(file: FileReport, finding: Finding) -> str:
    """A whole finding in one run of text, for formats that show little but the message."""
    return "; ".join([f"{location(file, finding)}: {finding.message}", *(f"{a}: {b}" for a, b in advice(finding))])


def verification(file: FileReport) -> list[str]:
    """The lines that say which checks a repair has passed, and which could not be made."""
    if not file.verified:
        return []
    difference = "" if file.max_difference is None else f"; largest output difference {file.max_difference:.3g}"
    return [
        f"verified: {', '.join(file.verified)}{difference}",
        *(f"not verified: {why}" for why in file.not_verified),
    ]


def summary(report: Report, escape: Callable[[str], str] = str) -> list[str]:
    """The closing lines of a report.

    `escape` is for the parts that are not onnxlint's own words: the names of a revision and of deleted models.
    """
    files, left = report.files, [finding for _, finding in report.remaining()]
    failed, skipped = sum(bool(file.error) for file in files), sum(bool(file.skipped) for file in files)
    checked = sum(map(_was_checked, files))
    fixed = sum(finding.fixed for file in files for finding in file.findings)
    levels: Counter[str] = Counter(finding.severity for finding in left)
    counts = " and ".join(plural(levels[level], level) for level in ("error", "warning") if levels[level])
    skips = Counter(skip for file in files for skip in {check.skip for check in file.checks})
    suppressed = sum(file.suppressed for file in files)
    if converted := [file for file in files if file.conversion and not file.conversion.is_plain]:
        left_over = f"; {counts} left" if counts else ""
        lines = [
            f"Converted {plural(sum(not f.conversion.failure for f in converted if f.conversion), 'model')}{left_over}."
        ]
    elif fixed:
        changed = plural(sum(file.changed for file in files), "model")
        lines = [f"Fixed {plural(fixed, 'finding')} in {changed}; {counts or 'none'} left."]
    elif improved := sum(file.changed and bool(file.remaining) for file in files):
        lines = [f"Improved {plural(improved, 'model')}; {counts} left."]
    elif not files and report.is_of_change:
        lines = ["The change leaves no model to check."]
    elif not files:
        lines = ["No model was checked." if report.ignored.models else "No ONNX models found."]
    elif checked:
        nothing = "no new faults" if suppressed else "nothing to report" if skips[Skip.WAIVED] else "no faults"
        lines = [f"Found {counts or nothing} in {plural(checked, 'model')}."]
    else:
        lines = []
    lines += map(escape, _comparison(files))
    if report.deleted:
        lines.append(escape(plain(f"{plural(len(report.deleted), 'model')} deleted: {some(report.deleted)}.")))
    lines += _offers(report, after_fix=bool(fixed))
    hidden = sum(finding.fix == "unsafe" for finding in left) if report.diff_omits_unsafe else 0
    at_least = "" if report.ignored.is_exact else "At least "
    tallies = (
        (hidden, "finding", "The diff leaves out the unsafe fix for {}; `--unsafe-fixes` shows it."),
        (sum(map(_was_not_compared, files)), "repaired model", "No outputs were compared for {}."),
        (sum(bool(f._details.dropped) for f in left), "finding", "Verification rejected the fix for {}."),
        (sum(map(_lacks_drift, files)), "changed model", "The outputs of {} were not compared with the last version."),
        (suppressed, "finding", "{} allowed or in the baseline."),
        (sum(file.unchecked_nodes for file in files), "node", "{} not checked: unknown op or type."),
        (skipped + sum(file.skipped_data_files for file in files), "pointer file", "{} skipped."),
        (sum(not file.has_rules for file in files), "model", "{} not checked: no rule is selected."),
        (report.ignored.models, "model", f"{at_least}{{}} skipped: ignored by git, and not named."),
        (failed - skips[Skip.MISFIT], "file", "{} could not be read or written."),
        *((skips[skip], "model", skip.value) for skip in Skip),
    )
    return lines + [line.format(plural(count, noun)) for count, noun, line in tallies if count]


def _comparison(files: list[FileReport]) -> list[str]:
    """What `--against` has found, as in "Since HEAD: 1 changed, 2 unchanged"."""
    compared = [file.changes for file in files if file.changes]
    counts = Counter(changes.status.replace("-", " ") for changes in compared)
    parts = [f"{counts[word]:,} {word}" for word in ("changed", "new", "unchanged", "not compared") if counts[word]]
    return [plain(f"Since {compared[0].label}: {', '.join(parts)}.")] if compared else []


def _lacks_drift(file: FileReport) -> bool:
    return bool(file.changes and file.changes.drift and file.changes.drift.reason)


def _was_not_compared(file: FileReport) -> bool:
    return file.changed and _COMPARISONS.isdisjoint(file.verified)


def _was_checked(file: FileReport) -> bool:
    return bool(file.findings) or (file.has_rules and not file.error and not file.skipped)


def _offers(report: Report, *, after_fix: bool) -> list[str]:
    fixable = [(file, finding) for file, finding in report.remaining() if finding.fix and not finding._details.dropped]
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


def how_to_accept(report: Report, *, follows_findings: bool = True) -> list[str]:
    """A sentence and the command, which stays on one line however long it is; or nothing."""
    if report.accept_command is None:
        return []
    lead = "If that is meant, accept it" if follows_findings else "If the warnings are meant, accept them"
    return [f"{lead}, and commit the baseline too:", plain(report.accept_command, sys.maxsize)]


def statistics(report: Report) -> list[str]:
    """The lines of `--statistics`: how many findings each rule has, and how many can be fixed."""
    findings = [finding for _, finding in report.remaining()]
    fixable = Counter(finding.rule for finding in findings if finding.fix)
    counts = sorted(Counter(finding.rule for finding in findings).items(), key=lambda item: (-item[1], item[0]))
    return [f"{count:6}  {rule:20} {fixable[rule]} fixable" for rule, count in counts]
