"""A unified diff of two graphs' text."""

import difflib

from onnxlint.report.text import plain


def unified_diff(path: str, before: list[str], after: list[str]) -> str:
    name = plain(path)
    return "".join(f"{line}\n" for line in difflib.unified_diff(before, after, name, f"{name} (fixed)", lineterm=""))
