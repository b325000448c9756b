"""Make text from a model inert: a name must never steer a terminal, a CI runner or a page."""

import os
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


def repository_path(path: str) -> str:
    """The path from the repository's root, as GitHub and GitLab want it."""
    absolute = os.path.abspath(path)
    root = os.environ.get("GITHUB_WORKSPACE") or os.environ.get("CI_PROJECT_DIR") or _repository_root()
    prefix = os.path.join(os.path.abspath(root), "")
    return (absolute.removeprefix(prefix) if absolute.startswith(prefix) else path).replace(os.sep, "/")


def _repository_root() -> str:
    folder = os.getcwd()
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return os.getcwd()
        folder = os.path.dirname(folder)
    return folder
