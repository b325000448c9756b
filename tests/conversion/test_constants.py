"""How a constant is stored in 16 bits, and whether it survives that."""

import numpy as np
import pytest

from onnxlint.analysis.facts.idioms.masks import CONVERTED_MASK
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.engine.conversion.constants import convert_constants
from onnxlint.ir.build import build_program
from onnxlint.model import arrays, external
from onnxlint.model.model import open_model
from tests.conversion.graphs import F, graph
from tests.runtime.support import typed, with_weights
from tests.samples import write_with_data
from tests.support import write

INF = np.inf
MASKING = "m = Add(x, k)  y = Softmax(m)"


def converted(nodes, half="float16", progress=lambda: None, **constants):
    typing = graph(nodes, **constants)
    found = convert_constants(typing.facts, half, ".", progress)
    return typing.program.model, {value.name: each for value, each in found.items()}


def numbers(model, tensor):
    return np.concatenate(list(arrays.read_array_chunks(model, tensor))).tolist()


@pytest.mark.parametrize(
    ("k", "survives", "is_too_large"),
    [
        ([-65504, 65504], True, False),
        ([1, 70000], False, True),
        ([-70000, 1], False, True),
        ([-INF, 1], True, False),
        ([1, INF], True, False),
        ([-INF, 0, 70000], False, True),
        ([-70000, 0, INF], False, True),
        ([0, 0], True, False),
        ([], True, False),
        ([1e-9, 1], True, False),
        ([-1e-9, 0], False, False),
        (1, True, False),
        (0.99, True, False),
        (0.9999, False, False),
        ([0.5, 0.9999], True, False),
    ],
    ids=str,
)
def test_a_constant_is_lost_if_it_overflows_vanishes_or_becomes_one(k, survives, is_too_large):
    _, found = converted("y = Mul(x, k)", k=k)
    assert (found["k"].survives, found["k"].is_too_large, found["k"].wide) == (survives, is_too_large, None)


@pytest.mark.parametrize(
    ("k", "half", "clamped"),
    [
        ([-1e9, -INF, -8, 0], "float16", [CONVERTED_MASK, -INF, -8, 0]),
        ([-65504, 0], "float16", None),
        ([-(2.0**30), 0], "bfloat16", None),
    ],
)
def test_a_mask_is_clamped_only_if_it_does_not_fit(k, half, clamped):
    model, found = converted(MASKING, half, k=k)
    assert found["k"].survives and numbers(model, found["k"].tensor) == (clamped or k)
    assert (found["k"].wide and numbers(model, found["k"].wide)) == clamped


def test_only_the_float32_constants_that_are_read_are_converted():
    assert converted("a = Mul(x, k)  y = Reshape(a, shape)", k=2, unread=2, shape=np.array([-1]))[1].keys() == {"k"}


def test_large_weights_are_streamed_to_aligned_places_in_one_file(tmp_path):
    weights = {"small": np.ones(4096, F), "a": np.full(4097, 2, F), "b": np.full(4097, 3, F)}
    model, found = converted("y = Sum(x, small, a, b)", **weights)
    assert {name: numbers(model, each.tensor) for name, each in found.items()} == {name: each.tolist() for name, each in weights.items()}  # fmt: skip
    stored = (tmp_path / "weights").read_bytes()
    start = stored.index(np.float16(3).tobytes())
    assert start % external.ALIGNMENT == 0 and stored.startswith(np.float16(2).tobytes())


@pytest.mark.parametrize(("count", "conversions"), [(4096, 2), (4097, 1)])
def test_a_functions_large_constant_is_converted_once_for_all_its_calls(count, conversions):
    constant = f"k = Constant<value = float[{count}] {{{', '.join('1' * count)}}}>()"
    function = f'}} <domain: "local", opset_import: ["": 18]> F (a) => (b) {{ {constant}  b = Mul(a, k)'
    steps = []
    converted(f"h = local.F(x)  y = local.F(h) {function}", progress=lambda: steps.append(1))
    assert len(steps) == conversions


def test_a_constant_whose_data_is_not_at_hand_is_left_alone():
    write_with_data("m.onnx", "w.data").unlink()
    with open_model("m.onnx") as opened:
        assert [value.name for value in convert_constants(typed(opened).facts, "float16", ".", lambda: None)] == [
            "scale"
        ]


def test_one_number_that_is_too_large_counts_wherever_it_lies_in_a_large_constant():
    k = np.ones(600_000, F)
    k[0] = 70_000
    write("m.onnx", with_weights("g (float[N] x) => (float[N] y) { y = Mul(x, k) }", k=k))
    with open_model("m.onnx") as model:
        (found,) = convert_constants(typecheck(build_program(model)).facts, "float16", ".", lambda: None).values()
    assert found.is_too_large and not found.survives
