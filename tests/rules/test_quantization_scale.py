import numpy as np
import onnx
import pytest

import onnxlint
from onnxlint.model import float8
from onnxlint.quantization.fusion import describe_fusion_difference
from tests.quantization.networks import error, run
from tests.quantization.support import feeds_for, filled, fusion_gap, graph, integers, outputs, qdq, tensor
from tests.rules.cases import assert_fires, found, table
from tests.runtime.support import with_weights
from tests.support import model, typing_of

RULE = "quantization-scale"
BIAS = integers(8, 3000)
GEMM, CONV = ("Gemm", (4, 8), (8, 8)), ("Conv", (1, 8, 3, 3), (8, 8, 1, 1))


def pair(written, read=None, constants=(), between="Identity"):
    constants = ["float s = {0.01}", "uint8 z = {128}", *constants]
    nodes = f"q = QuantizeLinear{written} m = {between}(q) y = DequantizeLinear{(read or written).replace('(x', '(m')}"
    nodes = nodes if between != "Identity" else nodes.replace("m = Identity(q)", "").replace("(m", "(q")
    return graph("float[2, 2] x", "float[2, 2]", constants, nodes)


def stored(weights, scales, attributes="axis = 1", type_="int8"):
    return graph(
        "",
        "float[?, ?]",
        [tensor(type_, "w", weights), tensor("float", "s", scales)],
        f"y = DequantizeLinear<{attributes}>(w, s)",
    )


def attention(mask, scale, zero_point, keep="Identity(keep)"):
    constants = [
        f"float lowest = {{{mask}}}",
        "float nought = {0}",
        f"float s = {{{scale}}}",
        f"int8 z = {{{zero_point}}}",
    ]
    nodes = f"""size = Shape(x) kept = {keep} padding = Less(kept, nought) bias = Where(padding, lowest, nought) sum = Add(x, bias)
               q = QuantizeLinear(sum, s, z) d = DequantizeLinear(q, s, z) y = Softmax(d)"""
    return graph("float[4, 8] x, float[4, 8] keep", "float[4, 8]", constants, nodes)


def packed(block):
    constants = [tensor("uint8", "w", [[block]]), "float[1] s = {0}"]
    return graph(
        "float[2, 4] x",
        "float[2, 1]",
        constants,
        "y = com.microsoft.MatMulNBits<K = 4, N = 1, block_size = 16>(x, w, s)",
    )


