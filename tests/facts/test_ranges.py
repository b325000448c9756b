"""A range holds every number that its value can take, and says no less than it should."""

import math
import random

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnxlint.ops.value_range import RangeFitsType, integer_range, range_between, single_number_range
from tests.rules.cases import table
from tests.support import model, typing_of

HEAD = "g (float16[n] h, float[n] x, int64[n] i, bool[n] b) => (float[n] x)"
SIZE = "shape = Shape(x)  first = Constant<value_int = 0>()  n = Gather(shape, first)"


def ranges(proto):
    typing = typing_of(proto)
    return {name: typing.ranges_after_widening.range_of(value) for name, value in typing.program.main.values.items()}


def range_of(body):
    return ranges(model(f"{HEAD} {{ {body} }}"))["v"]


BOUNDS = {
    "a bool": ("v = Cast<to = 1>(b)", 0, 1),
    "float16 data": ("v = Cast<to = 1>(h)", -65504, 65504),
    "float32 data": ("v = Neg(x)", -1e15, 1e15),
    "a size": (f"{SIZE}  v = Identity(n)", 0, 2**24),
    "the root of a size": (f"{SIZE}  f = Cast<to = 1>(n)  v = Sqrt(f)", 0, 2**12),
    "a count": ("v = Size(x)", 0, 2**40),
    "a count of a mask": ("m = Cast<to = 7>(b)  v = ReduceSum(m)", 0, 2**40),
    "positions": (
        "z = Constant<value_int = 0>()  o = Constant<value_int = 1>()  n = Size(x)  v = Range(z, n, o)",
        0,
        2**24,
    ),
    "a square": ("t = Tanh(x)  same = Identity(t)  v = Mul(t, same)", 0, 1),
    "a norm": ("s = Constant<value = float[1] {2}>()  v = LayerNormalization(x, s, s)", -514, 514),
    "normal noise": ("v = RandomNormalLike<mean = 1.0, scale = 2.0>(x)", -31, 33),
    "a Clip": ("a = Constant<value_float = -1.0>()  c = Constant<value_float = 6.0>()  v = Clip(x, a, c)", -1, 6),
    "a Clip of nothing": ('d = Cast<to = 11>(h)  v = Clip("", d, d)', -math.inf, math.inf),
    "an op of which nothing is known": ("d = Cast<to = 11>(h)  v = Sinh(d)", -math.inf, math.inf),
}


@table(BOUNDS)
def test_bounds(case):
    body, low, high = case
    assert range_of(body)[:2] == (low, high)


def test_there_is_no_limit_on_the_distance():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    assert range_of(f"t0 = Sigmoid(x)  {chain}  v = Identity(t3000)")[:2] == (0, 1)


def test_a_mask_is_exact_though_it_is_infinite():
    mask = range_of("z = Constant<value_float = 0.0>()  low = Constant<value = float {-inf}>()  v = Where(b, z, low)")
    assert mask.is_exact_in("float16") and mask.low == -math.inf


def test_a_loop_state_is_not_bounded_by_its_start():
    body = "step (int64 k, bool c, double s) => (bool more, double t) { more = Identity(c)  t = Add(s, s) }"
    assert range_of(f'one = Constant<value = double {{1}}>()  v = Loop("", "", one) <body = {body}>').peak == math.inf


@pytest.mark.parametrize(
    ("range_", "dtype", "answer"),
    [
        (single_number_range(65504), "float16", RangeFitsType.YES),
        (single_number_range(1e5), "float16", RangeFitsType.NO),
        (single_number_range(2**-17), "float16", RangeFitsType.YES),
        (single_number_range(2**-17 * 0.99), "float16", RangeFitsType.NO),
        (integer_range(0, 1e5), "float16", RangeFitsType.UNKNOWN),
        (range_between(-1, 1), "float16", RangeFitsType.UNKNOWN),
        (integer_range(0, 2**31 - 1), "int32", RangeFitsType.YES),
        (integer_range(0, 2**31), "int32", RangeFitsType.UNKNOWN),
        (integer_range(2**31, 2**32), "int32", RangeFitsType.NO),
    ],
)
def test_the_three_answers(range_, dtype, answer):
    assert range_.classify_fit_in_type(dtype) == answer


@pytest.mark.parametrize(("limit", "is_exact"), [(2048, True), (2049, False)])
def test_whole_numbers_are_exact_as_far_as_the_digits_go(limit, is_exact):
    assert integer_range(0, limit).is_exact_in("float16") == is_exact


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64])
def test_a_large_constant_has_the_range_of_a_small_one(dtype):
    numbers = np.array([0, -3, 0.5, 1001, 7]).astype(dtype)
    proto = model("g (float x) => (float x) { }")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.tile(numbers, n), f"c{n}") for n in (1, 1000))
    found = ranges(proto)
    assert found["c1000"] == found["c1"]


@pytest.mark.parametrize(("size", "peak"), [(2**22, 1), (2**22 + 1, 65504)])
def test_a_huge_16_bit_weight_is_not_read(size, peak):
    proto = model("g (float x) => (float x) { }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(size, np.float16), "w"))
    assert ranges(proto)["w"].peak == peak


UNARY = ("Neg", "Abs", "Relu", "Sqrt", "Exp", "Log", "Reciprocal", "Floor", "Ceil", "Round", "Sigmoid", "Cos", "Sign")
BINARY = ("Add", "Sub", "Mul", "Div", "Min", "Max")


@pytest.mark.parametrize("seed", range(60))
def test_what_a_random_graph_computes_lies_within_its_ranges(seed):
    chance, names = random.Random(seed), ["data", "flag", "whole"]
    lines = ["data = Cast<to = 11>(h)  flag = Cast<to = 11>(b)  whole = Cast<to = 11>(i)"]
    for index in range(25):
        number = chance.choice([0, 1, -1, 0.3, -2.5, 2, 3, 1000, 1e-4])
        lines.append(f"k{index} = Constant<value = double {{{number}}}>()")
        first, second = chance.choice(names), chance.choice([*names, *[f"k{index}"] * len(names)])
        forms = [
            f"{chance.choice(UNARY)}({first})",
            f"{chance.choice(BINARY)}({first}, {second})",
            f"Pow({first}, k{index})",
        ]
        lines.append(f"v{index} = {chance.choices(forms, [3, 5, 1])[0]}")
        names.append(f"v{index}")
    proto = model(f"g (float16[n] h, bool[n] b, int8[n] i) => (double[n] data) {{ {' '.join(lines)} }}")
    draw = np.random.default_rng(seed)
    feeds = {
        "h": np.float16([0, 65504, -65504, 6e-8, *(draw.standard_normal(60) * 10.0 ** draw.integers(-3, 4, 60))]),
        "b": draw.random(64) < 0.5,
        "i": np.int8([0, -128, 127, *draw.integers(-9, 9, 61)]),
    }
    with np.errstate(all="ignore"):
        results = dict(zip(names, ReferenceEvaluator(proto).run(names, feeds), strict=True))
    found = ranges(proto)
    for name, numbers in results.items():
        finite, range_ = numbers[np.isfinite(numbers)], found[name]
        slack = 1e-9 * np.abs(finite)
        assert (range_.low <= finite + slack).all() and (finite - slack <= range_.high).all(), name
        assert (np.abs(finite) - slack <= range_.peak).all(), name
        assert not range_.integral or (finite % 1 == 0).all(), name
        assert (np.abs(finite[finite != 0]) * (1 + 1e-9) >= range_.smallest).all(), name
