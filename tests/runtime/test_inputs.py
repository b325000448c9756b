"""Generated inputs are valid for the model, and each kind stresses what it is meant to."""

from collections import namedtuple

import numpy as np
import pytest

from onnxlint.evaluate.plan.planner import InputPlanner, lowest_finite_fraction
from onnxlint.evaluate.regions import input_specs_of_graph_cut
from onnxlint.runtime.emulation.cuts import nodes_in_slice, whole_model_slice
from onnxlint.runtime.emulation.runner import open_emulation_session
from onnxlint.runtime.failures import FailureCause
from onnxlint.runtime.inputs.draws import InputGenerator
from onnxlint.runtime.inputs.ports import UNBOUNDED
from tests.runtime.support import typed, with_weights

Planned = namedtuple("Planned", "taken skipped")


def samples(source):
    typing = typed(source)
    cut = whole_model_slice(typing.program)
    inputs = InputGenerator(typing.facts, input_specs_of_graph_cut(typing, cut, lambda value: UNBOUNDED))
    with open_emulation_session(typing) as runner:
        return Planned(
            *InputPlanner(typing.program, inputs, runner.run).find_stress_cases(nodes_in_slice(typing.program, cut))
        )


def feeds(source):
    """The feeds of each kind."""
    found = {}
    for sample in samples(source).taken:
        found.setdefault(sample.case.recipe.kind, []).append(sample.case.feeds)
    return found


def ones(*shape):
    return np.ones(shape, np.float32)


def test_they_are_seeded_and_kinds_that_cannot_differ_are_left_out():
    text = "g (float16[4] x) => (float16[4] y) { y = Neg(x) }"
    assert list(feeds(text)) == ["ordinary", "large"] and not samples(text).skipped
    np.testing.assert_equal(feeds(text), feeds(text))


def test_large_inputs_overflow_a_square_but_not_a_linear_layer():
    (large,) = feeds("g (float16[64] x) => (float16[64] y) { y = Neg(x) }")["large"]
    x = large["x"]
    assert np.abs(x).sum() < 65504 < (x * x).max() and (x == x.astype(np.float16)).all()


def test_an_encoder_gets_ids_types_positions_and_a_mask():
    text = """g (int64[b, s] ids, int64[b, s] types, int64[b, s] position_ids, int64[b, s] attention_mask) => (float[b, s, 4] y, float[b, s] m) {
        i = Cast<to = 6>(ids) e = Gather(words, i) t = Gather(kinds, types) p = Gather(places, position_ids)
        y = Sum(e, t, p) m = Cast<to = 1>(attention_mask) }"""
    found = feeds(with_weights(text, words=ones(50, 4), kinds=ones(2, 4), places=ones(512, 4)))
    assert list(found) == ["ordinary", "long"]
    plain, padded = found["ordinary"]
    assert 25 < plain["ids"].max() < 50 and set(plain["types"].flat) == {0, 1}
    assert plain["position_ids"].tolist() == [list(range(8))] * 2
    assert plain["attention_mask"].all()
    assert padded["attention_mask"][:, 0].all() and not padded["attention_mask"][:, -1].any()


def test_a_mask_is_known_by_its_use():
    text = "g (int64[2, 8] a) => (float[2, 8] y) <float one = {1}> { f = Cast<to = 1>(a) y = Sub(one, f) }"
    found = feeds(text)
    assert list(found) == ["ordinary"] and (found["ordinary"][0]["a"] == 1).all()


def test_a_cache_and_its_mask_agree():
    text = """g (float[b, s, 4] x, float[b, p, 4] past, float[b, t] mask, int64[b, s] position_ids) => (float[b, t, 4] y, int64[b, s] z)
        <int64[1] last = {2}> { k = Concat<axis = 1>(past, x) m = Unsqueeze(mask, last) y = Mul(k, m) z = Neg(position_ids) }"""
    found = feeds(text)
    for feed in (found["ordinary"][0], found["long"][0]):
        assert feed["mask"].shape[1] == feed["past"].shape[1] + feed["x"].shape[1]
        assert feed["position_ids"][0, 0] == feed["past"].shape[1] > 0


def test_group_query_attention_gets_its_lengths():
    text = """g (float16[1, s, 32] q, float16[1, s, 16] k, float16[1, 1, p, 16] past_k, int32[1] used, int32 total) => (float16[1, s, 32] y) {
        y, pk, pv = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, k, past_k, past_k, used, total) }"""
    feed = feeds(text)["ordinary"][0]
    assert feed["total"] == feed["used"][0] + 1 == feed["past_k"].shape[2] + feed["q"].shape[1]


def test_convolutions_get_their_channels_and_enough_room():
    text = "g (float[n, c, h, w] x) => (float[n, 1, a, b] y) { t = Conv<strides = [4, 4]>(x, k) y = Conv(t, j) }"
    assert feeds(with_weights(text, k=ones(1, 3, 7, 7), j=ones(1, 1, 9, 9)))["ordinary"][0]["x"].shape == (1, 3, 64, 64)


def test_a_sample_rate_is_one_that_the_model_asks_about():
    text = "g (int64 sr) => (bool y) <int64 rate = {8000}> { y = Equal(sr, rate) }"
    assert [feed["sr"] for kind in feeds(text).values() for feed in kind] == [8000]


def test_both_sides_of_a_flag_are_run():
    found = feeds("g (bool c, float[2] x) => (float[2] y) { n = Neg(x) y = Where(c, x, n) }")
    assert [bool(feed["c"]) for feed in found["large"]] == [True, False]


