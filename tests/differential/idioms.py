"""The pieces that exporters write, in ONNX text syntax.

An idiom reads the stream `h`, a `T[N, 16]` in the model's float type `T`, and gives `r` of the same type and shape.
It may read the inputs in `inputs.DECLARED`. `T(0.5)` and `int64[1](-1)` are constants written in place.

No idiom gives a result much larger than its input, so a linear layer in float16 can always follow it.
"""

import re

WIDTH = 16
IDIOMS = {}

_ROWS = "shape = Shape(h)  rows = Gather(shape, int64(0))"
_POSITIONS = f"{_ROWS}  range = Range(int64(0), rows, int64(1))  positions = Unsqueeze(range, int64[1](1))"


def _idiom(write):
    IDIOMS[write.__name__] = write
    return write


def _weights(chance, *shape, mean=0.0, spread=0.25):
    count = 1
    for size in shape:
        count *= size
    # Multiples of 1/256 are exact in float16, so that rounded weights add nothing to an error.
    values = ", ".join(str(round(chance.gauss(mean, spread) * 256) / 256) for _ in range(count))
    return f"T[{', '.join(map(str, shape))}]({values})"


def _frequencies(kind, count, base):
    return f"{kind}[{count}]({', '.join(str(base ** (-i / count)) for i in range(count))})"


def _island(chance, body, share=0.6):
    """`body` takes `v` to `u` in the type `U`: float32 between two Casts if the author took care, or else `T`."""
    if chance.random() < share:
        return "v = Cast<to = float>(h)  " + re.sub(r"\bU\b", "float", body) + "  out = Cast<to = T>(u)"
    return re.sub(r"\b[Uvu]\b", lambda name: {"U": "T", "v": "h", "u": "out"}[name[0]], body)


def _result(text):
    return re.sub(r"\bout\b", "r", text)


def _square(chance, name):
    return chance.choice([f"Pow({name}, U(2))", f"Mul({name}, {name})"])


def _either_way(chance, op, first, second):
    return f"{op}({first}, {second})" if chance.random() < 0.5 else f"{op}({second}, {first})"


def _merge(chance, feature):
    return f"r = {_either_way(chance, chance.choice(['Mul', 'Mul', 'Add']), 'h', feature)}"


@_idiom
def linear(chance):
    weights, bias = _weights(chance, WIDTH, WIDTH), _weights(chance, WIDTH)
    return chance.choice(
        [
            f"p = MatMul(h, {weights})  r = Add(p, {bias})",
            f"p = Gemm(h, {weights}, {bias})  r = Relu(p)",
            f"s = Mul(h, T({chance.choice([0.125, 0.7071, 1.5])}))  p = MatMul(s, {weights})  r = Add(h, p)",
        ]
    )


@_idiom
def convolution(chance):
    return f"""
        t = Transpose(h)  batch = Unsqueeze(t, int64[1](0))
        c = Conv<pads = [1, 1]>(batch, {_weights(chance, WIDTH, WIDTH, 3, spread=0.15)})
        one = Squeeze(c, int64[1](0))  back = Transpose(one)  r = Mul(back, T({chance.choice([0.5, 0.9])}))"""


@_idiom
def layer_norm(chance):
    body = f"""
        mean = ReduceMean(v, int64[1](-1))  c = Sub(v, mean)  square = {_square(chance, "c")}
        variance = ReduceMean(square, int64[1](-1))  e = Add(variance, U({chance.choice([1e-5, 1e-6, 1e-3])}))
        root = Sqrt(e)  u = Div(c, root)"""
    gain, bias = _weights(chance, WIDTH, mean=1), _weights(chance, WIDTH)
    return f"{_island(chance, body)}  scaled = Mul(out, {gain})  r = Add(scaled, {bias})"


@_idiom
def rms_norm(chance):
    divide = chance.choice(["Reciprocal(root)", "Div(U(1), root)"])
    body = f"""
        square = {_square(chance, "v")}  mean = ReduceMean(square, int64[1](-1))
        e = Add(mean, U({chance.choice([1e-5, 1e-6])}))  root = Sqrt(e)  inverse = {divide}  u = Mul(v, inverse)"""
    return f"{_island(chance, body)}  r = Mul({_weights(chance, WIDTH, mean=1)}, out)"


