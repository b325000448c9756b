"""Tell once what holds for a source and its variants alike: a finding, or a line of a before and after."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.report.groups import FindingGroup, grouped
from onnxlint.report.results import FileReport
from onnxlint.report.text import some

if TYPE_CHECKING:
    from onnxlint.report.changes import Row

_SAME_WORDS = frozenset({"interface-changed", "opset-raised"})  # one change gives each model the same message
_SAME_CAUSE = frozenset({"reference-mismatch", "outputs-changed", "orphaned-variant"})  # with figures of its own
_MOST_NAMED = 12


class Cause(NamedTuple):
    """The findings of one cause in one model, and that cause in others of its family."""

    file: FileReport
    group: FindingGroup
    relatives: list[tuple[FileReport, FindingGroup]]

    @property
    def paths(self) -> list[str]:
        """The models in which this cause has findings."""
        return [self.file.path, *(file.path for file, _ in self.relatives)]

    def likewise(self) -> list[tuple[str, str]]:
        """The labelled lines that name the other models, with their own way out if they have another."""
        by_advice: dict[str | None, list[str]] = {}
        for file, group in self.relatives:
            advice = group.first._details.no_fix
            by_advice.setdefault(None if advice == self.group.first._details.no_fix else advice, []).append(file.path)
        return [
            ("likewise", "; ".join(filter(None, (some(paths, _MOST_NAMED), advice))))
            for advice, paths in by_advice.items()
        ]


def causes(files: Sequence[FileReport]) -> list[Cause]:
    """Group the findings so that one change to a source and its variants is told once, in the order of the files."""
    heads, told = _heads(files), dict[object, Cause]()
    for file in files:
        for group in grouped(file.findings):
            key = heads[file.path], _shared_key(group)
            if key[1] and key in told and told[key].file is not file:
                told[key].relatives.append((file, group))
            else:
                told[key if key[1] and key not in told else object()] = Cause(file, group, [])
    return list(told.values())


def _shared_key(group: FindingGroup) -> object:
    """What a finding has in common with those that the same change causes in other models; None if it is its own."""
    rule = group.first.rule
    if rule in _SAME_WORDS:
        return rule, *(re.sub(r"\bb?float\d+\[", "float[", finding.message) for finding in group.findings)
    return rule if rule in _SAME_CAUSE else None


def _heads(files: Sequence[FileReport]) -> dict[str, str]:
    """For each model, the source from which it comes in the end, or else itself."""
    sources = {os.path.abspath(file.path): os.path.abspath(file.source) for file in files if file.source}
    heads = {}
    for file in files:
        chain = [os.path.abspath(file.path)]
        while chain[-1] in sources and sources[chain[-1]] not in chain:
            chain.append(sources[chain[-1]])
        heads[file.path] = chain[-1]
    return heads


class Comparison(NamedTuple):
    """Lines in which some models differ from their last version."""

    title: str
    rows: list[Row]
    is_new: bool


def comparisons(files: Sequence[FileReport]) -> Iterator[Comparison]:
    """For each family, each line once, under the names of the models that have it."""
    heads, owners = _heads(files), dict[tuple[str, bool, "Row"], list[str]]()
    for file in files:
        if file.changes:
            for row in dict.fromkeys(file.changes.rows()):
                owners.setdefault((heads[file.path], file.changes.before is None, row), []).append(file.path)
    blocks: dict[tuple[tuple[str, ...], bool], list[Row]] = {}
    for (_, is_new, row), paths in owners.items():
        blocks.setdefault((tuple(paths), is_new), []).append(row)
    return (Comparison(some(paths), rows, is_new) for (paths, is_new), rows in blocks.items())
