import numpy as np
import pytest

from onnxlint.evaluate.explain.departure import (
    find_harmful_constants,
    find_harmful_input_rounding,
    first_value_unlike_reference,
    overrides_restoring_constants,
)
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.twin import UnroundedModelRunner
from tests.evaluate.support import evaluator_of, graph, raw, sample, source_of


@pytest.mark.parametrize(
    ("samples", "origins"),
    [
        ([{"t": [1, 2], "u": [1]}], []),
        ([{"t": [1, 2], "u": [0.1]}], []),
        ([{"t": [-5001, 1], "u": [0.1]}], [("t", 5001)]),
        ([{"t": [5001, 1], "u": [1]}, {"t": [1, 2], "u": [1]}, {"t": [6001, 1], "u": [1]}], [("t", 6001)]),
    ],
)
def test_an_input_is_to_blame_if_rounding_the_sample_spoils_the_references_outputs(samples, origins):
    text = "g (float16[2] t, float16[1] u) => (float16[2] y) { s = Sin(t) y = Mul(s, u) }"
    evaluator, reference = evaluator_of(graph(text)), source_of(text)
    exact = UnroundedModelRunner(evaluator).run_samples_and_realistic_cases([raw(**each) for each in samples])
    baseline = reference.run_as_baseline(evaluator, exact.cases)
    found, rounded = find_harmful_input_rounding(evaluator, reference, baseline)
    assert [(origin.value.name, origin.peak) for origin in found] == origins
    assert evaluator.judge_outputs(rounded, exact.outputs).error == 0
    assert (rounded is baseline) == (not any(case.unrounded for case in exact.cases))


@pytest.mark.parametrize(("copies", "siblings"), [(3, 0), (4, 3)])
def test_a_harmful_constant_is_found_and_many_copies_of_it_together(copies, siblings):
    constants = {f"c{n}": 2048.5 for n in range(copies)} | {"mild": 2047.001, "other": 2048.75}
    nodes = " ".join(f"{name}_left = Sub({name}, x)" for name in constants)
    text = f"g (float16[1] x) => (float16[] y) {{ {nodes} y = Concat<axis = 0>({', '.join(f'{name}_left' for name in constants)}) }}"
    typing = graph(text, **constants)
    evaluator, lost = (
        evaluator_of(typing),
        source_of(text, **constants).weight_matcher_for(typing).originals_of_changed_constants,
    )
    best = evaluator.run_exact_baseline([sample(x=[2047.0])], overrides_restoring_constants(typing, lost))
    found = {origin.value.name: origin.siblings for origin in find_harmful_constants(evaluator, best, lost, 0.05)}
    assert found == {f"c{n}": siblings for n in range(copies)} | {"other": 0}


def apart(own, theirs, *xs, gap=None):
    text = "g (float[2] x) => (float[2] y) {{ {} }}"
    constants = {"near": 1.01, "far": 1.08, "two": 2.0, "low": [0, -1e4], "lower": [0, -1e9], "table": [1.0], "i": [7]}
    twin, reference = (
        UnroundedModelRunner(evaluator_of(graph(text.format(own), **constants))),
        ReferenceModel(graph(text.format(theirs), **constants), ""),
    )
    exact = twin.run_cases([sample(x=x) for x in xs or [[1.0, 2.0]]])
    baseline = reference.run_as_baseline(twin.evaluator, exact.cases)
    first = first_value_unlike_reference(
        twin, reference, baseline, gap or twin.evaluator.judge_outputs(baseline, exact.outputs)
    )
    return first and first.name


REST = "b = Mul(a, two) y = Neg(b)"
PLAIN = "a = Abs(x) b = Abs(a) y = Neg(b)"


@pytest.mark.parametrize(
    ("own", "theirs", "first"),
    [
        pytest.param(f"a = Mul(x, near) {REST}", PLAIN, "b", id="past a small difference"),
        pytest.param(f"a = Mul(x, far) {REST}", PLAIN, "a", id="at one past the tolerance"),
        pytest.param("a = Mul(x, near) b = Mul(a, far) y = Neg(b)", PLAIN, "b", id="at most of a small gap"),
        pytest.param("h = Mul(x, two) b = Abs(h) y = Neg(b)", PLAIN, "b", id="at a name that both have"),
        pytest.param(f"a = Neg(x) {REST}", "a = Cast<to = 7>(x) b = Cast<to = 1>(a) y = Neg(b)", "b", id="as floats"),
        pytest.param(
            f"a = Neg(x) {REST}",
            "a = Constant<value_floats = [1.0, 2.0]>() b = Add(a, x) y = Neg(b)",
            "b",
            id="and computes",
        ),
        pytest.param(
            f"m = Add(x, low) a = Softmax(m) {REST}",
            "m = Add(x, lower) a = Softmax(m) b = Abs(a) y = Neg(b)",
            "b",
            id="past a mask",
        ),
        pytest.param("y = Neg(x)", "z = Abs(x) y = Identity(z)", "y", id="at the output"),
        pytest.param(
            f"a = Neg(x) {REST}", "a = Gather(table, i) y = Neg(x)", None, id="nowhere if the reference fails"
        ),
    ],
)
def test_two_models_part_at_the_first_value_that_is_far_off(own, theirs, first):
    assert apart(own, theirs) == first


def test_the_worst_case_is_the_one_that_is_traced():
    assert apart("a = Relu(x) b = Mul(a, near) y = Neg(b)", PLAIN, [1.0, 2.0], [-1.0, 2.0]) == "a"


def test_a_gap_in_no_output_is_not_traced():
    assert apart("y = Neg(x)", "y = Abs(x)", gap=Verdict(True, np.inf)) is None
