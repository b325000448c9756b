"""What measuring makes of quantised graphs whose errors are known beforehand."""

import math

import numpy as np
import onnx
import pytest

from onnxlint.evaluate import policies
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.plan.sample_files import RawSample
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.twin import slice_with_sampled_inputs
from onnxlint.precision.rewrites import DropQdqPair, ScalePerChannel, ScalePerToken, ShiftInt8ToUint8
from onnxlint.quantization.fusion import describe_fusion_difference
from onnxlint.quantization.measuring import QuantizationCheck
from onnxlint.runtime.failures import FailureCause, RunError
from tests.quantization.support import qdq
from tests.runtime.support import typed, with_weights

F = np.float32
SIGNS = np.kron(np.kron(F([[1, 1], [1, -1]]), F([[1, 1], [1, -1]])), F([[1, 1], [1, -1]]))  # its rows are orthogonal
PAIR = "q# = QuantizeLinear(x#, s#, z)  d# = DequantizeLinear(q#, s#, z)"
XY = "g (float[8, 8] x) => (float[8, 8] y)"
ROUNDED = f"{XY} <int8 z = {{0}}> {{ q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Neg(d) }}"
BRANCHES = {
    "idle": f"{PAIR}  y# = Identity(d#)",
    "stuck": f"{PAIR}  y# = Identity(d#)  shape# = Shape(q#)",
    "layer": f"{PAIR}  w# = DequantizeLinear(eye, one, z)  y# = MatMul(d#, w#)",
    "gemm": f"{PAIR}  w# = DequantizeLinear(eye, one, z)  y# = Gemm(d#, w#)",
    "negated": f"n# = Neg(x#)  {PAIR.replace('x#', 'n#')}  w# = DequantizeLinear(eye, one, z)  y# = MatMul(d#, w#)",
    "weights": f"{PAIR.replace('x#', 'floats')}  y# = MatMul(x#, d#)",
}


def measurement(proto, feeds=None, reference=None, tolerance=0.1, is_for_cpu=False, **options):
    typing, samples = typed(proto), [RawSample("sample", feeds)] if feeds else []
    evaluator = Evaluator(
        typing,
        slice_with_sampled_inputs(typing, samples),
        policies.quantization_policy(typing, MeasureRequest(tolerance=tolerance)),
    )
    source = reference and ReferenceModel(typed(reference), "source")
    return QuantizationCheck(evaluator, source, is_for_cpu=is_for_cpu, **options).run(samples)


def measured(*arguments, **options):
    return measurement(*arguments, **options).quantization


def summed(branches, **options):
    """Measure a sum of branches such as `idle 0.2`. Each adds just that error, and errors add up as squares."""
    kinds, errors = zip(*map(str.split, branches.split(", ")), strict=True)
    numbers = range(len(kinds))
    nodes = " ".join(BRANCHES[kind].replace("#", str(n)) for n, kind in enumerate(kinds))
    text = f"g ({', '.join(f'float[1, 8] x{n}' for n in numbers)}) => (float[1, 8] y) {{ {nodes} y = Sum({', '.join(f'y{n}' for n in numbers)}) }}"
    steps = {f"s{n}": F(1 + float(errors[n]) * math.sqrt(len(kinds))) for n in numbers}  # 1 is rounded to one step
    proto = with_weights(text, eye=np.eye(8, dtype=np.int8), floats=np.eye(8, dtype=F), one=F(1), z=np.int8(0), **steps)
    return measured(proto, {f"x{n}": SIGNS[n : n + 1] for n in numbers}, **options)


def described(rewrites):
    words = {
        DropQdqPair: lambda each: f"drop {each.writer.quantized_tensor.name}",
        ShiftInt8ToUint8: lambda each: f"shift {each.quantizers[0].quantized_tensor.name}",
        ScalePerChannel: lambda each: f"{each.dtype} channels of {each.product.weights.quantized_tensor.name}",
        ScalePerToken: lambda each: "tokens",
    }
    return ", ".join(words[type(each)](each) for each in rewrites)


