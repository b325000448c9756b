"""Ask DVC's files what it tracks. It has git ignore those paths, though they are part of the project."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from onnxlint.model import git

SUFFIX = ".dvc"
PIPELINE, LOCK = "dvc.yaml", "dvc.lock"
UNFETCHED = "is tracked by DVC, and was not fetched; run `dvc pull`; --skip-pointers skips such files"
_VARIABLE = r"\$\{[^}]*}"


class Output(NamedTuple):
    """A file or a folder that DVC tracks."""

    glob: str  # from the folder of the file that lists it; a wildcard stands for each variable of a stage's `wdir`
    md5: str
    item: str = ""  # `small`, for the stage `train@small` of a `foreach` or a `matrix`


def is_unfetched(path: str) -> bool:
    """Whether a file, or a folder above it, is missing beside its `.dvc` file."""
    return any(not os.path.lexists(at) and os.path.isfile(at + SUFFIX) for at in upwards(os.path.abspath(path)))


def upwards(path: str) -> Iterator[str]:
    """An absolute path, and the folders above it."""
    while path != os.path.dirname(path):
        yield path
        path = os.path.dirname(path)


def project_root(folder: str) -> str | None:
    return next((at for at in upwards(os.path.abspath(folder)) if os.path.isdir(os.path.join(at, SUFFIX))), None)


def tracked(folder: str) -> set[str]:
    """The absolute paths of the files and folders that the DVC project around `folder` tracks."""
    if (root := project_root(folder)) is None:
        return set()
    names = git.list_files(root, "--cached", "--others", "--exclude-standard", "--", f"*{SUFFIX}", f"*{LOCK}") or ()
    paths: set[str] = set()
    for path in (os.path.join(root, name) for name in names):
        paths.update([path.removesuffix(SUFFIX)] if path.endswith(SUFFIX) else _locked_paths(os.path.dirname(path)))
    return set(map(os.path.normpath, paths))


def _locked_paths(folder: str) -> Iterator[str]:
    from glob import iglob

    for output in stage_outputs(_read(os.path.join(folder, PIPELINE)), _read(os.path.join(folder, LOCK))):
        yield from (os.path.join(folder, path) for path in iglob(output.glob, root_dir=folder, recursive=True))


def stub_outputs(stub: bytes) -> list[Output]:
    """What a `.dvc` file lists."""
    document = _document(stub)
    return list(_outputs(document, str(document.get("wdir", "")), ""))


def stage_outputs(pipeline: bytes, lock: bytes) -> Iterator[Output]:
    """The lock has the paths with their variables filled in, and the pipeline has the folder that they start at."""
    stages = _mapping(_document(pipeline).get("stages"))
    for name, stage in _mapping(_document(lock).get("stages")).items():
        group, _, item = name.partition("@")
        written = _mapping(stages.get(group))
        yield from _outputs(_mapping(stage), str(_mapping(written.get("do", written)).get("wdir", "")), item)


def _outputs(stage: dict[str, Any], start: str, item: str) -> Iterator[Output]:
    from glob import escape

    # A variable that stands alone may hold a whole path.
    parts = ("**" if re.fullmatch(_VARIABLE, p) else re.sub(_VARIABLE, "*", escape(p)) for p in start.split("/"))
    folder = "/".join(parts)
    for output in map(_mapping, stage.get("outs", ())):
        if "path" in output:
            glob = os.path.join(folder, escape(str(output["path"])))
            yield Output(glob if "**" in folder else os.path.normpath(glob), str(output.get("md5", "")), item)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _document(data: bytes) -> dict[str, Any]:
    import yaml

    try:
        return _mapping(yaml.load(data, yaml.BaseLoader))
    except (RecursionError, yaml.YAMLError):  # its models are then counted as ignored
        return {}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
