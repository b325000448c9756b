"""Small 16-bit models that go wrong in true 16-bit arithmetic, and some that only look as if they would."""

from typing import NamedTuple

import numpy as np

from tests.runtime.support import with_weights

NOISE = np.random.default_rng(0).standard_normal((8, 8)).astype(np.float32)


class Case(NamedTuple):
    text: str
    constants: dict
    inputs: dict
    origins: dict = {}  # noqa: RUF012 (by name, with the rule)
    opset: int = 18

    def model(self, type_="float16"):
        """With `type_="float"`, the source that it was converted from."""
        dtype = np.float16 if type_ == "float16" else np.float32
        text = self.text if type_ == "float16" else self.text.replace("float16", "float").replace("to = 10", "to = 1")
        arrays = {name: np.asarray(numbers) for name, numbers in self.constants.items()}
        with np.errstate(over="ignore"):
            arrays = {name: a.astype(dtype) if a.dtype.kind == "f" else a for name, a in arrays.items()}
        return with_weights(text, self.opset, **arrays)


def norm(source, result):
    return f"{result}_square = Mul({source}, {source}) {result}_mean = ReduceMean({result}_square) {result}_root = Sqrt({result}_mean) {result} = Div({source}, {result}_root)"


OVERFLOW, LOSS = "float16-overflow", "precision-loss"
X = "float16[8, 8] x"
Y = "float16[8, 8] y"
LARGE = {"x": 300 * NOISE}
POSITIONS = {"p": np.arange(5000, 5008)}
NORM = Case(f"g ({X}) => ({Y}) {{ {norm('x', 'y')} }}", {}, LARGE, {"y_square": OVERFLOW})

