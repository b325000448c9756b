import numpy as np
import pytest

from onnxlint.evaluate.plan.planner import InputPlanner, describe_feed_shapes
from onnxlint.evaluate.plan.usage import RealisticCaseMaker
from onnxlint.evaluate.run import EXACT
from tests.evaluate.support import generated, graph, inputs_of, noise, runs_of, sample

FAR = "positions up to 8,192"


def uses(text, base, *, has_angles=False, **constants):
    """The feeds of each case that is run beside the base, by label; and whether far positions cost too much."""
    typing = graph(text, **constants)
    runs = runs_of(typing)
    with runs.open_session(EXACT) as runner:
        usage = RealisticCaseMaker(
            InputPlanner(typing.program, inputs_of(typing), lambda feeds: runs.run(runner, feeds))
        )
        cases = usage.make_extra_cases(base, runs.run(runner, base.feeds), has_angles=has_angles)
    assert all(case.label for case in cases)
    return {case.label: case.feeds for case in cases}, usage.is_far_end_too_costly


def decoder(length="n", past="past_key", present="present_key", body=None):
    body = body or f"{present} = Concat<axis = 1>({past}, x)"
    return f"g (float[1, {length}, 2] x, float[1, past, 2] {past}) => (float[1, ?, 2] y, float[1, ?, 2] {present}) {{ y = Neg(x) {body} }}"


def shapes(found):
    return {label: describe_feed_shapes(feeds) for label, feeds in found[0].items()}


STEPS = {"a first step": "x[1, 64, 2], past_key[1, 0, 2]", "a later step": "x[1, 1, 2], past_key[1, 64, 2]"}


@pytest.mark.parametrize(
    ("make", "past", "expected"),
    [
        (sample, 5, STEPS),
        (sample, 0, STEPS),
        (generated, 5, STEPS),
        (generated, 0, {"a later step": "x[1, 1, 2], past_key[1, 3, 2]"}),
    ],
)
def test_a_cache_is_run_empty_and_then_as_the_model_has_filled_it(make, past, expected):
    assert shapes(uses(decoder(), make(x=noise(1, 3, 2), past_key=noise(1, past, 2)))) == expected


@pytest.mark.parametrize(
    ("options", "past"),
    [
        pytest.param({"present": "grown"}, 64, id="by the graph"),
        pytest.param({"body": "c = Concat<axis = 1>(past_key, x) present_key = Neg(c)"}, 64, id="by name"),
        pytest.param(
            {"present": "other", "body": "c = Concat<axis = 1>(past_key, x) other = Neg(c)"}, None, id="by neither"
        ),
        pytest.param(
            {"past": "past_0", "present": "present_0", "body": "c = Concat<axis = 1>(past_0, x) present_0 = Neg(c)"},
            64,
            id="by number",
        ),
        pytest.param(
            {"body": "r = Reshape(x, one) present_key = Concat<axis = 1>(past_key, r)"}, 1, id="one token at a time"
        ),
        pytest.param(
            {"body": "r = Reshape(past_key, one) present_key = Concat<axis = 1>(r, x)"}, None, id="never empty"
        ),
    ],
)
def test_a_later_step_needs_a_first_one_and_an_output_to_hand_on(options, past):
    name = options.get("past", "past_key")
    found, _ = uses(decoder(**options), sample(x=noise(1, 1, 2), **{name: noise(1, 1, 2)}), one=[1, 1, 2])
    assert (found["a later step"][name].shape[1] if found else None) == past


@pytest.mark.parametrize(
    ("type_", "given", "returned", "later"),
    [
        ("float", "state", "stateN", 2049),
        ("float16", "state", "stateN", 2048),
        ("float", "h", "hn", 2049),
        ("float", "prev_c_0", "next_c_0", 2049),
        ("float", "c_0", "c_1", None),
        ("float", "input_image", "output_image", None),
        ("int64", "state", "stateN", None),
    ],
)
def test_a_state_is_run_at_zero_and_then_as_the_model_gives_it(type_, given, returned, later):
    text = f"g ({type_}[1] x, {type_}[1] {given}) => ({type_}[1] {returned}) {{ s = Add({given}, x) t = Div(x, x) {returned} = Add(s, t) }}"
    dtype = "i8" if type_ == "int64" else "f4"
    found, _ = uses(text, sample(x=np.array([2048], dtype), **{given: np.array([5], dtype)}))
    assert [feeds[given].item() for feeds in found.values()] == ([0, later] if later else [])


