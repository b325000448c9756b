"""A fuzzed model in a repository, with a config, a source and an old version, each of which may be damaged."""

import hashlib
import json
import os
import shutil
import subprocess
import zlib
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from fuzz.samples import damage, write_sample
from fuzz.target import DATA, DATA_FILE
from onnxlint.cli.arguments import parse_arguments
from onnxlint.cli.command import lint_paths
from onnxlint.report import formats
from onnxlint.repository.errors import SettingsError

_MODEL, _SOURCE, _RESULT = "out/m_fp16.onnx", "out/m.onnx", "out/result.onnx"
_SETTINGS: dict[str, Any] = {
    "reference": {"*_fp16.onnx": "*.onnx"},
    "tolerance": {"*.onnx": 0.2},
    "expect": {"*_fp16.onnx": "int8"},
    "target": {"out/*": ["ort-cpu", "tensorrt"]},
    "extend-select": ["outputs-changed"],
}
_ODD_VALUES = (
    None, True, 0, -1, 1e-300, 10**400, float("nan"), "", ".", "*", "**/*", "[", "../*", "*/*/*.onnx", "a\0b", "a,b",
    "${x}", "é\n", "x" * 5000, [], [[]], {}, {"*": None}, {"": "*"}, {"[*": "*"}, {"*": {"*": 1}},
)  # fmt: skip


def review(data: bytes, folder: Path, others: Sequence[bytes]) -> str:
    """Run the review gate or a conversion on the input. Any exception that leaves this function is a bug."""
    random, root = Random(zlib.crc32(data)), folder / "repository"
    shutil.rmtree(root, ignore_errors=True)
    (root / "out").mkdir(parents=True)
    (root / "out" / DATA_FILE).write_bytes(DATA)
    old, new, source = (data if random.random() < 0.7 else random.choice(others) for _ in range(3))
    _commit(root, random.choice((_in_git, _in_lfs, _in_dvc))(old, random), random)
    models = {root / _MODEL: new, root / _SOURCE: source}
    for path, content in models.items():
        path.write_bytes(content)
    if random.random() < 0.3 and (sample := write_sample(source, folder / "samples", random)).is_file():
        sample.rename(root / f"out/m.inputs{sample.suffix}")
    settings = {key: value for key, value in _SETTINGS.items() if random.random() < 0.6}
    (root / ".onnxlint.yaml").write_text(_as_yaml(settings, random))

    if converts := random.random() < 0.4:
        flags = ["--convert", random.choice(("float16", "bfloat16")), *random.choice(([], ["--convert-io"]))]
        flags += random.choice(([], ["--fix-to", str(root / _RESULT)]))
    else:
        flags = ["--against", "HEAD", *random.choice(([], ["--skip-pointers"], ["--measure", "--runtime"]))]
    try:
        report, status = lint_paths(
            parse_arguments([*flags, "--jobs=1", "--summary", str(root / _MODEL)]), lambda _: None
        )
    except SettingsError:
        return "bad settings"
    for name in formats.FORMATS:
        formats.render(name, report).encode()
    assert not (bugs := [file.error for file in report.files if "hit a bug" in (file.error or "")]), bugs
    assert all(path.read_bytes() == content for path, content in models.items()), "a model was changed"
    assert status == 0 or not (root / _RESULT).exists(), "a failed conversion was written"
    return f"{'conversion' if converts else 'review'} exits {status}"


def _in_git(old: bytes, random: Random) -> dict[str, bytes]:
    """The files of the last commit, and those of a store beside it."""
    return {random.choice((_MODEL, "renamed.onnx")): old}


def _in_lfs(old: bytes, random: Random) -> dict[str, bytes]:
    oid = hashlib.sha256(old).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(old)}\n"
    return _in_git(pointer.encode(), random) | {f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": old}


def _in_dvc(old: bytes, random: Random) -> dict[str, bytes]:
    md5, name = hashlib.md5(old).hexdigest(), Path(_MODEL).name
    listing = _as_yaml([{"md5": md5, "relpath": name}], random).encode()
    outputs = {"outs": [{"md5": md5, "path": name}]}
    records = (
        {f"{_MODEL}.dvc": outputs},
        {"out.dvc": {"outs": [{"md5": f"{md5}.dir", "path": "out"}]}},
        {
            "dvc.yaml": {"stages": {"export": {"foreach": ["out"], "do": {"wdir": "${item}"}}}},
            "dvc.lock": {"stages": {"export@out": outputs}},
        },
    )
    cached = f"store/files/md5/{md5[:2]}/{md5[2:]}"
    files = {path: _as_yaml(record, random).encode() for path, record in random.choice(records).items()}
    return files | {".dvc/config": b"[cache]\n    dir = ../store\n", cached: old, f"{cached}.dir": listing}


def _commit(root: Path, files: dict[str, bytes], random: Random) -> None:
    """Of the committed models, none is left in the working tree."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
        if content and random.random() < 0.15:
            damage(root / name, random)
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=fuzz", "-c", "user.email=fuzz@example.invalid")
    for command in (("init", "--template="), ("add", "."), (*identity, "commit", "-m", "old")):
        subprocess.run(["git", *command], cwd=root, env=environment, check=True, capture_output=True)
    (root / "renamed.onnx").unlink(missing_ok=True)


def _as_yaml(value: Any, random: Random) -> str:
    """With an odd value here and there. JSON is YAML too."""

    def spoil(part: Any) -> Any:
        if random.random() < 0.02:
            return random.choice(_ODD_VALUES)
        if isinstance(part, dict):
            return {str(spoil(key)): spoil(each) for key, each in part.items()}
        return [spoil(each) for each in part] if isinstance(part, list) else part

    return json.dumps(spoil(value))
