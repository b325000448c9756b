"""Each threshold of `--measure`, with a model on either side of it.

These tests use only `check` and `fix`, and their numbers are literal, so that a threshold cannot move unnoticed.
"""

import numpy as np
import onnx
import pytest

import onnxlint
from tests.measure.models import losing_graph
from tests.support import model

OVERFLOW, LOSS = "float16-overflow", "precision-loss"


def built(text, float_type="float16", **constants):
    """A model with these constants. Integers are stored as int64, and floats in `float_type`."""
    proto = model(text)
    for name, numbers in constants.items():
        array = np.asarray(numbers)
        code = onnx.TensorProto.DataType.Value(float_type.upper() if array.dtype.kind == "f" else "INT64")
        stored = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        proto.graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
    return proto


def converted(text, stored=None, **constants):
    """A float16 model and its float32 source. `stored` has the constants that the converter did not merely round."""
    source = built(text.replace("float16", "float"), "float", **constants)
    return built(text, **constants | (stored or {})), source


def with_nodes(proto, count):
    """The model with `count` more nodes, which do no 16-bit arithmetic and only add to its size."""
    steps = " ".join(f"idle{n + 1} = Neg(idle{n})" for n in range(count - 1))
    more = model(f"g () => (float idle{count - 1}) {{ idle0 = Constant<value = float {{1}}>()  {steps} }}").graph
    proto.graph.node.extend(more.node)
    proto.graph.output.extend(more.output)
    return proto


def found(result):
    return [(finding.rule, finding.origin) for finding in result.findings]


def origins(result):
    return [finding.origin for finding in result.findings]


def notes(result):
    return "\n".join(note for finding in result.findings for note in finding.notes)


def light(loss):
    return "Add", loss


def heavy(loss):
    return "MatMul", loss


def losing(*branches):
    text, constants, sample = losing_graph(*branches)
    return built(text, **constants), sample


def checked(*branches):
    proto, sample = losing(*branches)
    return onnxlint.check(proto, inputs=sample)


def fixed(*branches):
    proto, sample = losing(*branches)
    return onnxlint.fix(proto, inputs=sample)


def error_left(*branches):
    """After the repair of a model that has a branch which is 20% off, and these."""
    result = fixed(light(0.2), *branches)
    assert result.ok and result.changed
    return result.measured["error_after"]


def about(error):
    return pytest.approx(error, abs=0.0005)


# What counts as wrong


@pytest.mark.parametrize(
    ("type_", "loss", "is_wrong"),
    [("float16", 0.048, False), ("float16", 0.052, True), ("bfloat16", 0.097, False), ("bfloat16", 0.103, True)],
)
def test_the_tolerance_is_a_twentieth_for_float16_and_a_tenth_for_bfloat16(type_, loss, is_wrong):
    text = f"""g ({type_}[1] x, {type_}[1] big, float[1] rest) => (float[1] y) {{
        sum = Add(x, big)  left = Sub(sum, big)  wide = Cast<to = 1>(left)  y = Add(wide, rest) }}"""
    result = onnxlint.check(model(text), inputs={"x": [loss], "big": [2048], "rest": [1 - loss]})
    assert ((LOSS, "sum") in found(result)) == is_wrong


@pytest.mark.parametrize(("x", "expected"), [(4.5e-5, []), (6.3e-5, [(LOSS, "y")])])
def test_an_output_far_below_the_least_float16_is_noise_about_zero(x, expected):
    """The squares are 2e-9 and 4e-9, and both are flushed to zero."""
    proto = built("g (float16[1] x) => (float16[1] y) { y = Mul(x, x) }")
    assert found(onnxlint.check(proto, inputs={"x": [x]})) == expected


@pytest.mark.parametrize(("negatives", "is_measured"), [(9, True), (11, False)])
def test_an_output_that_is_mostly_nan_anyway_is_not_measured(negatives, is_measured):
    proto = built("g (float16[20] x) => (float16[20] y) { y = Sqrt(x) }")
    result = onnxlint.check(proto, inputs={"x": [-4] * negatives + [4] * (20 - negatives)})
    assert [finding.rule for finding in result.findings] == ["non-finite-output"]
    assert (result.measured is not None) == is_measured