BROKEN = {
    "a norm": NORM,
    "an old opset": NORM._replace(opset=8),
    "one overflow behind another": Case(
        f"g ({X}) => ({Y}) {{ {norm('x', 'a')} b = MatMul(a, w) {norm('b', 'y')} }}",
        {"w": 200 * NOISE.T}, LARGE, {"a_square": OVERFLOW, "y_square": OVERFLOW},
    ),
    "a heavy op": Case(
        f"g ({X}) => ({Y}) {{ h = MatMul(x, w) y = Mul(h, small) }}", {"w": 200 * NOISE, "small": 0.001}, LARGE, {"h": OVERFLOW}
    ),
    "a cast": Case(
        f"g (float[8, 8] x) => ({Y}) {{ h = Cast<to = 10>(x) y = Mul(h, small) }}", {"small": 0.001}, {"x": 1e5 * NOISE}, {"h": OVERFLOW}
    ),
    "a spelled-out softmax": Case(
        f"g ({X}) => ({Y}) {{ e = Exp(x) s = ReduceSum(e) y = Div(e, s) }}", {}, {"x": 12 + NOISE}, {"e": OVERFLOW}
    ),
    "in a branch": Case(
        f"g ({X}, bool c) => ({Y}) {{ y = If(c) <then_branch = t () => (float16[8, 8] n) {{ {norm('x', 'n')} }}, else_branch = e () => (float16[8, 8] m) {{ m = Neg(x) }}> }}",
        {}, {**LARGE, "c": True}, {"n_square": OVERFLOW},
    ),
    "in a function": Case(
        f'g ({X}) => ({Y}) {{ y = local.Norm(x) }} <domain: "local", opset_import: ["": 18]> Norm (a) => (n) {{ {norm("a", "n")} }}',
        {}, LARGE, {"n_square": OVERFLOW},
    ),
    "out of a function": Case(
        f'g ({X}) => ({Y}) {{ s = local.Square(x) y = Sqrt(s) }} <domain: "local", opset_import: ["": 18]> Square (a) => (b) {{ b = Mul(a, a) }}',
        {}, LARGE, {"b": OVERFLOW},
    ),
    "a loop's state": Case(
        f"g ({X}) => ({Y}) {{ sum = Loop(trips, , x) <body = b (int64 i, bool c, float16[8, 8] old) => (bool d, float16[8, 8] new) {{ d = Identity(c) new = Add(old, x) }}> y = Div(sum, count) }}",
        {"trips": 400, "count": 401.0}, LARGE, {"new": OVERFLOW},
    ),
    "a scan's state": Case(
        "g (float16[8, 8] x) => (float16[8] y) { sum, all = Scan(zero, x) <num_scan_inputs = 1, scan_output_axes = [0], body = b (float16[8] old, float16[8] row) => (float16[8] new, float16[8] out) { square = Mul(row, row) new = Add(old, square) out = Neg(row) }> y = Sqrt(sum) }",
        {"zero": np.zeros(8)}, LARGE, {"square": OVERFLOW},
    ),
    "positions": Case(
        "g (int64[8] p) => (float16[8] y) { f = Cast<to = 10>(p) a = Mul(f, rate) y = Sin(a) }", {"rate": 0.5}, POSITIONS, {"f": LOSS}
    ),
    "positions through a product": Case(
        "g (int64[8] p) => (float16[8, 2] y) { f = Cast<to = 10>(p) c = Unsqueeze(f, last) a = MatMul(c, rates) y = Sin(a) }",
        {"last": [-1], "rates": [[1, 0.5]]}, POSITIONS, {"f": LOSS},
    ),
    "positions that are compared": Case(
        "g (int64[8] p) => (float16[8, 8] y) { f = Cast<to = 10>(p) c = Unsqueeze(f, last) same = Equal(f, c) y = Cast<to = 10>(same) }",
        {"last": [-1]}, POSITIONS, {"f": LOSS},
    ),
    "an index": Case(
        "g (int64[8] p) => (float[8] y) { f = Cast<to = 10>(p) i = Cast<to = 7>(f) r = Range(zero, size, one) g = Gather(r, i) m = Mod(g, three) y = Cast<to = 1>(m) }",
        {"zero": 0, "size": 5008, "one": 1, "three": 3}, POSITIONS, {"f": LOSS},
    ),
    "cancellation": Case(
        f"g ({X}) => ({Y}) {{ s = Add(x, big) y = Sub(s, big) }}", {"big": 2000.0}, {"x": NOISE}, {"s": LOSS}
    ),
    "a negative overflow that is no mask": Case(
        f"g ({X}) => ({Y}) {{ e = Exp(x) n = Neg(e) y = Mul(n, small) }}", {"small": 2.0**-14}, {"x": 20 + NOISE / 4}, {"e": OVERFLOW}
    ),
    "a floor that is several steps off": Case(
        "g (float16[1] x) => (float16[1] y) { s = Add(x, big) f = Floor(s) y = Sub(f, big) }", {"big": 20000.0}, {"x": [7.5]}, {"s": LOSS}
    ),
    "a flush to zero": Case(NORM.text, {}, {"x": 1e-4 * NOISE}, {"y_square": LOSS}),
    "a label that an offset blurs": Case(
        f"g ({X}) => (int64[8, 1] y) {{ s = Add(x, big) y = ArgMax<axis = 1>(s) }}", {"big": 8000.0}, {"x": NOISE}, {"s": LOSS}
    ),
    "an overflow and a loss": Case(
        f"g ({X}, int64[8] p) => ({Y}) {{ {norm('x', 'n')} f = Cast<to = 10>(p) s = Sin(f) y = Add(n, s) }}",
        {}, LARGE | POSITIONS, {"n_square": OVERFLOW, "f": LOSS},
    ),
}  # fmt: skip

