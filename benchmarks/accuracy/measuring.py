"""Does `--measure` find and mend just the broken models? `python -m benchmarks.accuracy.measuring [NAME ...]`."""

import sys

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import BROKEN, SOUND, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

MOST_ERROR, LEAST_NARROW, MOST_GROWTH = 0.02, 0.95, 0.02


def row(workload: Workload) -> bool:
    feeds = judge.read(workload.unseen)
    right = judge.on_cpu(workload.source, feeds)
    hidden, before = (error(run(workload.converted, feeds), right) for run in (judge.on_cpu, judge.in_true_fp16))
    report = product.measured_without_samples(workload)
    rules = {finding["rule"] for finding in report["findings"]}
    verdict = f"{', '.join(sorted(rules)) or 'no finding'}, {report['measured']['error_before']:.2g}"
    cells = [workload.name, f"{judge.largest_square(workload.source, feeds):,.0f}", f"{hidden:.2g}", f"{before:.2g}"]
    if workload in SOUND:
        print_row(*cells, verdict, "", "", "")
        return not rules and before <= MOST_ERROR
    fixed = product.repaired_with_sample(workload)
    after, (narrow, heavy) = error(judge.in_true_fp16(fixed, feeds), right), judge.heavy_ops(fixed)
    growth = fixed.stat().st_size / workload.converted.stat().st_size - 1
    print_row(*cells, verdict, f"{after:.2g}", f"{narrow} of {heavy}", f"{growth:.2%}")
    is_mended = after <= MOST_ERROR and narrow >= LEAST_NARROW * heavy and growth <= MOST_GROWTH
    return "float16-overflow" in rules and is_mended


def main(names: list[str]) -> int:
    columns = ("Largest square", "On the CPU", "In true fp16", "`--measure`, no samples", "After `--fix`")
    print_head("Measuring", "Model", *columns, "fp16 heavy ops", "Growth")
    passed = [row(workload) for workload in chosen(names, (*BROKEN, *SOUND))]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