@_idiom
def unit_length(chance):
    body = f"""
        square = {_square(chance, "v")}  total = ReduceSum(square, int64[1](-1))  length = Sqrt(total)
        guarded = Max(length, U({chance.choice([1e-4, 1e-6])}))  u = Div(v, guarded)"""
    return _result(_island(chance, body))


@_idiom
def masked_softmax(chance):
    """Attention pooling: four learned queries look at the rows that the mask keeps."""
    low = chance.choice(["-10000", "lowest"])
    masking = chance.choice(
        [
            f"m = Cast<to = T>(mask)  off = Sub(T(1), m)  bias = Mul(off, T({low}))  masked = Add(scores, bias)",
            f"keep = Cast<to = bool>(mask)  masked = Where(keep, scores, T({chance.choice([low, '-inf'])}))",
            "keep = Cast<to = bool>(mask)  bias = Where(keep, T(0), T(-inf))  masked = Add(scores, bias)",
        ]
    )
    softmax = chance.choice(
        [
            "p = Softmax(masked)",
            "w = Cast<to = float>(masked)  soft = Softmax(w)  p = Cast<to = T>(soft)",
            "top = ReduceMax(masked, int64[1](-1))  d = Sub(masked, top)  e = Exp(d)  total = ReduceSum(e, int64[1](-1))  p = Div(e, total)",
        ]
    )
    return f"""
        keys = Tanh(h)  t = Transpose(keys)  scores = MatMul({_weights(chance, 4, WIDTH, spread=0.5)}, t)
        {masking}  {softmax}
        pooled = MatMul(p, h)  mean = ReduceMean(pooled, int64[1](0))  r = Sub(h, mean)"""


@_idiom
def attention(chance):
    scaling = chance.choice(
        [
            "size = Cast<to = T>(depth)  root = Sqrt(size)  scores = Div(raw, root)",
            "size = Cast<to = float>(depth)  root = Sqrt(size)  inverse = Div(float(1), root)  scale = Cast<to = T>(inverse)  scores = Mul(raw, scale)",
            "size = Cast<to = T>(depth)  scale = Pow(size, T(-0.5))  scores = Mul(raw, scale)",
        ]
    )
    return f"""
        shape = Shape(h)  depth = Gather(shape, int64(1))  raw = MatMul(h, {_weights(chance, WIDTH, 8)})
        {scaling}  p = Softmax(scores)  r = MatMul(p, {_weights(chance, 8, WIDTH, spread=1)})"""


@_idiom
def gelu(chance):
    gate = chance.choice(
        [
            "s = Div(v, U(1.4142135))  e = Erf(s)",
            "cube = Pow(v, U(3))  small = Mul(cube, U(0.044715))  inner = Add(v, small)  s = Mul(inner, U(0.7978846))  e = Tanh(s)",
        ]
    )
    return _result(_island(chance, f"{gate}  g = Add(e, U(1))  p = Mul(v, g)  u = Mul(p, U(0.5))", share=0.2))


