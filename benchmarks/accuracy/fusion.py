"""Does a repair keep norms and Gelus fused? `python -m benchmarks.accuracy.fusion FOLDER [NAME ...]`.

FOLDER is as for `webgpu.py`.
"""

import sys
from pathlib import Path

from benchmarks.accuracy import product
from benchmarks.accuracy.webgpu import fused_units
from benchmarks.accuracy.workloads import BROKEN, Workload, chosen
from benchmarks.timing import print_head, print_row


def row(folder: Path, workload: Workload) -> bool:
    models = (workload.converted, product.repaired_with_sample(workload), product.repaired_without_data(workload))
    plain, *repaired = (fused_units(folder, model) for model in models)
    print_row(workload.name, plain, *repaired)
    return min(repaired) >= plain


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    print_head("Fused norms and Gelus", "Model", "As converted", "Repaired with a sample", "Repaired without data")
    passed = [row(Path(arguments[0]).resolve(), workload) for workload in chosen(arguments[1:], BROKEN)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
