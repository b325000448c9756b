import onnxlint
from tests.rules.cases import assert_fires, found, only, table
from tests.support import model

RULE = "target-fallback"
POOL = "g (float[1, 1, 4] x) => (float[1, 1, 3] y) { y = MaxPool<kernel_shape = [2]>(x) }"
ON_WEBGPU = {
    "int64 that is shown to fit": (
        """g (bool[4] m) => (float[4] y) <int64 one = {1}> {
            n = Cast<to = 7>(m)  s = Sub(one, n)  y = Cast<to = 1>(s) }""",
        "s",
        "safe",
    ),
    "int64 whose Cast would fall back wherever it stood": (
        "g (int64[2, 3] x) => (float[3, 2] y) { t = Transpose(x)  y = Cast<to = 1>(t) }",
        "t",
        None,
    ),
    "int64 that may not fit": (
        """g (int32[4] n) => (float[4] y) <int64 two = {2}> {
            x = Cast<to = 7>(n)  h = Mul(x, x)  s = Add(h, two)  y = Cast<to = 1>(s) }""",
        "h",
        "unsafe",
    ),
    "a round trip, whose rounding may be meant": (
        "g (float[2] x) => (float[2] y) { h = Cast<to = 16>(x)  b = Cast<to = 1>(h)  y = Sub(x, b) }",
        "h",
        "unsafe",
    ),
    "Casts that would fall back too": ("g (int64[4] x) => (int64[4] y) { y = Add(x, x) }", "y", None),
    "an op that it lacks": ("g (float[2, 2] x) => (float y) { y = Det(x) }", "y", None),
}
QUIET = {
    "shape arithmetic": """g (float[N, 4] x) => (float[M] y) {
        s = Shape(x)  n = ReduceProd(s)  y = Reshape(x, n) }""",
    "what is computed at load": """g (float[2] x) => (float[2] y) <int64[2] c = {1, 2}> {
        d = Add(c, c)  f = Cast<to = 1>(d)  y = Mul(x, f) }""",
}


@table(ON_WEBGPU)
def test_fires_on_webgpu(case):
    source, origin, fix = case
    finding = only(source, target="ort-webgpu", ignore="redundant-cast")
    assert (finding.rule, finding.origin, finding.fix) == (RULE, origin, fix)
    if fix:
        result = onnxlint.fix(model(source), target="ort-webgpu", unsafe=fix == "unsafe")
        assert result.changed and result.ok
        assert not onnxlint.fix(result.model, target="ort-webgpu", unsafe=True).changed


@table(QUIET)
def test_stays_quiet(case):
    assert found(case, target="ort-webgpu") == []


def test_an_op_that_only_an_exporter_writes_has_its_cause_named():
    source = model("g (float[4] x) => (bool[4] y) { y = IsNaN(x) }")
    assert "scaled_dot_product_attention" in str(onnxlint.check(source, target="ort-webgpu"))


def test_tensorrt_narrows_float64():
    text = "g (float[2] x) => (float[2] y) { d = Cast<to = 11>(x)  t = Sqrt(d)  y = Cast<to = 1>(t) }"
    assert_fires(RULE, (text, "d", "safe"), target="tensorrt")


IN_FLOAT64 = {
    "one sum, rounded once": ("t = Add(d, e)", "safe"),
    "terms that cancel": ("s = Add(d, e)  t = Sub(s, d)", "unsafe"),
    "three terms": ("t = Sum(d, e, d)", "unsafe"),
    "a running sum": ("t = ReduceSum(d)", "unsafe"),
    "a mean": ("t = ReduceMean(d)", "unsafe"),
}


@table(IN_FLOAT64)
def test_sums_may_need_float64(case):
    nodes, fix = case
    text = f"""g (float[N] x, float[N] w) => (float[M] y) {{
        d = Cast<to = 11>(x)  e = Cast<to = 11>(w)  {nodes}  y = Cast<to = 1>(t) }}"""
    assert {
        finding.fix for finding in onnxlint.check(model(text), target="tensorrt").findings if finding.origin == "d"
    } == {fix}


def test_names_the_opset_that_has_a_kernel():
    finding = only(model(POOL, 22), target="ort-cuda")
    assert finding.message == "ort-cuda (ONNX Runtime 1.32.0) leaves MaxPool at opset 22 to the CPU"
    assert (finding.fix, finding.notes[0]) == (None, "opset 21 would work; export at that one")


def test_a_bool_mask_never_becomes_an_additive_one():
    text = "g (float[1, 1, 2, 4] q, bool[2, 2] m) => (float[1, 1, 2, 4] y) { y = Attention(q, q, q, m) }"
    finding = only(model(text, 23), target="ort-webgpu")
    assert ("Attention with bool `attn_mask`" in finding.message, finding.fix) == (True, None)


def test_names_the_attribute():
    text = "g (float[2] x) => (int64[1] y) { y = ArgMax<select_last_index = 1>(x) }"
    assert "select_last_index is set" in only(text, target="ort-cuda").notes[0]