_TIED = {"x": np.float32([[1, 1, 0, -1]]), "tiny": np.float32([[0, 1e-4, 0, 0]])}
SOUND = {
    "a norm of ordinary numbers": NORM._replace(inputs={"x": NOISE}, origins={}),
    "masked scores": Case(
        f"g ({X}) => ({Y}) {{ s = Add(x, mask) y = Softmax(s) }}", {"mask": np.triu(np.full((8, 8), -65504.0), 1)}, {"x": NOISE - 30}
    ),
    "masked scores as the output": Case(
        f"g ({X}) => ({Y}) {{ y = Add(x, mask) }}", {"mask": np.triu(np.full((8, 8), -65504.0), 1)}, {"x": NOISE - 30}
    ),
    "a sigmoid's Exp": Case(
        f"g ({X}) => ({Y}) {{ e = Exp(x) s = Add(e, one) y = Reciprocal(s) }}", {"one": 1.0}, {"x": 10 * NOISE}
    ),
    "noise": Case(f"g ({X}) => ({Y}) {{ n = RandomNormalLike(x) y = Add(x, n) }}", {}, {"x": NOISE}),
    "a label at a near tie": Case(
        "g (float16[1, 4] x, float16[1, 4] tiny) => (int64[1, 1] y) { s = Add(x, tiny) y = ArgMax<axis = 1>(s) }", {}, _TIED
    ),
    "rows in the order of a near tie": Case(
        "g (float16[1, 4] x, float16[1, 4] tiny) => (float16[1, 2, 8] y) { s = Add(x, tiny) v, i = TopK(s, two) y = Gather(rows, i) }",
        {"two": [2], "rows": NOISE}, _TIED,
    ),
    "a threshold at a near tie": Case(
        "g (float16[1, 4] x, float16[1, 4] tiny) => (int64[2, N] y) { s = Add(x, tiny) b = Greater(s, one) y = NonZero(b) }",
        {"one": 1.0}, {**_TIED, "x": np.float32([[2, 1, 0, -1]])},
    ),
    "a loop that never runs": Case(
        f"g ({X}) => ({Y}) {{ y = Loop(trips, , x) <body = b (int64 i, bool c, float16[8, 8] old) => (bool d, float16[8, 8] new) {{ d = Identity(c) new = Mul(old, x) }}> }}",
        {"trips": 0}, LARGE,
    ),
    "an empty value": Case(
        "g (float16[N] x, float16[2] z) => (float16[M] y) { n = Neg(x) y = Concat<axis = 0>(n, z) }", {}, {"x": np.zeros(0), "z": [1, 2]}
    ),
}  # fmt: skip


def losing_graph(*branches):
    """The text, constants and sample of a model whose output should be 1. Each branch is an op and a share to lose.

    Branch N adds its share to 2,048 in `sumN`, by an Add or a MatMul, which rounds it away, and takes the 2,048 off
    again. The branches meet in float32, so the model's error is the sum of what they lose. Generated inputs have a
    `lift` that drowns it.
    """
    # Each leaves a positive number as it is. Branches that end in different ones do not look like layers of one model.
    keeps = ("Abs", "Relu", "LeakyRelu", "Elu", "Clip", "Max", "Min")
    ports, nodes, sample = [], [], {"rest": [[1 - sum(loss for _, loss in branches)]], "lift": [[0]]}
    for n, (op, loss) in enumerate(branches):
        sample[f"x{n}"] = [[loss]] if op == "Add" else [[loss, 2048]]
        ports.append(f"float16[1, {1 if op == 'Add' else 2}] x{n}")
        nodes.append(f"""sum{n} = {op}(x{n}, {"big" if op == "Add" else "ones"})  left{n} = Sub(sum{n}, big)
            kept{n} = {keeps[n % len(keeps)]}(left{n})  wide{n} = Cast<to = 1>(kept{n})""")
    parts = ", ".join(f"wide{n}" for n in range(len(branches)))
    text = f"""g (float[1, 1] rest, int64[1, 1] lift, {", ".join(ports)}) => (float[1, 1] y) <float high = {{1000}}> {{
        {" ".join(nodes)}  level = Cast<to = 1>(lift)  lifted = Mul(level, high)  y = Sum(rest, lifted, {parts}) }}"""
    return text, {"big": 2048.0, "ones": [[1.0], [1.0]]}, sample
