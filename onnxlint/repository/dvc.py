"""Read DVC's files to learn what it tracks, and find that content in its cache.

DVC has git ignore those paths, though they are part of the project.
"""

import json
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from onnxlint.model.sniff import DVC_SUFFIX, is_unfetched_by_dvc
from onnxlint.repository import git

SUFFIX = DVC_SUFFIX
PIPELINE, LOCK = "dvc.yaml", "dvc.lock"
_VARIABLE = r"\$\{[^}]*}"


class DvcTrackedOutput(NamedTuple):
    """A file or a folder that DVC tracks."""

    glob: str  # from the folder of the file that lists it; a wildcard stands for each variable of a stage's `wdir`
    md5: str
    item: str = ""  # `small`, for the stage `train@small` of a `foreach` or a `matrix`


class MissingFolderListingError(Exception):
    """DVC tracks a folder, and its cache lacks the list of the files in it."""


class AmbiguousStageError(Exception):
    """A file's checksum is unknown, since several DVC stages match its path and record different checksums."""


def exists_or_is_unfetched(path: str) -> bool:
    """Whether a file exists, or would after `dvc pull`."""
    return os.path.lexists(path) or is_unfetched_by_dvc(path)


def is_lock_file(name: str) -> bool:
    return name.rpartition("/")[2] == LOCK


def path_and_ancestors(path: str) -> Iterator[str]:
    """Yield an absolute path, and then each folder above it except the file system's root."""
    while path != os.path.dirname(path):
        yield path
        path = os.path.dirname(path)


def project_root(folder: str) -> str | None:
    return next(
        (at for at in path_and_ancestors(os.path.abspath(folder)) if os.path.isdir(os.path.join(at, SUFFIX))), None
    )


def tracked_paths(folder: str) -> set[str]:
    """The absolute paths of the files and folders that the DVC project around `folder` tracks."""
    if (root := project_root(folder)) is None:
        return set()
    names = git.list_files(root, "--cached", "--others", "--exclude-standard", "--", f"*{SUFFIX}", f"*{LOCK}") or ()
    paths: set[str] = set()
    for path in (os.path.join(root, name) for name in names):
        paths.update(
            [path.removesuffix(SUFFIX)] if path.endswith(SUFFIX) else _paths_in_lock_file(os.path.dirname(path))
        )
    return set(map(os.path.normpath, paths))


def _paths_in_lock_file(folder: str) -> Iterator[str]:
    from glob import iglob

    for output in parse_stage_outputs(_read_file_or_empty(folder, PIPELINE), _read_file_or_empty(folder, LOCK)):
        yield from (os.path.join(folder, path) for path in iglob(output.glob, root_dir=folder, recursive=True))


class DvcTrackingRecords:
    """The paths and checksums in the `.dvc` and `dvc.lock` files of one version of a repository.

    Paths are relative to the repository's root.
    """

    def __init__(self, read: Callable[[str], bytes], locks: Sequence[str]) -> None:
        self._read, self._locks = read, locks
        self._outputs: dict[str, list[DvcTrackedOutput]] = {}

    @classmethod
    def from_working_tree(cls, root: str) -> "DvcTrackingRecords":
        return cls(partial(_read_file_or_empty, root), git.list_files(root, "--", f"*{LOCK}") or ())

    def outputs_listed_in(self, record: str) -> list[DvcTrackedOutput]:
        """Return the tracked files and folders that one `.dvc` file or `dvc.lock` lists, with their checksums."""
        from glob import escape

        if record not in self._outputs:
            folder, content = posixpath.dirname(record), self._read(record)
            if is_lock_file(record):
                listed = list(parse_stage_outputs(self._read(posixpath.join(folder, PIPELINE)), content))
            else:
                listed = parse_dvc_file_outputs(content) if content else []
            self._outputs[record] = [
                each._replace(glob=posixpath.normpath(posixpath.join(escape(folder), each.glob.replace(os.sep, "/"))))
                for each in listed
            ]
        return self._outputs[record]

    def recorded_md5(self, project: str, name: str) -> str | None:
        """The MD5 that DVC has recorded for a file; None if it does not track the file.

        Raises `MissingFolderListingError` or `AmbiguousStageError`.
        """
        places = ["/".join(name.split("/")[:end]) for end in range(name.count("/") + 1, 0, -1)]
        outputs = [
            each
            for record in (*(at + SUFFIX for at in places), *self._locks)
            for each in self.outputs_listed_in(record)
        ]
        matches = [(at, output) for output in outputs for at in places if _tracked_output_matches_path(output, at)]
        if len(matches) > 1:  # the stages of a `foreach` differ by their item
            matches = [(at, output) for at, output in matches if output.item in at.split("/")] or matches
        if len({output.md5 for _, output in matches}) > 1:
            raise AmbiguousStageError
        if not matches:
            return None
        at, output = matches[0]
        return output.md5 if at == name else _read_folder_listing(project, output.md5).get(posixpath.relpath(name, at))


def _tracked_output_matches_path(output: DvcTrackedOutput, name: str) -> bool:
    return fnmatchcase(name, output.glob) or fnmatchcase(name, output.glob.replace("**/", ""))


