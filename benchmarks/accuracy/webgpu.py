"""Are the verdicts true on a real fp16 runtime? `python -m benchmarks.accuracy.webgpu FOLDER [NAME ...]`.

`bash scripts/targets/setup.sh FOLDER` installs ONNX Runtime's WebGPU provider there, with a software Vulkan driver.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.accuracy import converting, judge, product
from benchmarks.accuracy.workloads import (
    BROKEN,
    DINOV2,
    MENDABLE_WITHOUT_DATA,
    SILERO,
    SOUND,
    TEXT_TO_SPEECH,
    WHISPER_ENCODER,
    Workload,
    chosen,
)
from benchmarks.timing import print_head, print_row
from tests.differential import protos
from tests.differential.true_half import error

TOLERANCE = 0.05  # that of `--measure`
# The provider is as wrong on silero-vad in float32.
RUNNABLE = tuple(workload for workload in (*BROKEN, *SOUND, *TEXT_TO_SPEECH) if workload is not SILERO)
# These meet the provider's own 16-bit arithmetic: a long weighted mean, and the positions of a ConvTranspose.
MEET_ITS_KERNELS = (WHISPER_ENCODER, *TEXT_TO_SPEECH)


def on_webgpu(folder: Path, model: Path, inputs: Path) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as temporary:
        _start(folder, model, "", inputs, outputs := Path(temporary, "outputs.npz"))
        return list(judge.read(outputs).values())


def fused_units(folder: Path, model: Path) -> int:
    """How many norms and Gelus are single nodes in the graph that the provider runs. The CPU fuses none in fp16."""
    with tempfile.TemporaryDirectory() as temporary:
        _start(folder, model, optimized := Path(temporary, "optimized.onnx"))
        return sum(node.op_type.endswith(("LayerNormalization", "Gelu")) for node in protos.nodes(onnx.load(optimized)))


def environment(folder: Path) -> dict[str, str]:
    """The variables under which the provider finds the software driver."""
    return {
        **os.environ,
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "LD_LIBRARY_PATH": str(folder / "vulkan/lib"),
        "VK_DRIVER_FILES": str(next(folder.glob("vulkan/share/vulkan/icd.d/lvp_icd*.json"))),
    }


def _start(folder: Path, model: Path, *arguments: Path | str) -> None:
    command = [folder / "webgpu/bin/python", "-P", Path(__file__).with_name("on_webgpu.py"), model, *arguments]
    done = subprocess.run(command, env=environment(folder), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{model.name} does not run on WebGPU:\n{done.stderr}")


def without_padding(output: np.ndarray, feeds: judge.Feeds) -> np.ndarray:
    """Nobody reads a padding token's output, and some of MiniLM-L12's swing widely on WebGPU's own roundings."""
    mask = feeds.get("attention_mask")
    return output[mask == 1] if mask is not None and mask.shape == output.shape[:2] else output


def row(folder: Path, workload: Workload) -> bool:
    feeds = judge.read(workload.unseen)
    right = [judge.on_cpu(workload.source, feeds)[0]] * 2
    if workload in TEXT_TO_SPEECH:  # Kokoro's float32 waveform is already 0.06 from the CPU's
        right = on_webgpu(folder, workload.source, workload.unseen)

    def errors(model: Path) -> list[float]:
        pairs = zip(on_webgpu(folder, model, workload.unseen), right, strict=True)
        return [error([without_padding(found, feeds)], [without_padding(wanted, feeds)]) for found, wanted in pairs]

    has_plain = workload not in (DINOV2, *TEXT_TO_SPEECH)  # the provider refuses it, or the sound has another length
    plain = errors(workload.converted) if has_plain else []
    is_mendable = workload in BROKEN and workload not in MEET_ITS_KERNELS  # a repair has to be told the target
    measured = errors(product.repaired_with_sample(workload)) if is_mendable else []
    unmeasured = errors(product.repaired_without_data(workload)) if workload in MENDABLE_WITHOUT_DATA else []
    own = errors(converting.converted(workload, has_sample=True))
    cells = (plain, measured, unmeasured, own)
    print_row(workload.name, *(" / ".join(f"{each:.2g}" for each in pair) for pair in cells))
    is_verdict_true = not plain or (max(plain) > TOLERANCE) == (workload in BROKEN)
    return is_verdict_true and max(measured + unmeasured + own) <= TOLERANCE


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    repairs = ("Repaired with a sample", "Repaired without data")
    columns = ("Model", "As converted", *repairs, "By `--convert`")
    print_head("On WebGPU, with graph optimisation off / on", *columns)
    passed = [row(Path(arguments[0]).resolve(), workload) for workload in chosen(arguments[1:], RUNNABLE)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
