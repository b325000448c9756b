"""Group the findings that have one cause, so that reports for people can show them once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.report.summary import advice_lines

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_MAX_OTHER_PLACES = 3  # named besides the first
_NAMES_AND_NUMBERS_PATTERN = r"`[^`]*`|\b\d[\d,.e+-]*"  # names and figures


class FindingGroup(NamedTuple):
    """Findings of one rule and one cause, which are shown as one."""

    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def headline(self) -> str:
        """The message for the whole group."""
        return self.first._details.cause if self.has_own_headline else self.first.message

    @property
    def has_own_headline(self) -> bool:
        """Whether the headline is a general message for several findings, and not just the first one's message."""
        return len(self.findings) > 1 and self.first._details.cause not in ("", self.first.message)

    @property
    def count_suffix(self) -> str:
        """A suffix such as " (3 places)" for the headline; empty for a single finding."""
        return f" ({len(self.findings):,} places)" if len(self.findings) > 1 else ""

    @property
    def findings_listed_after_first(self) -> list[Finding]:
        """The up to `_MAX_OTHER_PLACES` findings after the first, whose locations a report also lists."""
        return self.findings[1 : 1 + _MAX_OTHER_PLACES]

    @property
    def unlisted_count_note(self) -> str | None:
        """A note on how many further findings are not listed; None if all are."""
        rest = len(self.findings) - 1 - _MAX_OTHER_PLACES
        return f"{rest:,} more; `--output-format concise` lists them all" if rest > 0 else None

    def explanation_lines(self, shorten: Callable[[str], str]) -> list[tuple[str, str]]:
        """Return (label, text) pairs for the first finding: its message, unless that is the headline, and advice."""
        example = [("here", shorten(self.first.message))] if self.has_own_headline else []
        return example + advice_lines(self.first, shorten)

    def other_location_lines(self) -> list[tuple[str, str]]:
        """The pairs of label and text that say where the group's other findings are."""
        return [
            ("also", place)
            for place in (*map(_describe_finding_location, self.findings_listed_after_first), self.unlisted_count_note)
            if place
        ]


def _describe_finding_location(finding: Finding) -> str:
    if not finding._details.place and not finding._details.steps:  # it is about the model as a whole
        return finding.message
    is_own_output = finding._details.steps and finding._details.steps[-1].is_origin
    origin = f"from `{finding.origin}`" if finding.origin and not is_own_output else ""
    return ", ".join(filter(None, (finding._details.place, origin))) or finding.message


def group_findings(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group a model's findings by cause.

    Groups keep the order of the graph. Those that a rule has ranked by a `cost` come last, the worst first.
    """
    alike: dict[object, list[Finding]] = {}
    for finding in findings:
        alike.setdefault(_grouping_key(finding), []).append(finding)
    groups = (FindingGroup(sorted(members, key=lambda finding: -finding._details.cost)) for members in alike.values())
    return sorted(groups, key=_group_sort_key)


def _grouping_key(finding: Finding) -> object:
    """Return the key that findings must share to form one group: their rule, severity, fix status and cause.

    Severity and fix are part of it, since the report shows only the first finding's for the whole group.
    """
    details = finding._details
    cause = details.cause or re.sub(_NAMES_AND_NUMBERS_PATTERN, "", finding.message)
    return finding.rule, finding.severity, finding.fixed, finding.fix, details.dropped is None, cause


def _group_sort_key(group: FindingGroup) -> tuple[bool, bool, int]:
    cost = sum(finding._details.cost for finding in group.findings)
    return bool(cost), bool(cost) and group.first.severity != "error", -cost