def files_with_changed_checksums(root: str, project: str, record: str, earlier: DvcTrackingRecords) -> set[str]:
    """Return the files whose checksums in a `.dvc` or `dvc.lock` file differ from those in `earlier`.

    If DVC's cache lacks the listing of a tracked folder, the folder is returned in place of its files.
    """
    from glob import glob, has_magic

    checksums: set[tuple[str, str]] = set()
    for output in set(earlier.outputs_listed_in(record)) ^ set(
        DvcTrackingRecords(partial(_read_file_or_empty, root), ()).outputs_listed_in(record)
    ):
        names = glob(output.glob, root_dir=root, recursive=True) if has_magic(output.glob) else [output.glob]
        for name in (each.replace(os.sep, "/") for each in names):
            files = {"": output.md5}
            with suppress(MissingFolderListingError):
                files = _read_folder_listing(project, output.md5) if output.md5.endswith(".dir") else files
            checksums ^= {(posixpath.normpath(posixpath.join(name, inner)), md5) for inner, md5 in files.items()}
    return {name for name, _ in checksums if not name.startswith(("/", "../"))}


def _read_folder_listing(project: str, md5: str) -> dict[str, str]:
    """Read from the cache the checksums of a tracked folder's files, by their paths in it."""
    if place := find_in_cache(project, md5):
        with suppress(OSError, ValueError, TypeError, KeyError), open(place, "rb") as file:
            return {str(each["relpath"]): str(each["md5"]) for each in json.load(file)}
    raise MissingFolderListingError


def find_in_cache(project: str, md5: str) -> str | None:
    """Return the path of the file with this MD5 in DVC's cache (DVC 3 or DVC 2 layout); None if it is absent."""
    if not re.fullmatch(r"[0-9a-f]{32}(\.dir)?", md5):
        return None
    cache = _cache_folder(project)
    places = (os.path.join(cache, *layout, md5[:2], md5[2:]) for layout in (("files", "md5"), ()))
    return next(filter(os.path.isfile, places), None)


def _cache_folder(project: str) -> str:
    """Return the folder of DVC's cache: `.dvc/cache`, unless a DVC config sets `cache.dir`.

    The configs are tried in this order: local, project, user, system.
    """
    import configparser

    own = os.path.join(project, SUFFIX)
    for folder, name in (
        (own, "config.local"),
        (own, "config"),
        *((each, "config") for each in _user_and_system_config_dirs()),
    ):
        settings = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error, UnicodeError):
            settings.read(os.path.join(folder, name), "utf-8")
        if written := settings.get("cache", "dir", fallback=None):
            return os.path.join(folder, os.path.expanduser(written.strip("\"'")))
    return os.path.join(own, "cache")


def _user_and_system_config_dirs() -> tuple[str, str]:
    """Where DVC looks for the user's config, and for the machine's."""
    variable = os.environ.get
    if os.name == "nt":
        user, system = (os.path.join(variable(name, ""), "iterative") for name in ("LOCALAPPDATA", "PROGRAMDATA"))
    elif sys.platform == "darwin":
        user, system = "~/Library/Application Support", "/Library/Application Support"
    else:
        user = variable("XDG_CONFIG_HOME") or "~/.config"
        system = (variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")[0]
    return (
        variable("DVC_GLOBAL_CONFIG_DIR") or os.path.join(os.path.expanduser(user), "dvc"),
        variable("DVC_SYSTEM_CONFIG_DIR") or os.path.join(system, "dvc"),
    )


def parse_dvc_file_outputs(stub: bytes) -> list[DvcTrackedOutput]:
    """Parse the content of a `.dvc` file, and return the files and folders that it tracks."""
    document = _parse_yaml_or_empty(stub)
    return list(_tracked_outputs_of_stage(document, str(document.get("wdir", "")), ""))


def parse_stage_outputs(pipeline: bytes, lock: bytes) -> Iterator[DvcTrackedOutput]:
    """Yield the outputs of all DVC pipeline stages, from the content of a `dvc.yaml` and its `dvc.lock`.

    Both are needed: `dvc.lock` has the paths with variables filled in, and `dvc.yaml` has the folder (`wdir`) that they
    are relative to.
    """
    stages = _dict_or_empty(_parse_yaml_or_empty(pipeline).get("stages"))
    for name, stage in _dict_or_empty(_parse_yaml_or_empty(lock).get("stages")).items():
        group, _, item = name.partition("@")
        written = _dict_or_empty(stages.get(group))
        yield from _tracked_outputs_of_stage(
            _dict_or_empty(stage), str(_dict_or_empty(written.get("do", written)).get("wdir", "")), item
        )


def _tracked_outputs_of_stage(stage: dict[str, Any], start: str, item: str) -> Iterator[DvcTrackedOutput]:
    from glob import escape

    # A variable that stands alone may hold a whole path.
    parts = ("**" if re.fullmatch(_VARIABLE, p) else re.sub(_VARIABLE, "*", escape(p)) for p in start.split("/"))
    folder = "/".join(parts)
    for output in map(_dict_or_empty, stage.get("outs", ())):
        if "path" in output:
            glob = os.path.join(folder, escape(str(output["path"])))
            yield DvcTrackedOutput(glob if "**" in folder else os.path.normpath(glob), str(output.get("md5", "")), item)


def _read_file_or_empty(folder: str, name: str) -> bytes:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except OSError:
        return b""


def _parse_yaml_or_empty(data: bytes) -> dict[str, Any]:
    import yaml

    try:
        return _dict_or_empty(yaml.load(data, yaml.BaseLoader))
    except (RecursionError, yaml.YAMLError):  # its models are then counted as ignored
        return {}


def _dict_or_empty(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
