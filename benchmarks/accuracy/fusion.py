"""Does a repair keep norms and Gelus fused? `python -m benchmarks.accuracy.fusion FOLDER [NAME ...]`.

FOLDER is as for `webgpu.py`.
"""

import sys
from pathlib import Path

from benchmarks.accuracy import converting, product
from benchmarks.accuracy.webgpu import fused_units
from benchmarks.accuracy.workloads import BROKEN, Workload, chosen
from benchmarks.timing import print_head, print_row


def row(folder: Path, workload: Workload) -> bool:
    models = (workload.converted, product.repaired_with_sample(workload), product.repaired_without_data(workload))
    own = converting.converted(workload, has_sample=True)
    plain, *repaired = (fused_units(folder, model) for model in (*models, own))
    print_row(workload.name, plain, *repaired)
    return min(repaired) >= plain


def main(arguments: list[str]) -> int:
    if not arguments:
        raise SystemExit(__doc__)
    columns = ("Model", "As converted", "Repaired with a sample", "Repaired without data", "By `--convert`")
    print_head("Fused norms and Gelus", *columns)
    passed = [row(Path(arguments[0]).resolve(), workload) for workload in chosen(arguments[1:], BROKEN)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
