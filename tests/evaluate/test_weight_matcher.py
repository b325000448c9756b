"""How `weights.WeightMatcher` tells a rounded constant from a rescaled, a stale and a foreign one."""

import os

import numpy as np
import onnx
import pytest

from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.model.model import open_model
from tests.evaluate.support import INF, NAN, graph, names, noise, value
from tests.runtime.support import typed, with_weights

W = noise(32, 32)
HALF = W.astype("f2")
FACTORS = np.float32([9, -0.1, -3, 0.2] * 8)


def holding(op="Neg", opset=18, **constants):
    """A model that reads each constant, in a node whose name tells nothing."""
    nodes = " ".join(f"of_{name} = {op}({name})" for name in constants)
    return typed(
        with_weights(
            f"g (float x) => (float y) {{ y = Neg(x) {nodes} }}",
            opset,
            **{name: np.asarray(each) for name, each in constants.items()},
        )
    )


def matcher(variant, source):
    return ReferenceModel(source, "source").weight_matcher_for(variant)


def kinship(stored, original):
    found = matcher(holding(w=stored), holding(w=np.float32(original))).relations_to_source
    return next((each.name for each in found.values()), None)


def quantized(numbers, step=1 / 16):
    text = "g (float[] x) => (float[] y) { w = DequantizeLinear(q, step) y = MatMul(x, w) }"
    return graph(text, q=np.rint(numbers / step).clip(-128, 127).astype("i1"), step=step)


def multiplying(w, opset=18):
    return typed(with_weights("g (float[] x) => (float[] y) { y = MatMul(x, w) }", opset, w=w))


def with_off(numbers, count, by=0.5):
    moved = numbers.copy()
    moved.flat[np.arange(count) * 3] += by
    return moved


@pytest.mark.parametrize(
    ("stored", "original", "is_rounded"),
    [
        (1.0, 1.0009, True),
        (1.0, 1.0011, False),
        (3e-6, 3.02e-6, True),
        (3e-6, 3.1e-6, False),
        (0.0, 9e-7, True),
        (0.0, 1.1e-6, False),
        (2e-6, 1e-9, False),
        (65504, 1e9, True),
        (65504, 6e4, False),
        (-10000, -2e4, True),
        (-24576, -1e9, True),
        (9000, 1e9, False),
        (10000, -1e9, False),
        (INF, 7e4, True),
        (INF, 65504, False),
        (INF, INF, True),
        (NAN, NAN, True),
        (NAN, 1, False),
    ],
)
def test_a_number_is_rounded_clamped_or_flushed_or_else_foreign(stored, original, is_rounded):
    assert kinship(np.float16([stored, 1]), [original, 1]) == ("ROUNDED" if is_rounded else "FOREIGN")


@pytest.mark.parametrize(("original", "expected"), [(1.007, "ROUNDED"), (1.009, "FOREIGN")])
def test_bfloat16_rounds_more_coarsely(original, expected):
    variant = graph("g (float x) => (float y) { h = Cast<to = 16>(x) y = Add(x, w) }", w=1.0)
    assert [each.name for each in matcher(variant, holding(w=np.float32(original))).relations_to_source.values()] == [
        expected
    ]


