"""Each threshold of a fix's verification, with a case on either side of it."""

import numpy as np
import onnx
import pytest

from onnxlint.evaluate import repair_outputs
from onnxlint.evaluate.pairing import find_changed_nodes
from onnxlint.evaluate.plan.stress import RunCostEstimator
from onnxlint.evaluate.regions import graph_slice_around_changes, input_specs_of_graph_cut
from onnxlint.evaluate.repair_outputs import ComparedModelPart, RepairComparer
from onnxlint.model.model import model_from_bytes
from onnxlint.runtime import checks
from onnxlint.runtime.emulation.cuts import GraphSlice, whole_model_slice
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.axes import AxisSizes
from onnxlint.runtime.inputs.draws import GeneratedInputKind, InputGenerator, RandomInputRecipe
from onnxlint.runtime.inputs.ports import UNBOUNDED, InputSpec, ValueBounds
from tests.evaluate.test_errors import difference
from tests.runtime.support import INF, typed, with_weights
from tests.runtime.test_inputs import feeds, ones
from tests.support import model

MIB = 2**20
ORDINARY = RandomInputRecipe(GeneratedInputKind.ORDINARY, AxisSizes(1, 1, 1))


def inputs_of(source):
    typing = typed(source)
    return InputGenerator(
        typing.facts, input_specs_of_graph_cut(typing, whole_model_slice(typing.program), lambda _: UNBOUNDED)
    )


def drawn(source, **recipe):
    return inputs_of(source).generate_feeds(ORDINARY._replace(**recipe))["x"]


def copy_of(type_):
    return f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}"


def chain(count, last="Neg"):
    """`count` nodes, and then the last one."""
    nodes = " ".join(f"h{n + 1} = Neg(h{n})" for n in range(count))
    return f"g (float[n] h0) => (float[n] y) {{ {nodes}  y = {last}(h{count}) }}"


def weighted(size, last):
    text = f"g (int64[1] i) => (uint8[1] y, int64[1] j) {{ t = Gather(w, i)  y = {last}(t)  j = Neg(i) }}"
    return with_weights(text, w=np.ones(size, np.uint8))


def shapes(text, kind):
    return [feed["x"].shape for feed in feeds(text)[kind]]


def test_the_lengths_that_are_tried():
    text = copy_of("float16[b, seq, n]")
    assert shapes(text, "ordinary") == [(2, 8, 8)] and shapes(text, "large") == [(2, 8, 8), (1, 500, 8)]
    assert shapes(text, "long")[0] == (1, 4400, 2)
    assert shapes(copy_of("float16[n]"), "long") == [(4400,), (70_000,)]
    assert shapes("g (float16[n] x) => (float16 y) { y = MatMul(x, x) }", "long") == [(2400,)]


def test_the_sizes_of_a_cache_and_of_a_sequence():
    cached = "g (float[1, seq, 4] x, float[1, past, 4] cache) => (float[1, m, 4] y) { y = Concat<axis = 1>(cache, x) }"
    assert feeds(cached)["ordinary"][0]["cache"].shape == (1, 4, 4)
    assert len(drawn(copy_of("seq(float[2])"))) == 2


def test_the_ids_that_are_tried():
    found = feeds(copy_of("int64[4096]"))
    extremes = [
        (feed["x"].min() - 1, feed["x"].max() + 1) for feed in found["ordinary"] + found[GeneratedInputKind.LARGE_ID]
    ]
    assert extremes == [(offset, offset + 100) for offset in (0, 30_000, 100_000_000, 1_700_000_000_000)]


def test_large_inputs_are_300_times_the_ordinary_ones():
    text = copy_of("double[8]")
    np.testing.assert_allclose(drawn(text, kind=GeneratedInputKind.LARGE), 300 * drawn(text))


def test_fractions_keep_a_256th_away_from_0_and_1():
    x = drawn(copy_of("double[100000]"), is_fraction=True)
    assert [x.min(), 1 - x.max()] == pytest.approx([2**-8] * 2, rel=0.02)


def test_numbers_that_are_drawn_again_span_six_deviations():
    facts = typed(copy_of("double[10000]")).facts
    port = InputSpec(facts.program.main.values["x"], "float64", (10_000,), ValueBounds(1000, INF, False))
    x = InputGenerator(facts, [port]).generate_feeds(ORDINARY)["x"]
    assert [x.min(), x.max()] == pytest.approx([1000, 1006], abs=0.01)


@pytest.mark.parametrize(("most", "too_many"), [([2**24], [2**24 + 1]), ([1] * 32, [1] * 33)])
def test_the_largest_input_that_is_generated(most, too_many):
    assert list(drawn(copy_of(f"uint8{most}")).shape) == most
    with pytest.raises(RunError):
        drawn(copy_of(f"uint8{too_many}"))


@pytest.mark.parametrize(("epoch", "is_near"), [(65_504, False), (65_505, True)])
def test_inputs_lie_near_a_large_number_that_is_subtracted_from_them(epoch, is_near):
    x = drawn(f"g (int64[8] x) => (int64[8] y) <int64 c = {{{epoch}}}> {{ y = Sub(x, c) }}")
    assert (x.min() > epoch) == is_near