@pytest.mark.parametrize(
    ("error", "wants_headroom", "is_searched"),
    [(0.09, False, False), (0.09, True, True), (0.05, True, False), (0.11, False, True)],
)
def test_a_model_is_searched_if_it_fails_or_lacks_the_headroom_that_is_wanted(error, wants_headroom, is_searched):
    found = summed(f"idle {error}", wants_headroom=wants_headroom)
    assert (found.verdict.error, bool(found.loss), bool(found.rewrites)) == (
        pytest.approx(error, rel=1e-3),
        is_searched,
        is_searched,
    )


def test_a_reference_that_computes_otherwise_is_blamed_and_not_the_quantiser():
    found = measurement(with_weights(ROUNDED, s=F(0.05)), {"x": SIGNS}, f"{XY} {{ y = Abs(x) }}")
    assert found.mismatch and found.quantization.loss is None


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_result_that_is_no_number_is_traced_only_in_the_models_own_run(has_reference):
    source = f"{XY} {{ n = Neg(x)  y = Sqrt(n) }}" if has_reference else None
    proto = with_weights(ROUNDED.replace("y = Neg(d)", "n = Neg(d)  y = Sqrt(n)"), s=F(0.05))
    with pytest.raises(RunError, match="is NaN") as raised:
        measurement(proto, {"x": np.abs(SIGNS)}, source)
    assert ("begins at Sqrt" in str(raised.value)) != has_reference


@pytest.mark.parametrize(
    ("branches", "origin"),
    [("idle 0.07, idle 0.1", "x0"), ("idle 0.04, idle 0.11", "x1"), ("idle 0.12, idle 0.3", "x0")],
)
def test_the_loss_begins_where_it_passes_half_its_size_or_the_tolerance(branches, origin):
    assert summed(branches).loss.value.name == origin


@pytest.mark.parametrize(
    ("branches", "rewrites"),
    [
        ("idle 0.05, idle 0.2, idle 0.01", "drop q1"),
        ("idle 0.01, idle 0.2, idle 0.15, idle 0.01", "drop q1, drop q2, drop q3"),
        ("idle 0.08, idle 0.2", "drop q0, drop q1"),
        ("layer 0.12, idle 0.2", "drop q1"),
        ("layer 0.2, idle 0.02", "drop q0"),
        ("layer 0.2, idle 0.09", "drop q0, drop q1"),
    ],
)
def test_as_few_idle_pairs_are_dropped_as_will_do_and_a_layers_only_if_those_gain_little(branches, rewrites):
    assert described(summed(branches).rewrites) == rewrites


@pytest.mark.parametrize(
    ("branches", "rewrites"),
    [
        ("gemm 0.05, layer 0.3", "drop q1"),
        ("layer 0.3, layer 0.01", "drop q0, drop q1"),
        ("negated 0.01, gemm 0.085, layer 0.3", "drop q1, drop q2"),
        ("stuck 0.2, layer 0.09", ""),
        ("stuck 0.15, layer 0.3, gemm 0.05", "drop q1"),
        ("stuck 0.15, layer 0.3, gemm 0.13", "drop q1, drop q2"),
        ("stuck 0.09, layer 0.3, gemm 0.06", "drop q1, drop q2"),
    ],
)
def test_the_worst_kinds_of_quantiser_are_left_out_until_that_is_enough_or_more_gains_little(branches, rewrites):
    assert described(summed(branches).rewrites) == rewrites


@pytest.mark.parametrize(
    ("branches", "is_for_cpu", "rewrites"),
    [
        ("weights 0.2, layer 0.01", False, "int8 channels of q0"),
        ("weights 0.2", True, "uint8 channels of q0"),
        ("weights 0.05, idle 0.2", False, "drop q1, int8 channels of q0"),
        ("weights 0.015, idle 0.2", False, "drop q1"),
    ],
)
def test_weights_get_finer_scales_if_they_add_to_the_loss(branches, is_for_cpu, rewrites):
    assert described(summed(branches, is_for_cpu=is_for_cpu).rewrites) == rewrites


