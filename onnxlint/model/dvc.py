"""Ask DVC's files what it tracks. It has git ignore those paths, though they are part of the project."""

import os
from collections.abc import Iterator
from typing import Any

from onnxlint.model import git

SUFFIX = ".dvc"
UNFETCHED = "is tracked by DVC, and was not fetched; run `dvc pull`; --skip-pointers skips such files"


def is_unfetched(path: str) -> bool:
    """Whether a file, or a folder above it, is missing beside its `.dvc` file."""
    return any(not os.path.lexists(at) and os.path.isfile(at + SUFFIX) for at in upwards(os.path.abspath(path)))


def upwards(path: str) -> Iterator[str]:
    """An absolute path, and the folders above it."""
    while path != os.path.dirname(path):
        yield path
        path = os.path.dirname(path)


def tracked(folder: str) -> set[str]:
    """The absolute paths of the files and folders that the DVC project around `folder` tracks."""
    root = next((at for at in upwards(os.path.abspath(folder)) if os.path.isdir(os.path.join(at, SUFFIX))), None)
    if root is None:
        return set()
    names = git.list_files(root, "--cached", "--others", "--exclude-standard", "--", "*.dvc", "*dvc.lock") or ()
    paths: set[str] = set()
    for path in (os.path.join(root, name) for name in names):
        paths.update([path.removesuffix(SUFFIX)] if path.endswith(SUFFIX) else _stage_outputs(os.path.dirname(path)))
    return set(map(os.path.normpath, paths))


def _stage_outputs(folder: str) -> Iterator[str]:
    """The lock has the paths with their variables filled in, and the pipeline has the folder that they start at."""
    pipeline, lock = (_stages(os.path.join(folder, name)) for name in ("dvc.yaml", "dvc.lock"))
    for name, stage in lock.items():
        written = _mapping(pipeline.get(name.partition("@")[0]))  # `train@small` is one of a `foreach` or `matrix`
        start = str(_mapping(written.get("do", written)).get("wdir", ""))
        for output in map(_mapping, _mapping(stage).get("outs", ())):
            if "path" in output:
                yield os.path.join(folder, start, str(output["path"]))


def _stages(path: str) -> dict[str, Any]:
    import yaml

    try:
        with open(path, "rb") as file:
            return _mapping(_mapping(yaml.load(file, yaml.BaseLoader)).get("stages"))
    except (OSError, RecursionError, yaml.YAMLError):  # its models are then counted as ignored
        return {}


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
