"""Repair quantised models, and judge them on inputs that no repair has seen: `python -m benchmarks.quantized.repairs`.

With `--peer PYTHON`, an interpreter that has NNCF quantises each source too. That takes long, and is kept.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.quantized import judge
from benchmarks.quantized.variants import Variant

MOST_GROWTH = 1.05


class Case(NamedTuple):
    variant: Variant
    tolerance: float
    options: tuple[str, ...] = ("--unsafe-fixes",)
    has_reference: bool = False


CASES = (
    Case(Variant("distilbert", "dynamic-per-channel"), 0.15, ()),
    Case(Variant("distilbert", "dynamic-per-channel"), 0.15),
    Case(Variant("t5-small-encoder", "dynamic"), 0.07, has_reference=True),
    Case(Variant("flan-t5-small", "dynamic"), 0.08),
    Case(Variant("minilm", "static-padded"), 0.45),
    Case(Variant("t5-small-encoder", "static"), 0.25),
)


def repaired(case: Case) -> Path:
    variant = case.variant
    path = variant.path.with_suffix(".repaired.onnx")
    path.unlink(missing_ok=True)
    reference = ["--reference", variant.source] if case.has_reference else []
    options = [
        "--inputs",
        variant.sample,
        "--tolerance",
        str(case.tolerance),
        *reference,
        *case.options,
        "--fix-to",
        path,
    ]
    subprocess.run([sys.executable, "-m", "onnxlint", *options, variant.path], stdout=subprocess.DEVNULL, check=False)
    return path


def by_peer(case: Case, python: str | None) -> Path | None:
    variant = case.variant
    path = variant.path.with_name(f"{variant.name}.nncf-{case.tolerance}.onnx")
    if python and not path.exists():
        command = [python, "-m", "benchmarks.quantized.peer", variant.source, variant.sample, str(case.tolerance), path]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return path if path.exists() else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    python, holds = parser.parse_args().peer, True
    title = f"On a CPU whose kernels {'saturate' if judge.saturates() else 'do not saturate'}"
    timing.print_head(title, "Model", "File", "Error", "In a batch", "Time", "Size", "Integer ops", "Made in")
    for case in CASES:
        variant, started = case.variant, time.monotonic()
        files = {"source": variant.source, "quantised": variant.path, "repaired": repaired(case)}
        seconds = time.monotonic() - started
        files |= {"NNCF": peer} if (peer := by_peer(case, python)) else {}
        results = judge.results(files, dict(np.load(variant.unseen)))
        sizes, counts = ({name: each(path) for name, path in files.items()} for each in (_size, judge.integer_ops))
        for name, (error, in_batch, time_taken) in results.items():
            cells = f"{error:.3f}", f"{in_batch:.3f}", f"{1000 * time_taken:.0f} ms", f"{sizes[name] / 2**20:.1f} MiB"
            made = f"{seconds:.0f} s" if name == "repaired" else ""
            timing.print_row(
                f"{variant.name}, {variant.mode}{'' if case.options else ', safe fix'}",
                name,
                *cells,
                counts[name],
                made,
            )
        holds &= counts["repaired"] == counts["quantised"]
        holds &= sizes["repaired"] <= MOST_GROWTH * sizes["quantised"]
    return int(not holds)


def _size(path: Path) -> int:
    return path.stat().st_size


if __name__ == "__main__":
    sys.exit(main())
