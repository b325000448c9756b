import numpy as np
import pytest

from onnxlint.analysis.interface.versions import PreviousModelVersion, Status, VariantSourceModel
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.mismatch import find_reference_mismatch, find_stale_variant_evidence
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.result import Measurement, ReferenceMismatch
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.runtime.failures import FailureCause, RunFailure
from tests.evaluate.support import evaluator_of, graph, names, noise, sample

LAYER = "g (float16[n, 20] x) => (float16[] y) { h = MatMul(x, w) y = Add(h, b) }"
WIDE = LAYER.replace("float16", "float")
W, B = noise(20, 20), noise(20, seed=1)


def layer(text=LAYER, w=W, b=B, **more):
    dtype = "f2" if "float16" in text else "f4"
    return graph(text, w=np.asarray(w, dtype), b=np.asarray(b, dtype), **more)


def mismatch(variant, source, rows=5, x=None, **options):
    twin, reference = UnroundedModelRunner(evaluator_of(variant)), ReferenceModel(source, "source", **options)
    exact = twin.run_cases([sample(x=noise(rows, 20, seed=2) if x is None else np.float32(x))])
    return find_reference_mismatch(twin, reference, reference.run_as_baseline(twin.evaluator, exact.cases), exact)


def summary(found):
    return found and (found.gap.failed, found.first and found.first.name, names(found.other_weights))


@pytest.mark.parametrize(
    ("changed", "rows", "expected"),
    [
        pytest.param({}, 5, None, id="rounded"),
        pytest.param(
            {"w": W + 0.003 * noise(20, 20, seed=3)}, 1, (False, None, ["w"]), id="stale, however little it shows"
        ),
        pytest.param({"w": W[::-1]}, 5, (True, "h", ["w"]), id="another weight"),
        pytest.param({"w": 2 * W}, 5, (True, "h", ["w"]), id="a rescaled one"),
        pytest.param({"w": 2 * W, "b": B + 1}, 5, (True, "h", ["w", "b"]), id="two that make the gap"),
        pytest.param({"b": B + 0.1}, 5, (False, None, ["b"]), id="another bias, within the tolerance"),
        pytest.param({"b": B + 0.1}, 4, None, id="on too few numbers to tell"),
        pytest.param({"b": B + 0.01}, 5, None, id="of no account"),
    ],
)
def test_a_variant_is_a_mismatch_if_rounding_does_not_explain_it(changed, rows, expected):
    assert summary(mismatch(layer(**changed), layer(WIDE), rows)) == expected


@pytest.mark.parametrize(("size", "is_learned"), [(16, False), (17, True)])
def test_a_small_gap_is_not_held_against_hand_written_numbers(size, is_learned):
    variant, source = (layer(text, W[:, :size], B[:size] + shift) for text, shift in ((LAYER, 0.1), (WIDE, 0)))
    assert bool(mismatch(variant, source, 8)) == is_learned


def test_one_learned_constant_among_the_others_is_enough():
    variant, source = (
        layer(text.replace("Add(h, b)", "Sum(h, b, c)"), b=B + shift, c=[shift])
        for text, shift in ((LAYER, 0.05), (WIDE, 0.0))
    )
    assert names(mismatch(variant, source).other_weights) == ["b", "c"]


@pytest.mark.parametrize(("factor", "is_found"), [(1, True), (2, False)])
def test_another_bias_is_expected_beside_integers_that_a_norm_was_folded_into(factor, is_found):
    text = "g (float[n, 20] x) => (float[] y) { w = DequantizeLinear(q, step) h = MatMul(x, w) y = Add(h, b) }"
    integers = np.rint(W * 16).astype("i1")
    source = layer(
        WIDE.replace("y = Add(h, b)", "m = Mul(h, k) y = Add(m, b)"), integers / 16 / factor, k=float(factor)
    )
    assert bool(mismatch(graph(text, q=integers, step=1 / 16, b=B + np.float32(0.1)), source)) == is_found


