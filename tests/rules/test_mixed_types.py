from tests.rules.cases import assert_fires, found, table

FIRES = {
    "a comparison": ("g (int32[2] x) => (bool[2] y) <float c = {1.5}> { y = Less(x, c) }", "x", "safe"),
    "two widths": ("g (int32[2] a, int64[2] b) => (int64[2] y) { y = Add(a, b) }", "a", "safe"),
    "narrowed for the output": ("g (int32[2] a, int64[2] b) => (int32[2] y) { y = Add(a, b) }", "a", "unsafe"),
    "no common integer": ("g (uint64[2] a, int64[2] b) => (int64[2] y) { y = Add(a, b) }", "a", "unsafe"),
    "an integer literal": ("g (float[2] x) => (float[2] y) <int64 c = {2}> { y = Mul(x, c) }", "c", "safe"),
    "two tensors": ("g (float[2] x, int64[2] i) => (float[2] y) { y = Mul(x, i) }", "i", "unsafe"),
    "quantised weights": (
        f"g (float[20] x) => (float[20] y) <int8[20] w = {set(range(20))}> {{ y = Mul(x, w) }}",
        "w",
        "unsafe",
    ),
    "a bool": ("g (bool[2] c, bool[2] a, float[2] b) => (float[2] y) { y = Where(c, a, b) }", "a", "safe"),
    "bit patterns": ("g (float16[2] x) => (float16[2] y) <uint16[2] c = {15360, 16384}> { y = Mul(x, c) }", "c", None),
    "a Mod that would become float": ("g (float[2] x) => (float[2] y) <int64 c = {2}> { y = Mod(x, c) }", "c", None),
    "a string": ("g (string[1] a, float[1] b) => (string[2] y) { y = Concat<axis = 0>(a, b) }", "b", None),
}
QUIET = {
    "indices": "g (float[2] x, int32[1] i) => (float[1] y) { y = Gather(x, i) }",
    "an integer exponent": "g (float[2] x, int64 e) => (float[2] y) { y = Pow(x, e) }",
    "quantised operands": "g (uint8[1, 1] a, int8[1, 1] b) => (int32[1, 1] y) { y = MatMulInteger(a, b) }",
}


@table(FIRES)
def test_fires(case):
    assert_fires("mixed-types", case)


@table(QUIET)
def test_stays_quiet(case):
    assert found(case) == []
