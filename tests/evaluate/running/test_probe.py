import pytest

from onnxlint.evaluate.running.probe import FailedRun
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import generated, graph, probing, value

LOOKUP = "g (int64[1] i) => (float[1] y) <float[2] table = {1, 2}> { j = Neg(i) y = Gather(table, j) }"
GOOD, BAD = generated(i=[0]), generated(i=[9])


def test_a_crash_names_its_node_and_is_kept_only_if_the_model_ran_as_written():
    typing = graph(LOOKUP)
    with probing(typing) as probe, probe.open_session(EmulationOverrides(), ()) as other:
        assert isinstance(probe.run(BAD, other), FailedRun) and probe.crashes == []
        assert probe.run(BAD).node is value(typing, "y").node and len(probe.crashes) == 1


def test_a_crash_at_no_node_is_one_too():
    with probing(graph(LOOKUP)) as probe:
        assert probe.run(generated(i=[0.5])).node is None


def test_a_model_that_does_not_load_is_no_crash():
    with (
        probing(graph(LOOKUP.replace("Neg", "Neg<nonsense = 1>"))) as probe,
        pytest.raises(RunError, match="does not load"),
    ):
        probe.run(GOOD)


def test_a_runner_for_some_shapes_stops_before_a_later_failure():
    typing = graph(LOOKUP)
    with probing(typing) as probe, probe.open_session(EmulationOverrides(), [value(typing, "j")]) as runner:
        assert probe.run(BAD, runner).shapes == {value(typing, "j"): (1,)}


@pytest.mark.parametrize(("watched", "runs"), [((), 1), (("j",), 2)])
def test_a_case_that_works_is_run_once_and_again_only_for_shapes_that_are_wanted(watched, runs):
    with probing(graph(LOOKUP), *watched) as probe:
        first, second = probe.run_cached(GOOD), probe.run_cached(GOOD)
        assert probe.rerun_if_inner_shapes_missing(first).shapes == probe.rerun_if_inner_shapes_missing(second).shapes
        assert probe.runs.counter.runs == runs and isinstance(probe.run_cached(BAD), FailedRun)
