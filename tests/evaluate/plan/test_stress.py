import numpy as np
import pytest

from onnxlint.evaluate.plan.stress import RunCostEstimator, stress_test_recipes
from onnxlint.runtime.inputs.axes import AxisSizes
from onnxlint.runtime.inputs.draws import GeneratedInputKind, RandomInputRecipe
from tests.evaluate.support import graph, inputs_of, outputs

SMALL = AxisSizes(batch=2, length=8, other=8)
ATTENDS = "t = Transpose(x) y = MatMul(x, t)"
COUNTS = "y = Range(zero, x, one)"


def cost_of(ports, body="y = Neg(x)", sizes=SMALL, output=1, **constants):
    typing = graph(f"g ({ports}) => (float[] y) {{ {body} }}", zero=0, one=1, **constants)
    return RunCostEstimator(inputs_of(typing), typing.program.main.nodes, sizes, outputs(y=np.zeros(output, bool)))


def recipes(*model, **more):
    cost = cost_of(*model, **more)
    return list(stress_test_recipes(cost.inputs, RandomInputRecipe(GeneratedInputKind.ORDINARY, cost.sizes), cost))


def long_sizes(*model, **more):
    return [
        [recipe.sizes for recipe in each]
        for each in recipes(*model, **more)
        if each and each[0].kind is GeneratedInputKind.LONG
    ]


@pytest.mark.parametrize(
    ("ports", "body", "kinds"),
    [
        ("int8[4] x", "y = Neg(x)", []),
        ("float[4] x", "y = Neg(x)", ["large"]),
        ("int32[4] x", "y = Neg(x)", ["large-id"] * 2),
        ("float[4] x, bool flag", "y = Neg(x)", ["large", "ordinary", "large"]),
        ("float[4] x, bool[4] mask", "y = Neg(x)", ["ordinary", "large"]),
        ("float[n] x", "y = Neg(x)", ["large", "large", "long", "long"]),
        ("int8[n] x, int8[1] z", "y = Concat<axis = 0>(x, z)", ["empty", "long", "long"]),
    ],
)
def test_each_kind_of_input_is_strained_in_its_own_way(ports, body, kinds):
    assert [first.kind for first, *_ in recipes(ports, body)] == kinds


def test_both_sides_of_a_flag_are_strained():
    assert [first.flag for first, *_ in recipes("float[4] x, bool flag")] == [True, False, False]


@pytest.mark.parametrize(
    ("ports", "sizes"), [("float[b, n] x", [(1, 500)]), ("float[b, 4] x", [(500, 8)]), ("float[b, n, 4000] x", [])]
)
def test_large_numbers_are_summed_along_a_sequence_or_a_batch_if_that_is_affordable(ports, sizes):
    assert [first.sizes[:2] for first, *_ in recipes(ports) if first.is_shifted] == sizes


@pytest.mark.parametrize(
    ("ports", "body", "lengths"),
    [
        pytest.param("int8[n] x", "y = Neg(x)", [[4400, 2400, 500], [70_000, 70_000]], id="a sequence"),
        pytest.param("int8[n, 7] x", "y = Neg(x)", [[4400, 2400], [70_000, 10_000]], id="rows"),
        pytest.param("int8[n, 16] x", "y = Neg(x)", [[4400, 2400], [70_000]], id="rows whose numbers already overflow"),
        pytest.param("int8[1, n] x", ATTENDS, [[2400, 500]], id="attention"),
        pytest.param("int8[seq, 1, 2] x", "h = Neg(x) y = RNN(h, one, one)", [[2400, 500]], id="steps"),
        pytest.param(
            "int8[4] x, int8[1] lengths", "y = Neg(x)", [[4400, 2400, 500], [70_000]], id="a length as a number"
        ),
    ],
)
def test_the_longest_inputs_are_for_models_whose_cost_is_linear(ports, body, lengths):
    assert [[max(sizes[:2]) for sizes in each] for each in long_sizes(ports, body)] == lengths


def test_a_mask_over_the_past_and_the_sequence_is_made_long():
    found = long_sizes("int8[1, past, 2] cache, int8[1, 1, 2] x, bool[1, total] mask", "y = Concat<axis = 1>(cache, x)")
    assert found[0][0].length == 4400


def test_a_length_that_is_no_longer_than_the_ordinary_one_is_not_tried():
    assert [sizes.length for sizes in long_sizes("int8[n] x", sizes=SMALL._replace(length=500))[0]] == [4400, 2400]


def test_other_open_axes_are_first_made_slim():
    assert [sizes[1:3] for sizes in long_sizes("int8[1, seq, heads] x")[0][:3]] == [(4400, 2), (4400, 8), (2400, 2)]


@pytest.mark.parametrize(("body", "trips"), [(COUNTS, [4400, 70_000]), (COUNTS + " z = MatMul(y, y)", [2400])])
def test_a_count_is_made_large(body, trips):
    assert [sizes.trips for (sizes,) in long_sizes("int64 x", body)] == trips


@pytest.mark.parametrize(
    ("model", "axis", "most"),
    [
        pytest.param({"ports": "float[n] x"}, "length", 1 << 20, id="the inputs"),
        pytest.param({"ports": "float[n] x, float[999] z", "output": 1 << 12}, "length", 1 << 15, id="the outputs"),
        pytest.param(
            {"ports": "int64 x", "body": COUNTS, "output": 5 << 10}, "trips", 1 << 14, id="the outputs of a count"
        ),
        pytest.param(
            {"body": " ".join(f"v{n} = Neg(x)" for n in range(511)) + " y = Neg(x)"}, "length", 1 << 17, id="the nodes"
        ),
        pytest.param(
            {"body": "y = MatMul(x, w)", "w": np.zeros((4, 1 << 16), "f4")}, "length", 1 << 16, id="the weights"
        ),
        pytest.param({"body": "y = Gather(w, x)", "w": np.zeros(1 << 20, "f4")}, "length", 1 << 18, id="not a table"),
        pytest.param({"body": ATTENDS + " z = MatMul(y, x)"}, "length", 1 << 12, id="attention"),
        pytest.param(
            {"body": "y = Einsum(x, x) z = com.microsoft.MultiHeadAttention(x)"},
            "length",
            1 << 12,
            id="fused attention",
        ),
    ],
)
def test_a_run_is_affordable_up_to_the_size_that_its_dearest_part_allows(model, axis, most):
    cost = cost_of(**{"ports": "float[1, n, 4] x", **model})
    assert [cost.is_affordable(SMALL._replace(batch=1, **{axis: size})) for size in (most, most + 1)] == [True, False]
