"""Time and memory beside NVIDIA AutoCast: `python -m benchmarks.accuracy.cost PYTHON [PART ...]`.

The parts are `repairing`, `converting` and `external`. PYTHON is the interpreter of an environment with AutoCast,
whose pins differ from onnxlint's:

    pip install torch nvidia-modelopt==0.49.0 'onnx~=1.21.0' 'onnxruntime==1.30.*' cppimport lief ml_dtypes \\
        onnx-graphsurgeon onnxconverter-common onnxscript onnxslim polygraphy
"""

import sys
from pathlib import Path

from benchmarks.accuracy import judge, large, product
from benchmarks.accuracy.usage import Usage, usage_of
from benchmarks.accuracy.workloads import FLAN_T5_BASE, GPT2_WITH_CACHE, RESNET, WHISPER_ENCODER, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

MOST_REPAIR_TIME, MOST_CONVERSION_TIME, MOST_MEMORY = 0.15, 0.25, 0.25  # of AutoCast's
OVERHEAD = 400  # MiB, on top of twice the weights
_COLUMNS = ("Wall time", "CPU time", "Peak memory")


def mebibytes(path: Path) -> float:
    return path.stat().st_size / 2**20


def cells(usage: Usage) -> list[str]:
    return [f"{usage.seconds:.1f} s", f"{usage.cpu_seconds:.1f} s", f"{usage.mebibytes:,.0f} MiB"]


def beside_autocast(python: str, workload: Workload, *arguments: str | Path) -> tuple[Usage, Usage]:
    """Run onnxlint with these arguments, and have AutoCast convert the source with the same sample."""
    product.REPAIRED.mkdir(exist_ok=True)
    ours, theirs = (product.REPAIRED / f"{workload.name}.{label}.onnx" for label in ("timed", "autocast"))
    own = usage_of(*product.COMMAND, "--inputs", workload.sample, "--fix-to", ours, *arguments)
    peer = usage_of(
        *(python, "-m", "modelopt.onnx.autocast", "--onnx_path", workload.source, "--output_path", theirs),
        *("--keep_io_types", "--calibration_data", workload.sample),
    )
    feeds = judge.read(workload.unseen)
    right = judge.on_cpu(workload.source, feeds)
    for tool, usage, result in (("onnxlint", own, ours), ("AutoCast", peer, theirs)):
        found, (narrow, heavy) = error(judge.in_true_fp16(result, feeds), right), judge.heavy_ops(result)
        figures = (f"{found:.2g}", f"{narrow} of {heavy}", f"{mebibytes(result):.0f} MiB")
        print_row(workload.name, tool, *cells(usage), *figures)
    return own, peer


def is_cheaper(runs: list[tuple[Usage, Usage]], most_time: float) -> bool:
    own, peer = (Usage(*map(sum, zip(*side, strict=True))) for side in zip(*runs, strict=True))
    print_row(
        "Ratio of the sums", "", *(f"{mine / other:.2f}" for mine, other in zip(own, peer, strict=True)), "", "", ""
    )
    return own.seconds <= most_time * peer.seconds and own.mebibytes <= MOST_MEMORY * peer.mebibytes


def repairing(python: str) -> bool:
    (workload,) = chosen([], (FLAN_T5_BASE,))
    print_head("Repairing", "Model", "Tool", *_COLUMNS, "Error", "fp16 heavy ops", "File")
    own, peer = beside_autocast(python, workload, workload.converted)
    return is_cheaper([(own, peer)], MOST_REPAIR_TIME) and own.mebibytes <= 2 * mebibytes(workload.converted) + OVERHEAD


def converting(python: str) -> bool:
    print_head("Converting", "Model", "Tool", *_COLUMNS, "Error", "fp16 heavy ops", "File")
    workloads = chosen([], (WHISPER_ENCODER, GPT2_WITH_CACHE, RESNET))
    runs = [beside_autocast(python, each, "--convert", "float16", each.source) for each in workloads]
    return is_cheaper(runs, MOST_CONVERSION_TIME)


def external(_python: str) -> bool:
    """Converting a float32 model may take no more memory than measuring the result against it."""
    half, source = large.build("float16"), large.build("float32")
    fixed, converted = half.with_name("fixed.onnx"), source.with_name("converted.onnx")
    commands = {
        "`--measure --fix`": ("--measure", "--fix-to", fixed, half),
        "`--convert`": ("--convert", "float16", "--fix-to", converted, source),
        "`--reference`, on that result": ("--reference", source, converted),
    }
    weights = mebibytes(half.with_suffix(".data"))
    print_head(f"With {weights:,.0f} MiB of external data", "Command", *_COLUMNS)
    repair, conversion, measuring = usages = [usage_of(*product.COMMAND, *each) for each in commands.values()]
    for name, usage in zip(commands, usages, strict=True):
        print_row(name, *cells(usage))
    is_repaired = fixed.read_bytes() != half.read_bytes() and repair.mebibytes <= 2 * weights + OVERHEAD
    return is_repaired and conversion.mebibytes <= 1.05 * measuring.mebibytes


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    parts = [part for part in (repairing, converting, external) if part.__name__ in arguments[1:] or not arguments[1:]]
    passed = [part(arguments[0]) for part in parts]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