@pytest.mark.parametrize(
    ("stored", "original", "expected"),
    [
        pytest.param(HALF, with_off(W, 15), "ROUNDED", id="a few numbers of a weight are off"),
        pytest.param(HALF, with_off(W, 16), "STALE", id="more are"),
        pytest.param(HALF[:2], with_off(W[:2], 1), "ROUNDED", id="the smallest weight"),
        pytest.param(HALF[:7, :9], with_off(W[:7, :9], 1), "FOREIGN", id="a small matrix"),
        pytest.param(HALF.ravel(), with_off(W.ravel(), 1), "FOREIGN", id="a vector"),
        pytest.param(HALF, W + 0.4 * noise(32, 32, seed=1), "STALE", id="trained on"),
        pytest.param(HALF, W + 0.6 * noise(32, 32, seed=1), "FOREIGN", id="hardly like it"),
        pytest.param(HALF, with_off(2 * W, 1, by=0.004), "RESCALED", id="rescaled, and a few are off"),
        pytest.param(HALF, 0 * W, "FOREIGN", id="from zeros"),
        pytest.param(HALF, W * np.linspace(0.5, 2, 32), "RESCALED", id="columns"),
        pytest.param(HALF, W * np.linspace(0.5, 2, 32)[:, None], "RESCALED", id="rows"),
        pytest.param(
            HALF.reshape(8, 4, 32), W.reshape(8, 4, 32) * [[2], [3], [4], [5]], "RESCALED", id="the second axis"
        ),
        pytest.param(
            HALF.reshape(8, 4, 32), W.reshape(8, 4, 32) * np.linspace(2, 3, 32), "RESCALED", id="the last axis"
        ),
        pytest.param(
            HALF.reshape(8, 4, 32), W.reshape(8, 4, 32) * (5 + noise(8, 4, 1)), "STALE", id="two axes at once"
        ),
        pytest.param(HALF[:7, :9], 2 * W[:7, :9], "FOREIGN", id="a small matrix, doubled"),
        pytest.param(np.eye(32, dtype="f2"), np.diag([1.25] * 17 + [1] * 15), "RESCALED", id="most channels"),
        pytest.param(np.eye(32, dtype="f2"), np.diag([1.25] * 16 + [1] * 16), "STALE", id="half of the channels"),
        pytest.param(HALF.T, W, "ROUNDED", id="transposed"),
        pytest.param(HALF[:20].T, W[:20], "ROUNDED", id="transposed, and not square"),
        pytest.param(HALF.reshape(2, 16, 32).T, W.reshape(2, 16, 32), None, id="three axes are not transposed"),
        pytest.param(HALF[:0], W[:0], None, id="nothing"),
    ],
)
def test_a_weight_is_rounded_rescaled_stale_or_foreign(stored, original, expected):
    assert kinship(stored, original) == expected


def test_every_row_of_a_large_weight_counts():
    large = noise(300, 256)
    assert [kinship(large.astype("f2"), np.concatenate([large[:-1], last])) for last in (large[-1:], large[:1])] == [
        "ROUNDED",
        "STALE",
    ]


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        (W, "ROUNDED"),
        (np.rint(W * 16) / 16 + np.float32(0.5 / 16) * np.sign(noise(32, 32, seed=1)), "ROUNDED"),
        (np.rint(W * 16) / 16 + np.float32(0.6 / 16) * np.sign(noise(32, 32, seed=1)), "STALE"),
        (W / np.linspace(2, 3, 32, dtype="f4"), "RESCALED"),
        (W * np.float32(1.02), "RESCALED"),
        (W / np.linspace(2, 3, 32, dtype="f4") + 0.03 * noise(32, 32, seed=1), "STALE"),
    ],
)
def test_a_quantised_weight_may_be_off_by_half_a_step(original, expected):
    found = matcher(quantized(W), multiplying(original))
    assert {each.name: kind.name for each, kind in found.relations_to_source.items()} == {"q": expected}
    assert (found.has_rescaled_quantized_weights, found.has_undecodable_weights) == (expected == "RESCALED", False)


def test_rescaled_floats_are_no_rescaled_integers():
    assert not matcher(holding(w=HALF), holding(w=2 * W)).has_rescaled_quantized_weights


def test_a_quantisers_scale_is_not_matched():
    assert names(matcher(quantized(W), holding(w=W, step=np.float32(3))).relations_to_source) == ["q"]


def test_what_a_quantiser_clips_is_rounded():
    assert matcher(variant := quantized(W, 1 / 128), multiplying(W)).is_rounded_from_source(value(variant, "q"))


@pytest.mark.parametrize(
    ("original", "step"), [(W, 1 / 16), (W / 2, 1 / 32), (np.where(np.eye(32) * (W > 1), INF, W).astype("f4"), 1 / 16)]
)
def test_the_step_is_that_which_would_do_as_much_to_the_source(original, step):
    (match,) = matcher(variant := quantized(W), multiplying(original)).find_source_matches(value(variant, "q"))
    assert match.step == pytest.approx(step, rel=0.1)


