"""Are the verdicts true on a real fp16 runtime? `python -m benchmarks.accuracy.webgpu FOLDER [NAME ...]`.

`bash scripts/targets/setup.sh FOLDER` installs ONNX Runtime's WebGPU provider there, with a software Vulkan driver.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import BROKEN, MENDABLE_WITHOUT_DATA, SOUND, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

TOLERANCE = 0.05  # that of `--measure`


def on_webgpu(folder: Path, model: Path, inputs: Path) -> list[np.ndarray]:
    environment = {
        **os.environ,
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "LD_LIBRARY_PATH": str(folder / "vulkan/lib"),
        "VK_DRIVER_FILES": str(next(folder.glob("vulkan/share/vulkan/icd.d/lvp_icd*.json"))),
    }
    with tempfile.TemporaryDirectory() as temporary:
        script, outputs = Path(__file__).with_name("on_webgpu.py"), Path(temporary, "outputs.npz")
        command = [folder / "webgpu/bin/python", "-P", script, model, inputs, outputs]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{model.name} does not run on WebGPU:\n{done.stderr}")
        return list(judge.read(outputs).values())


def row(folder: Path, workload: Workload) -> bool:
    right = judge.on_cpu(workload.source, judge.read(workload.unseen))
    models = [workload.converted]
    if workload in BROKEN:
        models.append(product.repaired_with_sample(workload))
    if workload in MENDABLE_WITHOUT_DATA:
        models.append(product.repaired_without_data(workload))
    errors = [error(on_webgpu(folder, model, workload.unseen), right) for model in models]
    print_row(workload.name, *(f"{found:.2g}" for found in errors), *[""] * (3 - len(errors)))
    return (errors[0] > TOLERANCE) == (workload in BROKEN) and all(found <= TOLERANCE for found in errors[1:])


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    print_head("On WebGPU", "Model", "As converted", "Repaired with a sample", "Repaired without data")
    passed = [row(Path(arguments[0]).resolve(), workload) for workload in chosen(arguments[1:], (*BROKEN, *SOUND))]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
