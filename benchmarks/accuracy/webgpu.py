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
from benchmarks.accuracy.workloads import BROKEN, DINOV2, MENDABLE_WITHOUT_DATA, SOUND, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

TOLERANCE = 0.05  # that of `--measure`
# The provider fails on DINOv2's float16 Resize.
RUNNABLE = tuple(workload for workload in (*BROKEN, *SOUND) if workload != DINOV2)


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


def without_padding(output: np.ndarray, feeds: judge.Feeds) -> np.ndarray:
    """Nobody reads a padding token's output, and some of MiniLM-L12's swing widely on WebGPU's own roundings."""
    mask = feeds.get("attention_mask")
    return output[mask == 1] if mask is not None and mask.shape == output.shape[:2] else output


def row(folder: Path, workload: Workload) -> bool:
    feeds = judge.read(workload.unseen)
    right = without_padding(judge.on_cpu(workload.source, feeds)[0], feeds)

    def errors(model: Path) -> list[float]:
        return [error([without_padding(found, feeds)], [right]) for found in on_webgpu(folder, model, workload.unseen)]

    converted = errors(workload.converted)
    measured = errors(product.repaired_with_sample(workload)) if workload in BROKEN else []
    unmeasured = errors(product.repaired_without_data(workload)) if workload in MENDABLE_WITHOUT_DATA else []
    print_row(workload.name, *(" / ".join(f"{e:.2g}" for e in pair) for pair in (converted, measured, unmeasured)))
    return (max(converted) > TOLERANCE) == (workload in BROKEN) and all(e <= TOLERANCE for e in measured + unmeasured)


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    columns = ("Model", "As converted", "Repaired with a sample", "Repaired without data")
    print_head("On WebGPU, with graph optimisation off / on", *columns)
    passed = [row(Path(arguments[0]).resolve(), workload) for workload in chosen(arguments[1:], RUNNABLE)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