def test_floats_have_no_step():
    assert matcher(variant := holding(w=HALF), holding(w=W)).find_source_matches(value(variant, "w"))[0].step == 0


@pytest.mark.parametrize(
    ("variant", "source", "expected"),
    [
        (lambda: holding(w=HALF), lambda: multiplying(W), ["w"]),
        (lambda: holding(w=W), lambda: multiplying(W), []),
        (lambda: quantized(W), lambda: multiplying(W, 11), ["w"]),
        (lambda: quantized(W), lambda: multiplying(W, 10), []),
        (lambda: quantized(W), lambda: multiplying(noise(32, 32, seed=1)), []),
        (lambda: quantized(W), lambda: graph("g (float[] x) => (float[] w) { y = Neg(x) }", w=W), []),
    ],
)
def test_the_source_can_be_rounded_as_coarsely_as_the_variant(variant, source, expected):
    assert [
        use.node.inputs[use.slot].name for use in matcher(variant(), source()).hooks_rounding_source_constants()
    ] == expected


def others(count, *shape):
    return {f"other{n}": noise(*shape, seed=n + 1) for n in range(count)}


def zero_rows(numbers):
    return np.concatenate([np.zeros((16, numbers.shape[1]), "f4"), numbers])


@pytest.mark.parametrize(
    ("stored", "original", "decoys", "expected"),
    [
        pytest.param(HALF, W, others(20, 32, 32), "ROUNDED", id="a matrix"),
        pytest.param(HALF.T, W, others(20, 32, 32), "ROUNDED", id="a transposed one"),
        pytest.param(HALF[:5, :3], W[:5, :3], others(20, 5, 3), "ROUNDED", id="a small one"),
        pytest.param(HALF.reshape(32, 4, 8), W.reshape(32, 4, 8), others(20, 32, 4, 8), "ROUNDED", id="a kernel"),
        pytest.param(HALF.ravel(), W.ravel(), others(20, 1024), "ROUNDED", id="a vector"),
        pytest.param(np.float16(7), np.float32(7), others(20), "ROUNDED", id="a scalar"),
        pytest.param(
            np.float16([INF, 7]),
            np.float32([1e38, 7]),
            others(3, 2) | {"low": np.float32([-1e38, 7])},
            "ROUNDED",
            id="a huge number",
        ),
        pytest.param(
            zero_rows(HALF).astype("f2"),
            zero_rows(W),
            {name: zero_rows(each) for name, each in others(15, 32, 32).items()},
            "ROUNDED",
            id="the same start",
        ),
        pytest.param(HALF, W * FACTORS[:, None], {"like": W + noise(32, 32, seed=1)}, "RESCALED", id="rescaled rows"),
        pytest.param(HALF, W * FACTORS, {"like": W + noise(32, 32, seed=1)}, "RESCALED", id="rescaled columns"),
    ],
)
def test_a_renamed_tensor_is_found_among_others_of_its_shape(stored, original, decoys, expected):
    variant = holding(renamed=stored)
    (match,) = matcher(variant, holding(**decoys, w=original)).find_source_matches(value(variant, "renamed"))
    assert (match.source.value.name, match.kinship.name) == ("w", expected)


@pytest.mark.parametrize(
    ("named", "expected"),
    [(np.float32([1.0001]), "w"), (np.float32([2]), "same"), (np.float32([1, 1]), "same"), (np.int64([1]), "same")],
)
def test_a_namesake_comes_first_if_it_fits(named, expected):
    variant = holding(w=np.float16([1]))
    assert (
        matcher(variant, holding(same=np.float32([1]), w=named))
        .find_source_matches(value(variant, "w"))[0]
        .source.value.name
        == expected
    )


def test_a_source_may_hold_large_16_bit_weights():
    assert matcher(variant := holding(w=np.float32(HALF)), holding(w=HALF)).is_rounded_from_source(value(variant, "w"))