FIRES = {
    **{f"a scale of {number}": (pair("(x, bad, z)", constants=[f"float bad = {{{number}}}"]), "bad", "unsafe") for number in ("0", "inf", "nan")},
    "zero over a live channel": (stored([[1, 5], [2, 6]], [1, 0]), "s", None),
    "zero over a live block": (stored([[0, 0, 1, 2], [0, 0, 0, 0]], [[0, 0], [0, 0]], "block_size = 2"), "s", None),
    "zero over live packed weights": (packed([0x88, 0x98, 0, 0, 0, 0, 0, 0]), "s", None),
    "a lost zero point": (pair("(x, s, z)", "(x, s)"), "q", "unsafe"),
    "an added zero point": (pair("(x, s)", "(x, s, z)"), "q", "unsafe"),
    "another scale after a move": (pair("(x, s, z)", "(x, t, z)", ["float t = {0.02}"], "Transpose"), "q", "unsafe"),
    "another axis": (pair("<axis = 0>(x, t)", "(x, t)", ["float[2] t = {0.01, 0.02}"]), "q", "unsafe"),
    "a mask of -3.4e38": (attention(-3.4e38, 1.3e36, 127), "lowest", "unsafe"),
    "a mask of -10000": (attention(-10000, 39.3, 127), "lowest", "unsafe"),
    "a clipped mask": (attention(-10000, 0.008, 0), "lowest", "unsafe"),
    "a stuck bias": (qdq(*GEMM, bias=[2**31 - 1, *BIAS[1:]]), "b", None),
}  # fmt: skip
MISREAD = {
    "a bias's scale": (qdq(*GEMM, bias=BIAS, bias_scale=4), "b", "safe"),
    "a bias's scales, in a signed model": (qdq(*GEMM, axis=1, bias=BIAS, bias_scale=0.25, signed=True), "b", "safe"),
    "a bias's zero point": (qdq(*GEMM, bias=BIAS, bias_zero=5000), "b", "safe"),
    "a Conv's tiny bias scale": (qdq(*CONV, bias=BIAS, bias_scale=4, w_scale=1e-5), "b", "safe"),
    "a bias scale that a converter lifted": (qdq(*CONV, bias=BIAS, bias_scale=5, w_scale=2.5e-6), "b", "unsafe"),
    "a Conv's input channels": (qdq(*CONV, axis=1), "ws", None),
    "a Gemm's rows": (qdq(*GEMM, axis=0), "ws", None),
    "a MatMul's rows": (qdq("MatMul", (4, 8), (8, 8), axis=0, rounds=False), "ws", None),
}
QUIET = {
    "a pruned channel": stored([[1, -128], [2, -128]], [1, 0]),
    "a pruned block": stored([[0, 0, 1, 2], [3, 4, 5, 5]], [[0, 1], [1, 0]], "block_size = 2"),
    "pruned packed weights with padding": packed([0x88, 0x88, 0, 0, 0, 0, 0, 0]),
    "a negative scale": pair("(x, t, z)", constants=["float t = {-0.01}"]),
    "equal scales under two names": pair("(x, s, z)", "(x, t, z)", ["float t = {0.01}"]),
    "one axis in two spellings": pair("<axis = -1>(x, t)", "(x, t)", ["float[2] t = {0.01, 0.02}"]),
    "a mask that is clipped low enough": attention(-10000, 0.2, 100),
    "a clipped mask that the export has filled with ones": attention(
        -10000, 0.008, 0, "ConstantOfShape<value = float[1] {1}>(size)"
    ),
    "a clipped mask that no position can meet": attention(-10000, 0.008, 0, "Abs(keep)"),
    "coarse scores with no mask": attention(-5, 39.3, 127),
    "a bias near its limit": qdq(*GEMM, bias=[2_147_269_014, *BIAS[1:]]),
    "a bias that keeps a Conv from fusing": qdq(*CONV, bias=BIAS, bias_scale=4),
    "a bias that a scaled Gemm does not fuse": qdq("Gemm<alpha = 0.5>", *GEMM[1:], bias=BIAS, bias_scale=4),
    "rows that keep a MatMul from fusing": qdq("MatMul", (4, 8), (8, 8), axis=0),
    "a transposed Gemm's channels": qdq("Gemm<transB = 1>", *GEMM[1:], axis=0, bias=BIAS),
}