def test_long_inputs_pass_what_float16_counts_and_what_it_holds():
    moderate, longest = feeds("g (float16[b, s, 4] x) => (float16[b, s, 4] y) { y = Neg(x) }")["long"]
    assert 2048 < moderate["x"].shape[1] < 65504 < longest["x"].shape[1]


def test_the_count_of_wide_rows_passes_the_limit():
    (long,) = feeds("g (float16[n, 32] x) => (float16[n, 32] y) { y = Neg(x) }")["long"]
    assert long["x"].size > 65504


def test_attention_gets_one_moderate_length():
    (long,) = feeds("g (float[s, 2] x) => (float[s, 2] y) { t = Transpose(x) a = MatMul(x, t) y = MatMul(a, x) }")[
        "long"
    ]
    assert 2048 < len(long["x"]) < 3000


def test_a_loop_gets_many_trips():
    found = feeds("""g (int64 n, float[1] x) => (float[1] y) { y = Loop(n, "", x) <
        body = b (int64 i, bool c, float[1] a) => (bool d, float[1] r) { d = Identity(c) r = Add(a, x) }> }""")
    assert "large-id" not in found and found["ordinary"][0]["n"] < 10 and 2048 < found["long"][0]["n"] < 5000


def test_the_limit_of_a_while_loop_is_a_count():
    found = feeds("""g (int64 n, float[1] x) => (float[1] y) <bool go = {1}> { y = Loop("", go, x) <
        body = b (int64 i, bool c, float[1] a) => (bool d, float[1] r) { d = Less(i, n) r = Add(a, x) }> }""")
    assert "large-id" not in found and found["long"][0]["n"] > 2048


def test_a_kind_that_cannot_be_run_is_reported():
    text = """g (float[s] x) => (float[s] y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(x) r = Range(zero, n, one) p = Gather(table, r) y = Add(x, p) }"""
    assert samples(with_weights(text, table=ones(64))).skipped["long"].cause is FailureCause.RUN_FAILED
    assert len(feeds(with_weights(text, table=ones(512)))["long"][0]["x"]) > 256


@pytest.mark.parametrize(("dtype", "passed"), [("int16", 1), ("int32", 2), ("int64", 3), ("double", 3)])
def test_ids_and_timestamps_pass_each_limit_that_their_type_can(dtype, passed):
    found = feeds(f"g ({dtype}[9] x) => ({dtype}[9] y) {{ y = Identity(x) }}")["large-id"]
    assert len(found) == passed
    for feed, limit in zip(found, (2048, 2**24, 2**31), strict=False):
        assert feed["x"].min() > limit and 0 < np.ptp(feed["x"]) < 200


def test_an_id_that_is_hashed_into_a_table_may_be_large():
    text = "g (int64[4] x) => (float[4] y) <int64 n = {7}> { i = Mod(x, n) y = Gather(table, i) }"
    assert len(feeds(with_weights(text, table=ones(7)))["large-id"]) == 3


def test_floats_stay_in_the_domain_of_the_model():
    first = samples("g (float[64] x) => (float[64] y) { a = Atanh(x) y = Log(a) }").taken[0]
    assert lowest_finite_fraction(first.outputs) == 1


def test_strings_sequences_and_optionals_are_fed():
    text = """g (string[2] s, seq(float16[2]) q, optional(float[2]) o) => (float[2] a, float16[4] b, float[2] c) {
        a = Cast<to = 1>(s) b = ConcatFromSequence<axis = 0>(q) c = OptionalGetElement(o) }"""
    assert list(feeds(text)) == ["ordinary", "large"]


def test_large_inputs_also_come_in_enough_rows_for_their_sum_to_overflow():
    few, many = feeds("g (float16[N, 1] x) => (float16[N, 1] y) { y = Neg(x) }")["large"]
    assert abs(few["x"].sum()) < 65504 < many["x"].sum()


@pytest.mark.parametrize(("epoch", "start"), [(1_700_000_000, 1_700_000_000), (65_505, 65_505), (65_504, 0)])
def test_a_timestamp_lies_just_after_the_epoch_that_is_subtracted_from_it(epoch, start):
    text = f"g (int64[8] t) => (double[8] y) <double e = {{{epoch}}}> {{ d = Cast<to = 11>(t)  y = Sub(d, e) }}"
    (ordinary,) = feeds(text)["ordinary"]
    assert start <= ordinary["t"].min() and ordinary["t"].max() <= start + 100


@pytest.mark.parametrize(
    "reader", ["n = Size(past)  y = Cast<to = 1>(n)", "c = Concat<axis = 0>(past, x)  y = ReduceSum<keepdims = 0>(c)"]
)
def test_an_input_that_is_only_measured_or_appended_to_is_also_fed_empty(reader):
    (empty,) = feeds(f"g (float[p] past, float[n] x) => (float y) {{ {reader} }}")["empty"]
    assert empty["past"].size == 0 and empty["x"].size


@pytest.mark.parametrize(("other", "is_mask"), [("f", True), ("g", False)])
def test_ids_that_are_their_own_mask_are_fed_as_ids(other, is_mask):
    found = feeds(f"""g (int64[8] t) => (float[8] y) {{
        b = Cast<to = 9>(t)  f = Cast<to = 1>(b)  g = Cast<to = 1>(t)  y = Mul(f, {other}) }}""")
    assert (max(each["t"].max() for kind in found.values() for each in kind) == 1) == is_mask
