"""The table of ort-cpu against real loads. ONNXLINT_ALL_CASES=1 takes every case in place of a sample."""

import os
import random

from benchmarks.targets import operators
from benchmarks.targets.cases import cases
from onnxlint.analysis.targets import registry
from scripts.targets.samples import operator_tests
from tests.targets.support import real_runtime

SAMPLED_TESTS = 300  # each gives about five cases


def test_ort_cpu_agrees_with_real_loads():
    with real_runtime("ort-cpu") as oracle:
        tests = sorted(operator_tests(), key=lambda test: test.name)
        if not os.environ.get("ONNXLINT_ALL_CASES"):
            tests = random.Random(0).sample(tests, SAMPLED_TESTS)
        comparisons = [operators.compare(case, oracle) for case in cases(tests, registry.load("ort-cpu").newest_opsets)]
    assert sum(comparison.real.is_refusal for comparison in comparisons) > SAMPLED_TESTS / 2
    assert operators.holds("ort-cpu", comparisons), "\n".join(operators.disagreements(comparisons))
