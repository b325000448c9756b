"""The models of `version1/every_rule.json`: each default rule, and each form of fingerprint. Never change one."""

from pathlib import Path

import onnx

from tests.support import half, model, write

LATER_RULES = {"invalid-quantization", "quantization-scale"}  # default rules that came after these baselines
_FUNCTION = '<domain: "local", opset_import: ["": 18]>'
MODELS = {
    "folded-float64": "g (float[2] x) => (float[2] y) <double c = {0.1}> { r = Sqrt(c)  y = Add(x, r) }",
    "folded-float64-valid": "g (float[2] x) => (float[2] y) <double c = {2}> { k = CastLike(c, x)  y = Mul(x, k) }",
    "scalar-upcast": "g (float16[2] x) => (float16[2] y) <float s = {0.5}> { w = Cast<to = 1>(x)  t = Mul(w, s)  y = Cast<to = 10>(t) }",
    "scalar-upcast-invalid": "g (float16[2] x, float16[2] z) => (float16[2] y) <float s = {0.5}> { w = Cast<to = 1>(x)  t = Mul(w, s)  y = Add(t, z) }",
    "branch-mismatch": """g (bool c, float[2] a, float16[2] b) => (float[2] y) { [choose] y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (float16[2] q) { q = Neg(b) }> }""",
    "unsupported-type": "g (float[6] x) => (float[2, 3] y) <int32[2] shape = {2, 3}> { y = Reshape(x, shape) }",
    "stale-annotation": "g (float16[2] x, int64[2] i) => (float16[2] y) <float16[2] t> { t = Cast<to = 1>(i)  y = Mul(x, t) }",
    "stale-annotation-count": "g (float16[2] x) => (float16[2] y) <float16 f> { n = Size(x)  f = Cast<to = 1>(n)  y = Div(x, f) }",
    "mixed-float": f"""g (float[1] x, float16[1] h) => (float[1] y) {{ y = local.Sum(x, h) }}
        {_FUNCTION} Sum (a, b) => (r) {{ n = Neg(b)  r = Add(a, n) }}""",
    "mixed-float-range": """g (float16[2] x, bool[2] m) => (float16[2] y) <float low = {-1e9}> {
        t = Where(m, x, low)  p = Softmax(t)  y = Mul(p, x) }""",
    "mixed-types": "g (int32[2] x) => (bool[2] y) <float limit = {1.5}> { y = Less(x, limit) }",
    "narrowed-comparison": "g (int32[2] x) => (bool[2] y) <float c = {1.5}> { t = CastLike(c, x)  y = Less(x, t) }",
    "constant-range": "g (float16[2] x) => (float16[2] y) <float big = {-1e9}> { t = Cast<to = 10>(big)  y = Mul(x, t) }",
    "clamped-constant": f"g (float16[2] x) => (float16[2] y) <float16 c = {{{half(10000)}}}> {{ y = Mul(x, c) }}",
    "invalid-graph": "g (float[2] x) => (float[2] y) <float[3] c = {1, 2}> { [n] t = Add(x, missing)  [n] u = Neg(t, t)  y = other.Op(u, c) }",
}
# The model of `version1/other_origin.json`, which names three origins where there is now one.
MASK_WITHOUT_CAST = """g (float[2] x, int64[2] m) => (float[2] y) <float eps = {1e-9}> {
    a = Abs(x)  p = Mul(a, m)  t = ReduceSum(p)  n = ReduceSum(m)  c = Max(n, eps)  d = Div(t, c)  y = Sub(x, d) }"""


def write_models():
    for name, text in MODELS.items():
        write(f"{name}.onnx", text)
    proto = model("g (float[2] x) => (float[2] y) { y = Mul(x, w) }")
    weights = proto.graph.initializer.add(name="w", data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="missing.bin")
    write(Path("external-data.onnx"), proto)