@pytest.mark.parametrize(
    ("data", "is_for_cpu", "rewrites"),
    [
        ("uint8", False, "int8 channels of wq"),
        ("uint8", True, "shift loud, uint8 channels of wq"),
        ("int8", True, "shift loud, int8 channels of wq"),
    ],
)
def test_finer_weights_become_unsigned_where_they_could_then_saturate(data, is_for_cpu, rewrites):
    """`loud` can saturate as it is. Large weights that meet only zeros make the others coarse."""
    head = f"""g ({data}[8, 16] x, uint8[1, 2] more) => (float[8, 8] y, int32[1, 1] other)
        <float one = {{1}}, {data} xz = {{0}}, int8 z = {{0}}, int8[2, 1] loud = {{127, 127}}> {{ other = MatMulInteger(more, loud)"""
    random = np.random.default_rng(0)
    w, x = random.random((16, 8), F), random.integers(0, 16, (8, 16)).astype(data)
    w[0, 0], x[:, 0] = 127, 0
    source = with_weights(f"{head}  f = Cast<to = 1>(x)  y = MatMul(f, w) }}", w=w)
    nodes = "r = QLinearMatMul(x, one, xz, wq, one, z, one, xz)  y = DequantizeLinear(r, one, xz)"
    proto, feeds = (
        with_weights(f"{head}  {nodes} }}", wq=np.rint(w).astype(np.int8)),
        {"x": x, "more": np.ones((1, 2), np.uint8)},
    )
    assert described(measured(proto, feeds, source, is_for_cpu=is_for_cpu).rewrites) == rewrites


def test_a_loss_in_an_integer_op_begins_at_its_result():
    text = """g (uint8[1, 2] x) => (float[1, 2] y) <uint8[2, 2] w = {1, 0, 0, 1}, float one = {1}, float step = {65}, uint8 z = {0}> {
        r = QLinearMatMul(x, one, z, w, one, z, step, z)  d = DequantizeLinear(r, step, z)  y = Neg(d) }"""
    assert measured(text, {"x": np.uint8([[50, 50]])}).loss.value.name == "r"


@pytest.mark.parametrize(
    ("noise", "shared", "origin", "rewrites"),
    [
        (0.01, "", "wq", "int8 channels of wq"),
        (0.05, "", "wq", "tokens, int8 channels of wq"),
        (0.9, "", "x", "tokens, int8 channels of wq"),
        (0.01, "shape = Shape(wq)", "wq", ""),
    ],
)
def test_with_a_reference_the_larger_loss_is_named_and_each_that_counts_is_mended(noise, shared, origin, rewrites):
    """One channel sets the weights' step, and one is pruned. The last feature sets the data's step, and has no weights."""
    random = np.random.default_rng(0)
    gain = F([100, 1, 1, 1, 1, 1, 1, 1])
    w = random.standard_normal((16, 8), F) * gain * F([1, 0, 1, 1, 1, 1, 1, 1])
    x = random.standard_normal((8, 16), F)
    w[-1], x[0, -1], step = 0, noise * 255 * 12**0.5, np.abs(w).max() / F(127)
    head, integers = "g (float[8, 16] x) => (float[8, 8] y)", np.rint(w / step).astype(np.int8)
    nodes = "q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, wq, z)  f = Cast<to = 1>(i)  both = Mul(s, step)  h = Mul(f, both)"
    proto = with_weights(f"{head} {{ {nodes}  {shared}  y = Div(h, gain) }}", wq=integers, step=step, gain=gain)
    found = measured(proto, {"x": x}, with_weights(f"{head} {{ h = MatMul(x, w)  y = Div(h, gain) }}", w=w, gain=gain))
    assert (found.loss.value.name, described(found.rewrites), found.judges_weights) == (origin, rewrites, True)
    by_channel = [
        np.linalg.norm(new - old) / np.linalg.norm(old)
        for new, old in zip(integers.T * step, w.T, strict=True)
        if old.any()
    ]
    assert found.loss.share == (pytest.approx(np.mean(by_channel)) if origin == "wq" else None)


