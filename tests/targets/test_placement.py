"""Where the nodes of small graphs run on ONNX Runtime's providers."""

import pytest

from benchmarks.targets import whole_models
from tests.support import model, write
from tests.targets.support import node_placements, placed, real_runtime

REFUSED = "refused at load"
FUNCTION = '<domain: "local", opset_import: ["": 18]> '
SIZES = """g (float[N,4] x) => (float[] y) <int64 zero = {0}, int64[1] axes = {0}, int64[1] rest = {-1}> {
  s = Shape(x) n = Gather(s, zero) u = Unsqueeze(n, axes) c = Concat<axis = 0>(u, rest) y = Reshape(x, c) }"""
SCALED = """g (float[N] x) => (float[N] y) {
  s = Shape(x) n = Cast<to = 1>(s) r = Sqrt(n) t = Relu(x) y = Div(t, r) }"""
# Target, model, opset, and the placement of each node that is not native.
CASES = {
    "a type with no kernel": ("ort-cpu", "g (int16[2] x) => (int16[2] y) { y = Min(x, x) }", 17, {"y": REFUSED}),
    "float16 is widened": ("ort-cpu", "g (float16[2] x) => (float16[2] y) { y = Tan(x) }", 18, {}),
    "bfloat16 is not": ("ort-cpu", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }", 18, {"y": REFUSED}),
    "but CUDA has it": ("ort-cuda", "g (bfloat16[2] x) => (bfloat16[2] y) { y = Add(x, x) }", 18, {}),
    "a function body stands in": ("ort-cpu", "g (double[2] x) => (double[2] y) { y = Elu(x) }", 18, {}),
    "until its operators change": ("ort-cpu", "g (double[2] x) => (double[2] y) { y = Elu(x) }", 21, {"y": REFUSED}),
    "one body lacks a kernel": ("ort-cpu", "g (double[2] x) => (double[2] y) { y = Gelu(x) }", 20, {"y": REFUSED}),
    "and the other does not": ("ort-cpu", 'g (double[2] x) => (double[2] y) { y = Gelu<approximate = "tanh">(x) }', 20, {}),
    "a body that mixes types": ("ort-cpu", "g (float[2] x, float16[2] w) => (float16[2] y) { y = RMSNormalization(x, w) }", 23, {"y": REFUSED}),
    "an open-ended kernel": ("ort-cuda", "g (float[2] x) => (float[2] y) { y = Elu(x) }", 22, {"y": "fallback"}),
    "int64 on WebGPU": ("ort-webgpu", "g (int64[2] x) => (int64[2] y) { y = Sub(x, x) }", 18, {"y": "fallback"}),
    "float16 with no kernel at all": ("ort-cuda", "g (float16[2,2] x) => (float16[2,2] y) { y = Hardmax(x) }", 18, {"y": "fallback"}),
    "a contrib op for GPUs": ("ort-cpu", "g (float[1,2,640] x, float[640] b) => (float[1,2,640] y) { y = com.microsoft.BiasAdd(x, b, x) }", 18, {"y": REFUSED}),
    "on a GPU": ("ort-cuda", "g (float[1,2,640] x, float[640] b) => (float[1,2,640] y) { y = com.microsoft.BiasAdd(x, b, x) }", 18, {}),
    "a contrib op with a body": ("ort-cpu", "g (double[2] x) => (double[2] y) { y = com.microsoft.QuickGelu(x) }", 18, {}),
    "an omitted input": ("ort-cpu", 'g (bfloat16[2] x, bfloat16 top) => (bfloat16[2] y) { y = Clip(x, "", top) }', 18, {"y": REFUSED}),
    "a Constant of any type": ("ort-webgpu", "g () => (int16 y) { y = Constant<value = int16 {1}>() }", 18, {}),
    "in a branch": (
        "ort-cuda",
        "g (float[2] x, bool c) => (float[2] y) { y = If<then_branch = a () => (float[2] p) { p = Neg(x) }, else_branch = b () => (float[2] q) { q = Tan(x) }>(c) }",
        18,
        {"q": "fallback"},
    ),
    "at one call of a function": (
        "ort-cpu",
        "g (float[2] x, int16[2] n) => (float[2] y, int16[2] z) { y = local.F(x) z = local.F(n) }" + FUNCTION + "F (a) => (b) { b = Min(a, a) }",
        18,
        {"b": REFUSED},
    ),
    "sizes that CUDA could compute": ("ort-cuda", SIZES, 18, dict.fromkeys("nuc", "shape")),
    "sizes that WebGPU could not": ("ort-webgpu", SIZES, 18, dict.fromkeys("nuc", "shape")),
    "CUDA moves a reader": ("ort-cuda", SCALED, 18, dict.fromkeys("nr", "shape")),
    "WebGPU does not": ("ort-webgpu", SCALED, 18, {"n": "shape"}),
    "a reader of float16 stays": ("ort-cuda", SCALED.replace("float[", "float16[").replace("to = 1", "to = 10"), 18, {"n": "shape"}),
    "sizes through a function": (
        "ort-webgpu",
        "g (float[N] x) => (int64[1] y) { s = Shape(x) t = local.F(s) y = Mul(t, s) }" + FUNCTION + "F (a) => (b) { b = Add(a, a) }",
        18,
        {"b": "shape", "y": "shape"},
    ),
    "data is no size": (
        "ort-webgpu",
        "g (float[N] x) => (int64[1] y) { s = Shape(x) top = ArgMax(x) y = Sub(s, top) }",
        18,
        {"y": "fallback"},
    ),
    "a fallback takes its readers along": (
        "ort-cuda",
        "g (float[N] x) => (float[N] y) { s = Shape(x) n = Cast<to = 1>(s) t = Relu(x) z = Mean(t, n) y = Neg(z) }",
        18,
        {"n": "shape", "z": "fallback", "y": "fallback"},
    ),
    "constants are folded": (
        "ort-webgpu",
        "g (float[2] x) => (float[2] y) <int64[2] n = {1, 2}> { m = Neg(n) f = Cast<to = 1>(m) y = Add(x, f) }",
        18,
        dict.fromkeys("mf", "folded"),
    ),
    "a default is no constant": ("ort-webgpu", "g (int64[2] n) => (int64[2] y) <int64[2] n = {1, 2}> { y = Neg(n) }", 18, {"y": "fallback"}),
}  # fmt: skip
UNCHECKED = {
    "an unknown op, and what it feeds": ("g (float[2] x) => (int64[1] y) { t = custom.Op(x) y = Shape(t) }", 18, "ty"),
    "a newer opset": ("g (int16[2] x) => (int16[2] y) { y = Min(x, x) }", 29, "y"),
    "types that conflict": ("g (int16[2] x, float[2] z) => (int16[2] y) { y = Min(x, z) }", 18, "y"),
}


