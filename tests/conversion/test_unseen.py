"""A conversion holds on inputs that it has not seen: longer ones, larger ones, and those that take another branch."""

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlint
from tests.conversion.realistic.cases import FAMILIES, case, family_of
from tests.conversion.realistic.judge import judge
from tests.conversion.test_convert import FLOAT, HALF, F, converted, interface, stored
from tests.measure.test_findings import types
from tests.runtime.support import with_weights
from tests.support import model, onnxlint_json, write


def normal(*shape, seed=0, scale=1.0):
    return F(scale * np.random.default_rng(seed).standard_normal(shape))


def kept(source, *flags):
    write("m.onnx", source)
    (file,) = onnxlint_json("--convert", "float16", "--fix-to", "h.onnx", *flags, "m.onnx").files
    return {reason: set(nodes) for reason, nodes in file["conversion"]["kept_float32"].items()}


# Two of each family, and some that an earlier mechanism of each kind got wrong.
@pytest.mark.parametrize(
    "seed",
    sorted({*range(2 * len(FAMILIES)), 30, 47, 63, 74, 77, 149, 182} - {13}),
    ids=lambda s: f"{family_of(s)} {s}",
)
def test_a_realistic_network_is_right_on_far_larger_inputs(seed):
    verdict = judge(case(seed))
    assert verdict.outcome == "right" and verdict.heavy_ops_converted, verdict


@pytest.mark.parametrize(("axis", "wanted"), [(0, FLOAT), (1, HALF)], ids=["open", "fixed"])
def test_only_a_sum_over_an_open_axis_stays_wide(axis, wanted):
    text = "g (float[T, 8] x) => (float[A, B] y) { h = MatMul(x, w)  p = Sigmoid(h)  y = ReduceSum(p, axes) }"
    source = with_weights(text, w=normal(8, 8), axes=np.array([axis]))
    result = converted(source, {"x": normal(200_000, 8)}, inputs={"x": normal(4, 8)})
    assert (types(result.model, "MatMul"), types(result.model, "ReduceSum")) == ([HALF], [wanted])


def test_an_output_that_grows_keeps_its_type():
    text = "g (float[T, 8] x) => (float[T, 8] p, float[1, 8] y) { h = MatMul(x, w)  p = Sigmoid(h)  y = ReduceSum(p, axes) }"
    result = onnxlint.convert(with_weights(text, w=normal(8, 8), axes=np.array([0])), "float16", convert_io=True)
    assert interface(result.model) == [("x", HALF), ("p", HALF), ("y", FLOAT)]


def test_a_sum_stays_wide_only_until_it_is_averaged():
    text = """g (float[T, 8] x) => (float[1, 8] y) {
        h = MatMul(x, w)  p = Sigmoid(h)  total = ReduceSum(p, axes)  s = Shape<end = 1>(x)  n = Cast<to = 1>(s)
        mean = Div(total, n)  y = MatMul(mean, w) }"""
    result = converted(with_weights(text, w=normal(8, 8), axes=np.array([0])), {"x": normal(200_000, 8)})
    assert (types(result.model, "MatMul"), types(result.model, "Div")) == ([HALF, HALF], [FLOAT])


@pytest.mark.parametrize(("weights", "wanted"), [("Softmax", HALF), ("Sigmoid", FLOAT)])
def test_a_product_over_an_open_axis_grows_unless_it_is_a_weighted_mean(weights, wanted):
    text = f"g (float[T, 8] x) => (float[8, 8] y) {{ h = MatMul(x, w)  t = Transpose(h)  p = {weights}(t)  y = MatMul(p, x) }}"
    result = onnxlint.convert(with_weights(text, w=normal(8, 8)), "float16", inputs={"x": normal(16, 8)})
    assert types(result.model, "MatMul") == [HALF, wanted]


