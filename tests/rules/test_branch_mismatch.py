from tests.rules.cases import assert_fires, found, table


def branches(first, then, second, otherwise):
    return f"""g (bool c, float a, float16 h, int32 i) => (float y) {{ y = If(c) <
        then_branch = t () => ({first} p) {{ {then} }}, else_branch = e () => ({second} q) {{ {otherwise} }}> }}"""


def loop(start, takes, gives, body, result):
    return f"""g (int64 n, float a) => ({result} y) <{start}> {{ y = Loop(n, "", start) <
        body = b (int64 i, bool c, {takes} s) => (bool more, {gives} t) {{ more = Identity(c) {body} }}> }}"""


FIRES = {
    "two floats": (branches("float", "p = Neg(a)", "float16", "q = Neg(h)"), "q", "safe"),
    "a literal": (branches("float", "p = Neg(a)", "int64", "q = Constant<value = int64 {3}>()"), "q", "safe"),
    "integer and float scalars": (branches("float", "p = Neg(a)", "int32", "q = Neg(i)"), "q", "safe"),
    "integer and float tensors": (
        """g (bool c, float[2] a, int32[2] i) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(a) }, else_branch = e () => (int32[2] q) { q = Neg(i) }> }""",
        "q",
        "unsafe",
    ),
    "a Loop's start": (
        loop("float16 start = {0}", "float16", "float", "w = Cast<to = 1>(s) t = Add(w, a)", "float"),
        "start",
        "safe",
    ),
    "a Loop's body": (loop("float start = {1}", "float16", "float", "t = Add(s, a)", "float"), "s", "safe"),
    "a state that is divided as an integer": (
        loop("int64 start = {7}", "int64", "float", "q = Div(s, s) w = Cast<to = 1>(q) t = Add(w, a)", "float"),
        "start",
        "unsafe",
    ),
    "a Scan's state": (
        """g (float16 start, float[3] x) => (float y) { y = Scan(start, x) <num_scan_inputs = 1,
            body = b (float16 s, float e) => (float t) { w = Cast<to = 1>(s)  t = Add(w, e) }> }""",
        "start",
        "safe",
    ),
}
QUIET = {
    "equal branches": branches("float", "p = Neg(a)", "float", "q = Cast<to = 1>(h)"),
    "an unknown branch": branches("float", "p = Neg(a)", "float", "q = custom.Op(h)"),
    "a steady Loop": loop("float start = {1}", "float", "float", "t = Add(s, a)", "float"),
}


@table(FIRES)
def test_fires(case):
    assert_fires("branch-mismatch", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []
