"""A damaged constant in a quantised variant is a mismatch that names it, and no loss of quantisation with a fix."""

import numpy as np
import pytest

import onnxlint
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.weights import WeightRelation
from tests.runtime.support import typed, with_weights

RANDOM = np.random.default_rng(5)
W, HEAD = RANDOM.standard_normal((2, 32, 32)).astype("f4") / 6
BIAS, OTHER_BIAS = RANDOM.standard_normal((2, 32)).astype("f4") / 8
RECURRENT = RANDOM.standard_normal((2, 1, 128, 32)).astype("f4") / 6
SAMPLE = {"x": RANDOM.standard_normal((8, 1, 32)).astype("f4")}
PORTS = "g (float[8, 1, 32] x) => (float[8, 1, 1, 32] y)"
REST = "h = MatMul(states, w)  p = MatMul(h, head)  y = Add(p, bias)"


def source():
    text = f"{PORTS} {{ states = LSTM<hidden_size = 32>(x, lw, lr)  {REST} }}"
    return with_weights(text, lw=RECURRENT[0], lr=RECURRENT[1], w=W, head=HEAD, bias=BIAS)


def integers(floats, name):
    scale = np.abs(floats).max() / 63
    return {name: np.rint(floats / scale).astype("i1"), f"{name}_scale": np.float32(scale)}


def variant(w=W, **changes):
    """Its LSTM stays quantised in every run, and its weights cannot be read, so its noise cannot be worked out."""
    lstm = "com.microsoft.DynamicQuantizeLSTM<hidden_size = 32>(x, lw, lr, , , , , , lw_scale, zero, lr_scale, zero)"
    weights = integers(RECURRENT[0].swapaxes(1, 2), "lw") | integers(RECURRENT[1].swapaxes(1, 2), "lr")
    weights = {name: each if each.ndim else each.reshape(1) for name, each in weights.items()}
    weights |= integers(w, "q") | {"zero": np.zeros(1, "i1"), "head": HEAD, "bias": BIAS}
    text = f"{PORTS} {{ states = {lstm}  w = DequantizeLinear(q, q_scale)  {REST} }}"
    return with_weights(text, **weights | changes)


def findings(model, **options):
    return onnxlint.check(model, reference=source(), inputs=SAMPLE, **options).findings


DAMAGE = {
    "a float weight that is zeroed": ("head", {"head": 0 * HEAD}),
    "a float weight that is too large": ("head", {"head": 3 * HEAD}),
    "another float weight": ("head", {"head": HEAD[::-1]}),
    "another bias": ("bias", {"bias": 8 * OTHER_BIAS}),
    "another bias, within the tolerance": ("bias", {"bias": BIAS + OTHER_BIAS / 2}),
    "integers that are zeroed": ("q", {"q": np.zeros(W.shape, "i1")}),
    "a scale that is too large": ("q", {"q_scale": 3 * integers(W, "q")["q_scale"]}),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_constant_is_named_and_has_no_fix(name):
    culprit, changes = DAMAGE[name]
    [finding] = findings(variant(**changes))
    assert (finding.rule, finding.fix) == ("reference-mismatch", None)
    assert f"`{culprit}`, which accounts for the gap" in finding.message


def test_it_is_told_from_constants_that_an_optimiser_has_changed():
    [finding] = findings(variant(2 * W, head=HEAD / 2, bias=8 * OTHER_BIAS))
    assert "`bias`, which accounts for the gap" in finding.message


def test_another_checkpoint_is_a_mismatch_though_one_constant_is_the_same():
    other = integers(RECURRENT[1].swapaxes(1, 2), "lw")["lw"]
    [finding] = findings(variant(W[::-1], head=HEAD[::-1], lw=other))
    assert finding.rule == "reference-mismatch" and "the weights differ in 2 of 3 tensors" in finding.message


@pytest.mark.parametrize("factor", [1, 3], ids=["as they were", "with a factor moved from one to the next"])
def test_sound_weights_pass_and_fail_a_narrow_tolerance_only_as_a_loss(factor):
    sound = variant(factor * W, head=HEAD / factor)
    assert not findings(sound)
    assert [finding.rule for finding in findings(sound, tolerance=0.001)] == ["quantization-loss"]


def test_weights_whose_scale_comes_after_an_integer_bias_are_compared():
    body = """i, step, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(i, q, zero)  biased = Add(sums, b)
        floats = Cast<to = 1>(biased)  both = Mul(step, q_scale)  y = Mul(floats, both)"""
    ports = "g (float[8, 32] x) => (float[8, 32] y)"
    model = typed(with_weights(f"{ports} {{ {body} }}", b=np.zeros(32, "i4"), **integers(W, "q")))
    for moved, kinship in ((0, WeightRelation.ROUNDED), (0.05, WeightRelation.STALE)):
        reference = ReferenceModel(typed(with_weights(f"{ports} {{ y = MatMul(x, w) }}", w=W + moved * HEAD)), "source")
        assert list(reference.weight_matcher_for(model).relations_to_source.values()) == [kinship]