def coarse_layers(nodes, **options):
    """Measure products with the stored weights `fine`, `coarse` and `vector`. One large number makes a tensor coarse."""
    random = np.random.default_rng(0)
    shapes = {"fine": (16, 16), "coarse": (16, 16), "vector": (16,)}
    floats = {name: random.standard_normal(shape, F) for name, shape in shapes.items() if f" {name})" in nodes}
    x = np.rint(20 * random.standard_normal((8, 16), F))
    x[:, 0] = 0
    for name in floats.keys() - {"fine"}:
        floats[name].flat[0] = 200
    steps = {f"{name}_step": np.abs(w).max() / F(127) for name, w in floats.items()}
    integers = {f"{name}_q": np.rint(w / steps[f"{name}_step"]).astype(np.int8) for name, w in floats.items()}
    head = "g (float[8, 16] x, int8 fed) => (float[] y) <float one = {1}, int8 z = {0}>"
    readers = " ".join(f"{name} = DequantizeLinear({name}_q, {name}_step, z)" for name in floats)
    proto, source = (
        with_weights(f"{head} {{ {readers}  {nodes} }}", **integers, **steps),
        with_weights(f"{head} {{ {nodes} }}", **floats),
    )
    return measured(proto, {"x": x, "fed": np.array(0, np.int8)}, source, **options)


@pytest.mark.parametrize(
    ("nodes", "origin", "rewrites"),
    [
        (
            "h = MatMul(x, coarse)  y = MatMul(h, fine)",
            "coarse_q",
            "int8 channels of coarse_q, int8 channels of fine_q",
        ),
        ("h = MatMul(x, coarse)  y = MatMul(h, vector)", "coarse_q", "int8 channels of coarse_q"),
        ("y = MatMul(x, vector)", None, ""),
        ("y = Mul(x, vector)", None, ""),
    ],
)
def test_the_matrix_that_loses_most_is_named_if_there_is_one(nodes, origin, rewrites):
    found = coarse_layers(nodes)
    assert (found.verdict.failed, found.loss and found.loss.value.name, described(found.rewrites)) == (
        True,
        origin,
        rewrites,
    )


def test_signed_data_between_pairs_becomes_unsigned_with_its_finer_weights():
    found = coarse_layers(
        "q = QuantizeLinear(x, one, z)  d = DequantizeLinear(q, one, z)  y = MatMul(d, coarse)", is_for_cpu=True
    )
    assert described(found.rewrites) == "shift q, uint8 channels of coarse_q"


def test_finer_weights_stay_signed_if_they_cannot_be_shifted():
    text = """g (float[8, 8] x, int8 z) => (float[8, 8] y) <float s = {1.3}> {
        q = QuantizeLinear(w, s, z)  d = DequantizeLinear(q, s, z)  y = MatMul(x, d) }"""
    found = measured(with_weights(text, w=SIGNS), {"x": SIGNS, "z": np.array(0, np.int8)}, is_for_cpu=True)
    assert described(found.rewrites) == "int8 channels of q"


def test_a_search_that_is_out_of_runs_leaves_out_every_quantiser_that_it_can(monkeypatch):
    monkeypatch.setattr("onnxlint.evaluate.evaluator._RUNS_IF_SMALL", 1)
    assert described(summed("gemm 0.05, layer 0.3").rewrites) == "drop q0, drop q1"


def calibrated(*ranges, type_="int8", tolerance=1e-4):
    """Measure, on generated inputs, pairs that were made for these ranges and get numbers of up to 1."""
    pairs = " ".join(PAIR.replace("x#", "c").replace("#", str(n)) for n in range(len(ranges)))
    text = f"""g (float[8, 8] x) => (float[8, 8] y) <float low = {{-1}}, float high = {{1}}, float gain = {{3}}, {type_} z = {{0}}> {{
        loud = Mul(x, gain)  c = Clip(loud, low, high)  {pairs}  y = Sum({", ".join(f"d{n}" for n in range(len(ranges)))}, c) }}"""
    steps = {f"s{n}": F(each / (128 if type_ == "int8" else 255)) for n, each in enumerate(ranges)}
    return measured(with_weights(text, **steps), tolerance=tolerance)


