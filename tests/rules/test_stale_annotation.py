import onnx

from tests.rules.cases import assert_fires, found, table
from tests.support import model


def annotated(name, *codes):
    proto = model("g (float[2] x) => (float[2] y) <float[2] c = {1, 2}> { t = Relu(x) y = Add(t, c) }")
    proto.graph.value_info.extend(onnx.helper.make_tensor_value_info(name, code, [2]) for code in codes)
    return proto


FIRES = {
    "an unconverted Cast": (
        "g (float16[2] x, int64[2] i) => (float16[2] y) <float16[2] t> { t = Cast<to = 1>(i) y = Mul(x, t) }",
        "t",
        "safe",
    ),
    "a wrong label": ("g (float[2] x) => (float[2] y) <float16[2] t> { t = Relu(x) y = Add(t, x) }", "t", "safe"),
    "a chain of them": (
        "g (float[2] x) => (float[2] y) <float16[2] t, float16[2] u> { t = Relu(x) u = Neg(t) y = Add(u, x) }",
        "t",
        "safe",
    ),
    "an output": ("g (float[2] x) => (double[2] y) { y = Relu(x) }", "y", "safe"),
    "an integer output": ("g (float[2] x) => (int64[2] y) { y = Relu(x) }", "y", "unsafe"),
    "behind an unknown op": (
        "g (float[2] x) => (float[2] y) <float[2] u, float16[2] t> { u = custom.Op(x) t = Relu(u) y = Neg(t) }",
        "t",
        "safe",
    ),
    "a sequence": (
        "g (float[2] x) => (float[2] y) <seq(float16[2]) s> { s = SequenceConstruct(x) y = ConcatFromSequence<axis = 0>(s) }",
        "s",
        "safe",
    ),
    "an initializer": (annotated("c", onnx.TensorProto.FLOAT16), "c", "safe"),
    "no element type": (annotated("t", 0), "t", "safe"),
}
QUIET = {
    "only the shape": "g (float[2] x) => (float[2] y) <float[7] t> { t = Relu(x) y = Neg(t) }",
    "a name that is gone": annotated("gone", onnx.TensorProto.FLOAT16),
    "a repeated input": annotated("x", onnx.TensorProto.FLOAT16),
    "a repeated output": annotated("y", onnx.TensorProto.FLOAT16),
    "the last entry counts": annotated("t", onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT),
}


@table(FIRES)
def test_fires(case):
    assert_fires("stale-annotation", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_the_output_of_a_clash_is_not_judged():
    text = "g (float[2] a, float16[2] b) => (float[2] y) <int8[2] t> { t = Add(a, b) y = Neg(t) }"
    assert found(text) == [("mixed-float", "b")]