def test_weights_whose_file_is_missing_are_not_matched():
    proto = with_weights("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=W)
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="gone")
    os.remove("gone")
    with open_model("m.onnx") as opened:
        assert not matcher(holding(w=HALF), typed(opened)).relations_to_source


def test_integers_that_cannot_be_dequantised_here_keep_foreign_weights_from_proving_anything():
    text = "g (float[] x) => (float[] y) { h = MatMul(x, w) y = com.microsoft.MatMulNBits<K = 32, N = 32, bits = 3, block_size = 32>(h, q, s) }"
    variant = graph(text, w=noise(32, 32, seed=1), q=np.zeros((32, 1, 12), "u1"), s=np.ones(32, "f4"))
    found = matcher(variant, multiplying(W))
    assert found.has_undecodable_weights and found.weights_from_other_training() == []


def test_integers_that_only_have_no_counterpart_are_not_unread():
    assert not matcher(quantized(W), multiplying(W[:3])).has_undecodable_weights


def test_one_heavy_reader_makes_a_weight_and_one_attention_a_packed_one():
    variant = graph(
        "g (float16[] x) => (float16[] y) { y = com.microsoft.Attention(x, qkv) h = MatMul(x, w) a = Neg(w) b = Neg(qkv) }",
        w=[0.1] * 4097,
        qkv=np.tile(HALF[:, :5], 3),
    )
    found = matcher(variant, holding(w=np.full(4097, 0.1, "f4"), part=W[:, :5]))
    assert (found.originals_of_changed_constants, len(found.find_source_matches(value(variant, "qkv")))) == ({}, 3)


def test_constants_that_nobody_reads_are_not_matched():
    assert not matcher(graph("g (float x) => (float y) { y = Neg(x) }", w=W), holding(w=W)).relations_to_source


@pytest.mark.parametrize(
    ("op", "width", "source", "parts"),
    [
        ("com.microsoft.Attention", 96, {"w": W}, 3),
        ("com.microsoft.Attention", 96, {"w": W, "packed": np.tile(W, 3)}, 1),
        ("com.microsoft.Attention", 97, {"w": W}, 0),
        ("com.microsoft.Attention", 48, {"w": W}, 0),
        ("Neg", 96, {"w": W}, 0),
    ],
)
def test_only_attentions_weights_are_split_in_three_and_only_if_the_source_has_them_apart(op, width, source, parts):
    variant = holding(op, qkv=np.tile(HALF, 4)[:, :width].copy())
    found = matcher(variant, holding(**source))
    assert [match.kinship.name for match in found.find_source_matches(value(variant, "qkv"))] == ["ROUNDED"] * parts
    assert (
        found.is_rounded_from_source(value(variant, "qkv"))
        == bool(found.original_float32_tensor(value(variant, "qkv")))
        == (parts == 1)
    )


def test_a_packed_weight_is_as_stale_as_its_stalest_part():
    variant = holding("com.microsoft.Attention", qkv=np.hstack([HALF, HALF, with_off(HALF, 99)]))
    assert [each.name for each in matcher(variant, holding(w=W)).relations_to_source.values()] == ["STALE"]


def test_a_scalar_that_attention_reads_is_not_split():
    assert matcher(
        variant := holding("com.microsoft.Attention", w=np.float16(1)), holding(w=np.float32(1))
    ).is_rounded_from_source(value(variant, "w"))


def test_the_floats_of_a_rounded_constant_are_laid_out_as_it_is():
    variant = holding(w=HALF[:20].T, other=HALF[:20] + 1)
    found = matcher(variant, holding(w=W[:20]))
    assert (
        np.array_equal(found.floats_before_rounding(value(variant, "w")), W[:20].T)
        and found.floats_before_rounding(value(variant, "other")) is None
    )


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [("same", "same", []), ("same", "foreign", []), ("foreign", "stale", ["b"]), ("foreign", "foreign", ["a", "b"])],
)
def test_other_training_is_proved_by_a_stale_weight_or_by_only_foreign_ones(a, b, expected):
    kinds = {"same": HALF, "stale": with_off(HALF, 99), "foreign": noise(32, 32, seed=1).astype("f2")}
    found = matcher(holding(a=kinds[a], b=kinds[b], bias=np.float16([1])), holding(a=W, b=W, bias=np.float32([1])))
    assert names(found.weights_from_other_training()) == expected