def test_a_table_of_unknown_size_is_taken_to_have_two_rows():
    assert set(drawn("g (int64[64] x, float[n] w) => (float[64] y) { y = Gather(w, x) }")) == {0, 1}


@pytest.mark.parametrize(("rows", "has_marks"), [(999, False), (1000, True)])
def test_only_a_vocabulary_gets_special_tokens(rows, has_marks):
    x = drawn(with_weights("g (int64[20] x) => (float[20] y) { y = Gather(w, x) }", w=ones(rows)), is_textlike=True)
    assert (x[:10:2].tolist() == [101, 1, 2, rows - 1, 102]) == has_marks


LOOKUP = "g (int64[n] x) => (float[n, 256] y) { e = Gather(rows, x)  y = MatMul(e, w) }"
# A model, the numbers that it returns for each position, and the greatest length that is run.
COSTS = {
    "inputs": (copy_of("float[n]"), 1, 2**20),
    "outputs": (copy_of("float[n]"), 2**10, 2**14),
    "nodes": (chain(2**10 - 1), 1, 2**18),
    "weights": (with_weights(LOOKUP, rows=ones(2, 256), w=ones(256, 256)), 1, 2**18),
    "pairs": ("g (float[n] x) => (float y, float z) { y = MatMul(x, x)  z = MatMul(x, x) }", 1, 2**12),
}


@pytest.mark.parametrize(("source", "returned", "longest"), COSTS.values(), ids=COSTS)
def test_what_a_long_run_may_cost(source, returned, longest):
    cost = RunCostEstimator(
        inputs_of(source), typed(source).program.main.nodes, ORDINARY.sizes, {"y": [ones(returned)]}
    )
    assert [cost.is_affordable(AxisSizes(1, length, 1)) for length in (longest, longest + 1)] == [True, False]


@pytest.mark.parametrize(("make", "most"), [(chain, 4_999), (weighted, 16 * MIB)])
def test_a_larger_model_is_compared_by_its_changed_region(make, most):
    def extent(size):
        return RepairComparer(typed(make(size, "Abs"))).compare_with_original(typed(make(size, "Sign"))).extent

    assert [extent(most), extent(most + 1)] == [ComparedModelPart.MODEL, ComparedModelPart.REGION]


@pytest.mark.parametrize(("make", "most", "borders"), [(chain, 2_000, ["h0", "h1"]), (weighted, 32 * MIB, ["i", "t"])])
def test_how_much_is_run_along_with_a_changed_region(make, most, borders):
    def border(size):
        old, new = typed(make(size, "Abs")), typed(make(size, "Sign"))
        (name,) = graph_slice_around_changes(old, new, find_changed_nodes(old, new), with_producers=True).inputs
        return name

    assert [border(most), border(most + 1)] == borders


@pytest.mark.parametrize(("nodes", "is_inferred"), [(20_000, True), (20_001, False)])
def test_the_shape_of_a_border_is_inferred_through_20000_nodes(nodes, is_inferred):
    (port,) = input_specs_of_graph_cut(typed(chain(nodes)), GraphSlice((f"h{nodes}",), ("y",)), lambda _: UNBOUNDED)
    assert (port.dims is not None) == is_inferred


def test_a_candidate_gets_three_times_the_15_seconds_of_the_original(monkeypatch):
    limits, evaluator = [], repair_outputs.Evaluator
    monkeypatch.setattr(
        repair_outputs, "Evaluator", lambda *given, seconds: limits.append(seconds) or evaluator(*given)
    )
    RepairComparer(typed(chain(1))).compare_with_original(typed(chain(1, "Abs")))
    assert limits[-1] == 45


def test_an_error_against_zeros_is_counted_in_the_least_float16():
    assert difference({"y": [np.zeros(2)]}, {"y": [np.full(2, 2.0**-24)]}).error == 1


def omitted_bytes(*sizes):
    weights = {f"w{index}": np.ones(size, np.uint8) for index, size in enumerate(sizes)}
    return checks.serialize_for_checks(
        model_from_bytes(with_weights(copy_of("float"), **weights).SerializeToString())
    ).omitted_bytes


def test_which_weights_the_checker_is_given():
    assert [omitted_bytes(16 * MIB), omitted_bytes(16 * MIB + 1)] == [0, 16 * MIB + 1]
    assert omitted_bytes(16 * MIB, 2**16, 2**16 + 1) == 16 * MIB + 2**16 + 1


def test_the_zeros_that_stand_in_for_a_weight_end_at_16_gib():
    proto = model(copy_of("float"))
    weight = proto.graph.initializer.add(name="w", data_type=onnx.TensorProto.UINT8, dims=[2**40])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.bin")
    assert checks.serialize_for_checks(model_from_bytes(proto.SerializeToString())).largest_omitted_bytes == 16 * 2**30
