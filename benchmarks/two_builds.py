"""Run two builds of onnxlint over folders of models, and print each verdict, error and written file that differs.

    python -m benchmarks.two_builds OLD NEW FOLDER ...

OLD and NEW are the two `onnxlint` programs. Each model is checked with `--measure --runtime`, and one with a fix is
also repaired, with unsafe fixes. `NAME.flags` beside `NAME.onnx` holds other flags for it, in which a path is relative
to its folder. Files named `*.source.onnx` serve only as references. The exit status is 1 if anything differs.
"""

import argparse
import hashlib
import json
import math
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

DEFAULT_FLAGS = ["--measure", "--runtime"]
SAME_ERROR = 0.1  # figures that differ by a smaller share are not listed
NO_ERROR = 1e-5
Outcome = dict[str, Any]


def flags_of(model: Path) -> list[str]:
    own = model.with_suffix(".flags")
    return shlex.split(own.read_text()) if own.exists() else DEFAULT_FLAGS


def entry_of(program: str, model: Path, *more: str) -> dict[str, Any]:
    """The model's entry in the JSON report. A run that gives no report gets one with only an error."""
    command = [program, "--isolated", "--output-format", "json", *flags_of(model), *more, "--", model.name]
    done = subprocess.run(command, cwd=model.parent, capture_output=True, text=True, check=False)
    if not done.stdout:
        return {"error": done.stderr.strip().rpartition("\n")[2], "findings": [], "measured": None}
    return json.loads(done.stdout)["files"][0]


def findings_of(entry: dict[str, Any]) -> list[str]:
    return sorted(f"{each['rule']} at {each['origin']}" for each in entry["findings"] if not each["fixed"])


def outcome_of(program: str, model: Path) -> Outcome:
    checked = entry_of(program, model)
    outcome = {
        "problem": checked["error"],
        "findings": findings_of(checked),
        "error": checked["measured"] and float(checked["measured"]["error_before"]),
    }
    if "--convert" in flags_of(model) or any(finding["fix"] for finding in checked["findings"]):
        with tempfile.TemporaryDirectory() as folder:
            written = Path(folder, "fixed.onnx")
            fixed = entry_of(program, model, "--unsafe-fixes", "--fix-to", str(written))
            after = fixed["measured"] and fixed["measured"]["error_after"]
            outcome["left after --fix"] = [fixed["error"]] if fixed["error"] else findings_of(fixed)
            outcome["error after --fix"] = after and float(after)
            if written.exists():
                outcome["written"] = hashlib.sha256(written.read_bytes()).hexdigest()[:12]
    return outcome


def is_same(old: object, new: object) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=SAME_ERROR, abs_tol=NO_ERROR)
    return old == new


def differences(old: Outcome, new: Outcome) -> Iterator[str]:
    for key in dict.fromkeys((*old, *new)):
        before, after = old.get(key), new.get(key)
        if isinstance(before, list) and isinstance(after, list):
            yield from (f"{key}: - {each}" for each in before if each not in after)
            yield from (f"{key}: + {each}" for each in after if each not in before)
        elif not is_same(before, after):
            yield f"{key}: {shown(before)} -> {shown(after)}"


def shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="keep OLD's outcomes here, for the next comparison")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    old, new = (str(Path(shutil.which(each) or each).absolute()) for each in (arguments.old, arguments.new))
    found = (path.absolute() for folder in arguments.folders for path in sorted(folder.rglob("*.onnx")))
    models = [path for path in found if not path.name.endswith(".source.onnx")]
    kept = json.loads(arguments.keep.read_text()) if arguments.keep and arguments.keep.exists() else {}

    def compare(model: Path) -> list[str]:
        if str(model) not in kept:
            kept[str(model)] = outcome_of(old, model)
        return [] if old == new else list(differences(kept[str(model)], outcome_of(new, model)))

    differing = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for model, lines in zip(models, pool.map(compare, models), strict=True):
            differing += bool(lines)
            if lines:
                print(model, *lines, sep="\n  ", flush=True)
    if arguments.keep:
        arguments.keep.write_text(json.dumps(kept))
    print(f"{differing} of {len(models)} models differ")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
