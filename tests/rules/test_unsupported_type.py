import onnx

import onnxlint
from tests.rules.cases import assert_fires, found, only, table
from tests.support import model, run


def two_bit_input(opset):
    proto = model("g (int8[4] x) => (float[4] y) <float s = {1}> { y = DequantizeLinear(x, s) }", opset)
    proto.graph.input[0].type.tensor_type.elem_type = 26  # int2, which an older onnx cannot parse
    return proto


FIRES = {
    "a shape": ("g (float[2] x) => (float[1, 2] y) <int32[2] s = {1, 2}> { y = Reshape(x, s) }", "s", "safe"),
    "Resize's scales": (
        'g (float16[1, 1] x) => (float16[1, 2] y) <float16[2] s = {15360, 16384}> { y = Resize(x, "", s) }',
        "s",
        "safe",
    ),
    "sizes in the place of scales": (
        'g (float[1, 1] x) => (float[1, n] y) <int64[2] s = {1, 4}> { y = Resize(x, "", s) }',
        "s",
        "unsafe",
    ),
    "a condition": ("g (uint8[2] c, float[2] x) => (float[2] y) { y = Where(c, x, x) }", "c", "safe"),
    "an If's condition": (
        "g (int64 c, float x) => (float y) { y = If(c) <then_branch = t () => (float p) { p = Neg(x) }, else_branch = e () => (float q) { q = Abs(x) }> }",
        "c",
        "safe",
    ),
    "logic on integers": ("g (int32[2] a) => (bool[2] y) { y = Not(a) }", "a", "unsafe"),
    "float indices": ("g (float[2] x, float[1] i) => (float[1] y) { y = Gather(x, i) }", "i", "unsafe"),
    "a mask as indices": ("g (float[2] x, bool[2] m) => (float[2] y) { y = Gather(x, m) }", "m", None),
    "the root of an integer": ("g (int64[2] n) => (float[2] y) { y = Sqrt(n) }", "n", "safe"),
    "all operands at once": (
        model("g (int64[2] x) => (int64[2] y) <int64 a = {0}, int64 b = {9}> { y = Clip(x, a, b) }", 11),
        "x",
        "unsafe",
    ),
    "a Cast's target": (model("g (float[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }", 11), "y", None),
    "a sequence for a tensor": ("g (float[2] x) => (float[2] y) { s = SequenceConstruct(x) y = Relu(s) }", "s", None),
    "two bits": (two_bit_input(21), "x", None),
}
QUIET = {
    "a newer opset": model("g (int64[2] x) => (int64[2] y) <int64 a = {0}> { y = Clip(x, a) }", 12),
    "an opset that is not known yet": model("g (bool[2] x) => (bool[2] y) { y = Relu(x) }", 99),
    "two bits": two_bit_input(25),
    "an old integer Constant": model(
        "g (float[2] x) => (float[2] y) { s = Constant<value = int64[1] {2}>() y = Reshape(x, s) }", 7
    ),
}


@table(FIRES)
def test_fires(case):
    assert_fires("unsupported-type", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_names_the_first_opset_that_accepts_the_type():
    assert only(FIRES["all operands at once"][0]).message.endswith("at opset 11; opset 12 is the first that does")
    assert only(FIRES["a shape"][0]).message == "Reshape does not accept int32 as `shape` at opset 18"


def test_4_bit_weights_are_stored_as_bytes_for_an_op_that_needs_it():
    source = model("g (uint8[1, 2] x) => (int32[1, 2] y) <int8[2, 2] w = {0, 0, 0, 0}> { y = MatMulInteger(x, w) }", 21)
    source.graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [2, 2], [-8, 7, -1, 2]))
    assert_fires("unsupported-type", (source, "w", "safe"))
    assert run(onnxlint.fix(source).model, x=[[10, 1]])[0].tolist() == [[-81, 72]]


def test_no_fix_turns_a_fraction_into_a_count_of_zero():
    text = """g (float[1, 3, 4] boxes, float[1, 1, 3] scores) => (int64[K, 3] y) <float[1] least = {0.25}, float[1] iou = {0.5}> {
        y = NonMaxSuppression(boxes, scores, least, iou) }"""
    result = onnxlint.fix(model(text), unsafe=True)
    assert not result.changed and "wrong order" in result.findings[0].notes[-1]