@pytest.mark.parametrize(
    ("sign", "target", "wanted"), [(np.abs, (), FLOAT), (np.abs, "ort-cuda", HALF), (np.asarray, (), HALF)]
)
def test_a_long_sum_of_one_sign_stays_wide_where_it_would_stall(sign, target, wanted):
    text = "g (float[1, 4096] x) => (float[1, 4] y) { a = Sigmoid(x)  y = MatMul(a, w) }"
    result = onnxlint.convert(with_weights(text, w=sign(normal(4096, 4, scale=0.01))), "float16", target=target)
    assert types(result.model, "MatMul") == [wanted]


def test_a_state_that_is_added_to_stays_wide():
    text = """g (float[T, 8] x) => (float[8] y) {
        y = Scan<num_scan_inputs = 1, body = b (float[8] s, float[8] row) => (float[8] next) {
            h = MatMul(row, w)  p = Sigmoid(h)  next = Add(s, p) }>(zeros, x) }"""
    source = with_weights(text, w=normal(8, 8), zeros=np.zeros(8, F))
    converted(source, {"x": normal(6000, 8)})
    assert kept(source) == {"sums and states that grow with an open axis": {"next"}}


def branching(gain, tail="Relu(a)"):
    text = f"""g (float[T, 8] x) => (float[T, 8] y) {{
        s = Shape<end = 1>(x)  long = Greater(s, most)
        y = If(long) <then_branch = t () => (float[T, 8] u) {{ a = MatMul(x, rare)  b = {tail}  u = LayerNormalization(b, ones) }},
                      else_branch = e () => (float[T, 8] v) {{ v = MatMul(x, usual) }}> }}"""
    extra = {"shape": np.array([1001, 8])} if "shape" in tail else {}
    weights = {"rare": normal(8, 8, scale=gain), "usual": normal(8, 8), "ones": np.ones(8, F)}
    return with_weights(text, most=np.array([1000]), **weights, **extra)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [(branching(1), HALF), (branching(9000), FLOAT), (branching(1, "Reshape(a, shape)"), FLOAT)],
    ids=["sound", "overflows", "cannot be forced"],
)
def test_a_branch_that_no_input_takes_is_narrowed_only_if_it_is_right_when_forced(source, wanted):
    result = converted(source, {"x": normal(1001, 8)}, tolerance=0.05, inputs={"x": normal(4, 8)})
    assert (stored(result.model)["rare"], stored(result.model)["usual"]) == (wanted, HALF)


@pytest.mark.parametrize(
    ("last", "wanted"),
    [("u = Tanh(c)", HALF), ("d = Add(c, big)  u = Sub(d, big)", FLOAT)],
    ids=["that is enough", "it is still wrong"],
)
def test_a_forced_branch_that_overflows_is_tried_again_with_those_nodes_wide(last, wanted):
    text = f"""g (float[T, 8] x) => (float[T, 8] y) {{ s = Shape<end = 1>(x)  long = Greater(s, most)
        y = If(long) <then_branch = t () => (float[T, 8] u) {{
                          a = MatMul(x, large)  b = LayerNormalization(a, ones)  c = MatMul(b, later)  {last} }},
                      else_branch = e () => (float[T, 8] v) {{ v = MatMul(x, usual) }}> }}"""
    weights = {"large": normal(8, 8, scale=9000), "later": normal(8, 8, scale=0.2), "usual": normal(8, 8)}
    extra = {"big": F(4096)} if "big" in last else {}
    source = with_weights(text, most=np.array([1000]), ones=np.ones(8, F), **weights, **extra)
    result = converted(source, {"x": normal(1001, 8)}, tolerance=0.05, inputs={"x": normal(4, 8)})
    assert [stored(result.model)[name] for name in weights] == [FLOAT, wanted, HALF]


