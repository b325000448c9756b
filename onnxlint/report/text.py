"""Format numbers and lists, and escape a model's text so that no name can control a terminal, a CI runner or a page."""

import math
import re
from collections.abc import Sequence

_MAX_TEXT_LENGTH = 2000
_UNITS = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
_SMALLEST_SHOWN_SHARE = 1e-4


def escape_invalid_utf8(text: str) -> str:
    """Show bytes that are not UTF-8 as escapes."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def truncate_middle(text: str, most: int) -> str:
    """Cut a text to `most` characters, by replacing its middle with "..."."""
    return text if len(text) <= most else f"{text[: most // 3]}...{text[-(most - most // 3 - 3) :]}"


def sanitize_text(text: str, most: int = _MAX_TEXT_LENGTH) -> str:
    """Make a text safe to print: one line, with no control characters and no CI runner commands.

    It is first cut to `most` characters; escaping may then make it longer.
    """
    text = truncate_middle(escape_invalid_utf8(text), most)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    if "##" in text or "::" in text:
        text = re.sub(r"#(?=#\w*\[)", "# ", re.sub(r"^(\s*):(?=:)", r"\1: ", text))
    return text


def count_with_noun(count: int, noun: str) -> str:
    """A count with its noun, as in "2 models"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_first_few(names: Sequence[str], most: int = 3) -> str:
    """Join the first `most` names, and say how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def describe_inputs(inputs: Sequence[str], *, generated: bool) -> str:
    """Name the samples that were run, or say that the inputs were generated."""
    return f"generated inputs ({join_first_few(inputs) or 'it takes none'})" if generated else join_first_few(inputs)


def format_percent(share: float) -> str:
    """Format a fraction as a percentage, never with an exponent."""
    if not math.isfinite(share):
        return "infinite"
    if 0 < share < _SMALLEST_SHOWN_SHARE:
        return f"<{_SMALLEST_SHOWN_SHARE:.2%}"
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def format_byte_size(size: int) -> str:
    """Format a number of bytes in B, KiB, MiB or GiB."""
    return next((f"{size / unit:,.1f} {name}" for unit, name in _UNITS if size >= unit), f"{size} B")
