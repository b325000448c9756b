from tests.rules.cases import assert_fires, found, only, table
from tests.support import model


def upcast(rest, *, scale=0.25, result="float16", wide="w", producer=("", "")):
    head = f"g (float16[2, 2] x) => ({result}[2, 2] y) <float s = {{{scale}}}>"
    return model(f"{head} {{ {wide} = Cast<to = 1>(x) t = Mul({wide}, s) {rest} }}", producer=producer)


FIRES = {
    "cast straight back": (upcast("y = Cast<to = 10>(t)"), "s", "safe"),
    "cast back later": (upcast("r = Relu(t) y = Cast<to = 10>(r)"), "s", "safe"),
    "enlarged and cast back later": (upcast("r = Relu(t) y = Cast<to = 10>(r)", scale=4), "s", "safe"),
    "enlarged and added to": (
        upcast("v = Cast<to = 1>(x) r = Add(t, v) y = Cast<to = 10>(r)", scale=-1.5),
        "s",
        "unsafe",
    ),
    "summed and halved": (upcast("a = Add(t, t) h = Mul(a, s) y = Cast<to = 10>(h)", scale=0.75), "s", "unsafe"),
    "rounded afterwards": (upcast("r = Floor(t) y = Cast<to = 10>(r)", scale=0.3), "s", "unsafe"),
    "reaches the output": (upcast("y = Relu(t)", result="float"), "s", "unsafe"),
    "a MatMul shows nothing": (upcast("v = Cast<to = 1>(x) m = MatMul(t, v) y = Cast<to = 10>(m)"), "s", "safe"),
    "old PyTorch": (upcast("y = Cast<to = 10>(t)", producer=("pytorch", "2.1.2")), "s", "safe"),
    "from a size": (
        """g (float16[n] x) => (float16[n] y) <int64 i = {0}> { shape = Shape(x) n = Gather(shape, i)
            f = Cast<to = 1>(n) s = Sqrt(f) w = Cast<to = 1>(x) t = Div(w, s) r = Relu(t) y = Cast<to = 10>(r) }""",
        "s",
        "safe",
    ),
    "a bare size": (
        "g (float16[n] x) => (float16[n] y) { n = Size(x) s = Cast<to = 1>(n) w = Cast<to = 1>(x) t = Div(w, s) y = Cast<to = 10>(t) }",
        "s",
        "unsafe",
    ),
    "from data": (
        "g (float16[2] x, float s) => (float16[2] y) { w = Cast<to = 1>(x) t = Mul(w, s) y = Cast<to = 10>(t) }",
        "s",
        "unsafe",
    ),
    "a comparison in float64": (
        "g (float[2] x) => (bool[2] y) <double s = {0.1}> { w = Cast<to = 11>(x) y = Less(w, s) }",
        "s",
        "unsafe",
    ),
    "the tracer's mask": (
        model(
            """g (float16[2] x, bool[2] m) => (float[2] y) {
            a = Constant<value = float[1] {0}>()  b = Constant<value = float[1] {-inf}>()
            s = Where(m, a, b)  w = Cast<to = 1>(x)  t = Add(w, s)  y = Softmax(t) }""",
            producer=("pytorch", "2.13.0"),
        ),
        "s",
        "unsafe",
    ),
    "the tracer's mask after folding": (
        model(
            """g (float16[2] x, bool[2] m) => (float[2] y) <float[1] a = {0}, float[1] b = {-inf}> {
            s = Where(m, a, b)  w = Cast<to = 1>(x)  t = Add(w, s)  y = Softmax(t) }""",
            producer=("pytorch", "2.13.0"),
        ),
        "s",
        "unsafe",
    ),
    "the tracer's Squeeze": (
        model(
            "g (float16[2] x, float[n] v) => (float[2] y) { s = Squeeze(v) w = Cast<to = 1>(x) y = Mul(w, s) }",
            producer=("pytorch", "2.13.0"),
        ),
        "s",
        "unsafe",
    ),
}
QUIET = {
    "feeds a Softmax": upcast("p = Softmax(t) y = Cast<to = 10>(p)"),
    "feeds a reduction further on": upcast("r = Relu(t) p = ReduceMean(r) d = Sub(r, p) y = Cast<to = 10>(d)"),
    "meets a wide tensor": upcast("b = Constant<value = float[2] {1, 2}>() p = Add(t, b) y = Cast<to = 10>(p)"),
    "does not fit": upcast("y = Cast<to = 10>(t)", scale=65536),
    "flushes to zero": upcast("y = Cast<to = 10>(t)", scale=1e-9),
    "enlarges and shrinks": upcast("r = Round(t) d = Div(r, s) y = Cast<to = 10>(d)", scale=255),
    "new PyTorch": upcast("y = Cast<to = 10>(t)", producer=("pytorch", "2.2.0")),
    "the quantizer hides the producer": upcast("y = Cast<to = 10>(t)", producer=("onnx.quantize", "0.1.0")),
    "a runtime's Cast": upcast("y = Cast<to = 10>(t)", wide="InsertedPrecisionFreeCast_x"),
    "a block-list Cast": upcast("y = Cast<to = 10>(t)", wide="mul_input_cast_0"),
    "has another reader": upcast("p = Add(t, w) q = MatMul(w, p) y = Cast<to = 10>(q)"),
    "a comparison": "g (float16[2] x) => (bool[2] y) <float s = {0.1}> { w = Cast<to = 1>(x) y = Less(w, s) }",
    "an exponent": "g (float16[2] x) => (float[2] y) <float s = {2}> { w = Cast<to = 1>(x) y = Pow(w, s) }",
    "both were cast up": "g (float16[2] x, float16 h) => (float[2] y) { w = Cast<to = 1>(x) s = Cast<to = 1>(h) y = Mul(w, s) }",
    "the op rejects the narrow type": model(
        "g (bfloat16[2] x) => (float[2] y) <float s = {2}> { w = Cast<to = 1>(x) y = PRelu(w, s) }", 13
    ),
    "traced, but cast straight back": model(
        "g (float16[2] x) => (float16[2] y) { s = Constant<value = float[1] {2}>() w = Cast<to = 1>(x) t = Mul(w, s) y = Cast<to = 10>(t) }",
        producer=("pytorch", "2.13.0"),
    ),
}


@table(FIRES)
def test_fires(case):
    assert_fires("scalar-upcast", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []


def test_says_how_many_nodes_run_wide():
    assert "3 nodes then run in float32" in only(upcast("r = Relu(t) y = Neg(r)", result="float")).message


def test_is_one_error_if_the_model_is_refused_further_on():
    finding = only(upcast("a = Add(t, x) y = MatMul(a, x)", result="float"))
    assert (finding.rule, finding.severity) == ("scalar-upcast", "error")
