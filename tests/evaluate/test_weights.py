"""Weights are matched by content, in every form that ONNX Runtime's tools give them."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime.capi._pybind_state import quantize_matmul_bnb4
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import onnxlint
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.weights import WeightRelation
from tests.runtime.support import typed, with_weights
from tests.support import write

RANDOM = np.random.default_rng(0)
W, OTHER, TABLE = RANDOM.standard_normal((3, 128, 128)).astype("f4") / 8
PORTS = "g (int64[6] ids) => (float[6, 128] y)"


def source(w=W, table=TABLE):
    return with_weights(f"{PORTS} {{ e = Gather(table, ids)  x = Tanh(e)  y = MatMul(x, w) }}", 21, w=w, table=table)


def dynamic(**options):
    quantize_dynamic(write("source.onnx", source()), "q.onnx", weight_type=QuantType.QUInt8, **options)
    return onnx.load("q.onnx")


def in_blocks(**options):
    quantizer = MatMulNBitsQuantizer(source(), block_size=32, op_types_to_quantize=("MatMul", "Gather"), **options)
    quantizer.process()
    return quantizer.model.model


def bnb4(kind):
    packed, peaks = np.zeros(W.size // 2, "u1"), np.zeros(W.size // 64, "f4")
    quantize_matmul_bnb4(packed, W.T.copy(), peaks, 64, kind, 128, 128)
    product = f"com.microsoft.MatMulBnb4<K = 128, N = 128, block_size = 64, quant_type = {kind}>(x, b, peaks)"
    return with_weights(
        f"{PORTS} {{ e = Gather(table, ids)  x = Tanh(e)  y = {product} }}", b=packed, peaks=peaks, table=TABLE
    )


def renamed_and_transposed():
    body = "e = Gather(v1, ids)  h = Tanh(e)  p = Gemm<transB = 1>(h, v0)  y = Cast<to = 1>(p)"
    return with_weights(f"{PORTS} {{ {body} }}", v0=W.T.astype("f2"), v1=TABLE.astype("f2"))


VARIANTS = {
    "float16": renamed_and_transposed,
    "uint8": dynamic,
    "uint8 per channel": lambda: dynamic(per_channel=True),
    "4 bits": lambda: in_blocks(is_symmetric=True),
    "4 bits with zero points": lambda: in_blocks(is_symmetric=False),
    "fp4": lambda: bnb4(0),
    "nf4": lambda: bnb4(1),
}


@pytest.fixture(autouse=True)
def _quiet_quantisers(caplog):
    caplog.set_level(logging.ERROR)


def kinships(variant, reference):
    return sorted(
        each.name
        for each in ReferenceModel(typed(reference), "").weight_matcher_for(typed(variant)).relations_to_source.values()
    )


@pytest.mark.parametrize("name", VARIANTS)
def test_a_fresh_variant_passes_and_a_source_that_moved_by_a_hundredth_fails_it(name):
    variant = VARIANTS[name]()
    assert kinships(variant, source()) == ["ROUNDED"] * 2 and onnxlint.check(variant, reference=source()).ok
    for moved in (source(w=W + OTHER / 100), source(table=TABLE + OTHER / 100)):
        assert kinships(variant, moved) == ["ROUNDED", "STALE"]
        assert [finding.rule for finding in onnxlint.check(variant, reference=moved).findings] == ["reference-mismatch"]


def test_a_few_rows_that_no_input_looks_up():
    table = np.concatenate([TABLE[:-2], OTHER[:2]])
    assert not onnxlint.check(renamed_and_transposed(), reference=source(table=table), inputs={"ids": range(6)}).ok


@pytest.mark.parametrize("factors", [RANDOM.uniform(-3, 3, (128, 1)), RANDOM.uniform(0.9, 1.1, 128)])
@pytest.mark.parametrize("name", ["float16", "uint8 per channel"])
def test_a_norm_that_was_folded_in_is_no_staleness(name, factors):
    assert kinships(VARIANTS[name](), source(w=(W / factors).astype("f4"))) == ["RESCALED", "ROUNDED"]


def test_an_unrelated_tensor_of_the_same_shape_is_not_stale():
    assert kinships(renamed_and_transposed(), source(w=OTHER)) == ["FOREIGN", "ROUNDED"]


def test_attentions_packed_weights_are_split():
    apart = with_weights(
        "g (float[1, 4, 128] x) => (float[1, 4, 128] y) { q = MatMul(x, a)  k = MatMul(q, b)  y = MatMul(k, c) }",
        a=W,
        b=OTHER,
        c=TABLE,
    )
    text = "g (float[1, 4, 128] x) => (float[1, 4, 128] y) { y = com.microsoft.Attention<num_heads = 2>(x, qkv) }"
    for last, kinship in ((TABLE, WeightRelation.ROUNDED), (TABLE + W / 100, WeightRelation.STALE)):
        assert kinships(with_weights(text, qkv=np.concatenate([W, OTHER, last], 1)), apart) == [kinship.name]


@pytest.mark.parametrize(("sign", "kinship"), [(1, "ROUNDED"), (-1, "FOREIGN")])
def test_a_clamp_comes_only_from_a_number_of_its_own_sign(sign, kinship):
    text = "g (@[2] x) => (@[2] y) { y = Add(x, far) }"
    variant = with_weights(text.replace("@", "float16"), far=np.float16([65504, 1]))
    assert kinships(variant, with_weights(text.replace("@", "float"), far=np.float32([sign * 1e9, 1]))) == [kinship]
