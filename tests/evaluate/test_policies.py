import numpy as np
import pytest

from onnxlint.evaluate import policies
from onnxlint.evaluate.judge.verdict import DifferenceExcuse, OutputPair, judge_output_pairs
from onnxlint.evaluate.request import MeasureRequest
from tests.evaluate.support import graph, outputs, sample

QUANTIZES = "q = QuantizeLinear(x, step) d = DequantizeLinear(q, step)"


def through(*types):
    """A float32 model that computes in each of these types too."""
    codes = {"float16": 10, "bfloat16": 16, "double": 11}
    steps = " ".join(f"a{n} = Cast<to = {codes[type_]}>(x) b{n} = Mul(a{n}, a{n})" for n, type_ in enumerate(types))
    return graph(f"g (float[2] x) => (float[2] y) {{ {steps} y = Neg(x) }}")


def quantized(body):
    text = f"g (float[2] x) => (float[?] y) {{ {body} }}"
    return graph(text, step=0.5, negative=-0.5, steps=[0.5, 0.25], zero=np.array(0), one=np.array(1))


def bears(policy, error):
    return not judge_output_pairs(
        [OutputPair(sample(), outputs(y=[1.0]), outputs(y=[1 + error]))], ["y"], policy
    ).failed


@pytest.mark.parametrize(
    ("types", "measured", "repaired"),
    [((), 0.05, 1e-4), (["double"], 0.05, 1e-4), (["float16"], 0.05, 0.01), (["float16", "bfloat16"], 0.1, 0.05)],
)
def test_the_coarsest_type_decides_how_far_a_model_and_its_repair_may_be_off(types, measured, repaired):
    typing = through(*types)
    for policy, error in (
        (policies.float_rounding_policy(typing, MeasureRequest()), measured),
        (policies.repair_policy(typing), repaired),
    ):
        assert bears(policy, 0.9 * error) and not bears(policy, 1.1 * error)


def test_quantisation_may_cost_much_unless_the_user_says_otherwise():
    typing = quantized(f"{QUANTIZES} y = Neg(d)")
    assert [bears(policies.quantization_policy(typing, MeasureRequest()), error) for error in (0.45, 0.55)] == [
        True,
        False,
    ]
    assert not bears(policies.quantization_policy(typing, MeasureRequest(tolerance=0)), 0.001)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Neg(x)", False),
        (f"{QUANTIZES} y = Neg(d)", True),
        (f"{QUANTIZES} h = Cast<to = 10>(d) n = Mul(h, h) y = Cast<to = 1>(n)", False),
    ],
)
def test_a_last_version_gets_the_tolerance_of_quantisation_only_with_no_16_bit_arithmetic(body, expected):
    policy = policies.last_version_policy(quantized(body), MeasureRequest())
    assert bears(policy, 0.4) == policies.is_quantized_without_16_bit_math(quantized(body)) == expected
    assert policy.excuses.isdisjoint({DifferenceExcuse.QUANTIZATION_NOISE, DifferenceExcuse.REDRAWN_NOISE})


@pytest.mark.parametrize(
    ("body", "step"),
    [
        (f"{QUANTIZES} y = Identity(d)", 0.5),
        ("q = QuantizeLinear(x, negative) y = DequantizeLinear(q, negative)", 0.5),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", None),
        ("q = QuantizeLinear<axis = 0>(x, steps) y = DequantizeLinear<axis = 0>(q, steps)", 0),
        ("s = ReduceMax<keepdims = 0>(x) q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)", 0),
        (f"{QUANTIZES} y = Sigmoid(d)", 0),
        (f"{QUANTIZES} e = DequantizeLinear(q, negative) y = Concat<axis = 0>(d, e)", 0),
    ],
)
def test_an_output_has_a_step_if_it_comes_out_of_one_quantiser(body, step):
    assert policies.quantization_policy(quantized(body), MeasureRequest()).steps == {"y": step}


@pytest.mark.parametrize(
    ("body", "may_resize", "may_shift"),
    [
        ("y = Neg(x)", False, False),
        ("n = NonZero(x) y = Cast<to = 1>(n)", True, False),
        ("c = CumSum(x, zero) y = Sin(c)", False, True),
    ],
)
def test_an_output_may_move_only_if_the_models_numbers_decide_its_length_or_phase(body, may_resize, may_shift):
    policy = policies.graph_optimization_policy(quantized(body))
    assert ("y" in policy.may_resize, "y" in policy.may_shift) == (may_resize, may_shift)