@pytest.mark.parametrize(("size", "wanted"), [(250_000, FLOAT), (9000, FLOAT), (100, HALF)])
@pytest.mark.parametrize("step", ["c = Sub(x, size)  z = Div(c, size)", "z = Mul(x, inverse)"])
def test_the_constants_tell_whether_an_input_may_become_16_bits(size, wanted, step):
    sizes = F([size, *[1] * 7])
    constants = {"size": sizes} if "size" in step else {"inverse": 1 / sizes}
    source = with_weights(
        f"g (float[N, 8] x) => (float[N, 8] y) {{ {step}  y = MatMul(z, w) }}", w=normal(8, 8), **constants
    )
    result = converted(source, {"x": sizes * (8 + normal(4, 8))}, convert_io=True)
    assert interface(result.model) == [("x", wanted), ("y", HALF)]


def test_a_sample_that_does_not_fit_keeps_its_input_wide():
    source = with_weights("g (float[N, 8] x) => (float[N, 8] y) { t = Tanh(x)  y = MatMul(t, w) }", w=normal(8, 8))
    sample = {"x": normal(4, 8, scale=1e5)}
    assert interface(converted(source, sample, inputs=sample, convert_io=True).model) == [("x", FLOAT), ("y", HALF)]


def two_layers():
    source = with_weights(
        "g (float[N, 8] x) => (float[N, 8] y) { h = MatMul(x, v)  r = Relu(h)  y = MatMul(r, w) }",
        v=normal(8, 8),
        w=normal(8, 8, seed=1),
    )
    source.graph.node[2].name = "/head/MatMul[0]"
    return source


@pytest.mark.parametrize(
    ("glob", "nodes"), [("/head/*", {"/head/MatMul[0]"}), ("/head/MatMul[0]", {"/head/MatMul[0]"}), ("Rel?", {"r"})]
)
def test_the_user_keeps_nodes_wide_by_name_or_op(glob, nodes):
    assert kept(two_layers(), "--keep-float32", glob) == {"what --keep-float32 names": nodes}


def test_a_glob_that_matches_nothing_is_an_error():
    with pytest.raises(onnxlint.ModelError, match="has no node whose name or op matches `Conv`"):
        onnxlint.convert(two_layers(), "float16", keep_float32=["Relu", "Conv"])


def test_a_sample_that_the_source_fails_on_is_an_error():
    source = with_weights("g (int64[1] i) => (float[1, 8] y) { r = Gather(w, i)  y = MatMul(r, w) }", w=normal(8, 8))
    with pytest.raises(onnxlint.ModelError, match="fails on the sample"):
        onnxlint.convert(source, "float16", inputs={"i": [8]})


def test_a_model_with_nothing_to_narrow_is_no_success():
    text = "g (float[N, 2] x) => (float[N, 1] y) { y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0]>(x) }"
    result = onnxlint.convert(model(text, imports={"ai.onnx.ml": 1}), "float16")
    assert not result.ok and "none of its ops can compute in float16" in str(result)


def test_a_dequantiser_of_weights_still_fuses_with_its_matmul():
    text = "g (float[1, 64] x) => (float[1, 64] y) { f = DequantizeLinear<axis = 0, block_size = 32>(w, s)  y = MatMul(x, f) }"
    source = with_weights(text, 21, s=np.full((2, 64), 0.01, F))
    packed = np.random.default_rng(0).bytes(64 * 32)
    source.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [64, 64], packed, raw=True))
    result, options = onnxlint.convert(source, "float16"), onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    onnxruntime.InferenceSession(result.data, options)
    assert stored(result.model)["s"] == HALF
    assert "MatMulNBits" in {node.op_type for node in onnx.load("optimized.onnx").graph.node}


def test_weights_that_are_listed_as_inputs_are_given_as_the_reason_for_the_size():
    source = two_layers()
    source.graph.input.extend(onnx.helper.make_tensor_value_info(name, FLOAT, [8, 8]) for name in "vw")
    assert "--select initializer-input" in str(onnxlint.convert(source, "float16"))


def test_bfloat16_survives_an_op_that_the_cpu_expands():
    text = "g (float[2, 8] x) => (float[2, 8] y) { h = MatMul(x, w)  c = Clip(h, low, high)  y = MatMul(c, w) }"
    result = onnxlint.convert(with_weights(text, 14, w=normal(8, 8), low=F(0), high=F(6)), "bfloat16")
    assert result.ok and types(result.model, "MatMul") == [onnx.TensorProto.BFLOAT16] * 2