@pytest.mark.parametrize("name", CASES)
def test_placements(name):
    target, text, opset, expected = CASES[name]
    assert node_placements(target, text, opset) == expected


@pytest.mark.parametrize("target", ["ort-cpu", "ort-cuda", "ort-webgpu"])
def test_the_real_runtime_agrees(target):
    with real_runtime(target) as oracle:
        for name, (_, text, opset, _) in CASES.items():
            _, problems = whole_models.check(write("m.onnx", model(text, opset)), oracle)
            assert problems == [], name


@pytest.mark.parametrize("name", UNCHECKED)
def test_what_is_not_known_is_unchecked(name):
    text, opset, nodes = UNCHECKED[name]
    assert node_placements("ort-cpu", text, opset) == dict.fromkeys(nodes, "unchecked")


def test_an_unknown_type_hides_no_other_node():
    text = """g (float[2] x, int16[2] n) => (int16[2] y, int16[2] z) {
      t = custom.Op(x) y = Where(t, n, n) c = Cast<to = 9>(x) z = Where(c, n, n) }"""
    assert node_placements("ort-cpu", text) == {"t": "unchecked", "y": "unchecked", "z": REFUSED}


def test_the_web_refuses_some_types_at_the_interface_alone():
    text = "g (bfloat16[2] x) => (float[2] y) { t = Identity(x) y = Cast<to = 1>(t) }"
    placement, _ = placed("ort-web", text)
    [(value, decision)] = placement.interface.items()
    assert (value.name, decision.where.value, placement.decisions) == ("x", REFUSED, {})
    assert "float16" in decision.culprits[0].alternatives
    assert placed("ort-cpu", text)[0].interface == {}


def test_an_opset_that_is_too_new():
    text = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
    assert node_placements("ort-web", text, 27) == {"y": "unchecked"}
    assert node_placements("ort-cpu", text, 27) == {}
