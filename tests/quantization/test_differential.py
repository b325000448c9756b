"""Judge the rules and safe fixes on what ONNX Runtime's quantisers write, with ONNX Runtime alone.

For more seeds: `python -m tests.quantization.test_differential 0 1000`.
"""

import math
import sys
from collections import Counter

import pytest

import onnxlint
from tests.quantization import networks

RIGHT = 0.05  # a model with less error, optimised or not, has nothing wrong with it
NOISE = 0.005  # fused kernels round a few steps the other way


def judge(seed):
    """What happened, and what went wrong, if anything."""
    if (case := networks.make(seed)) is None:
        return "refused by the quantiser", None
    before = networks.errors(case.model, case.source, case.feeds)
    findings = onnxlint.check(case.model).findings
    if findings and max(before) < RIGHT:
        return "false alarm", f"{findings[0]}, at errors of {before}"
    if math.isinf(before[0]) and not findings:
        return "fails with no finding", None
    result = onnxlint.fix(case.model, extend_select="int8-saturation")
    if left := [finding for finding in result.findings if finding.fix == "safe" and not finding.fixed]:
        return "fix dropped", str(left[0])
    if not result.changed:
        return "flagged" if findings else "clean", None
    after = networks.errors(result.model, case.source, case.feeds)
    # Optimisation may now fuse what it did not, and then only has to be as good as the plain run was.
    if after[0] > before[0] + NOISE or after[1] > 1.1 * max(before) + NOISE or (result.ok and math.isinf(after[0])):
        return "worse", f"from {before} to {after}"
    return "repaired", None


@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in (0, 20, 40)], ids=str)
def test_no_false_alarm_and_no_fix_that_harms(seeds):
    outcomes = {seed: judge(seed) for seed in seeds}
    assert {seed: fault for seed, (_, fault) in outcomes.items() if fault} == {}
    assert {"clean", "repaired"} <= {outcome for outcome, _ in outcomes.values()}


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        outcome, fault = judge(seed)
        counts[outcome] += 1
        if fault or outcome.startswith("fails"):
            print(f"{seed}: {outcome}: {fault}; {networks.make(seed).mode}", flush=True)
    print(dict(counts))