@pytest.mark.parametrize(
    ("ranges", "is_judged"),
    [
        ([8], True),
        ([9], False),
        ([0.5], True),
        ([0.4], False),
        ([1, 99, 1, 1], True),
        ([1, 99, 1], False),
        ([99, 1, 1, 1], False),
        ([1, 1, 1, 99], False),
    ],
    ids=str,
)
def test_generated_inputs_can_fail_only_the_quantisers_whose_ranges_they_fill(ranges, is_judged):
    found = calibrated(*ranges)
    assert found.judges_activations == found.verdict.failed == is_judged


def test_an_unsigned_range_is_as_large_as_its_upper_end():
    assert calibrated(1, type_="uint8").judges_activations
    assert not calibrated(99, type_="uint8").judges_activations


def test_inputs_that_do_not_fill_the_ranges_may_still_pass():
    found = calibrated(20, tolerance=0.5)
    assert found.judges_activations and found.verdict.error > 0 and found.cosine > 0.99


@pytest.mark.parametrize(("step", "is_judged"), [(0.02, True), (1, False)])
def test_the_range_of_an_inputs_own_quantiser_counts_too(step, is_judged):
    assert measured(with_weights(ROUNDED, s=F(step)), tolerance=1e-4).judges_activations == is_judged


@pytest.mark.parametrize(
    "nodes",
    [
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        "q = QuantizeLinear(k, step)  d = DequantizeLinear(q, step)  y = Mul(x, d)",
        "a = Abs(x)  q = QuantizeLinear(a, steps)  y = DequantizeLinear(q, steps)",
    ],
    ids=["a dynamic quantiser", "one of a constant", "one with a range for each column"],
)
def test_with_no_single_range_to_fill_generated_inputs_judge_all(nodes):
    proto = with_weights(f"{XY} {{ {nodes} }}", k=F(1), step=F(0.3), steps=np.full(8, 0.05, F))
    found = measured(proto, tolerance=1e-4)
    assert found.verdict.failed and found.judges_activations


@pytest.mark.parametrize(
    "nodes",
    [
        "p, ps, pz = DynamicQuantizeLinear(x)  e = DequantizeLinear(p, ps, pz)",
        "p = QuantizeLinear(k, step, z)  c = DequantizeLinear(p, step, z)  e = Mul(x, c)",
    ],
    ids=["a dynamic one", "one of a constant"],
)
def test_a_quantiser_that_fits_any_data_is_judged_on_any(nodes):
    text = f"""g (float[8, 8] x) => (float[8, 8] y) <float s = {{9}}, float k = {{1}}, float step = {{1.01}}, int8 z = {{0}}> {{
        {nodes}  q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Add(d, e) }}"""
    found = measured(text, tolerance=1e-4)
    assert found.verdict.failed and found.verdict.error < 0.02 and not found.judges_activations
    assert "drop q" not in described(found.rewrites)


@pytest.mark.parametrize(
    ("rounding", "saturation", "tolerance", "harms"),
    [
        (0, 0.01, 0.5, False),
        (0, 0.03, 0.5, True),
        (0.1, 0.08, 0.5, False),
        (0.1, 0.12, 0.5, True),
        (0.1, 0.06, 0.105, False),
        (0.1, 0.09, 0.105, True),
        (0.1, 0.09, 0.05, False),
    ],
)
def test_saturation_harms_if_it_outweighs_rounding_or_takes_the_error_past_the_tolerance(
    rounding, saturation, tolerance, harms
):
    text = """g (uint8[1, 2] a, float[1, 1] x) => (float[1, 2] y) <int8[2, 1] w = {127, 127}, float exact = {64770}, int8 z = {0}> {
        i = MatMulInteger(a, w)  f = Cast<to = 1>(i)  lost = Sub(f, exact)  part = Mul(lost, gain)
        q = QuantizeLinear(x, step, z)  d = DequantizeLinear(q, step, z)  y = Concat<axis = 1>(part, d) }"""
    proto = with_weights(text, gain=F(saturation / (64770 - 32767)), step=F(1 + rounding))
    found = measured(proto, {"a": np.uint8([[255, 255]]), "x": F([[1]])}, tolerance=tolerance, is_for_cpu=True)
    assert (found.saturated.error, found.saturation_harms) == (
        pytest.approx(math.hypot(rounding, saturation), rel=1e-3),
        harms,
    )