@pytest.mark.parametrize(("size", "expected"), [(999, []), (1000, [(LOSS, "sum")])])
def test_generated_samples_are_judged_together_only_for_a_small_output(size, expected):
    """The output is near 100 for one value of the flag, and near 1 for the other, where it is 7% off."""
    text = f"""g (float16[{size}] x, bool flag) => (float16[{size}] y) {{
        unit = Sigmoid(x)  small = Mul(unit, share)  sum = Add(small, big)  left = Sub(sum, big)
        level = Where(flag, hundred, one)  y = Add(left, level) }}"""
    proto = built(text, share=0.14, big=2048.0, hundred=100.0, one=1.0)
    assert found(onnxlint.check(proto, measure=True)) == expected


@pytest.mark.parametrize(("ties", "size", "is_wrong"), [(9, 100, False), (11, 100, True), (1, 6, False), (2, 6, True)])
def test_a_tenth_of_the_decisions_or_a_single_one_may_tip_over(ties, size, is_wrong):
    text = "g (float16[N] x) => (bool[N] y) { score = Add(x, tiny)  y = Greater(score, one) }"
    x = [1] * ties + list(np.linspace(2, 4, size - ties))
    result = onnxlint.check(built(text, tiny=1e-4, one=1.0), inputs={"x": x})
    assert found(result) == [(LOSS, "score")] * is_wrong


@pytest.mark.parametrize(("loss", "expected"), [(0.26, []), (0.32, [(LOSS, "sum")])])
def test_a_quantiser_hides_an_error_below_its_own_noise(loss, expected):
    """The steps are 1 apart, and either loss makes every number fall to the step below."""
    text = """g (float16[4] x) => (float[4] y) <float step = {1}> {
        sum = Add(x, big)  left = Sub(sum, big)  spread = Add(left, levels)  wide = Cast<to = 1>(spread)
        q = QuantizeLinear(wide, step)  y = DequantizeLinear(q, step) }"""
    proto = built(text, big=2048.0, levels=[0.375, 1.375, 2.375, 3.375])
    assert found(onnxlint.check(proto, inputs={"x": [loss] * 4})) == expected


# Masks

MASKED = "g (float16[2] x) => (float16[2] y) { y = Add(x, mask) }"


@pytest.mark.parametrize(("score", "expected"), [(-1100, []), (-1500, [(OVERFLOW, "y")])])
def test_a_masked_score_may_overflow_if_it_is_tiny_beside_the_mask(score, expected):
    assert found(onnxlint.check(built(MASKED, mask=[0, -65504.0]), inputs={"x": [1, score]})) == expected


@pytest.mark.parametrize(
    ("original", "stored", "is_mask"), [(-1e9, -10_000, True), (-1e9, -9_000, False), (-9e8, -10_000, False)]
)
def test_a_float32_mask_may_be_clamped_as_far_as_converters_do(original, stored, is_mask):
    proto, source = converted(MASKED, {"mask": [0.0, stored]}, mask=[0, original])
    result = onnxlint.check(proto, inputs={"x": [1, 0]}, reference=source)
    assert (result.measured["error_before"] == 0) == is_mask


def test_a_sample_may_pass_the_limit_of_its_input_only_with_a_mask():
    proto = built("g (float16[2] x) => (float16[2] y) { y = Softmax(x) }")
    assert onnxlint.check(proto, inputs={"x": [0, -1e9]}).ok
    with pytest.raises(onnxlint.ModelError, match="past the limit of float16"):
        onnxlint.check(proto, inputs={"x": [0, -9e8]})


# What is named as a cause


@pytest.mark.parametrize(("second", "expected"), [(0.046, ["sum0"]), (0.054, ["sum0", "sum1"])])
def test_a_second_cause_is_named_if_it_passes_the_tolerance_alone(second, expected):
    assert origins(checked(light(0.2), light(second))) == expected


@pytest.mark.parametrize(("losses", "is_spread"), [((0.023, 0.023, 0.023), True), ((0.027, 0.027), False)])
def test_a_value_is_blamed_if_it_loses_half_of_the_tolerance(losses, is_spread):
    (finding,) = checked(*map(light, losses)).findings
    assert ("many small roundings" in finding.message) == is_spread


