import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxlint
from tests.rules.cases import found, only, table
from tests.support import model

RULE = "non-finite-weights"
ON = {"select": RULE}
NAN, INF = np.nan, np.inf
SCORES = "s = Add(x, w) y = Softmax(s)"
BRANCH = "y = If(c) <then_branch = t () => (float[N] a) { a = Mul(x, w) }, else_branch = e () => (float[N] b) { b = Neg(x) }>"


def reading(body, numbers):
    proto = model(f"g (float[N] x, bool c) => (float[N] y) <float two = {{2}}> {{ {body} }}")
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(numbers), "w"))
    return proto


def weight(size=10_000, dtype=np.float32, last=NAN):
    numbers = np.ones(size, dtype)
    numbers[-1] = last
    return numpy_helper.from_array(numbers, "w")


FIRES = {
    "NaN in a product": ("y = MatMul(x, w)", [1, NAN]),
    "-inf in a product": ("y = MatMul(x, w)", [0, -INF]),
    "infinity in a scale": ("y = Mul(x, w)", [1, INF]),
    "infinity in a bias": ("y = Add(x, w)", [0, INF]),
    "-inf in a learned bias": ("y = Add(x, w)", [0.3, -INF]),
    "nothing but NaN": ("y = Add(x, w)", [NAN, NAN]),
    "a scalar": ("y = Mul(x, w)", NAN),
    "NaN in a mask": (SCORES, [0, -INF, NAN]),
    "a mask of the wrong sign": (SCORES, [0, INF]),
    "a mask that is subtracted": ("s = Sub(x, w) y = Softmax(s)", [0, -INF]),
    "a mask that is also a weight": ("s = Add(x, w) p = Softmax(s) y = MatMul(p, w)", [0, -INF]),
    "behind a move": ("t = Transpose(w) s = Add(x, t) y = MatMul(s, x)", [0.3, -INF]),
    "read in a branch": (BRANCH, [1, NAN]),
}
QUIET = {
    "the largest numbers": ("y = MatMul(x, w)", [3.4e38, -3.4e38] * 5000),
    "a mask": (SCORES, [0, -INF]),
    "a large mask": (SCORES, [0, -INF] * 5000),
    "a mask with a position bias": ("s = Add(x, w) t = Div(s, two) y = Softmax(t)", [-0.5, -INF] * 5000),
    "a mask on the output": ("y = Add(x, w)", [0, -INF]),
    "an infinity that is subtracted": ("s = Sub(x, w) y = Softmax(s)", [0, INF]),
    "a mask before a minimum": ("s = Add(x, w) y = ReduceMin(s)", [0, INF]),
    "bounds": ("y = Min(x, w)", [6, INF]),
    "edges of buckets": ("b = Less(x, w) y = Cast<to = 1>(b)", [-INF, 1, INF]),
    "a NaN that is filled in": ("y = Where(c, w, x)", NAN),
    "only its type is read": ("y = CastLike(x, w)", [1, NAN]),
    "never read": ("y = Neg(x)", [1, NAN]),
}


@table(FIRES)
def test_fires(case):
    finding = only(reading(*case), **ON)
    assert (finding.origin, finding.fix) == ("w", None)


@table(QUIET)
def test_stays_quiet(case):
    assert found(reading(*case), **ON) == []


def test_it_is_off_by_default_and_on_with_measuring():
    proto = reading("y = Add(x, w)", [1, NAN])
    assert found(proto) == [] and found(proto, measure=True) == [(RULE, "w")]


def test_an_infinite_factor_is_one_finding():
    assert found(reading("y = Mul(x, w)", -INF), extend_select=RULE) == [("constant-range", "w")]


@pytest.mark.parametrize("size", [4, 10_000])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_message_counts_them(dtype, size):
    proto = model("g (float[N] x) => (float[N] y) { f = Cast<to = 1>(w) y = Mul(x, f) }")
    numbers = np.full(size, ml_dtypes.finfo(dtype).max, dtype)
    proto.graph.initializer.append(numpy_helper.from_array(numbers, "w"))
    assert found(proto, **ON) == []
    numbers[-3:] = NAN, INF, -INF
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(numbers, "w"))
    assert only(proto, **ON).message == f"the weight `w` holds 1 NaN and 2 infinities among its {size:,} numbers"


def sparse():
    return helper.make_sparse_tensor(weight(), numpy_helper.from_array(np.arange(10_000)), [20_000])


def constant(**value):
    return helper.make_node("Constant", [], ["w"], **value)


PLACES = {
    "a Constant": lambda graph: graph.node.insert(0, constant(value=weight())),
    "a list of floats": lambda graph: graph.node.insert(0, constant(value_floats=[1.0, NAN])),
    "a sparse Constant": lambda graph: graph.node.insert(0, constant(sparse_value=sparse())),
    "a sparse initializer": lambda graph: graph.sparse_initializer.append(sparse()),
    "a typed field": lambda graph: graph.initializer.append(helper.make_tensor("w", 1, [9000], [1, NAN] * 4500)),
    "a subgraph": lambda graph: graph.node[0].attribute[0].g.initializer.append(weight()),
}


@table(PLACES)
def test_wherever_it_is_stored(case):
    proto = model(f"g (float[N] x, bool c) => (float[N] y) {{ {BRANCH} }}")
    case(proto.graph)
    assert found(proto, **ON) == [(RULE, "w")]


def test_a_functions_weight_is_one_finding():
    proto = model("""g (float[N] x) => (float[N] y) { h = local.F(x) y = local.F(h) }
        <domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Mul(a, w) }""")
    proto.functions[0].node.insert(0, constant(value=weight()))
    assert found(proto, **ON) == [(RULE, "w")]


@pytest.mark.parametrize("is_external", [False, True])
def test_a_large_weight_is_read_in_pieces(tmp_path, is_external):
    proto, size = model("g (float[N] x) => (float[N] y) { y = Mul(x, w) }"), 16 << 20
    proto.graph.initializer.append(weight(size))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=is_external)
    tracemalloc.start()
    try:
        findings = onnxlint.check(tmp_path / "m.onnx", **ON).findings
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [finding.origin for finding in findings] == ["w"] and peak < 4 * size / 2
