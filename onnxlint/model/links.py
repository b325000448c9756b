"""Recognise links into the content stores that several projects share."""

import os
import re

_ANNEX = "git-annex's object store"
_STORES = (
    ("the Hugging Face cache", r"(.*?)/(?:[^/]+--[^/]+/)?blobs/(?:[0-9a-f]{2}/)?[^/]+$"),
    (_ANNEX, r"(.*/annex/objects)/"),
    ("DVC's cache", r"(.*/\.dvc/cache)/"),
    ("a content store such as DVC's cache", r"(.*)/[0-9a-f]{2}/[0-9a-f]{30,}$"),
)


def linked_content_store(path: str) -> tuple[str, str] | None:
    """The name and root folder of the shared cache, such as Hugging Face's, that a symbolic link points into.

    None for any other path.
    """
    return enclosing_content_store(os.path.realpath(path)) if os.path.islink(path) else None


def enclosing_content_store(path: str) -> tuple[str, str] | None:
    """The name and root of the content store, such as DVC's cache, that an absolute path lies in."""
    for name, pattern in _STORES:
        if match := re.match(pattern, path.replace(os.sep, "/")):
            return name, match[1]
    return None


def is_annex_stub(path: str) -> bool:
    """Whether this is a locked git-annex file whose content was not fetched."""
    store = linked_content_store(path)
    return store is not None and store[0] == _ANNEX and not os.path.exists(path)
