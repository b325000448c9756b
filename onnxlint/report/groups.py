"""Gather the findings of one cause, which reports for people show once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.report.summary import advice

if TYPE_CHECKING:
    from onnxlint.report.finding import Finding

_MOST_PLACES = 3  # named besides the first
_PARTICULARS = r"`[^`]*`|\b\d[\d,.e+-]*"  # names and figures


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
        """Whether the group has a message of its own, of which the first finding's is an example."""
        return len(self.findings) > 1 and self.first._details.cause not in ("", self.first.message)

    @property
    def tally(self) -> str:
        """Words for how many findings the group holds."""
        return f" ({len(self.findings):,} places)" if len(self.findings) > 1 else ""

    @property
    def others(self) -> list[Finding]:
        """The few findings that are listed after the first."""
        return self.findings[1 : 1 + _MOST_PLACES]

    @property
    def unlisted(self) -> str | None:
        """How many findings are only counted."""
        rest = len(self.findings) - 1 - _MOST_PLACES
        return f"{rest:,} more; `--output-format concise` lists them all" if rest > 0 else None

    def explanation(self, shorten: Callable[[str], str]) -> list[tuple[str, str]]:
        """The labelled lines under the first finding's chain."""
        example = [("here", shorten(self.first.message))] if self.has_own_headline else []
        return example + advice(self.first, shorten)

    def other_places(self) -> list[tuple[str, str]]:
        """Words for where the other findings are."""
        return [("also", place) for place in (*map(_place, self.others), self.unlisted) if place]


def _place(finding: Finding) -> str:
    if not finding._details.place and not finding._details.steps:  # it is about the model as a whole
        return finding.message
    is_own_output = finding._details.steps and finding._details.steps[-1].is_origin
    origin = f"from `{finding.origin}`" if finding.origin and not is_own_output else ""
    return ", ".join(filter(None, (finding._details.place, origin))) or finding.message


def grouped(findings: Iterable[Finding]) -> list[FindingGroup]:
    """Group a model's findings by cause: in the order of the graph, and then those with a cost, the worst first."""
    alike: dict[object, list[Finding]] = {}
    for finding in findings:
        alike.setdefault(_likeness(finding), []).append(finding)
    groups = (FindingGroup(sorted(members, key=lambda finding: -finding._details.cost)) for members in alike.values())
    return sorted(groups, key=_precedence)


def _likeness(finding: Finding) -> object:
    """What findings must share to be one group, since the first one's level and fix are told for all."""
    details = finding._details
    cause = details.cause or re.sub(_PARTICULARS, "", finding.message)
    return finding.rule, finding.severity, finding.fixed, finding.fix, details.dropped is None, cause


def _precedence(group: FindingGroup) -> tuple[bool, bool, int]:
    cost = sum(finding._details.cost for finding in group.findings)
    return bool(cost), bool(cost) and group.first.severity != "error", -cost
