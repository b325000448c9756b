import numpy as np
import pytest

from onnxlint.evaluate.plan.planner import describe_feed_shapes
from onnxlint.evaluate.running.reshapes import constant_reshape_targets
from onnxlint.evaluate.running.working import find_case_that_runs
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import generated, graph, inputs_of, probing


def working(dims, body, *failed, **constants):
    """The shapes that are found to work, after failures on inputs of these shapes."""
    typing = graph(f"g (float[{dims}] x) => (float[] y) {{ {body} }}", **constants)
    with probing(typing) as probe:
        for shape in failed:
            probe.run(generated(x=np.ones(shape, "f4")))
        return describe_feed_shapes(
            find_case_that_runs(probe, inputs_of(typing), constant_reshape_targets(typing)).case.feeds
        )


@pytest.mark.parametrize(
    ("dims", "target", "failed", "expected"),
    [
        pytest.param("n", [-1], [], "x[64]", id="the usual size"),
        pytest.param("n, 5", [37, 5], [], "x[37, 5]", id="a size of the target's"),
        pytest.param("n, 5", [37, 7], [(9, 5)], None, id="none"),
        pytest.param("n, 37", [111], [], "x[3, 37]", id="a small batch that is folded in"),
        pytest.param("n, 37", [74], [(3, 37)], "x[2, 37]", id="from a larger one"),
        pytest.param("b, n", [-1, 4], [(3, 5)], "x[3, 4]", id="near the sample that failed"),
        pytest.param("n", [1 << 25], [], None, id="not one that is too large"),
    ],
)
def test_the_size_that_a_model_was_traced_with_is_found(dims, target, failed, expected):
    if expected:
        assert working(dims, "y = Reshape(x, t)", *failed, t=target) == expected
    else:
        with pytest.raises(RunError, match="cannot be guessed"):
            working(dims, "y = Reshape(x, t)", *failed, t=target)


def test_the_size_may_be_in_a_later_target():
    assert working("n, 5", "r = Reshape(x, a) y = Reshape(r, b)", a=[185], b=[37, 5]) == "x[37, 5]"


def test_a_failure_at_another_node_starts_no_search():
    assert working("n", "h = Gather(x, i) r = Reshape(h, t) y = Neg(r)", 3, i=[5] * 8, t=[-1, 8]) == "x[64]"


@pytest.mark.parametrize(("others", "is_found"), [(38, True), (39, False)])
def test_only_some_sizes_are_tried(others, is_found):
    decoys = " ".join(f"d{n} = Reshape(x, t{n})" for n in range(others))
    constants = {f"t{n}": [100 + n] for n in range(others)} | {"a": [185], "b": [37, 5]}
    try:
        found = working("n, 5", f"r = Reshape(x, a) {decoys} y = Reshape(r, b)", **constants)
    except RunError:
        found = None
    assert found == ("x[37, 5]" if is_found else None)
