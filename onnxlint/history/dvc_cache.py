"""Find what DVC tracked at a revision, from the files that git holds for it."""

import configparser
import json
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape

from onnxlint.history.revision import Revision
from onnxlint.model import dvc, git


def checksum(revision: Revision, project: str, name: str, absence: Exception) -> str | None:
    """The MD5 of a file; None if DVC did not track it. Raises `absence` if the list of its folder is not cached."""
    matches = [(at, output) for output in _outputs(revision, name) for at in _upwards(name) if _names(output, at)]
    if len(matches) > 1:  # the stages of a `foreach` differ by their item
        matches = [(at, output) for at, output in matches if output.item in at.split("/")] or matches
    if len({output.md5 for _, output in matches}) > 1:
        raise type(absence)("is the output of one of several DVC stages, whose `wdir` has a variable")
    if not matches:
        return None
    at, output = matches[0]
    if at == name:
        return output.md5
    if listing := place(project, output.md5):
        with suppress(ValueError, TypeError, KeyError), open(listing, "rb") as file:
            return {each["relpath"]: str(each["md5"]) for each in json.load(file)}.get(posixpath.relpath(name, at))
    raise absence


def _upwards(name: str) -> Iterator[str]:
    while name:
        yield name
        name = posixpath.dirname(name)


def _names(output: dvc.Output, name: str) -> bool:
    return fnmatchcase(name, output.glob) or fnmatchcase(name, output.glob.replace("**/", ""))


def _outputs(revision: Revision, name: str) -> Iterator[dvc.Output]:
    """Those that may hold the file, named from the repository's root."""
    listed = [(posixpath.dirname(at), dvc.stub_outputs(revision.read(at + dvc.SUFFIX))) for at in _upwards(name)]
    for lock in git.list_files(revision.root, "--", f"*{dvc.LOCK}") or ():
        folder = posixpath.dirname(lock)
        pipeline = revision.read(posixpath.join(folder, dvc.PIPELINE))
        listed.append((folder, list(dvc.stage_outputs(pipeline, revision.read(lock)))))
    for folder, outputs in listed:
        for output in outputs:
            glob = posixpath.join(escape(folder), output.glob.replace(os.sep, "/"))
            yield output._replace(glob=posixpath.normpath(glob))


def place(project: str, md5: str) -> str | None:
    """Where the cache has this content, in the layout of DVC 3 or of DVC 2."""
    if not re.fullmatch(r"[0-9a-f]{32}(\.dir)?", md5):
        return None
    folder, settings = os.path.join(project, dvc.SUFFIX), configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):
        settings.read([os.path.join(folder, name) for name in ("config", "config.local")], "utf-8")
    cache = os.path.join(folder, os.path.expanduser(settings.get("cache", "dir", fallback="cache").strip("\"'")))
    places = (os.path.join(cache, *layout, md5[:2], md5[2:]) for layout in (("files", "md5"), ()))
    return next(filter(os.path.isfile, places), None)