def test_a_constant_that_would_underflow_stays_wide_though_the_sample_hides_it():
    text = (
        "g (float[4, 8] x, float[4, 8] z) => (float[4, 8] y) { h = MatMul(z, w)  faint = Mul(h, k)  y = Add(x, faint) }"
    )
    source = with_weights(text, w=normal(8, 8), k=np.full(8, 2e-8, F))
    sample, unseen = {"x": normal(4, 8), "z": normal(4, 8)}, {"x": np.zeros((4, 8), F), "z": normal(4, 8, scale=4000)}
    assert stored(converted(source, unseen, inputs=sample).model) == {"w": HALF, "k": FLOAT}


@pytest.mark.parametrize("far", [1e6, -1e6])
def test_a_row_that_would_overflow_stays_wide_though_the_sample_never_looks_it_up(far):
    text = (
        "g (int64[2] ids, float[2, 8] x) => (float[2, 8] y) { e = Gather(table, ids)  h = MatMul(x, w)  y = Mul(e, h) }"
    )
    table = normal(4, 8)
    table[3] = far
    sample = {"ids": np.array([0, 1]), "x": normal(2, 8)}
    result = converted(with_weights(text, table=table, w=normal(8, 8)), sample, inputs=sample)
    assert stored(result.model) == {"table": FLOAT, "w": HALF}
    assert not result.findings and "a constant that does not fit" in str(result)


@pytest.mark.parametrize(("terms", "results", "wanted"), [(4096, 4, FLOAT), (4, 4096, HALF)])
def test_a_gemm_with_transposed_weights_adds_up_their_rows(terms, results, wanted):
    text = f"g (float[1, {terms}] x) => (float[1, {results}] y) {{ a = Sigmoid(x)  y = Gemm<transB = 1>(a, w) }}"
    result = onnxlint.convert(with_weights(text, w=np.abs(normal(results, terms, scale=0.01))), "float16")
    assert result.ok and types(result.model, "Gemm") == [wanted]


def test_naming_an_if_keeps_its_branches_wide():
    text = """g (float[4, 8] x, bool flag) => (float[4, 8] y) { h = MatMul(x, w)
        y = If(flag) <then_branch = t () => (float[4, 8] u) { u = Tanh(h) }, else_branch = e () => (float[4, 8] v) { v = Sigmoid(h) }> }"""
    source = with_weights(text, w=normal(8, 8))
    assert kept(source, "--keep-float32", "If") == {"what --keep-float32 names": {"u", "v"}}


def test_a_generator_stays_wide():
    text = "g (float[4, 8] x) => (float[4, 8] y) { h = MatMul(x, w)  n = RandomNormalLike<scale = 0.0001>(h)  y = Add(h, n) }"
    reason = "ops that onnxlint does not know, or that draw random numbers"
    assert kept(with_weights(text, w=normal(8, 8))) == {reason: {"n"}}


@pytest.mark.parametrize(("gain", "wanted"), [(1, HALF), (9000, FLOAT)])
def test_an_else_branch_is_forced_too(gain, wanted):
    text = """g (float[T, 8] x) => (float[T, 8] y) { s = Shape<end = 1>(x)  short = Less(s, most)
        y = If(short) <then_branch = t () => (float[T, 8] u) { u = MatMul(x, usual) },
                       else_branch = e () => (float[T, 8] v) { a = MatMul(x, rare)  v = LayerNormalization(a, ones) }> }"""
    weights = {"rare": normal(8, 8, scale=gain), "usual": normal(8, 8), "ones": np.ones(8, F)}
    source = with_weights(text, most=np.array([1000]), **weights)
    result = converted(source, {"x": normal(1001, 8)}, tolerance=0.05, inputs={"x": normal(4, 8)})
    assert (stored(result.model)["rare"], stored(result.model)["usual"]) == (wanted, HALF)