@table(FIRES | MISREAD)
def test_fires(case):
    assert_fires(RULE, case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []
    assert fusion_gap(case) < 0.02


@table(MISREAD)
def test_fusion_really_misreads_it_until_it_is_repaired(case):
    source, _, fix = case
    assert fusion_gap(source) > 0.1
    if fix:
        repaired = onnxlint.fix(source, unsafe=True).model
        assert fusion_gap(repaired) < 0.02
        assert error(outputs(repaired), outputs(source, optimized=fix == "unsafe")) < 0.02


@pytest.mark.parametrize("name", [name for name in FIRES if "mask" in name])
def test_attention_is_right_without_its_pair(name):
    source = FIRES[name][0]
    feeds = feeds_for(source)
    weights = np.exp(feeds["x"]) * (feeds["keep"] >= 0)
    wanted = [weights / weights.sum(1, keepdims=True)]
    assert error(outputs(source), wanted) > 0.2
    assert error(outputs(onnxlint.fix(source, unsafe=True).model), wanted) < 1e-5


@pytest.mark.parametrize(("scale", "highest"), [(0.03, np.inf), (6 / 255, 6)], ids=["Relu", "Relu6"])
def test_a_dropped_pair_gives_back_the_activation_that_it_absorbed(scale, highest):
    source = attention(-3.4e38, 1.3e36, 127)
    more = graph(
        "", "float", [f"float t = {{{scale}}}"], "h = Add(x, x) r = QuantizeLinear(h, t) a = DequantizeLinear(r, t)"
    ).graph
    source.graph.node.extend(more.node)
    source.graph.initializer.extend(more.initializer)
    source.graph.output.append(onnx.helper.make_tensor_value_info("a", 1, [4, 8]))
    repaired, feeds = onnxlint.fix(source, unsafe=True).model, feeds_for(source, -4, 4)
    assert "QuantizeLinear" not in {node.op_type for node in repaired.graph.node}
    assert (run(repaired, feeds, optimized=True)[1] == np.clip(2 * feeds["x"], 0, highest)).all()


def test_a_pair_in_a_function_or_a_branch():
    source = model("""g (float[2] x, bool c) => (float[2] y) <float s = {0}> {
        y = If(c) <then_branch = t () => (float[2] a) { a = local.Round(x, s) }, else_branch = e () => (float[2] b) { b = Neg(x) }>
    } <domain: "local", opset_import: ["": 18]> Round (v, scale) => (d) { q = QuantizeLinear(v, scale) d = DequantizeLinear(q, scale) }""")
    assert_fires(RULE, (source, "scale", "unsafe"))
    feeds = {"x": np.float32([-1, 0.3]), "c": np.array(True)}
    assert (run(onnxlint.fix(source, unsafe=True).model, feeds, optimized=False)[0] == feeds["x"]).all()


def test_many_scales_are_read_only_with_measure():
    scales = np.ones(5000)
    scales[4321] = np.nan
    source = graph(
        "float[1, 2] x",
        "float[1, 5000]",
        [filled("int8", "w", (2, 5000)), tensor("float", "s", scales)],
        "d = DequantizeLinear(w, s) y = MatMul(x, d)",
    )
    assert found(source) == []
    assert found(source, measure=True) == [(RULE, "s")]


def test_verification_sees_what_fusion_misreads():
    assert "the outputs move by" in describe_fusion_difference(typing_of(MISREAD["a Conv's input channels"][0]), None)
    assert "it fails" in describe_fusion_difference(typing_of(qdq("Conv", (1, 8, 3, 3), (6, 8, 1, 1), axis=1)), None)
    assert describe_fusion_difference(typing_of(qdq(*CONV, axis=0, bias=BIAS, signed=True, limit=127)), None) is None


@pytest.mark.parametrize(("byte", "words"), [(0, None), (255, "NaN")])
def test_an_exponent_has_no_zero_and_one_nan(byte, words):
    proto = model(
        "g (float[1, 32] x) => (float[1, 16] y) { f = DequantizeLinear<axis = 0, block_size = 16, output_dtype = 1>(w, s) y = MatMul(x, f) }",
        24,
        ir=12,
    )
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT8E4M3FN, [32, 16], [1, 2] * 256))
    proto.graph.initializer.append(
        onnx.helper.make_tensor("s", onnx.TensorProto.FLOAT8E8M0, [2, 16], bytes([byte] + [125] * 31), raw=True)
    )
    assert [words in finding.message for finding in onnxlint.check(proto).findings] == [True] * bool(words)


@pytest.mark.parametrize("dtype", float8.FORMATS)
def test_float8_is_read_as_onnx_reads_it(dtype):
    stored = onnx.helper.make_tensor(
        "t", onnx.TensorProto.DataType.Value(dtype.upper()), [256], bytes(range(256)), raw=True
    )
    np.testing.assert_array_equal(float8.float8_decoding_table(dtype), onnx.numpy_helper.to_array(stored).astype("f8"))


@pytest.mark.parametrize(("weight_scale", "expected"), [(2e-6, [(RULE, "b")]), (1.5e-5, [])])
def test_a_bias_scale_that_a_converter_has_raised(weight_scale, expected):
    text = """g (float16[4, 8] x) => (float16[4, 8] y) { q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)
        weight = DequantizeLinear(w, ws)  bias = DequantizeLinear(b, bs)  y = Gemm(d, weight, bias) }"""
    scales = {"s": np.float16(0.008), "ws": np.float16(weight_scale), "bs": np.float16(1e-7)}
    assert found(with_weights(text, 21, w=np.ones((8, 8), "i1"), b=np.full(8, 10**7, "i4"), **scales)) == expected


def test_a_product_may_come_without_its_packed_weights():
    text = "g (float[1, 32] x) => (float[1, 4] y) { y = com.microsoft.MatMulNBits<K = 32, N = 4, bits = 4, block_size = 32>(x, b, s) }"
    assert found(with_weights(text, b=np.zeros(0, "u1"), s=np.ones(4, "f4"))) == []
