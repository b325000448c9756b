import numpy as np
import pytest

from onnxlint.evaluate.plan.planner import (
    InputPlanner,
    describe_feed_shapes,
    has_nan,
    lowest_finite_fraction,
    possible_sound_or_image_inputs,
)
from onnxlint.evaluate.run import EXACT
from onnxlint.runtime.failures import FailureCause, RunError
from tests.evaluate.support import INF, NAN, graph, inputs_of, outputs, runs_of

CONV = "y = Conv(x, w)"


def typed(ports, body="y = Neg(x)", **constants):
    return graph(f"g ({ports}) => (float[] y) {{ {body} }}", **constants)


def planner_of(typing, run=lambda feeds: outputs(y=[1.0])):
    """`run` is the model as the planner sees it. By default it takes anything."""
    return InputPlanner(typing.program, inputs_of(typing), run)


def really_planned(typing, count):
    runs = runs_of(typing)
    with runs.open_session(EXACT) as runner:
        return [
            case for case, _ in planner_of(typing, lambda feeds: runs.run(runner, feeds)).find_ordinary_cases(count)
        ]


def failing(cause, when=lambda feeds: True, tried=None):
    def run(feeds):
        if tried is not None:
            tried.append(feeds)
        if when(feeds):
            raise RunError(cause, f"on {describe_feed_shapes(feeds)}")
        return outputs(y=[1.0])

    return run


@pytest.mark.parametrize(
    ("ports", "has_filter", "shapes"),
    [
        ("float[b, n] x", False, "x[1, 64]"),
        ("float[b, 1, n] x", True, "x[1, 1, 16000]"),
        ("float[b, 80, n] x", True, "x[1, 80, 64]"),
        ("float[b, 3, h, w] x", True, "x[1, 3, 224, 224]"),
        ("float[b, 3, 8, n] x", True, "x[1, 3, 8, 64]"),
        ("float[b, 3, 8, 8] x", True, "x[1, 3, 8, 8]"),
        ("float[b, 3, h, w, d] x", True, "x[1, 3, 64, 64, 64]"),
        ("float[b, h, n] x", True, "x[1, 64, 64]"),
        ("int64[b, n] x", True, "x[1, 64]"),
        ("float[b, n] mask, float[1] x", True, "mask[1, 64], x[1]"),
        ("float[1, past, 2] cache, float[1, n, 2] x", False, "cache[1, 0, 2], x[1, 64, 2]"),
    ],
)
def test_the_first_case_has_the_sizes_that_such_a_model_sees(ports, has_filter, shapes):
    ((case, _),) = planner_of(typed(ports, "y = Conv(x, x)" if has_filter else "y = Neg(x)")).find_ordinary_cases(1)
    assert describe_feed_shapes(case.feeds) == shapes


def test_other_sizes_are_tried_until_the_model_takes_one():
    (case,) = really_planned(typed("float[n] x", "y = Reshape(x, t)", t=[32]), 1)
    assert case.feeds["x"].shape == (32,)


def test_the_other_side_of_a_flag_is_tried_before_another_size():
    planner = planner_of(typed("float[n] x, bool flag"), failing(FailureCause.RUN_FAILED, lambda feeds: feeds["flag"]))
    assert [(case.feeds["x"].size, case.feeds["flag"]) for case, _ in planner.find_ordinary_cases(2)] == [
        (64, False)
    ] * 2


@pytest.mark.parametrize(("window", "length"), [(100, 224), (99_999, 64)])
def test_sizes_that_give_nothing_are_the_last_resort(window, length):
    (case,) = really_planned(typed("float[n] x", "y = Slice(x, start, end)", start=[window], end=[10**6]), 1)
    assert case.feeds["x"].size == length