@pytest.mark.parametrize(("other_nodes", "causes", "names_all"), [(1, 21, True), (510, 8, True), (510, 21, False)])
def test_the_search_for_causes_ends_sooner_in_a_large_model(other_nodes, causes, names_all):
    proto, sample = losing(*[light(0.06)] * causes)
    named = origins(onnxlint.check(with_nodes(proto, other_nodes), inputs=sample))
    assert named and (len(named) == causes) == names_all


BESIDE_A_CONSTANT = """g (float16[1] x, float16[1] z, float16[1] rest) => (float16[1] y) {
    sum = Add(x, big)  left = Sub(sum, big)  offset = Sub(c, z)  y = Sum(left, offset, rest) }"""


@pytest.mark.parametrize(("loss", "expected"), [(0.011, {"sum"}), (0.014, {"sum", "c"})])
def test_a_rounded_constant_is_named_if_it_loses_a_quarter_of_the_tolerance(loss, expected):
    proto, source = converted(BESIDE_A_CONSTANT, big=2048.0, c=64 + loss)
    result = onnxlint.check(proto, inputs={"x": [0.25], "z": [64], "rest": [0.75 - loss]}, reference=source)
    assert set(origins(result)) == expected


@pytest.mark.parametrize(("loss", "is_named"), [(0.011, False), (0.014, True)])
def test_a_rounding_that_only_contributes_is_named_from_a_quarter_of_the_tolerance(loss, is_named):
    """The reference has another constant, which accounts for 4.5%."""
    proto, source = converted(BESIDE_A_CONSTANT, {"c": 0.0}, big=2048.0, c=0.045)
    result = onnxlint.check(proto, inputs={"x": [loss], "z": [0], "rest": [0.955 - loss]}, reference=source)
    assert not result.ok
    assert ("sum" in origins(result)) == is_named


def layers(count, *, other_nodes=1, weight_mib=0):
    """The findings for `count` like branches that overflow, beside float32 nodes and weights that only add size."""
    branches = " ".join(f"square{n} = Mul(x, x)  root{n} = Sqrt(square{n})" for n in range(count))
    text = f"""g (float16[1] x, int64[1] row) => (float16[{count}] y, float[1] other) {{
        {branches}  y = Concat<axis = 0>({", ".join(f"root{n}" for n in range(count))})
        other = Gather(table, row) }}"""
    proto = built(text, "float", table=np.ones(1 + weight_mib * 2**18, np.float32))
    result = onnxlint.check(with_nodes(proto, other_nodes), inputs={"x": [300], "row": [0]})
    assert found(result) == [(OVERFLOW, f"square{n}") for n in range(count)]
    return result


@pytest.mark.parametrize(
    ("count", "size", "are_together"),
    [
        pytest.param(32, {}, False, id="32 in a small model"),
        pytest.param(33, {}, True, id="33 in a small model"),
        pytest.param(3, {"other_nodes": 510}, False, id="3 among 510 nodes"),
        pytest.param(4, {"other_nodes": 510}, True, id="4 among 510 nodes"),
        pytest.param(4, {"other_nodes": 470}, False, id="4 among 470 nodes"),
        pytest.param(4, {"weight_mib": 15}, False, id="4 beside 15 MiB"),
        pytest.param(4, {"weight_mib": 17}, True, id="4 beside 17 MiB"),
    ],
)
def test_many_like_places_are_judged_together_and_sooner_in_a_large_model(count, size, are_together):
    assert (f"all {count} places" in notes(layers(count, **size))) == are_together


@pytest.mark.parametrize(("count", "are_together"), [(3, False), (4, True)])
def test_more_than_three_copies_of_a_constant_are_judged_together(count, are_together):
    nodes = " ".join(f"left{n} = Sub(c{n}, x)" for n in range(count))
    parts = ", ".join(f"left{n}" for n in range(count))
    text = f"g (float16[1] x) => (float16[{count}] y) {{ {nodes}  y = Concat<axis = 0>({parts}) }}"
    proto, source = converted(text, **{f"c{n}": 2048.5 for n in range(count)})
    result = onnxlint.check(proto, inputs={"x": [2047]}, reference=source)
    assert origins(result) == [f"c{n}" for n in range(count)]
    assert (f"all {count} places" in notes(result)) == are_together


