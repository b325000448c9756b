import numpy as np
import pytest

from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import causes, graph, losing, measured, names, noise, source_of, widened

SQUARE = "g (float16[1] x) => (float16[1] y) { s = Mul(x, x) y = Sqrt(s) }"
OFFSET = "g (float16[1] x) => (float16[1] y) { y = Sub(c, x) }"


def against_source(text, feeds, stored=None, *, choices=None, **constants):
    """`stored` has the constants that the converter did not merely round."""
    return measured(graph(text, **constants | (stored or {})), feeds, source_of(text, **constants), **choices or {})


@pytest.mark.parametrize(
    ("x", "wants_headroom", "nodes"),
    [(1, False, None), (1, True, None), (200, False, None), (200, True, {"s", "y"}), (300, False, {"s", "y"})],
)
def test_a_model_that_is_right_gets_a_remedy_only_if_room_is_wanted_and_lacking(x, wants_headroom, nodes):
    result = measured(graph(SQUARE), {"x": [x]}, wants_headroom=wants_headroom)
    assert (result.remedy and widened(result), result.is_float_arithmetic_wrong, names(result.near_limit)) == (
        nodes,
        x == 300,
        ["s"] * (x == 200),
    )


@pytest.mark.parametrize(("loss", "has_remedy"), [(0.004, False), (0.04, True)])
def test_room_is_also_wanted_below_the_tolerance(loss, has_remedy):
    assert bool(losing(("Add", loss), wants_headroom=True).remedy) == has_remedy


def test_nothing_is_searched_for_in_a_model_that_is_right():
    steps = set()
    measured(graph(SQUARE), {"x": [1]}, progress=lambda step, runs: steps.add(step))
    assert steps == {"measuring"}


@pytest.mark.parametrize(("has_reference", "ending"), [(False, "begins at Sqrt `y`"), (True, "exact arithmetic")])
def test_nan_in_the_baseline_is_traced_only_if_it_is_the_models_own(has_reference, ending):
    text = SQUARE.replace("Mul(x, x)", "Neg(x)")
    with pytest.raises(RunError, match=f"{ending}$"):
        measured(graph(text), {"x": [1]}, source_of(text) if has_reference else None)


def test_the_remedy_for_a_sample_holds_for_generated_inputs_too():
    text = "g (float16[8] x, float16[8] t) => (float16[8] y, float16[8] back) { s = Mul(x, x) y = Sqrt(s) late = Add(t, big) back = Sub(late, big) }"
    result = measured(graph(text, big=2048.0), {"x": [300] * 8, "t": [2] * 8})
    assert (causes(result), widened(result)) == ({"s": "OVERFLOW"}, {"s", "y", "late", "back"})