@pytest.mark.parametrize(
    ("ports", "cause", "raised", "is_tried_again"),
    [
        ("float[n] x", FailureCause.RUN_FAILED, FailureCause.NO_INPUTS, True),
        ("float[n] x", FailureCause.OUT_OF_MEMORY, FailureCause.OUT_OF_MEMORY, False),
        ("float[n] x", FailureCause.REFUSED, FailureCause.REFUSED, False),
        ("", FailureCause.RUN_FAILED, FailureCause.RUN_FAILED, False),
    ],
)
def test_if_nothing_runs_the_first_refusal_is_told(ports, cause, raised, is_tried_again):
    tried = []
    with pytest.raises(RunError) as error:
        planner_of(typed(ports, "y = Neg(k)", k=1.0), failing(cause, tried=tried)).find_ordinary_cases(2)
    assert (error.value.failure, len(tried) > 1) == ((raised, f"on {describe_feed_shapes(tried[0])}"), is_tried_again)


@pytest.mark.parametrize(
    ("body", "is_fraction"),
    [
        ("y = Sqrt(x)", True),
        ("y = Neg(x)", False),
        ("z = Sub(x, x) y = Div(z, z)", False),
        ("n = Neg(x) y = Sqrt(n)", False),
    ],
)
def test_numbers_in_0_to_1_replace_noise_if_they_give_less_nan(body, is_fraction):
    (case,) = really_planned(typed("float[64] x", body), 1)
    assert (case.feeds["x"].min() > 0) == is_fraction


def test_noise_stays_if_the_model_refuses_numbers_in_0_to_1():
    refuses = failing(FailureCause.RUN_FAILED, lambda feeds: feeds["x"].min() > 0)
    ((case, _),) = planner_of(
        typed("float[64] x"), lambda feeds: refuses(feeds) and outputs(y=[NAN])
    ).find_ordinary_cases(1)
    assert case.feeds["x"].min() < 0


@pytest.mark.parametrize(("ports", "y"), [("float[64] x", 1.0), ("int64[64] x", NAN)])
def test_no_run_is_spent_on_numbers_in_0_to_1_where_they_cannot_help(ports, y):
    tried = []
    planner_of(typed(ports), lambda feeds: tried.append(feeds) or outputs(y=[y])).find_ordinary_cases(1)
    assert len(tried) == 1


def test_a_model_without_inputs_is_run_once():
    assert len(planner_of(typed("", "y = Neg(k)", k=1.0)).find_ordinary_cases(4)) == 1


def test_further_draws_turn_the_flags_over_and_pad_every_second_one():
    cases = [
        case.feeds for case, _ in planner_of(typed("float[8] x, bool a, bool b, bool[8] mask")).find_ordinary_cases(4)
    ]
    assert [(feeds["a"], feeds["b"], feeds["mask"].all()) for feeds in cases] == [
        (1, 1, 1),
        (0, 0, 0),
        (1, 0, 1),
        (0, 1, 0),
    ]
    assert len({feeds["x"].tobytes() for feeds in cases}) == 4


@pytest.mark.parametrize(("shape", "zeros"), [((1, 1, 32), [0, 24, 0]), ((1, 1, 31), [0, 0, 0])])
def test_a_padded_signal_ends_in_silence(shape, zeros):
    cases = planner_of(typed(f"float{list(shape)} x", CONV, w=[[[1.0]]])).find_ordinary_cases(3)
    assert [(case.feeds["x"] == 0).sum() for case, _ in cases] == zeros


@pytest.mark.parametrize(
    ("rest", "is_padded"), [("y = Neg(h)", True), ("y = Div(h, h)", False), ("z = Sub(h, h) y = Div(z, z)", True)]
)
def test_padding_is_left_out_if_it_alone_gives_nan(rest, is_padded):
    _, second = really_planned(typed("float[1, 1, 32] x", f"h = Conv(x, w) {rest}", w=[[[1.0]]]), 2)
    assert (second.feeds["x"] == 0).any() == is_padded


