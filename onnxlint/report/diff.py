"""A unified diff of two graphs' text."""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from onnxlint.report.text import sanitize_text

_CONTEXT_LINES = 3


def unified_diff(path: str, before: list[str], after: list[str]) -> str:
    """A unified diff between two texts of a model's graph."""
    name = sanitize_text(path)
    lines = [f"--- {name}", f"+++ {name} (fixed)"]
    for group in _FastLineMatcher(before, after).get_grouped_opcodes(_CONTEXT_LINES):
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@")
        for tag, i1, i2, j1, j2 in group:
            lines += [f"{' ' if tag == 'equal' else '-'}{line}" for line in before[i1:i2]]
            lines += [f"+{line}" for line in after[j1:j2] if tag != "equal"]
    return "".join(f"{line}\n" for line in lines)


class _FastLineMatcher(difflib.SequenceMatcher[str]):
    """A faster `SequenceMatcher` for lines, which first matches the lines that are unique on both sides.

    difflib's quadratic search then runs only on the gaps between them.
    """

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__(None, before, after)
        self.before, self.after = before, after

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j, size in self._unmerged_matching_blocks():
            if blocks and (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size) == (i, j):
                blocks[-1] = blocks[-1]._replace(size=blocks[-1].size + size)
            else:
                blocks.append(difflib.Match(i, j, size))
        return [*blocks, difflib.Match(len(self.before), len(self.after), 0)]

    def _unmerged_matching_blocks(self) -> Iterator[tuple[int, int, int]]:
        end = len(self.before), len(self.after)
        for (i, j), (next_i, next_j) in pairwise(
            [(-1, -1), *_longest_unique_line_matches(self.before, self.after), end]
        ):
            if next_i > i + 1 and next_j > j + 1:
                between = difflib.SequenceMatcher(None, self.before[i + 1 : next_i], self.after[j + 1 : next_j])
                yield from ((i + 1 + a, j + 1 + b, size) for a, b, size in between.get_matching_blocks() if size)
            if (next_i, next_j) != end:
                yield next_i, next_j, 1


def _longest_unique_line_matches(before: list[str], after: list[str]) -> list[tuple[int, int]]:
    """Match the lines that occur exactly once in both lists, and return their (before, after) index pairs.

    Only the longest sequence of matches that has the same order in both lists is kept.
    """
    old_counts, new_counts = Counter(before), Counter(after)
    places = {line: j for j, line in enumerate(after) if new_counts[line] == 1}
    ends: list[tuple[int, int]] = []  # the last pair of the best run of each length
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(before) if old_counts[line] == 1 and line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (earlier := previous[run[-1]]):
        run.append(earlier)
    return run[::-1]
