"""Does `--measure` find and mend just the broken models? `python -m benchmarks.accuracy.measuring [NAME ...]`."""

import sys
from pathlib import Path

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import BROKEN, SOUND, Workload, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error

MOST_ERROR, LEAST_NARROW, MOST_GROWTH = 0.02, 0.95, 0.02


def row(workload: Workload) -> bool:
    feeds = judge.read(workload.unseen)
    right = judge.on_cpu(workload.source, feeds)
    hidden, before = (error(run(workload.converted, feeds), right) for run in (judge.on_cpu, judge.in_true_fp16))
    rules = _rules_without_samples(workload.converted)
    cells = [workload.name, f"{hidden:.2g}", f"{before:.2g}", ", ".join(sorted(rules)) or "no finding"]
    if workload in SOUND:
        print_row(*cells, *[""] * 4)
        return not rules and before <= MOST_ERROR
    fixed = product.repaired_with_sample(workload)
    after, (narrow, heavy) = error(judge.in_true_fp16(fixed, feeds), right), judge.heavy_ops(fixed)
    growth = fixed.stat().st_size / workload.converted.stat().st_size - 1
    left = _rules_without_samples(fixed)
    figures = (f"{after:.2g}", f"{narrow} of {heavy}", f"{growth:.2%}")
    print_row(*cells, *figures, ", ".join(sorted(left)) or "no finding")
    is_mended = after <= MOST_ERROR and narrow >= LEAST_NARROW * heavy and growth <= MOST_GROWTH and not left
    return "float16-overflow" in rules and is_mended


def _rules_without_samples(model: Path) -> set[str]:
    return {finding["rule"] for finding in product.measured_without_samples(model)["findings"]}


def main(names: list[str]) -> int:
    before = ("On the CPU", "In true fp16", "`--measure`, no samples")
    after = ("After `--fix`", "fp16 heavy ops", "Growth", "Then, no samples")
    print_head("Measuring", "Model", *before, *after)
    passed = [row(workload) for workload in chosen(names, (*BROKEN, *SOUND))]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
