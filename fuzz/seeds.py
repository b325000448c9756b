"""The seed corpus: small models that reach every rule, in every way of storing a tensor."""

from collections.abc import Iterator

import numpy as np
import onnx

from fuzz.target import DATA_FILE

_HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1, "custom": 1, "com.microsoft": 1]>'
_LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'
_GRAPHS = (
    "g (float[2] x) => (float[2] y) <double s = {0.5}> { h = Relu(x) y = Mul(h, s) }",
    "g (float16[2] x, float[2] w) => (float16[2] y) { h = Add(x, w) y = Sqrt(h) }",
    "g (int32[2] x, int64[2] w) => (bool[2] y) { h = Add(x, w) c = Constant<value_float = 1.5>() y = Less(h, c) }",
    """g (float16[2] x) => (float16[2] y) <float s = {0.25}> {
        w = Cast<to = 1>(x) h = Mul(w, s) y = Cast<to = 10>(h) }""",
    """g (float16[2, 2] x) => (float16[2, 2] y) <int64 last = {1}, float half = {-0.5}> {
        s = Shape(x) n = Gather(s, last) f = Cast<to = 1>(n) r = Pow(f, half)
        w = Cast<to = 1>(x) h = Mul(w, r) m = MatMul(h, h) y = Cast<to = 10>(m) }""",
    "g (int64[2] x) => (bool[2] y) <float c = {1.5}> { k = CastLike(c, x) y = Less(x, k) }",
    "g (float16[2] x) => (float16[2] y) <float c = {1e9}> { k = Cast<to = 10>(c) y = Mul(x, k) }",
    """g (float16[2] x) => (float16[2] y) <float16 eps = {0}, float16 top = {31743}> {
        a = Add(x, eps) r = Sqrt(a) d = Div(x, r) y = Mul(d, top) }""",
    """g (float16[n, 4] x) => (float16[n, 4] y) <float16 gain = {25552}, float16[4, 1] w = {15360, 0, 0, 15360}> {
        h = Mul(x, gain) s = Mul(h, h) m = ReduceMean(s) r = Sqrt(m) d = Div(h, r) p = MatMul(d, w) y = Add(d, p) }""",
    """g (int64[n] ids) => (int64[1] y) <float16[4] table = {15360, 26624, 0, 48128}, int64 axis = {0}> {
        e = Gather(table, ids) c = CumSum(e, axis) s = Sin(c) y = ArgMax(s) }""",
    "g (bfloat16[2, 2] x) => (bfloat16[2, 2] y) { m = MatMul(x, x) a = Abs(m) y = Sqrt(a) }",
    """g (int16[2] x, int64[2] n) => (double[2] y) <int64 k = {7}> {
        a = Max(x, x) b = Mod(n, k) c = Cast<to = 11>(a) d = Cast<to = 11>(b) e = Erf(c) y = Sub(e, d) }""",
    "g (bool[2] x) => (int64[2] y) <int64 axis = {0}> { y = CumSum(x, axis) }",
    "g (float[2] x) => (float16[2] y) <float16[2] h> { h = Cast<to = 1>(x) y = Relu(h) }",
    "g (float[2] x) => (float[2] y) { a = Cast<to = 11>(x) b = Cast<to = 1>(a) c = Cast<to = 1>(b) y = Neg(c) }",
    "g (float[4] x) => (float[2, 2] y) <int32[2] s = {2, 2}> { y = Reshape(x, s) }",
    'g (float16[1, 2] x) => (float16[1, 4] y) <float16[2] s = {15360, 16384}> { y = Resize(x, "", s) }',
    """g (float16[2] x, bool[2] c) => (float16[2] y) <int64[1] axes = {0}> {
        s = Shape(x) z = ConstantOfShape<value = float[1] {1}>(s) w = Where(c, x, z)
        u = Unsqueeze(w, axes) q = Squeeze(u) y = Softmax(q) }""",
    "g (int64 n) => (int64[m] y) <float a = {0}, float d = {1}> { f = Cast<to = 1>(n) y = Range(a, f, d) }",
    """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] a) { a = Relu(x) },
        else_branch = e () => (double[2] b) { b = Constant<value = double[2] {1, 2}>() }> }""",
    """g (float16[2] x) => (float16[2] y, float16[n, 2] all) <int64 n = {3}, float[2] start = {0, 0}> {
        y, all = Loop(n, "", start) <body = b (int64 i, bool c, float[2] s) => (bool d, float16[2] t, float16[2] u) {
            d = Identity(c) t = Add(s, x) u = Neg(t) }> }""",
    """g (float[3, 2] x) => (float[2] y, float[3, 2] all) <double[2] start = {0, 0}> {
        y, all = Scan(start, x) <num_scan_inputs = 1, body = b (s, row) => (t, u) { t = Add(s, row) u = Neg(t) }> }""",
    """g (float[2] x) => (float[n] y) <double[2] k = {1, 2}> {
        s = SequenceConstruct(x, k) m = SequenceMap(s) <body = b (e) => (f) { f = Mul(e, k) }>
        y = ConcatFromSequence<axis = 0>(m) }""",
    "g (optional(float[2]) x) => (float[2] y) <double k = {2}> { v = OptionalGetElement(x) y = Add(v, k) }",
    "g (float[2] x) => (float[2] y) <double k = {2}, float[2] h> { h = custom.Op(x, k) y = Add(h, k) }",
    f"""g (float[2] x, double[2] w) => (float[2] y, double[2] z) {{
        y = local.Outer<t = 1>(x) z = local.Outer<t = 11>(w) }}
        {_LOCAL} Outer <t> (a) => (b) {{ c = Cast<to: int = @t>(a) b = local.Inner(c) }}
        {_LOCAL} Inner <v: tensor = double {{0.5}}> (a) => (b) {{
            k = Constant<value: tensor = @v>() b = Mul(a, k) }}""",
    f"""g (float[2] x, bool c) => (float[2] y) {{ y = local.F(x, c) }}
        {_LOCAL} F (a, c) => (b) {{ k = Constant<value = double {{2}}>() b = If(c) <
            then_branch = t () => (p) {{ p = Mul(a, k) }}, else_branch = e () => (q) {{ q = Neg(a) }}> }}""",
    """g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {300, 1, 2, 400}, float eps = {1e-12}> {
        h = MatMul(x, w) s = Mul(h, h) m = ReduceMean(s) a = Add(m, eps) r = Sqrt(a) y = Div(h, r) }""",
    """g () => (float[3, 2] y) <int8[3, 2] w = {1, 2, 3, 4, 5, 6}, float[3] s = {0.1, 0.2, 0.3}> {
        y = DequantizeLinear(w, s) }""",
    """g (float[n, 2] x) => (float[n, 2] y) <float s = {0.1}, uint8 z = {128}, int8[2, 2] w = {127, 127, 127, -3},
        float[2] ws = {0.1, 0.2}, int8[2] wz = {0, 0}, int32[2] b = {5, 7}, float[2] bs = {0.5, 0.02}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear<axis = 1>(w, ws, wz)
        c = DequantizeLinear<axis = 0>(b, bs) h = Gemm(d, v, c)
        p = QuantizeLinear(h, s, z) y = DequantizeLinear(p, s, z) }""",
    """g (float[n, 2] x) => (float[n, 1] y) <int8[2, 1] w = {127, 127}, int8 wz = {0}, float ws = {0.1}> {
        q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z, wz)
        f = Cast<to = 1>(m) k = Mul(s, ws) y = Mul(f, k) }""",
    """g (uint8[1, 1, 3] x) => (uint8[1, 2, 2] y) <float s = {0.1}, uint8 z = {9}, int8[2, 1, 2] w = {127, 127, 1, 2},
        float[2] ws = {0.1, 0}, int8[2] wz = {0, 0}, int32[2] b = {2147483647, 1}> {
        y = QLinearConv(x, s, z, w, ws, wz, s, z, b) }""",
    """g (float[n, 16] x) => (float[n, 1] y) <uint8[1, 1, 8] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[1] s = {0.1},
        uint8[1] z = {8}> { y = com.microsoft.MatMulNBits<K = 16, N = 1, bits = 4, block_size = 16>(x, w, s, z) }""",
)
_IN_BLOCKS = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 4] x) => (float[n, 1] y) <int8[4, 1] w = {1, 2, 3, 4}, float[2, 1] s = {0.1, 0.2}> {
        v = DequantizeLinear<axis = 0, block_size = 2>(w, s) y = MatMul(x, v) }"""


def seeds() -> Iterator[bytes]:
    for graph in _GRAPHS:
        yield onnx.parser.parse_model(f"{_HEADER} {graph}").SerializeToString()
    yield onnx.parser.parse_model(_IN_BLOCKS).SerializeToString()
    for size in (2, 300, 4100):
        yield from _stored_every_way(size)
    first = onnx.parser.parse_model(f"{_HEADER} {_GRAPHS[0]}")
    for form in ("onnxtxt", "json", "textproto"):
        yield onnx.serialization.registry.get(form).serialize_proto(first)


def _stored_every_way(size: int) -> Iterator[bytes]:
    model = onnx.parser.parse_model(f"{_HEADER} g (float16[{size}] x) => (float16[{size}] y) {{ y = Mul(x, w) }}")
    external = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[size], data_location=1)
    for key, value in (("location", DATA_FILE), ("offset", "8"), ("length", str(4 * size))):
        external.external_data.add(key=key, value=value)
    raw = onnx.numpy_helper.from_array(np.ones(size, np.float32), "w")
    typed = onnx.helper.make_tensor("w", onnx.TensorProto.INT64, [size], [300] * size)
    for tensor in (external, raw, typed):
        del model.graph.initializer[:]
        model.graph.initializer.append(tensor)
        yield model.SerializeToString()
    del model.graph.initializer[:]
    model.graph.sparse_initializer.add(values=raw, indices=onnx.numpy_helper.from_array(np.arange(size)), dims=[size])
    yield model.SerializeToString()
