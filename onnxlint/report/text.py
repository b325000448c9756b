"""Make text from a model inert: a name must never steer a terminal, a CI runner or a page."""

import re

_LONGEST = 2000


def unicode(text: str) -> str:
    """Show bytes that are not UTF-8 as escapes."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 3]}...{text[-(most - most // 3 - 3) :]}"


def plain(text: str, most: int = _LONGEST) -> str:
    """One line, with no control characters and nothing that a CI runner takes for a command."""
    text = shorten(unicode(text), most)
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    if "##" in text or "::" in text:
        text = re.sub(r"#(?=#\w*\[)", "# ", re.sub(r"^(\s*):(?=:)", r"\1: ", text))
    return text


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
