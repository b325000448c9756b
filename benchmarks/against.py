"""`--against HEAD` against a plain check, for a model that is unchanged and for one whose opset was raised."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.speed import SINGLE_MODELS
from benchmarks.timing import ONNXLINT, Method, alternate, build, print_head, print_row

# The most time against a plain check, and the most memory in MiB.
_MODELS = {"MiniLM, 90 MB": (2.5, None), "1 GiB of initializers": (None, 80)}
_TAIL = 4096  # the imports follow the weights


def _git(folder: str, *arguments: str) -> None:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def _raise_opset(path: Path) -> None:
    """In place, since this process has to stay small."""
    with open(path, "r+b") as file:
        start = file.seek(-_TAIL, 2)
        version = re.search(rb"(?s).*\x42(?:\x02|\x04\n\0)\x10(.)", file.read())
        file.seek(start + version.start(1))
        file.write(bytes([version[1][0] + 1]))


def _commit(source: Path, folder: str, *, in_lfs: bool) -> Path:
    _git(folder, "init", "--quiet")
    if in_lfs:
        _git(folder, "lfs", "install", "--local")
        _git(folder, "lfs", "track", "*.onnx")
    path = Path(shutil.copy2(source, Path(folder, "model.onnx")))
    _git(folder, "add", ".")
    _git(folder, "commit", "--message=Add a model")
    return path


def _row(name: str, path: Path, most_ratio: float | None, most_memory: int | None, method: Method) -> bool:
    commands = {"against": [*ONNXLINT, "--against", "HEAD", path], "plain": [*ONNXLINT, path]}
    commands["git"] = ["git", "-C", path.parent, "cat-file", "blob", f"HEAD:{path.name}"]
    own, plain, unpacking = alternate(commands, method.patient(2), (0, 1)).values()
    ratio = own.seconds / plain.seconds
    holds = ratio <= most_ratio if most_ratio else own.mebibytes <= most_memory
    limit = f"{most_ratio or f'{most_memory} MiB'}{'' if holds else ' (MISSED)'}"
    print_row(name, own, plain, f"{unpacking.seconds:.2f} s", f"{ratio:.1f}", limit)
    return holds


def against(method: Method) -> bool:
    print_head(
        "Comparing with the last commit", "Workload", "`--against`", "Plain check", "`git cat-file`", "Ratio", "At most"
    )
    results = []
    for name, limits in _MODELS.items():
        for store in ("Git LFS", "git") if shutil.which("git-lfs") else ("git",):
            with tempfile.TemporaryDirectory() as folder:
                path = _commit(build(SINGLE_MODELS[name][0]), folder, in_lfs=store == "Git LFS")
                results.append(_row(f"{name}, in {store}, unchanged", path, *limits, method))
                _raise_opset(path)
                results.append(_row(f"{name}, in {store}, changed", path, *limits, method))
    return all(results)
