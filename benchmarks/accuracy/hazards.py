"""What does `float16-hazard` mend with no data? `python -m benchmarks.accuracy.hazards [NAME ...]`."""

import sys

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.measuring import MOST_ERROR
from benchmarks.accuracy.workloads import BROKEN, MENDABLE_WITHOUT_DATA, SOUND, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error


def row(workload: Workload) -> bool:
    findings = product.report("--select", "float16-hazard", workload.converted)["findings"]
    fixed, feeds = product.repaired_without_data(workload), judge.read(workload.unseen)
    after = error(judge.in_true_fp16(fixed, feeds), judge.on_cpu(workload.source, feeds))
    narrow, heavy = judge.heavy_ops(fixed)
    print_row(workload.name, len(findings), f"{after:.2g}", f"{narrow} of {heavy}")
    return narrow == heavy and (after <= MOST_ERROR or workload not in (*MENDABLE_WITHOUT_DATA, *SOUND))


def main(names: list[str]) -> int:
    print_head("Without data", "Model", "Findings", "After `--fix`", "fp16 heavy ops")
    passed = [row(workload) for workload in chosen(names, (*BROKEN, *SOUND))]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