def test_nan_on_a_draw_without_padding_is_kept():
    numbers = iter([1.0, 1.0, NAN])
    assert len(planner_of(typed("float[8] x"), lambda feeds: outputs(y=[next(numbers)])).find_ordinary_cases(3)) == 3


@pytest.mark.parametrize(
    ("on_picture", "on_noise", "gets_noise"),
    [
        ([2.0], [-32.0], True),
        ([2.0], [-33.0, 0], False),
        ([0.001], [16.0], True),
        ([2.0], [INF], True),
        ([2], [99], True),
    ],
)
def test_a_picture_is_noise_too_unless_the_outputs_explode_on_it(on_picture, on_noise, gets_noise):
    planner = planner_of(
        typed("float[1, 3, 16, 16] x"), lambda feeds: outputs(y=on_noise if feeds["x"].min() < 0 else on_picture)
    )
    assert [case.feeds["x"].min() < 0 for case, _ in planner.find_ordinary_cases(3)] == [False, gets_noise, False]


def test_outputs_may_grow_on_anything_but_a_picture_of_noise():
    numbers = iter([1.0, 1000.0])
    assert len(planner_of(typed("float[8] x"), lambda feeds: outputs(y=[next(numbers)])).find_ordinary_cases(2)) == 2


class TestStressing:
    def stressed(self, ports, *run):
        typing = typed(ports)
        taken, skipped = planner_of(typing, *run).find_stress_cases(typing.program.main.nodes)
        long = [case.feeds["x"].shape[-2] for case, _ in taken if case.input_kind == "long"]
        return long, {kind.value: failure.cause for kind, failure in skipped.items()}

    @pytest.mark.parametrize(
        ("longest", "cause", "expected"),
        [
            (INF, FailureCause.RUN_FAILED, ([4400, 70_000], {})),
            (3000, FailureCause.RUN_FAILED, ([2400], {})),
            (3000, FailureCause.CRASHED, ([2400], {})),
            (400, FailureCause.RUN_FAILED, ([], {"long": FailureCause.RUN_FAILED})),
            (3000, FailureCause.TIMEOUT, ([], {"long": FailureCause.TIMEOUT})),
        ],
    )
    def test_the_first_long_size_that_runs_counts_and_a_timeout_ends_its_kind(self, longest, cause, expected):
        assert self.stressed("int8[1, n, 1] x", failing(cause, lambda feeds: feeds["x"].size > longest)) == expected

    @pytest.mark.parametrize(
        ("ports", "skipped"), [("float[1, n, 4000] x", {"long": FailureCause.LARGE}), ("float[1, 1100000] x", {})]
    )
    def test_only_long_inputs_are_left_out_for_their_cost(self, ports, skipped):
        assert self.stressed(ports) == ([], skipped)


@pytest.mark.parametrize(("body", "expected"), [("y = Conv(x, x)", ["x"]), ("y = Neg(x)", [])])
def test_the_float_data_of_a_model_with_filters_may_be_a_signal(body, expected):
    typing = typed("float[8] x, float[8] mask, int64[8] i", body)
    assert possible_sound_or_image_inputs(typing.program, inputs_of(typing)) == expected


@pytest.mark.parametrize(
    ("arrays", "share", "nan"),
    [({"a": [1.0, NAN], "b": [1.0]}, 0.5, True), ({"a": [INF]}, 0, False), ({"a": [], "b": ["text"]}, 1, False)],
)
def test_the_output_with_the_fewest_finite_floats_counts(arrays, share, nan):
    assert (lowest_finite_fraction(outputs(**arrays)), has_nan(outputs(**arrays))) == (share, nan)


@pytest.mark.parametrize(("count", "ending"), [(4, "x3[2]"), (6, "x3[2] and 2 more")])
def test_only_the_first_shapes_are_described(count, ending):
    assert describe_feed_shapes({f"x{n}": np.ones(2) for n in range(count)}).endswith(ending)