@pytest.mark.parametrize(
    ("pool", "a", "b", "is_found"),
    [(1, 1.0, 9.0, True), (1, 9.0, 9.0, True), (1, [[9.0]], [[9.0]], False), (0, 1.0, 9.0, True)],
)
def test_a_model_whose_rounding_cannot_be_undone_is_a_mismatch_only_if_its_constants_show_it(pool, a, b, is_found):
    """With its channels last, the quantised pool has no float form."""
    text = "g (float[1, 1, 1, 1] x) => (float[] y) {{ {} h = Add(d, a) y = Add(h, b) }}"
    pools = f"""q = QuantizeLinear(x, s, z) p = com.microsoft.QLinearGlobalAveragePool<channels_last = {pool}>(q, s, z, s, z)
        d = DequantizeLinear(p, s, z)"""
    variant = graph(text.format(pools), a=a, b=b, s=np.float32([1]), z=np.uint8([0]))
    assert bool(mismatch(variant, graph(text.format("d = Abs(x)"), a=1.0, b=2.0), x=[[[[1]]]])) == is_found


@pytest.mark.parametrize(("b", "is_found"), [(B + 0.1, False), (B + 1, True)])
def test_a_conversion_of_this_very_run_is_a_mismatch_only_past_the_tolerance(b, is_found):
    assert bool(mismatch(layer(b=b), layer(WIDE), is_converted=True)) == is_found


@pytest.mark.parametrize(
    ("own", "theirs", "is_swapped"), [(WIDE, LAYER, True), (LAYER, LAYER, False), (WIDE, WIDE, False)]
)
def test_a_pair_looks_swapped_if_only_the_reference_has_16_bits(own, theirs, is_swapped):
    assert mismatch(layer(own, b=B + 1), layer(theirs)).is_swapped == is_swapped


@pytest.mark.parametrize(
    ("own", "theirs", "c", "is_found"),
    [
        pytest.param("y = Sub(c, x)", "y = Sub(c, x)", 2048.5, False, id="as much as rounding does"),
        pytest.param("y = Sub(x, c)", "y = Sub(c, x)", 2048.5, True, id="more"),
        pytest.param(
            "d = Sub(c, x) y = Concat<axis = 0>(d, d)",
            "d = Sub(c, x) e = Sub(d, one) y = Reciprocal(e)",
            2048.5,
            True,
            id="another shape",
        ),
        pytest.param(
            "y = Sub(c, x)", "d = Sub(c, x) e = Sub(d, one) y = Reciprocal(e)", 2048.5, False, id="rounding overflows"
        ),
        pytest.param(
            "y = Sub(c, x)",
            "d = Sub(c, x) i = Cast<to = 7>(d) y = Gather(pair, i)",
            2047.75,
            False,
            id="the rounded reference fails",
        ),
    ],
)
def test_a_large_gap_is_no_mismatch_if_rounding_the_references_constants_may_do_as_much(own, theirs, c, is_found):
    text, constants = "g (@[1] x) => (@[] y) {{ {} }}", {"c": c, "one": 1.0, "pair": [5.0]}
    variant, source = (
        graph(text.format(body).replace("@", type_), **constants)
        for body, type_ in ((own, "float16"), (theirs, "float"))
    )
    assert bool(mismatch(variant, source, x=[2047])) == is_found


def scaling(c, body="y = Mul(x, c)"):
    return graph(f"g (float[4] x) => (float[] y) {{ {body} }}", c=c)


def source(now, before=None, *, is_variant_unchanged=True, moves=None, why_not_run=None):
    previous = PreviousModelVersion("HEAD", next(iter(Status)), typing=before)
    return VariantSourceModel(
        "s.onnx", now, True, True, is_variant_unchanged, lambda: previous, {} if moves is None else moves, why_not_run
    )


PASSED = Measurement(0.05)
BROKEN = "y = Mul<nonsense = 1>(x, c)"


