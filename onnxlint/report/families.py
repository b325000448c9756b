"""Merge the findings and changes that a source model and its variants share, so that each is reported once."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.report.groups import FindingGroup, group_findings
from onnxlint.report.results import FileReport
from onnxlint.report.text import join_first_few

if TYPE_CHECKING:
    from onnxlint.report.changes import DifferenceRow

_RULES_WITH_SHARED_MESSAGE = frozenset(
    {"interface-changed", "opset-raised"}
)  # one change gives each model the same message
_RULES_WITH_SHARED_CAUSE = frozenset(
    {"reference-mismatch", "outputs-changed", "orphaned-variant"}
)  # with figures of its own
_MAX_NAMED_MODELS = 12


class SharedCause(NamedTuple):
    """The findings of one cause in one model, with those of the same cause in its source or variants."""

    file: FileReport
    group: FindingGroup
    relatives: list[tuple[FileReport, FindingGroup]]

    @property
    def model_paths(self) -> list[str]:
        """The models in which this cause has findings."""
        return [self.file.path, *(file.path for file, _ in self.relatives)]

    def other_model_lines(self) -> list[tuple[str, str]]:
        """The labelled lines that name the other models with this cause, and their advice where it differs."""
        by_advice: dict[str | None, list[str]] = {}
        for file, group in self.relatives:
            advice = group.first._details.no_fix
            by_advice.setdefault(None if advice == self.group.first._details.no_fix else advice, []).append(file.path)
        return [
            ("likewise", "; ".join(filter(None, (join_first_few(paths, _MAX_NAMED_MODELS), advice))))
            for advice, paths in by_advice.items()
        ]


def group_by_shared_cause(files: Sequence[FileReport]) -> list[SharedCause]:
    """Group the findings by cause, in the order of the files. A cause that a source and its variants share is one
    group.
    """
    heads, told = _root_source_by_path(files), dict[object, SharedCause]()
    for file in files:
        for group in group_findings(file.findings):
            key = heads[file.path], _cross_model_key(group)
            if key[1] and key in told and told[key].file is not file:
                told[key].relatives.append((file, group))
            else:
                told[key if key[1] and key not in told else object()] = SharedCause(file, group, [])
    return list(told.values())


def _cross_model_key(group: FindingGroup) -> object:
    """A key that is equal for the findings that one change causes in several models; None for rules that share none."""
    rule = group.first.rule
    if rule in _RULES_WITH_SHARED_MESSAGE:
        return rule, *(re.sub(r"\bb?float\d+\[", "float[", finding.message) for finding in group.findings)
    return rule if rule in _RULES_WITH_SHARED_CAUSE else None


def _root_source_by_path(files: Sequence[FileReport]) -> dict[str, str]:
    """Map each model's path to the first source in its chain of sources, or to itself if it has none."""
    sources = {os.path.abspath(file.path): os.path.abspath(file.source) for file in files if file.source}
    heads = {}
    for file in files:
        chain = [os.path.abspath(file.path)]
        while chain[-1] in sources and sources[chain[-1]] not in chain:
            chain.append(sources[chain[-1]])
        heads[file.path] = chain[-1]
    return heads


class SharedChanges(NamedTuple):
    """Rows in which some models differ from their last version, under a title that names those models."""

    title: str
    rows: list[DifferenceRow]
    is_new: bool


def group_shared_changes(files: Sequence[FileReport]) -> Iterator[SharedChanges]:
    """Group the changed rows so that one which a source and its variants share is shown once, under all their names."""
    heads, owners = _root_source_by_path(files), dict[tuple[str, bool, "DifferenceRow"], list[str]]()
    for file in files:
        if file.changes:
            for row in dict.fromkeys(file.changes.difference_rows()):
                owners.setdefault((heads[file.path], file.changes.before is None, row), []).append(file.path)
    blocks: dict[tuple[tuple[str, ...], bool], list[DifferenceRow]] = {}
    for (_, is_new, row), paths in owners.items():
        blocks.setdefault((tuple(paths), is_new), []).append(row)
    return (SharedChanges(join_first_few(paths), rows, is_new) for (paths, is_new), rows in blocks.items())
