"""Time and memory of a measured repair, beside NVIDIA AutoCast: `python -m benchmarks.accuracy.cost PYTHON`.

PYTHON is the interpreter of an environment with AutoCast, whose pins differ from onnxlint's:

    pip install torch nvidia-modelopt==0.49.0 'onnx~=1.21.0' 'onnxruntime==1.30.*' cppimport lief ml_dtypes \\
        onnx-graphsurgeon onnxconverter-common onnxscript onnxslim polygraphy
"""

import sys
from pathlib import Path

from benchmarks.accuracy import judge, large, product
from benchmarks.accuracy.usage import Usage, usage_of
from benchmarks.accuracy.workloads import FLAN_T5_BASE, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

MOST_TIME, MOST_MEMORY = 0.2, 0.25  # of AutoCast's
OVERHEAD = 400  # MiB, on top of twice the weights


def mebibytes(path: Path) -> float:
    return path.stat().st_size / 2**20


def cells(usage: Usage) -> list[str]:
    return [f"{usage.seconds:.1f} s", f"{usage.cpu_seconds:.1f} s", f"{usage.mebibytes:,.0f} MiB"]


def against_autocast(python: str) -> bool:
    (workload,) = chosen([], (FLAN_T5_BASE,))
    product.REPAIRED.mkdir(exist_ok=True)
    ours, theirs = (product.REPAIRED / f"{workload.name}.{label}.onnx" for label in ("measured", "autocast"))
    own = usage_of(*product.COMMAND, "--inputs", workload.sample, "--fix-to", ours, workload.converted)
    peer = usage_of(
        *(python, "-m", "modelopt.onnx.autocast", "--onnx_path", workload.source, "--output_path", theirs),
        *("--keep_io_types", "--calibration_data", workload.sample),
    )
    feeds = judge.read(workload.unseen)
    right = judge.on_cpu(workload.source, feeds)
    print_head(workload.name, "Tool", "Wall time", "CPU time", "Peak memory", "Error", "fp16 heavy ops", "File")
    for tool, usage, result in (("onnxlint", own, ours), ("AutoCast", peer, theirs)):
        found, (narrow, heavy) = error(judge.in_true_fp16(result, feeds), right), judge.heavy_ops(result)
        print_row(tool, *cells(usage), f"{found:.2g}", f"{narrow} of {heavy}", f"{mebibytes(result):.0f} MiB")
    print_row("Ratio", *(f"{mine / other:.2f}" for mine, other in zip(own, peer, strict=True)), "", "", "")
    is_cheaper = own.seconds <= MOST_TIME * peer.seconds and own.mebibytes <= MOST_MEMORY * peer.mebibytes
    return is_cheaper and own.mebibytes <= 2 * mebibytes(workload.converted) + OVERHEAD


def with_external_data() -> bool:
    model, fixed = large.build(), large.PATH.with_name("fixed.onnx")
    usage = usage_of(*product.COMMAND, "--inputs", large.SAMPLE, "--fix-to", fixed, model)
    if fixed.read_bytes() == model.read_bytes():
        raise SystemExit("the large model was not repaired")
    print_head("External data", "Weights", "Wall time", "CPU time", "Peak memory")
    print_row(f"{mebibytes(large.DATA):,.0f} MiB", *cells(usage))
    return usage.mebibytes <= 2 * mebibytes(large.DATA) + OVERHEAD


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        raise SystemExit(__doc__)
    return int(not all([against_autocast(arguments[0]), with_external_data()]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
