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

# One change gives each model the same message.
_RULES_WITH_SHARED_MESSAGE = frozenset({"interface-changed", "opset-raised"})
# One change gives each model a message with figures of its own.
_RULES_WITH_SHARED_CAUSE = frozenset({"reference-mismatch", "outputs-changed", "orphaned-variant"})
_MAX_NAMED_MODELS = 12


class FindingsOfOneCause(NamedTuple):
    """One model's findings that have one cause, with the findings of that cause in related models.

    Related models are a source model and those derived from it, such as its fp16 and int8 copies.
    """

    file: FileReport
    group: FindingGroup
    relatives: list[tuple[FileReport, FindingGroup]]

    @property
    def model_paths(self) -> list[str]:
        """The paths of the models that have findings with this cause."""
        return [self.file.path, *(file.path for file, _ in self.relatives)]

    def lines_naming_other_models(self) -> list[tuple[str, str]]:
        """Return (label, text) pairs that name the related models with this cause, and any advice that differs."""
        by_advice: dict[str | None, list[str]] = {}
        for file, group in self.relatives:
            advice = group.first._details.no_fix
            by_advice.setdefault(None if advice == self.group.first._details.no_fix else advice, []).append(file.path)
        return [
            ("likewise", "; ".join(filter(None, (join_first_few(paths, _MAX_NAMED_MODELS), advice))))
            for advice, paths in by_advice.items()
        ]


def group_findings_across_models(files: Sequence[FileReport]) -> list[FindingsOfOneCause]:
    """Group the findings of all files by cause, in the order of the files.

    A cause shared by a model and those derived from it, such as its fp16 copy, is one group.
    """
    heads, told = _original_model_by_path(files), dict[object, FindingsOfOneCause]()
    for file in files:
        for group in group_findings(file.findings):
            key = heads[file.path], _cross_model_grouping_key(group)
            if key[1] and key in told and told[key].file is not file:
                told[key].relatives.append((file, group))
            else:
                told[key if key[1] and key not in told else object()] = FindingsOfOneCause(file, group, [])
    return list(told.values())


def _cross_model_grouping_key(group: FindingGroup) -> object:
    """Return a key that is equal for findings which one change causes in several related models.

    None if the rule's findings are never merged across models.
    """
    rule = group.first.rule
    if rule in _RULES_WITH_SHARED_MESSAGE:
        return rule, *(re.sub(r"\bb?float\d+\[", "float[", finding.message) for finding in group.findings)
    return rule if rule in _RULES_WITH_SHARED_CAUSE else None


def _original_model_by_path(files: Sequence[FileReport]) -> dict[str, str]:
    """Map each model's path to the original that it was derived from, in any number of steps, or to itself."""
    sources = {os.path.abspath(file.path): os.path.abspath(file.source) for file in files if file.source}
    heads = {}
    for file in files:
        chain = [os.path.abspath(file.path)]
        while chain[-1] in sources and sources[chain[-1]] not in chain:
            chain.append(sources[chain[-1]])
        heads[file.path] = chain[-1]
    return heads


class SharedDifferenceRows(NamedTuple):
    """Before-and-after rows of one model, or common to several related ones, under a title naming the models."""

    title: str
    rows: list[DifferenceRow]
    is_new: bool


def group_rows_shared_by_models(files: Sequence[FileReport]) -> Iterator[SharedDifferenceRows]:
    """Group the models' before-and-after rows, so that a row which related models share is shown only once.

    Related models are a source model and those derived from it. Each group's title names its models.
    """
    heads, owners = _original_model_by_path(files), dict[tuple[str, bool, "DifferenceRow"], list[str]]()
    for file in files:
        if file.changes:
            for row in dict.fromkeys(file.changes.difference_rows()):
                owners.setdefault((heads[file.path], file.changes.before is None, row), []).append(file.path)
    blocks: dict[tuple[tuple[str, ...], bool], list[DifferenceRow]] = {}
    for (_, is_new, row), paths in owners.items():
        blocks.setdefault((tuple(paths), is_new), []).append(row)
    return (SharedDifferenceRows(join_first_few(paths), rows, is_new) for (paths, is_new), rows in blocks.items())
