"""Judge the rules and safe fixes on what ONNX Runtime's quantisers write, with ONNX Runtime alone.

For more seeds: `python -m tests.quantization.test_differential 0 1000`.
"""

import math
import sys
from collections import Counter
from functools import partial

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


def judge_measuring(seed, *, with_reference):
    """The same for `--measure` on one input, and for the unsafe fixes on another."""
    case = networks.make(seed)
    if case is None or math.isinf((before := networks.errors(case.model, case.source, case.feeds))[0]):
        return "does not run", None
    options = {"inputs": case.feeds, "reference": case.source if with_reference else None, "ignore": "int8-saturation"}
    findings = onnxlint.check(case.model, **options).findings
    if findings and max(before) < RIGHT:
        return "false alarm", f"{findings[0]}, at errors of {before}"
    if "reference-mismatch" in {finding.rule for finding in findings}:
        return "wrong blame", str(findings)
    if with_reference and not findings and min(before) > 0.6:
        return "missed", f"errors of {before}"
    result = onnxlint.fix(case.model, unsafe=True, tolerance=max(before[0] / 2, 0.001), **options)
    if not result.changed:
        return "left", None
    before, after = (networks.errors(model, case.source, case.unseen) for model in (case.model, result.model))
    return ("worse", f"from {before} to {after}") if max(after) > 1.2 * max(before) + NOISE else ("repaired", None)


@pytest.mark.parametrize("with_reference", [False, True])
def test_measuring_and_its_fixes(with_reference):
    outcomes = {seed: judge_measuring(seed, with_reference=with_reference) for seed in range(25)}
    assert {seed: fault for seed, (_, fault) in outcomes.items() if fault} == {}
    assert "repaired" in {outcome for outcome, _ in outcomes.values()}


@pytest.mark.parametrize("seeds", [range(start, start + 20) for start in (0, 20, 40)], ids=str)
def test_no_false_alarm_and_no_fix_that_harms(seeds):
    outcomes = {seed: judge(seed) for seed in seeds}
    assert {seed: fault for seed, (_, fault) in outcomes.items() if fault} == {}
    assert {"clean", "repaired"} <= {outcome for outcome, _ in outcomes.values()}


if __name__ == "__main__":
    judges = {
        "plain": judge,
        "measured": partial(judge_measuring, with_reference=False),
        "with a reference": partial(judge_measuring, with_reference=True),
    }
    for name, each in judges.items():
        counts = Counter()
        for seed in range(*map(int, sys.argv[1:])):
            outcome, fault = each(seed)
            counts[outcome] += 1
            if fault or outcome.startswith("fails"):
                print(f"{seed}: {outcome}: {fault}; {networks.make(seed).mode}", flush=True)
        print(f"{name}: {dict(counts)}", flush=True)
