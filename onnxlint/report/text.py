"""Word figures and lists, and make text from a model inert: no name may steer a terminal, a CI runner or a page."""

import math
import re
from collections.abc import Sequence

_LONGEST = 2000
_UNITS = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
_LEAST_SHARE = 1e-4


def unicode(text: str) -> str:
    """Show bytes that are not UTF-8 as escapes."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def shorten(text: str, most: int) -> str:
    """Cut a text to so many characters, and mark the cut."""
    return text if len(text) <= most else f"{text[: most // 3]}...{text[-(most - most // 3 - 3) :]}"


def plain(text: str, most: int = _LONGEST) -> str:
    """Make a text inert: one line, with no control characters and nothing that a CI runner takes for a command."""
    text = shorten(unicode(text), most)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    if "##" in text or "::" in text:
        text = re.sub(r"#(?=#\w*\[)", "# ", re.sub(r"^(\s*):(?=:)", r"\1: ", text))
    return text


def plural(count: int, noun: str) -> str:
    """A count with its noun, as in "2 models"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def inputs_text(inputs: Sequence[str], *, generated: bool) -> str:
    """Name the samples that were run, or say that the inputs were generated."""
    return f"generated inputs ({some(inputs) or 'it takes none'})" if generated else some(inputs)


def percent(share: float) -> str:
    """An error as people read it, never with an exponent."""
    if not math.isfinite(share):
        return "infinite"
    if 0 < share < _LEAST_SHARE:
        return f"<{_LEAST_SHARE:.2%}"
    return f"{share:,.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def size_text(size: int) -> str:
    """A number of bytes as people read it."""
    return next((f"{size / unit:,.1f} {name}" for unit, name in _UNITS if size >= unit), f"{size} B")