def test_an_input_whose_logarithm_is_taken_may_be_of_any_size():
    source = with_weights("g (float[N, 8] x) => (float[N, 8] y) { l = Log(x)  y = MatMul(l, w) }", w=normal(8, 8))
    sample = {"x": 2 + np.abs(normal(4, 8))}
    result = converted(source, {"x": 1e6 * sample["x"]}, inputs=sample, convert_io=True)
    assert interface(result.model) == [("x", FLOAT), ("y", HALF)]


def test_a_sample_near_the_limit_keeps_its_input_wide():
    source = with_weights("g (float[N, 8] x) => (float[N, 8] y) { t = Tanh(x)  y = MatMul(t, w) }", w=normal(8, 8))
    sample = {"x": F(30_000) * np.sign(normal(4, 8))}
    assert interface(converted(source, sample, inputs=sample, convert_io=True).model) == [("x", FLOAT), ("y", HALF)]


@pytest.mark.parametrize(
    ("sharpness", "target", "wanted"),
    [
        (400, None, [HALF, FLOAT, HALF]),
        (400, "ort-webgpu", [HALF, FLOAT, HALF]),
        (400, "ort-cuda", [HALF, HALF, HALF]),
        (1, None, [HALF, HALF, HALF]),
    ],
)
def test_only_a_layer_that_magnifies_the_loss_of_a_16_bit_sum_stays_wide(sharpness, target, wanted):
    text = """g (float[64, 8] x) => (float[64, 8] y) {
        h = MatMul(x, first)  r = Relu(h)  scores = MatMul(r, long)  p = Softmax(scores)  y = MatMul(p, last)
    }"""
    # A large offset that all scores share takes digits, and Softmax then cancels it.
    long = normal(4096, 8, seed=1, scale=1 / 64) + normal(4096, 1, seed=2, scale=sharpness**0.5 / 40)
    source = with_weights(text, first=normal(8, 4096, scale=0.35), long=long, last=normal(8, 8, seed=3))
    result = onnxlint.convert(source, "float16", inputs={"x": normal(64, 8, seed=4)}, target=target or ())
    assert result.ok and types(result.model, "MatMul") == wanted


def test_a_few_rows_that_a_16_bit_sum_might_spoil_widen_nothing():
    text = "g (float[512, 4096] x) => (float[512, 64] y) { scores = MatMul(x, long)  y = Softmax(scores) }"
    x = normal(512, 4096, seed=4)
    x[:, -1] = 0
    x[5, -1] = 100  # all scores of this row share that offset
    long = normal(4096, 64, seed=1, scale=1 / 64)
    long[-1] = 1
    result = onnxlint.convert(with_weights(text, long=long), "float16", inputs={"x": x})
    assert result.ok and types(result.model, "MatMul") == [HALF]


@pytest.mark.parametrize("opset", [8, 10, 11])
def test_a_growing_sum_stays_wide_beside_a_gemm_of_two_activations(opset):
    text = """g (float[T, 8] x, float[8, 8] z) => (float[1, 8] y) {
        h = MatMul(x, w)  g = Gemm(h, z, b)  p = Sigmoid(g)  y = ReduceSum<axes = [0]>(p)
    }"""
    result = onnxlint.convert(with_weights(text, opset, w=normal(8, 8), b=normal(8)), "float16")
    assert (types(result.model, "MatMul"), types(result.model, "ReduceSum")) == ([HALF], [FLOAT])


def test_an_output_that_a_large_constant_is_added_to_keeps_its_type():
    text = "g (float[T, 8] x) => (float[T, 8] y) { h = MatMul(x, w)  y = Add(h, price) }"
    result = onnxlint.convert(with_weights(text, w=normal(8, 8), price=F(300_000)), "float16", convert_io=True)
    assert interface(result.model)[-1] == ("y", FLOAT) and not result.findings