@_idiom
def rotary(chance):
    frequencies = _frequencies("float", WIDTH // 2, chance.choice([10000, 500000]))
    return f"""
        {_POSITIONS}  p = Cast<to = float>(positions)  half = Mul(p, {frequencies})  angles = Concat<axis = -1>(half, half)
        cos = Cos(angles)  sin = Sin(angles)  c = Cast<to = T>(cos)  s = Cast<to = T>(sin)
        low, high = Split<axis = -1, num_outputs = 2>(h)  minus = Neg(high)  turned = Concat<axis = -1>(minus, low)
        a = Mul(h, c)  b = Mul(turned, s)  r = Add(a, b)"""


@_idiom
def timestep_embedding(chance):
    return f"""
        column = Unsqueeze(steps, int64[1](1))  t = Cast<to = float>(column)  scaled = Mul(t, float({chance.choice([1, 0.5, 6.2831853])}))
        angles = Mul(scaled, {_frequencies("float", WIDTH // 2, 10000)})  sin = Sin(angles)  cos = Cos(angles)
        both = Concat<axis = -1>(sin, cos)  e = Cast<to = T>(both)  {_merge(chance, "e")}"""


@_idiom
def mean_pooling(chance):
    count = chance.choice(
        [
            f"n = ReduceSum(m, int64[1](0))  count = Max(n, U({chance.choice([1e-4, 1])}))",
            "n = ReduceSum(column, int64[1](0))  count = Cast<to = U>(n)",
        ]
    )
    body = f"""
        column = Unsqueeze(mask, int64[1](1))  m = Cast<to = U>(column)  kept = Mul(v, m)
        total = ReduceSum(kept, int64[1](0))  {count}  mean = Div(total, count)  u = Sub(v, mean)"""
    return _result(_island(chance, body))


@_idiom
def divide_by_size(chance):
    body = f"""
        n = Size(h)  more = {_either_way(chance, "Add", "n", "int64(1)")}  count = Cast<to = U>(more)
        size = Abs(v)  total = ReduceSum(size)  mean = Div(total, count)  e = Add(mean, U(0.001))  u = Div(v, e)"""
    return _result(_island(chance, body))


@_idiom
def hashing(chance):
    buckets = chance.choice([97, 1000, 1024])
    feature = chance.choice(
        [
            f"p = Mul(column, int64(2654435761))  b = Mod(p, int64({buckets}))  f = Cast<to = T>(b)  e = Div(f, T({buckets}))",
            f"w = Cast<to = float>(column)  b = Mod<fmod = 1>(w, float({buckets}))  f = Div(b, float({buckets}))  e = Cast<to = T>(f)",
            "w = Cast<to = double>(column)  p = Mul(w, double(0.6180339887498949))  whole = Floor(p)  f = Sub(p, whole)  e = Cast<to = T>(f)",
            "w = Cast<to = float>(column)  p = Add(w, float(1))  l = Log(p)  f = Mul(l, float(0.1))  e = Cast<to = T>(f)",
        ]
    )
    return f"column = Unsqueeze(ids, int64[1](1))  {feature}  {_merge(chance, 'e')}"


@_idiom
def timestamps(chance):
    elapsed = chance.choice(
        [
            f"d = Sub(w, double({chance.choice([1700000000, 1700000001])}))",
            "first = ReduceMin(w)  d = Sub(w, first)",
            "d = Mod<fmod = 1>(w, double(60))",
        ]
    )
    scaled = chance.choice(["f = Div(d, double(60))  e = Cast<to = T>(f)", "f = Cast<to = T>(d)  e = Div(f, T(60))"])
    return f"column = Unsqueeze(times, int64[1](1))  w = Cast<to = double>(column)  {elapsed}  {scaled}  {_merge(chance, 'e')}"


@_idiom
def running_mean(chance):
    body = f"""
        {_POSITIONS}  p = Cast<to = U>(positions)  count = Add(p, U(1))
        sums = CumSum(v, int64(0))  u = Div(sums, count)"""
    return _result(_island(chance, body))


@_idiom
def accumulator(chance):
    body = f"""
        total = Scan<num_scan_inputs = 1, body = step (U[{WIDTH}] sum, U[{WIDTH}] row) => (U[{WIDTH}] next) {{
            size = Abs(row)  next = Add(sum, size)
        }}>(U[{WIDTH}]({", ".join("0" * WIDTH)}), v)
        {_ROWS}  count = Cast<to = U>(rows)  mean = Div(total, count)  u = Sub(v, mean)"""
    return _result(_island(chance, body, share=0.8))


@_idiom
def scanned_statistic(chance):
    """A body whose own arithmetic needs float32. A converter that skips it leaves it so."""
    step = chance.choice(
        [
            f"square = {_square(chance, 'row')}  size = ReduceMean<keepdims = 0>(square)  next = Add(sum, size)",
            "square = Mul(row, row)  all = ReduceSum<keepdims = 0>(square)  size = Sqrt(all)  next = Max(sum, size)",
        ]
    )
    body = f"""
        total = Scan<num_scan_inputs = 1, body = step (U sum, U[{WIDTH}] row) => (U next) {{ {step} }}>(U(1), v)
        root = Sqrt(total)  u = Div(v, root)"""
    return _result(_island(chance, body, share=0.3))


@_idiom
def own_mask(chance):
    """Seconds between events, which are zero for padding, and so serve as the mask too."""
    switch = chance.choice(["Cast<to = bool>(gaps)", "Greater(gaps, int64(0))"])
    return f"""
        keep = {switch}  m = Cast<to = T>(keep)  off = Sub(T(1), m)  bias = Mul(off, T(-10000))
        keys = Tanh(h)  t = Transpose(keys)  scores = MatMul({_weights(chance, 1, WIDTH)}, t)
        masked = Add(scores, bias)  p = Softmax(masked)  pooled = MatMul(p, h)
        column = Unsqueeze(gaps, int64[1](1))  seconds = Cast<to = float>(column)  days = Div(seconds, float(8192))
        e = Cast<to = T>(days)  shifted = Sub(h, pooled)  r = Add(shifted, e)"""


@_idiom
def first_step(chance):
    """Arithmetic on the length of a cache, which starts empty."""
    feature = chance.choice(
        [
            "has = Min(n, int64(1))  first = Sub(int64(1), has)  big = Mul(first, int64(100000))  f = Cast<to = float>(big)  q = Div(f, float(32768))",
            "f = Cast<to = float>(n)  d = Add(f, float(0.00001))  i = Div(float(1), d)  q = Mul(i, float(0.0001))",
            "f = Cast<to = float>(n)  d = Add(f, float(1))  root = Sqrt(d)  q = Div(float(1), root)",
        ]
    )
    return f"shape = Shape(past)  n = Gather(shape, int64(0))  {feature}  e = Cast<to = T>(q)  {_merge(chance, 'e')}"


@_idiom
def pole(chance):
    near = chance.choice([0.99, 0.999, 0.9999, 0.999999])
    body = chance.choice(
        [
            f"p = Sigmoid(v)  c = Min(p, U({near}))  q = Sub(U(1), c)  u = Log(q)",
            f"t = Tanh(v)  s = Mul(t, U({near}))  u = Atanh(s)",
            f"p = Sigmoid(v)  c = Clip(p, U({1 - near:.6f}), U({near}))  q = Sub(U(1), c)  odds = Div(c, q)  u = Log(odds)",
            f"p = Relu(v)  e = Add(p, U({chance.choice([1e-5, 1e-9, 1e-12])}))  u = Log(e)",
        ]
    )
    return _result(_island(chance, body, share=1))


@_idiom
def offset(chance):
    level = chance.choice([273.15, 1000.3, 5000.7, 101325.0])
    body = chance.choice(
        [
            f"up = Add(v, U({level}))  u = Sub(up, U({level - 0.25}))",
            f"up = Add(v, U({level}))  mean = ReduceMean(up, int64[1](-1))  u = Sub(up, mean)",
            f"up = Mul(v, U({level}))  a = Abs(up)  u = Div(a, U({level}))",
        ]
    )
    return _result(_island(chance, body, share=1))


@_idiom
def quantised_linear(chance):
    """What `quantize_dynamic` makes of a MatMul."""
    weights = ", ".join(str(chance.randint(-127, 127)) for _ in range(WIDTH * WIDTH))
    return f"""
        v = Cast<to = float>(h)  q, step, zero = DynamicQuantizeLinear(v)
        sums = MatMulInteger(q, int8[{WIDTH}, {WIDTH}]({weights}), zero, int8(0))
        f = Cast<to = float>(sums)  scale = Mul(step, float({chance.choice([0.001, 0.0034])}))
        u = Mul(f, scale)  r = Cast<to = T>(u)"""


@_idiom
def comparison(chance):
    test = chance.choice(
        [
            f"keep = Greater(h, T({chance.choice([0, 0.1, 0.5])}))",
            f"{_POSITIONS}  p = Cast<to = float>(positions)  n = Cast<to = float>(rows)  end = Mul(n, float(0.75))  keep = Less(p, end)",
            "column = Unsqueeze(ids, int64[1](1))  w = Cast<to = float>(column)  top = ReduceMax(w)  near = Sub(top, float(100))  keep = Greater(w, near)",
        ]
    )
    use = chance.choice(["m = Cast<to = T>(keep)  r = Mul(h, m)", "leak = Mul(h, T(0.1))  r = Where(keep, h, leak)"])
    return f"{test}  {use}"


@_idiom
def floor(chance):
    levels = chance.choice([4, 10, 255])
    body = chance.choice(
        [
            f"s = Mul(v, U({levels}))  whole = Floor(s)  u = Div(whole, U({levels}))",
            f"s = Mul(v, U({chance.choice([0.7, 3.3])}))  whole = Floor(s)  u = Sub(s, whole)",
        ]
    )
    return _result(_island(chance, body))