class TestASourceThatHasMoved:
    @pytest.mark.parametrize(
        ("variant", "before", "now", "has_moved"),
        [
            pytest.param(1.0, 1.0, 1.0011, True, id="away"),
            pytest.param(1.0, 1.0, 1.0009, False, id="next to nothing"),
            pytest.param(1.01, 1.0, 1.01, False, id="to the variant"),
            pytest.param(1.008, 1.0, 1.01, False, id="a little past it"),
            pytest.param(1.0055, 1.0, 1.01, True, id="nearly as far past it as it was before"),
            pytest.param(1.1, 1.0, 1.01, False, id="a part of the way"),
        ],
    )
    def test_it_leaves_its_variant_behind_unless_it_has_caught_up_with_it(self, variant, before, now, has_moved):
        move = find_stale_variant_evidence(
            scaling(variant), source(scaling(now), scaling(before)), PASSED, MeasureRequest()
        ).move
        assert (move and move.error) == (pytest.approx(now - before, rel=0.01) if has_moved else None)

    def test_catching_up_from_another_shape_counts(self):
        before = scaling(1.0, "y = Concat<axis = 0>(x, x)")
        assert (
            find_stale_variant_evidence(scaling(1.0), source(scaling(1.0), before), PASSED, MeasureRequest()).move
            is None
        )
        assert find_stale_variant_evidence(
            scaling(1.0, "y = ReduceMax(x)"), source(scaling(1.0), before), PASSED, MeasureRequest()
        ).move

    @pytest.mark.parametrize(
        ("measurement", "has_moved"),
        [(None, False), (PASSED._replace(mismatch=ReferenceMismatch(Verdict(), None, (), 0)), True)],
    )
    def test_a_mismatch_shows_that_it_has_not_caught_up(self, measurement, has_moved):
        assert (
            bool(
                find_stale_variant_evidence(
                    scaling(2.0), source(scaling(2.0), scaling(1.0)), measurement, MeasureRequest()
                ).move
            )
            == has_moved
        )

    @pytest.mark.parametrize(("output", "has_moved"), [("old", True), ("new", False)])
    def test_a_variant_that_can_be_compared_with_only_one_version_goes_with_that(self, output, has_moved):
        text = "g (float[4] x) => (float[4] y, float[4] {0}) {{ y = Mul(x, c) {0} = Abs(x) }}"
        moved = source(graph(text.format("new"), c=2.0), graph(text.format("old"), c=1.0))
        variant = graph(f"g (float[4] x) => (float[4] {output}) {{ {output} = Neg(x) }}")
        assert bool(find_stale_variant_evidence(variant, moved, PASSED, MeasureRequest()).move) == has_moved

    def test_a_variant_that_does_not_run_has_not_followed(self):
        assert find_stale_variant_evidence(
            scaling(2.0, BROKEN), source(scaling(2.0), scaling(1.0)), PASSED, MeasureRequest()
        ).move

    @pytest.mark.parametrize(
        "make",
        [
            lambda: source(None, scaling(1.0)),
            lambda: source(scaling(2.0)),
            lambda: source(scaling(2.0))._replace(previous=lambda: None),
            lambda: source(scaling(2.0), scaling(1.0), is_variant_unchanged=False),
            lambda: source(scaling(2.0), scaling(1.0), moves={"s.onnx": None}),
        ],
        ids=["unreadable", "unchanged", "no last version", "the variant has changed too", "already measured"],
    )
    def test_nothing_is_said_without_a_move_to_measure(self, make):
        assert find_stale_variant_evidence(scaling(1.0), make(), PASSED, MeasureRequest()).move is None


@pytest.mark.parametrize(
    ("measurement", "why_not_run", "weights"),
    [
        (PASSED, None, []),
        (None, None, ["w"]),
        (PASSED._replace(failure=RunFailure(FailureCause.LARGE)), None, ["w"]),
        (PASSED, "other inputs", ["w"]),
    ],
)
def test_the_weights_alone_decide_if_the_two_could_not_be_run(measurement, why_not_run, weights):
    found = find_stale_variant_evidence(
        layer(w=W[::-1]), source(layer(WIDE), why_not_run=why_not_run), measurement, MeasureRequest()
    )
    assert names(found.other_weights) == weights
