"""Run onnxlint as a user does."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.accuracy import judge
from benchmarks.accuracy.workloads import FOLDER, Workload

COMMAND = [sys.executable, "-m", "onnxlint"]
REPAIRED = FOLDER.with_name("fp16-repaired")


def report(*arguments: str | Path) -> dict[str, Any]:
    """The JSON entry of the one model."""
    done = subprocess.run([*COMMAND, "--output-format", "json", *arguments], stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, 1):
        raise SystemExit(f"exit status {done.returncode} from onnxlint: {done.stdout.decode()}")
    return json.loads(done.stdout)["files"][0]


def measured_without_samples(model: Path) -> dict[str, Any]:
    """Under another name, since onnxlint would find the sample beside the model."""
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as folder:
        os.link(model, alone := Path(folder, "model.onnx"))
        return report("--measure", alone)


def repaired(workload: Workload, label: str, *options: str | Path) -> Path:
    REPAIRED.mkdir(exist_ok=True)
    path = REPAIRED / f"{workload.name}.{label}.onnx"
    path.unlink(missing_ok=True)
    report(*options, "--fix-to", path, workload.converted)
    judge.load_as_users_do(path)
    return path


def repaired_with_sample(workload: Workload) -> Path:
    return repaired(workload, "measured", "--inputs", workload.sample)


def repaired_without_data(workload: Workload) -> Path:
    return repaired(workload, "hazards", "--extend-select", "float16-hazard")