# How much a repair widens


def operand_type(proto, op):
    """Of the first input of the one node with this op."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    (name,) = (node.input[0] for node in graph.node if node.op_type == op)
    (code,) = (value.type.tensor_type.elem_type for value in graph.value_info if value.name == name)
    return onnx.helper.tensor_dtype_to_np_dtype(code).name


@pytest.mark.parametrize(("peak", "expected"), [(15_000.0, "float16"), (18_000.0, "float32")])
def test_after_an_overflow_a_value_over_a_quarter_of_the_limit_is_widened_too(peak, expected):
    """The Tanh keeps the peak the same for any input that is generated beside the sample."""
    text = """g (float16[1] x, float16[1] z) => (float16[1] y, float16[1] other) {
        square = Mul(x, x)  y = Sqrt(square)
        unit = Tanh(z)  near = Mul(unit, peak)  size = Abs(near)  other = Div(size, peak) }"""
    result = onnxlint.fix(built(text, peak=peak), inputs={"x": [300], "z": [10]})
    assert result.ok and found(result) == [(OVERFLOW, "square")]
    assert operand_type(result.model, "Abs") == expected


@pytest.mark.parametrize(("loss", "left"), [(0.0044, 0.0044), (0.0056, 0)])
def test_a_repair_aims_at_a_tenth_of_the_tolerance(loss, left):
    assert error_left(light(loss)) == about(left)


@pytest.mark.parametrize(("count", "left"), [(4, 0), (6, 0.042)])
def test_within_the_tolerance_a_light_node_is_widened_if_it_saves_a_fifth(count, left):
    """Each of four branches is a quarter of the error, and each of six a sixth."""
    assert error_left(*[light(0.007)] * count) == about(left)


@pytest.mark.parametrize(("losses", "left"), [((0.011, 0.018, 0.011), 0.04), ((0.002, 0.022, 0.016), 0.002)])
def test_within_the_tolerance_a_heavy_op_is_widened_if_it_saves_half(losses, left):
    """The worst of the three is 45% of the error, or 55%."""
    assert error_left(*map(heavy, losses)) == about(left)


@pytest.mark.parametrize(("lossy", "sound", "is_fixed"), [(4, 0, True), (5, 0, False), (6, 6, True), (6, 5, False)])
def test_a_repair_widens_at_most_half_of_the_heavy_ops_or_four(lossy, sound, is_fixed):
    result = fixed(*[heavy(0.1)] * lossy, *[heavy(0)] * sound)
    assert found(result) == [(LOSS, f"sum{n}") for n in range(lossy)]
    assert result.ok == result.changed == is_fixed


# Which constants come back from the reference


def restores(proto, source, **sample):
    """Whether a repair takes the constant `c` from the source. The model is wrong without it."""
    result = onnxlint.fix(proto, inputs=sample, reference=source)
    assert result.measured["error_before"] > 0.2
    return result.ok and "c" in origins(result)


@pytest.mark.parametrize(("size", "expected"), [(131_072, True), (131_073, False)])
def test_a_table_is_restored_unless_it_is_as_large_as_a_weight(size, expected):
    text = f"g (float16[1] x) => (float16[{size}] y) {{ y = Sub(c, x) }}"
    assert restores(*converted(text, c=np.full(size, 2048.5)), x=[2047]) == expected


@pytest.mark.parametrize(("size", "expected"), [(4096, True), (4097, False)])
def test_a_heavy_op_gets_back_only_a_small_constant(size, expected):
    text = f"g (float16[1, 1] x) => (float16[1, {size}] y) {{ product = MatMul(x, c)  y = Sub(product, near) }}"
    assert restores(*converted(text, c=np.full((1, size), 2048.5), near=2047.0), x=[[1]]) == expected


@pytest.mark.parametrize(("original", "expected"), [(9e-7, True), (1.1e-6, False)])
def test_a_zero_counts_as_flushed_only_if_the_original_was_tiny(original, expected):
    text = "g (float16[1] x) => (float16[1] y) { y = Mul(x, c) }"
    assert restores(*converted(text, {"c": 0.0}, c=original), x=[1000]) == expected


# Generated inputs


@pytest.mark.parametrize(
    ("shape", "node", "kernel", "expected"),
    [
        ("batch, length, 2", "MatMul", (2, 2), "x[1, 64, 2]"),
        ("batch, 1, length", "Conv", (1, 1, 1), "x[1, 1, 16000]"),
        ("batch, 3, height, width", "Conv", (1, 3, 1, 1), "x[1, 3, 224, 224]"),
    ],
    ids=["tokens", "sound", "an image"],
)
def test_an_open_axis_gets_the_size_that_such_a_model_sees(shape, node, kernel, expected):
    result_shape = ", ".join("?" * (shape.count(",") + 1))
    proto = built(f"g (float16[{shape}] x) => (float16[{result_shape}] y) {{ y = {node}(x, w) }}", w=np.ones(kernel))
    assert list(onnxlint.check(proto, measure=True).measured["inputs"]) == [expected]


def counting_zeros(length, gain):
    """A model that overflows once the number of zeros in its signal, times the gain, is 256."""
    text = f"""g (float16[1, 1, {length}] x) => (float16[1, 1, 1] y) {{
        filtered = Conv(x, w)  is_zero = Equal(filtered, zero)  zeros = Cast<to = 10>(is_zero)  count = ReduceSum(zeros)
        scaled = Mul(count, gain)  square = Mul(scaled, scaled)  y = Sqrt(square) }}"""
    return built(text, w=[[[1.0]]], zero=0.0, gain=gain)


@pytest.mark.parametrize(
    ("length", "gain", "overflows"), [(100, 3.2, False), (100, 3.6, True), (31, 100.0, False), (32, 100.0, True)]
)
def test_three_quarters_of_a_signal_are_padding_unless_it_is_short(length, gain, overflows):
    """These gains take 80 zeros, 72 and 3."""
    assert found(onnxlint.check(counting_zeros(length, gain), measure=True)) == [(OVERFLOW, "square")] * overflows


def test_a_large_model_gets_a_padded_signal_too():
    proto = with_nodes(counting_zeros(100, 100.0), 510)
    assert found(onnxlint.check(proto, measure=True)) == [(OVERFLOW, "square")]


# How much a report lists


def with_inputs(count):
    """A model with `count` inputs, of which `row` must be 0 or 1."""
    names = [f"x{n}" for n in range(count - 1)]
    ports = ", ".join(f"float16[2] {name}" for name in names)
    return built(f"g (int64[1] row, {ports}) => (float16[1] y) {{ s = Sum({', '.join(names)})  y = Gather(s, row) }}")


@pytest.mark.parametrize(("count", "ending"), [(4, "x2[2]"), (5, "x2[2] and 1 more")])
def test_four_generated_inputs_are_described(count, ending):
    (description,) = onnxlint.check(with_inputs(count), measure=True).measured["inputs"]
    assert description.endswith(ending)


@pytest.mark.parametrize(("count", "ending"), [(8, "`x6` as float16[2]"), (9, "`x6` as float16[2] and 1 more")])
def test_eight_inputs_are_listed_for_an_incomplete_sample_that_fails(count, ending):
    sample = {"row": [5]} | {f"x{n}": [1, 1] for n in range(count - 2)}
    with pytest.raises(onnxlint.ModelError) as raised:
        onnxlint.check(with_inputs(count), inputs=sample)
    assert str(raised.value).endswith(ending)


@pytest.mark.parametrize(("count", "are_listed"), [(12, True), (13, False)])
def test_a_note_lists_twelve_names_of_a_block_list(count, are_listed):
    steps = " ".join(f"v{n + 1} = Abs(v{n})" for n in range(count - 2))
    proto = built(f"g (float16[1] x) => (float16[1] y) {{ v0 = Mul(x, x)  {steps}  y = Sqrt(v{count - 2}) }}")
    for n, node in enumerate(proto.graph.node):
        node.name = f"node{n}"
    result = onnxlint.check(proto, inputs={"x": [300]})
    assert len(result.measured["block_list"]) == count
    assert ("node0, node1" in notes(result)) == are_listed
