import numpy as np
import pytest

from onnxlint.evaluate.run import DEPLOYED, EXACT, ModelRunner, RunConfiguration, RunCounter, is_small_model
from onnxlint.runtime.emulation.cuts import GraphSlice, whole_model_slice
from onnxlint.runtime.failures import FailureCause, RunError
from tests.evaluate.support import generated, graph, runs_of, value

LOSES = "g (float16[1] x) => (float16[1] y) { s = Add(x, big) y = Sub(s, big) }"
LOOKUP = "g (int64[1] i) => (float[1] y) { h = Gather(table, i) y = Neg(h) }"


def test_a_version_rounds_the_nodes_that_it_names():
    typing = graph(LOSES, big=2048.0)
    versions = EXACT, DEPLOYED, RunConfiguration([value(typing, "s").node]), RunConfiguration([value(typing, "y").node])
    found = [runs_of(typing).run_cases(version, [generated(x=[0.5])])[0]["y"][0].item() for version in versions]
    assert found == [0.5, 0, 0, 0.5]


@pytest.mark.parametrize("version", [EXACT, RunConfiguration(is_shipped=True)])
def test_the_runs_own_cut_is_run_unless_another_is_given(version):
    typing, cases, part = graph(LOOKUP, table=[5.0]), [generated(i=[0])], GraphSlice(("i",), ("h",))
    assert list(runs_of(typing).run_cases(version, cases, part)[0]) == ["h"]
    assert list(ModelRunner(typing, part, RunCounter()).run_cases(version, cases)[0]) == ["h"]


def test_only_the_shipped_file_believes_its_declarations():
    typing = graph("g (float[n] x) => (int64[1] y) <float[1] h> { h = Neg(x) y = Shape(h) }")
    found = [
        runs_of(typing).run_cases(version, [generated(x=[1.0, 2.0])])
        for version in (EXACT, RunConfiguration(is_shipped=True))
    ]
    assert [each["y"][0].item() for (each,) in found] == [2, 1]


def test_an_attempt_that_fails_does_not_end_the_others_and_each_is_counted():
    typing, told = graph(LOOKUP, table=[5.0]), []
    runs = ModelRunner(typing, whole_model_slice(typing.program), RunCounter(lambda step, count: told.append(count)))
    failure, result = runs.try_run_on_each_feed_set(EXACT, [{"i": np.array([7])}, {"i": np.array([0])}])
    assert (failure.cause, result["y"][0].item(), told) == (FailureCause.RUN_FAILED, -5, [1, 2])


def test_a_model_that_does_not_load_ends_the_attempts():
    typing = graph("g (float[1] x) => (float[1] y) { y = Neg<nonsense = 1>(x) }")
    with pytest.raises(RunError, match="does not load"):
        runs_of(typing).try_run_on_each_feed_set(EXACT, [generated(x=[1.0]).feeds])


@pytest.mark.parametrize(
    ("nodes", "weights", "expected"), [(500, 1, True), (501, 1, False), (1, 16 << 20, True), (1, (16 << 20) + 1, False)]
)
def test_a_small_model_has_few_nodes_and_few_weights(nodes, weights, expected):
    steps = " ".join(f"v{n + 1} = Add(v{n}, w)" for n in range(nodes))
    assert (
        is_small_model(graph(f"g (uint8[1] v0) => (uint8[n] v{nodes}) {{ {steps} }}", w=np.zeros(weights, np.uint8)))
        == expected
    )