class TestAnOutputThatCannotHoldItsNumbers:
    TEXT = """g (float16[1] x) => (float16[1] y, float16[1] root, float[1] wide) { s = Mul(x, x)  p = MatMul(s, eye)  n = Neg(p)  y = Identity(n)
        t = Pow(x, two)  root = Sqrt(t)  w = Cast<to = 1>(x)  wide = Mul(w, w) }"""

    @pytest.mark.parametrize(
        ("retype_outputs", "nodes"), [(False, {"t", "root"}), (True, {"t", "root", "s", "p", "n", "y"})]
    )
    def test_it_is_named_and_mended_only_if_outputs_may_be_retyped(self, retype_outputs, nodes):
        result = measured(graph(self.TEXT, eye=[[1.0]], two=2.0), {"x": [300]}, retype_outputs=retype_outputs)
        assert {each.value.name: each.unfit_output and each.unfit_output.name for each in result.origins} == {
            "s": "y",
            "t": None,
        }
        assert widened(result) >= nodes
        assert names(result.remedy.wide_outputs) == ["y"] * retype_outputs

    @pytest.mark.parametrize("wants_headroom", [False, True])
    def test_alone_it_has_no_remedy(self, wants_headroom):
        result = measured(
            graph("g (float16[1] x) => (float16[1] y) { y = Mul(x, x) }"), {"x": [300]}, wants_headroom=wants_headroom
        )
        assert (causes(result), result.remedy) == ({"y": "OVERFLOW"}, None)

    def test_unless_outputs_may_be_retyped(self):
        result = measured(
            graph("g (float16[1] x) => (float16[1] y) { y = Mul(x, x) }"), {"x": [300]}, retype_outputs=True
        )
        assert widened(result) == {"y"}

    def test_numbers_that_are_too_small_for_it_count_too(self):
        (origin,) = measured(
            graph("g (float16[1] x) => (float16[1] y) { s = Mul(x, x) y = Neg(s) }"), {"x": [1.5e-4]}
        ).origins
        assert (origin.damage.name, origin.unfit_output.name) == ("ROUNDING", "y")

    def test_a_float32_constant_of_a_node_beside_it_is_not_either(self):
        text = "g (float[1] x, float16[1] z) => (float[1] y, float16[1] big) { c = Constant<value_float = @>() y = Sub(c, x) big = Mul(z, z) }"
        result = measured(
            graph(text.replace("@", "2048.0")), {"x": [2047], "z": [300]}, source_of(text.replace("@", "2048.5"))
        )
        assert {each.value.name: bool(each.unfit_output) for each in result.origins} == {"c": False, "big": True}

    def test_a_lost_constant_beside_it_is_not_its_cause(self):
        text = "g (float16[1] x, float16[1] z) => (float16[1] y, float16[1] big) { y = Sub(c, x) big = Mul(z, z) }"
        result = against_source(text, {"x": [2047], "z": [300]}, c=2048.5)
        assert {each.value.name: bool(each.unfit_output) for each in result.origins} == {"c": False, "big": True}