def test_a_state_that_comes_back_as_an_empty_sequence_is_not_handed_on():
    text = "g (float[1] state) => (seq(float[1]) stateN) { stateN = SequenceEmpty() }"
    assert uses(text, sample(state=[1.0]))[0]["a later step"]["state"] == 1


def test_an_input_that_is_only_returned_is_no_cache():
    assert not uses("g (float[1] x) => (float[1] y) { y = Identity(x) }", sample(x=[1.0]))[0]


def test_a_step_that_gives_nan_is_left_out():
    assert not uses("g (float[1] state) => (float[1] stateN) { stateN = Div(state, state) }", sample(state=[1.0]))[0]


@pytest.mark.parametrize(
    ("given", "has_angles", "moved"),
    [([0, 5], True, [8186, 8191]), ([0, 5], False, None), ([0, 8190], True, [1, 8191]), ([0, 8191], True, None)],
)
def test_given_positions_are_moved_to_the_far_end_together(given, has_angles, moved):
    text = "g (int32[n] position_ids, int32[1] first_pos) => (int32[n] y) { y = Neg(position_ids) }"
    found, _ = uses(text, sample(position_ids=np.int32(given), first_pos=np.int32([0])), has_angles=has_angles)
    assert (found[FAR]["position_ids"].tolist() if found else None) == moved


@pytest.mark.parametrize(
    ("dims", "shape", "body", "far", "is_too_costly"),
    [
        ("b, n", (2, 5), "y = Neg(x)", (1, 8192), False),
        ("b, n", (1, 8192), "y = Neg(x)", None, False),
        ("b, 5", (2, 5), "y = Neg(x)", None, False),
        ("1, 1, n", (1, 1, 4), "y = Conv(x, x)", None, False),
        ("b, n, 200", (1, 4, 200), "y = Neg(x)", None, True),
    ],
)
def test_otherwise_a_sequence_is_made_that_long_if_that_is_affordable(dims, shape, body, far, is_too_costly):
    found, costly = uses(f"g (float[{dims}] x) => (float[] y) {{ {body} }}", sample(x=noise(*shape)), has_angles=True)
    assert (found[FAR]["x"].shape if found else None, costly) == (far, is_too_costly)


@pytest.mark.parametrize(("length", "past", "is_run"), [("n", 8190, True), ("n", 8191, False), ("1", 5, True)])
def test_a_cache_counts_towards_the_far_end(length, past, is_run):
    found, _ = uses(decoder(length), sample(x=noise(1, 1, 2), past_key=noise(1, past, 2)), has_angles=True)
    assert (FAR in found) == is_run


@pytest.mark.parametrize(
    ("shape", "is_voiced"),
    [
        ((256,), True),
        ((2, 256), True),
        ((2, 1, 256), True),
        ((255,), False),
        ((1, 2, 256), False),
        ((1, 1, 1, 256), False),
        ((), False),
    ],
)
def test_a_row_of_sound_is_replaced_by_a_voice_that_is_as_loud(shape, is_voiced):
    text = "g (float[] x) => (float[] y) { r = Reshape(x, row) y = Conv(r, w) }"
    found, _ = uses(text, sample(x=np.full(shape, 3, "f4")), row=[1, 1, -1], w=[[[1.0]]])
    voices = [(np.sqrt(np.square(feeds["x"]).mean()), feeds["x"].std() > 1) for feeds in found.values()]
    assert voices == [(pytest.approx(3), True)] * is_voiced


def test_only_float_data_that_is_filtered_gets_a_voice():
    text = """g (float[1, 1, 256] x, float[1, 1, 256] kernel, float[1, 1, 256] mask, float[256] style) => (float[] y, float[] z, float[] s) {
        y = Conv(x, kernel)  z = Conv(mask, kernel)  s = MatMul(style, style) }"""
    base = sample(x=noise(1, 1, 256), kernel=noise(1, 1, 256), mask=noise(1, 1, 256), style=noise(256))
    (voiced,) = uses(text, base)[0].values()
    assert [name for name, feed in voiced.items() if feed is not base.feeds[name]] == ["x"]
