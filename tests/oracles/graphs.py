"""Valid graphs with subgraphs and functions, and seeded ways to break them. `T` is their float type."""

import re

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tests.support import model

_FUNCTIONS = """
<domain: "local", opset_import: ["": 18]>
Scale <factor: tensor = float {0.25}> (v) => (r) { f = Constant<value: tensor = @factor>() c = CastLike(f, v) r = Mul(v, c) }
<domain: "local", opset_import: ["": 18]>
Affine (v, w) => (r) { one = Constant<value = T {ONE}>() p = Mul(v, w) r = Add(p, one) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice (v, w, n) => (r) { k = Cast<to = CODE>(n) a = local.Affine(v, w) r = local.Affine(a, k) }
"""
TEMPLATES = {
    "attention": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2, 2] y) <T[2, 2] w = {A, B, ONE, HALF}, T one = {ONE}, T big = {LOW}> {
            q = MatMul(x, w)
            shape = Shape(x)  last = Constant<value = int64 {1}>()  n = Gather(shape, last)
            size = Cast<to = CODE>(n)  root = Sqrt(size)  scaled = Div(q, root)
            m = Cast<to = CODE>(mask)  off = Sub(one, m)  bias = Mul(off, big)
            scores = Add(scaled, bias)  p = Softmax(scores)  y = MatMul(p, x)
        }""",
    "branches": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2, 2] y, T[2, 2] z) <T zero = {0}, T[2] b = {A, B}> {
            total = ReduceSum<keepdims = 0>(x)  c = Greater(total, zero)  h = Tanh(x)
            t = If(c) <
                then_branch = yes () => (T[2, 2] p) { k = Constant<value = T {HALF}>()  s = Mul(h, k)  p = Add(s, b) },
                else_branch = no () => (T[2, 2] q) { m = Cast<to = CODE>(mask)  q = Sub(h, m) }>
            y = Mul(t, x)  z = Add(y, b)
        }""",
    "loop": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2, 2] y, T[3, 2, 2] all) <int64 n = {3}, bool go = {1}> {
            start = Sigmoid(x)
            end, all = Loop(n, go, start) <body = step (int64 i, bool c, T[2, 2] s) => (bool c2, T[2, 2] s2, T[2, 2] o)
                <T decay = {HALF}> {
                c2 = Identity(c)  f = Cast<to = CODE>(i)  d = Mul(s, decay)  e = Add(d, f)  s2 = Add(e, x)  o = Neg(d)
            }>
            y = Add(end, x)
        }""",
    "scan": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2] y, T[2, 2] all) <T[2] start = {ONE, HALF}> {
            end, all = Scan(start, x) <num_scan_inputs = 1, body = step (T[2] s, T[2] row) => (T[2] s2, T[2] o) {
                k = Constant<value = T {A}>()  r = Mul(row, k)  s2 = Add(s, r)  o = Tanh(s2)
            }>
            y = Relu(end)
        }""",
    "functions": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2, 2] y, T[2, 2] z) <T w = {A}, T[2] v = {B, HALF}> {
            a = local.Affine(x, w)  b = local.Scale(a)  c = local.Twice(b, v, mask)
            y = Sub(c, x)  z = local.Affine(y, x)
        }"""
    + _FUNCTIONS,
    "island": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[2, 2] y, int64[2, 2] n)
            <T[2] gain = {A, B}, float eps = {1e-6}, int64[1] axes = {1}, int64[2] shape = {2, 2}, T low = {HALF}> {
            wide = Cast<to = 1>(x)  square = Mul(wide, wide)  mean = ReduceMean(square, axes)
            shifted = Add(mean, eps)  root = Sqrt(shifted)  unit = Div(wide, root)
            back = Cast<to = CODE>(unit)  scaled = Mul(back, gain)  keep = Cast<to = 9>(mask)
            chosen = Where(keep, scaled, low)  y = Reshape(chosen, shape)  n = Add(mask, shape)
        }""",
    "sequence": """
        g (T[2, 2] x, int64[2, 2] mask) => (T[4, 2] y) <T k = {A}> {
            m = Cast<to = CODE>(mask)  empty = SequenceEmpty<dtype = CODE>()
            first = SequenceInsert(empty, x)  both = SequenceInsert(first, m)
            mapped = SequenceMap(both) <body = each (T[2, 2] item) => (T[2, 2] o) { o = Mul(item, k) }>
            joined = ConcatFromSequence<axis = 0>(mapped)  y = Tanh(joined)
        }""",
}
FEEDS = {"x": [[0.5, -1.25], [2.0, 0.75]], "mask": [[1, 0], [1, 1]]}
_NUMBERS = {"ONE": 1.0, "HALF": 0.5, "A": 0.75, "B": -1.5, "LOW": -64.0}
FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


def build(name, code, *, annotated):
    def number(value):
        return str(int(np.float16(value).view(np.uint16))) if code == TensorProto.FLOAT16 else str(value)

    words = {word: number(value) for word, value in _NUMBERS.items()}
    words |= {"T": TensorProto.DataType.Name(code).lower(), "CODE": str(code)}
    proto = model(re.sub(r"\b[A-Z]+\b", lambda word: words[word[0]], TEMPLATES[name]))
    return onnx.shape_inference.infer_shapes(proto) if annotated else proto


def scopes(proto):
    pending = [proto.graph, *proto.functions]
    for scope in pending:
        pending += [a.g for node in scope.node for a in node.attribute if a.HasField("g")]
    return pending


def constants(proto):
    stored = [tensor for scope in scopes(proto) for tensor in getattr(scope, "initializer", ())]
    return stored + [a.t for scope in scopes(proto) for n in scope.node for a in n.attribute if a.HasField("t")]


def type_attributes(proto):
    attributes = (a for scope in scopes(proto) for node in scope.node for a in node.attribute)
    return [a for a in attributes if a.name in ("to", "dtype") and a.type == onnx.AttributeProto.INT and a.i]


def annotations(proto, *, interface):
    """The declared tensor types, with or without those of the model's inputs and outputs."""
    graphs = [scope for scope in scopes(proto) if isinstance(scope, onnx.GraphProto)]
    declared = [v for graph in graphs for v in graph.value_info]
    declared += [v for graph in graphs[0 if interface else 1 :] for v in (*graph.input, *graph.output)]
    return [v.type.tensor_type for v in declared if v.type.tensor_type.elem_type]


def retype(tensor, code):
    with np.errstate(all="ignore"):
        array = numpy_helper.to_array(tensor).astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def drop_cast(scope, node):
    """Remove a Cast, so that its readers get its input."""
    name = node.output[0]
    node.op_type = "Identity"
    del node.attribute[:]
    for index in reversed([i for i, v in enumerate(scope.value_info) if v.name == name]):
        del scope.value_info[index]