@pytest.mark.parametrize(
    ("weight", "is_for_cpu", "can_saturate"), [(127, True, True), (127, False, False), (60, True, False)]
)
def test_saturation_has_a_figure_only_where_it_can_happen(weight, is_for_cpu, can_saturate):
    proto = with_weights("g (uint8[1, 2] a) => (int32[1, 1] y) { y = MatMulInteger(a, w) }", w=np.int8([[weight]] * 2))
    found = measured(proto, {"a": np.uint8([[255, 255]])}, is_for_cpu=is_for_cpu)
    assert (found.saturated is not None) == can_saturate


def test_outputs_that_differ_in_length_have_no_cosine():
    text = ROUNDED.replace("float[8, 8] y", "float[] y").replace("y = Neg(d)", "i = NonZero(d)  y = Cast<to = 1>(i)  ")
    text = text.replace("float[] y", "float[] y, float[8, 8] d")
    x = np.where(np.arange(64).reshape(8, 8), SIGNS, F(0.01))
    assert measured(with_weights(text, s=F(0.05)), {"x": x}).cosine is None
    assert measured(with_weights(text, s=F(0.1))).cosine is None


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, None), ({"axis": 1}, "it fails: "), ({"bias": [9000] * 4, "bias_scale": 1, "axis": 0}, None)],
)
def test_fusion_is_blamed_for_a_model_that_runs_only_without_it(options, words):
    why = describe_fusion_difference(typed(qdq("Conv", (1, 3, 4, 4), (4, 3, 1, 1), **options)), None)
    assert words in why if words else why is None


def test_fusion_is_blamed_for_outputs_that_it_moves():
    """The fused Gemm takes the scales of the rows for those of the columns."""
    assert "the outputs move by" in describe_fusion_difference(
        typed(qdq("Gemm", (4, 8), (8, 8), axis=0)), MeasureRequest()
    )


def test_fusion_is_judged_on_the_users_sample():
    moved = typed(qdq("Gemm", (4, 8), (8, 8), axis=0))
    assert describe_fusion_difference(moved, MeasureRequest(inputs=({"x": np.zeros((4, 8), F)},))) is None


def test_a_length_that_fusion_changes_proves_nothing_on_generated_inputs():
    proto = qdq("Gemm", (4, 8), (8, 8), axis=0)
    proto.graph.node.extend(
        onnx.helper.make_node(op, [old], [new])
        for op, old, new in (("Round", "y", "whole"), ("NonZero", "whole", "places"))
    )
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("places", onnx.TensorProto.INT64, [2, None]))
    with pytest.raises(RunError, match="`places` changes its length"):
        describe_fusion_difference(typed(proto), None)
    proto.graph.output.append(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [4, 8]))
    assert "the outputs move by" in describe_fusion_difference(typed(proto), None)


@pytest.mark.parametrize(("mebibytes", "is_too_large"), [(2048, True), (1024, False)])
def test_fusion_is_not_tried_on_gigabytes_of_weights(mebibytes, is_too_large):
    proto = with_weights("g (int64 i) => (int8 y) { y = Gather(w, i) }")
    weights = proto.graph.initializer.add(name="w", data_type=onnx.TensorProto.INT8, dims=[mebibytes << 20])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="missing")
    with pytest.raises(RunError) as raised:
        describe_fusion_difference(typed(proto), None)
    assert (raised.value.failure == (FailureCause.LARGE, f"it has {mebibytes:,} MiB of weights")) == is_too_large