class TestLostConstants:
    @pytest.mark.parametrize(
        ("name", "stored", "original", "op", "is_lost"),
        [
            pytest.param("w", np.float16([0.1]), np.float32([0.1]), "Neg", True, id="rounded"),
            pytest.param(
                "w", np.float32(np.float16([0.1])), np.float32([0.1]), "Neg", True, id="and stored wide again"
            ),
            pytest.param("w", np.float64(np.float16([0.1])), np.float32([0.1]), "Neg", False, id="but not in float64"),
            pytest.param("w", np.float16([0.5, NAN]), np.float32([0.5, NAN]), "Neg", False, id="exact"),
            pytest.param("w", np.float16([0.2]), np.float32([0.1]), "Neg", False, id="another number"),
            pytest.param("w", HALF, with_off(W, 1), "Neg", False, id="one other number"),
            pytest.param("v", HALF[0, :16], W[0, :16], "Neg", False, id="renamed, and small"),
            pytest.param("v", HALF[0, :17], W[0, :17], "Neg", True, id="renamed, and large enough to be known"),
            pytest.param(
                "w", np.full(4096, 0.1, "f2"), np.full(4096, 0.1, "f4"), "MatMul", True, id="a heavy op's small one"
            ),
            pytest.param("w", np.full(4097, 0.1, "f2"), np.full(4097, 0.1, "f4"), "MatMul", False, id="its weight"),
            pytest.param("w", np.full(1 << 17, 0.1, "f2"), np.full(1 << 17, 0.1, "f4"), "Neg", True, id="a table"),
            pytest.param(
                "w",
                np.full((1 << 17) + 1, 0.1, "f2"),
                np.full((1 << 17) + 1, 0.1, "f4"),
                "Neg",
                False,
                id="a larger one",
            ),
        ],
    )
    def test_a_small_constant_that_was_rounded_is_given_back(self, name, stored, original, op, is_lost):
        lost = matcher(holding(op, **{name: stored}), holding(w=original)).originals_of_changed_constants
        assert [tensor.raw_data for tensor in lost.values()] == [original.tobytes()] * is_lost

    @pytest.mark.parametrize(("ir", "is_lost"), [(3, True), (10, False)])
    def test_an_inputs_default_is_not(self, ir, is_lost):
        proto = with_weights("g (float16[1] w) => (float16[1] y) { y = Neg(w) }", 8, w=np.float16([0.1]))
        proto.ir_version = ir
        assert bool(matcher(typed(proto), holding(w=np.float32([0.1]))).originals_of_changed_constants) == is_lost

    def test_what_is_computed_or_unread_or_no_float_has_no_original(self):
        variant = graph("g (float[1] x) => (float[1] y) { y = Neg(x) j = Neg(i) }", unread=[1.0], i=[1])
        found = matcher(variant, holding(unread=np.float32([1]), i=np.float32([1])))
        assert [found.original_float32_tensor(value(variant, name)) for name in ("y", "unread", "i")] == [None] * 3


@pytest.mark.parametrize(("after", "wanted"), [("Relu(h)", "STALE"), ("Mul(h, x)", "RESCALED")])
def test_a_factor_for_each_single_number_explains_only_a_weight_that_one_could_be_folded_into(after, wanted):
    w = noise(1, 128)
    source = graph(
        f"g (float[] x) => (float[] y) {{ h = MatMul(x, w)  y = {after} }}", w=w + 0.02 * noise(1, 128, seed=5)
    )
    assert [each.name for each in matcher(holding(w=w.astype("f2")), source).relations_to_source.values()] == [wanted]
