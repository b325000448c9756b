import numpy as np
import pytest

from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.run import RunCounter
from onnxlint.evaluate.running.crashes import find_crash_other_models_avoid, find_unavoidable_crash, try_run_other_model
from tests.evaluate.support import FUNCTION, generated, graph, inputs_of, probing, ran

FAILS = "y = Reshape(x, three)"
CONSTANTS = {"three": [3], "table": [1.0, 2.0], "far": [100], "one": [1], "yes": True}
INNER = "If(yes) <then_branch = a () => (float[] p) { p = Reshape(x, t) }, else_branch = b () => (float[] q) { q = Neg(x) }>"


@pytest.mark.parametrize(
    ("ports", "body", "is_proven"),
    [
        pytest.param("float[2] x", FAILS, True, id="fixed sizes"),
        pytest.param("float[2] x, string[1] s", FAILS, True, id="beside text"),
        pytest.param("float[2] x", "y = local.F(x, three)", True, id="in a function"),
        pytest.param("float[2] x, float[2] w = {1, 2}", "y = Reshape(w, three)", True, id="a default of floats"),
        pytest.param(
            "float[2] x, int64[1] a = {3}",
            "n = Shape(x) r = Reshape(n, a) y = Cast<to = 1>(r)",
            False,
            id="a default beside other integers",
        ),
        pytest.param(
            "float[2] x",
            f"t = Identity(three) n = Shape(x) k = Concat<axis = 0>(n, n) c = Cast<to = 9>(k) y = {INNER.replace('yes', 'c')}",
            False,
            id="at a node with a subgraph",
        ),
        pytest.param("float[2] x, optional(float[1]) z", FAILS, False, id="an optional"),
        pytest.param("float[2] x, float[1, n] z", FAILS, False, id="an open axis"),
        pytest.param("float[2] x, float[] z", FAILS, False, id="an unknown rank"),
        pytest.param("float[2] x, seq(float[1]) z", FAILS, False, id="a sequence"),
        pytest.param("float[2] x", f"t = Identity(three) y = {INNER}", False, id="in a branch"),
        pytest.param("float[2] x, int64[1] t = {3}", "y = Reshape(x, t)", False, id="a default that may be replaced"),
        pytest.param("int64[1] i", "m = Max(i, far) y = Gather(table, m)", False, id="an index from the input"),
        pytest.param(
            "float[2] x",
            "e = Exp(x) n = NonZero(e) f = Cast<to = 1>(n) y = Reshape(f, three)",
            False,
            id="a size from the numbers",
        ),
    ],
)
def test_a_failure_convicts_only_if_no_input_could_avoid_it(ports, body, is_proven):
    function = FUNCTION + "F (a, t) => (b) { b = Reshape(a, t) }" if "local" in body else ""
    found = ran(graph(f"g ({ports}) => (float[] y) {{ {body} }} {function}", **CONSTANTS))
    assert (bool(found.crash), bool(found.not_run), found.has_faults) == (is_proven, not is_proven, is_proven)


@pytest.mark.parametrize(
    ("body", "first"),
    [
        pytest.param("y = Neg(x)", [1.0, 1.0], id="no failure"),
        pytest.param("y = Neg(x)", [1, 1], id="a failure at no node"),
        pytest.param("s = Add(x, x) y = Resize(x, , s)", [-1.0, -1.0], id="one that other numbers avoid"),
    ],
)
def test_nothing_else_is_a_failure_on_any_input(body, first):
    typing = graph(f"g (float[2] x) => (float[] y) {{ {body} }}")
    with probing(typing) as probe:
        probe.run(generated(x=first))
        assert find_unavoidable_crash(probe, inputs_of(typing)) is None


@pytest.mark.parametrize(
    ("ratio", "is_proven"),
    [("Identity(x)", False), ("Sub(x, one)", False), ("Sub(one, x)", False), ("Max(x, one)", True)],
)
def test_a_failure_that_the_floats_bring_about_is_tried_on_zeros_ones_and_twos(ratio, is_proven):
    """A Dropout refuses a ratio of 1 and more."""
    typing = graph(f"g (float x) => (float[] y) {{ r = {ratio} y = Dropout(x, r, yes) }}", one=1.0, yes=True)
    with probing(typing) as probe:
        probe.run(generated(x=-9.0 if ratio == "Sub(one, x)" else 9.0))
        assert probe.crashes and bool(find_unavoidable_crash(probe, inputs_of(typing))) == is_proven


def test_failures_that_differ_with_the_numbers_are_not_one_that_no_input_avoids():
    typing = graph("g (float x) => (float[] y) { d = Dropout(x, x, yes) y = Reshape(d, three) }", **CONSTANTS)
    with probing(typing) as probe:
        probe.run(generated(x=9.0))
        assert find_unavoidable_crash(probe, inputs_of(typing)) is None


def lookup(rows, ports="int64[1] i"):
    return ReferenceModel(
        graph(f"g ({ports}) => (float[1] y) {{ y = Gather(table, i) }}", table=np.ones(rows, "f4")), "other"
    )


@pytest.mark.parametrize(
    ("other", "runs"), [(lookup(9), True), (lookup(2), False), (lookup(9, "int64[1] i, float more"), False)]
)
def test_another_model_gives_outputs_only_if_it_takes_the_case(other, runs):
    assert bool(try_run_other_model(other, generated(i=[5]), RunCounter())) == runs


@pytest.mark.parametrize(("before", "at_own_node", "is_found"), [(7, False, True), (8, False, False), (20, True, True)])
def test_a_few_failures_are_tried_on_the_other_model_and_one_at_each_node_first(before, at_own_node, is_found):
    text = "g (int64[1] i, int64[1] j) => (float[1] y) { a = Gather(table, j) b = Gather(table, i) y = Add(a, b) }"
    with probing(graph(text, table=[1.0])) as probe:
        for _ in range(before):
            probe.run(generated(i=[50], j=[0]))
        probe.run(generated(i=[0], j=[5]) if at_own_node else generated(i=[5], j=[0]))
        crash = find_crash_other_models_avoid(probe, [("the first", lookup(0)), ("the second", lookup(9))])
    assert (crash and crash.note) == ("the second runs on these inputs" if is_found else None)