class TestAReference:
    def test_one_that_agrees_passes(self):
        result = against_source(OFFSET, {"x": [1]}, c=2048.5)
        assert (result.has_failed, result.gap, result.mismatch, result.remedy) == (False, None, None, None)

    @pytest.mark.parametrize("is_baseline", [True, False])
    def test_a_lost_constant_is_the_only_origin_and_is_restored(self, is_baseline):
        result = against_source(OFFSET, {"x": [2047]}, c=2048.5, choices={"is_baseline": is_baseline})
        assert (causes(result), names(result.lost), result.gap) == ({"c": "CONSTANT"}, ["c"], None)
        assert names(result.remedy.change.restores) == ["c"]

    def test_a_reader_that_would_lose_it_again_is_no_second_origin(self):
        text = "g (float16[1] x) => (float16[1] y) { e = Add(x, tiny) y = Log(e) }"
        assert causes(against_source(text, {"x": [0]}, tiny=1e-10)) == {"tiny": "CONSTANT"}

    @pytest.mark.parametrize(("loss", "origins"), [(0.011, {"s"}), (0.014, {"s", "c"})])
    def test_a_constant_that_does_little_harm_is_not_blamed(self, loss, origins):
        text = "g (float16[1] x, float16[1] z) => (float16[1] y) { s = Add(x, big) left = Sub(s, big) offset = Sub(c, z) y = Add(left, offset) }"
        assert causes(against_source(text, {"x": [0.96875], "z": [64]}, big=2048.0, c=64 + loss)).keys() == origins

    @pytest.mark.parametrize("x", [1, 300])
    def test_another_graph_is_a_gap_that_no_remedy_closes(self, x):
        result = measured(graph(SQUARE), {"x": [x]}, source_of(SQUARE.replace("Sqrt", "Log")))
        assert result.gap.failed and result.mismatch.gap.failed
        assert (causes(result), bool(result.remedy)) == (({"s": "OVERFLOW"}, True) if x == 300 else ({}, False))

    def test_a_constant_is_not_blamed_for_a_gap_that_restoring_it_does_not_narrow(self):
        result = measured(
            graph(OFFSET, c=2048.5), {"x": [2047]}, source_of(OFFSET.replace("Sub(c, x)", "Sub(x, c)"), c=2048.5)
        )
        assert (causes(result), names(result.lost), bool(result.gap)) == ({}, ["c"], True)

    def test_nor_is_one_that_the_outputs_do_not_depend_on(self):
        text = "g (float16[1] x) => (float16[1] y) { unused = Sub(c, x) y = Neg(x) }"
        result = measured(graph(text, c=2048.5), {"x": [1]}, source_of(text.replace("Neg", "Abs"), c=2048.5))
        assert (causes(result), bool(result.gap)) == ({}, True)

    def test_beside_a_gap_a_rounding_within_the_tolerance_is_not_looked_for(self):
        text = "g (float16[1] x) => (float16[1] y) { s = Add(x, big) y = Sub(s, big) }"
        assert (
            causes(measured(graph(text, big=2048.0), {"x": [25]}, source_of(text.replace("Sub", "Add"), big=2048.0)))
            == {}
        )

    def test_one_that_only_gives_constants_is_no_baseline(self):
        text = "g (float16[1] x) => (float16[1] y) { s = Mul(x, x) y = Sqrt(s) unused = Identity(w) }"
        for x, origins in ((2.1, {}), (300.1, {"s": "OVERFLOW"})):
            source = source_of(text.replace("Sqrt(s)", "Sin(x)"), w=noise(8, 8) + 0.1 * noise(8, 8, seed=1))
            result = measured(graph(text, w=noise(8, 8).astype("f2")), {"x": [x]}, source, is_baseline=False)
            assert (result.is_float_arithmetic_wrong, causes(result), result.gap, result.mismatch) == (
                bool(origins),
                origins,
                None,
                None,
            )

    def test_a_rounding_right_after_a_lossy_input_is_an_origin_of_its_own(self):
        text = "g (float16[1] x) => (float16[1] y) { s = Add(x, big) y = Sin(s) }"
        assert causes(against_source(text, {"x": [5001]}, big=1.0)) == {"x": "INPUT", "s": "ROUNDING"}

    def test_an_input_that_loses_its_sample_has_no_remedy(self):
        result = against_source("g (float16[1] x) => (float16[1] y) { y = Sin(x) }", {"x": [5001]})
        assert (causes(result), result.gap, result.remedy) == ({"x": "INPUT"}, None, None)

    @pytest.mark.parametrize("runs_any_model", [False, True])
    def test_a_16_bit_reference_of_a_float32_model_is_run_in_16_bits_unless_any_model_is_run(self, runs_any_model):
        text = "g (float16[1] x) => (float16[1] y) { s = Mul(x, x) y = Reciprocal(s) }"
        result = measured(
            source_of(text).typing, {"x": [300]}, ReferenceModel(graph(text), ""), runs_any_model=runs_any_model
        )
        assert result.verdict.failed != runs_any_model

    def test_that_of_a_16_bit_model_is_run_exactly(self):
        assert measured(graph(SQUARE), {"x": [300]}, ReferenceModel(graph(SQUARE), "")).is_float_arithmetic_wrong


def test_a_rounding_that_only_contributes_is_named_if_nothing_else_is():
    text = "g (float16[1] x, float16[1] rest) => (float16[1] y) { s = Add(x, big) left = Sub(s, big) y = Sum(left, c, rest) }"
    for loss, origins in ((0.011, set()), (0.014, {"s"})):
        result = against_source(text, {"x": [loss], "rest": [0.955 - loss]}, {"c": 0.0}, big=2048.0, c=0.045)
        assert result.verdict.failed and causes(result).keys() == origins


class TestAShapeThatTipsOver:
    TEXT = """g (float16[2] x) => (int64[n] y) { s = Add(x, tiny)  c = Ceil(s)  t = ReduceSum<keepdims = 0>(c)
        n = Cast<to = 7>(t)  y = Range(zero, n, one) }"""

    def test_it_is_the_only_origin(self):
        result = measured(graph(self.TEXT, tiny=1e-4, zero=0, one=1), {"x": [1, 0.25]})
        assert causes(result) == {"c": "SHAPE"} and widened(result) >= {"s", "c"}

    def test_it_is_not_blamed_if_the_reference_differs_anyway(self):
        source = source_of(self.TEXT, tiny=1e-4, zero=-5, one=1)
        assert (
            "SHAPE"
            not in causes(measured(graph(self.TEXT, tiny=1e-4, zero=0, one=1), {"x": [1, 0.25]}, source)).values()
        )


