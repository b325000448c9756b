"""A hard case, the speech model Kokoro-82M, with `--reference`: `python -m benchmarks.accuracy.kokoro`."""

import sys

from benchmarks.accuracy import judge, product
from benchmarks.accuracy.workloads import KOKORO, chosen
from benchmarks.timing import print_head, print_row
from tests.differential.true_half import error


def main() -> int:
    """On the CPU, which shows what the rounded weights do by themselves."""
    chosen([], (KOKORO,))  # says how to export it, if it is missing
    product.REPAIRED.mkdir(exist_ok=True)
    fixed = product.REPAIRED / f"{KOKORO.name}.measured.onnx"
    report = product.report("--reference", KOKORO.source, "--fix-to", fixed, KOKORO.converted)
    print_head("Findings", "Rule", "Message", "Fixed")
    for finding in report["findings"]:
        print_row(finding["rule"], finding["message"], finding["fixed"])
    feeds = judge.read(KOKORO.unseen)
    right = judge.on_cpu(KOKORO.source, feeds)
    print_head(KOKORO.name, "Model", "Error on the CPU")
    for label, model in (("As converted", KOKORO.converted), ("After `--fix`", fixed)):
        print_row(label, f"{error(judge.on_cpu(model, feeds), right):.2g}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