class TestFarPositions:
    def text(self, to, rest):
        return f"""g (float16[seq, 4] x) => (float16[seq, 4] y) {{ shape = Shape(x)  n = Gather(shape, zero)  ids = Range(zero, n, one)
            column = Unsqueeze(ids, last)  position = Cast<to = {to}>(column)  r = Cast<to = {to}>(rates)  angle = Mul(position, r)  wide = Cos(angle)
            turn = Cast<to = 10>(wide)  h = Mul(x, turn)  {rest} }}"""

    def found(self, to, rest, rates=None, x=None):
        text, constants = (
            self.text(to, rest),
            {"rates": rates or np.float32([1, 0.5, 0.25, 0.125]), "zero": 0, "one": 1, "last": [-1]},
        )
        return measured(
            graph(text, **constants), {"x": noise(8, 4) if x is None else x}, rates and source_of(text, **constants)
        )

    ATTENDS = "t = Transpose(h)  s = MatMul(h, t)  y = MatMul(s, h)"

    @pytest.mark.parametrize(
        ("to", "rest", "rates", "is_run", "origins"),
        [
            (10, "y = Neg(h)", None, True, {"position": "ROUNDING"}),
            (1, "y = Neg(h)", None, False, {}),
            (1, "y = Neg(h)", [0.7777] * 4, True, {"rates": "CONSTANT"}),
            (10, ATTENDS, None, False, {"position": "POSITIONS"}),
            (1, ATTENDS, None, False, {}),
            (1, ATTENDS, [0.5] * 4, False, {}),
            (1, ATTENDS, [0.7777] * 4, False, {"rates": "POSITIONS"}),
            (10, ATTENDS, [0.7777] * 4, False, {"position": "POSITIONS"}),
        ],
    )
    def test_they_are_run_if_they_could_go_wrong_or_else_judged_by_the_graph(self, to, rest, rates, is_run, origins):
        result = self.found(to, rest, rates)
        assert (bool(result.uses), causes(result)) == (is_run, origins)
        assert bool(result.remedy) == bool(origins)
        if origins:
            assert names(result.remedy.change.restores) == ["rates"] * bool(rates) and (
                to == 1 or "angle" in widened(result)
            )

    def test_a_reference_has_them_run_even_in_float32_since_its_frequencies_may_differ(self):
        text, constants = self.text(1, "y = Neg(h)"), {"rates": np.ones(4, "f4"), "zero": 0, "one": 1, "last": [-1]}
        assert measured(graph(text, **constants), {"x": noise(8, 4)}, source_of(text, **constants)).uses

    def test_one_16_bit_node_among_the_angles_has_them_run(self):
        text, constants = self.text(1, "y = Neg(h)"), {"rates": [1.0] * 4, "zero": 0, "one": 1, "last": [-1]}
        assert measured(graph(text, **constants), {"x": noise(8, 4)}).uses

    @pytest.mark.parametrize(("most", "origins"), [(2048, {}), (2049, {"position": "POSITIONS"})])
    def test_positions_that_16_bits_count_exactly_are_no_origin(self, most, origins):
        text = (
            self.text(10, self.ATTENDS)
            .replace("Unsqueeze(ids, last)", "Unsqueeze(kept, last)")
            .replace("column =", "kept = Clip(ids, zero, most) column =")
        )
        typing = graph(text, rates=[1.0] * 4, zero=0, one=1, last=[-1], most=most)
        assert causes(measured(typing, {"x": noise(8, 4)})) == origins

    def test_nor_are_those_that_the_model_refuses(self):
        typing = graph(
            self.text(10, "row = Gather(table, ids) y = Add(h, row)"),
            rates=[1.0] * 4,
            zero=0,
            one=1,
            last=[-1],
            table=np.ones((512, 4), "f2"),
        )
        assert not measured(typing, {"x": noise(8, 4)}).is_float_arithmetic_wrong

    def test_what_the_graph_shows_is_kept_beside_what_a_run_finds(self):
        result = self.found(
            10, "t = Transpose(h)  s = MatMul(h, t)  p = Softmax(s)  y = MatMul(p, h)", x=np.full((8, 4), 300)
        )
        assert causes(result) == {"s": "OVERFLOW", "position": "POSITIONS"}
