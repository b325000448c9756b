"""The records describe real ops, and every range that one claims holds in ONNX Runtime."""

import json
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxlint.analysis.facts.ranges import RangeAnalysis
from onnxlint.ops import catalog, signatures
from tests.support import model, typing_of

# A capital letter is a float tensor of shape [2, 4, 4], and S and T are scalars. V is a vector of 4.
SETTINGS = """int64 zero = {0}, int64 one = {1}, int64 four = {4}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] last = {-1}, int64[2] order = {1, 0}, int64[2, 1] rows = {1, 0}, int64[6] pads = {0, 1, 0, 0, 0, 2},
    int64[3] twice = {1, 2, 1}, int64[3] larger = {2, 6, 3}, int64[4] cube = {1, 4, 4, 2}, int64[4] lengths = {1, 2, 2, 1},
    bool[2] flags = {1, 0}"""
# How to call each op that does not simply take one tensor, or that has attributes or optional inputs.
FORMS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), ("{op}(A, B)", "{op}(A, S)", "{op}(A, A)", "{op}(S, A)")),
    **dict.fromkeys(("Sum", "Min", "Max"), ("{op}(A)", "{op}(A, S)", "{op}(A, B, C)")),
    **dict.fromkeys(("ReduceMin", "ReduceMax", "ReduceMean", "ReduceProd"), ("{op}(A)", "{op}(A, last)")),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), ("{op}(four)", "{op}<periodic = 0>(four)")),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), ("r = Reshape(A, cube) ; {op}<blocksize = 2>(r)",)),
    **dict.fromkeys(("RMSNormalization", "SimplifiedLayerNormalization"), ("{op}(A, V)",)),
    **dict.fromkeys(("Gelu", "QuickGelu"), ("{op}(A)",)),
    "ReduceSum": ("{op}(A)", "{op}(A, last)", "e = Slice(A, first, first) ; {op}(e)"),
    "CumSum": ("{op}(A, one)", "{op}<exclusive = 1>(A, one)", "{op}<exclusive = 1, reverse = 1>(A, zero)"),
    "Shape": ("{op}(A)", "e = Slice(A, first, first) ; {op}(e)"),
    "Size": ("{op}(A)", "e = Slice(A, first, first) ; {op}(e)"),
    "SequenceLength": ("e = SequenceEmpty() ; {op}(e)",),
    "Mod": ("{op}<fmod = 1>(A, B)", "a = Cast<to = 7>(V) ; {op}(a, four)"),
    "Clip": ("{op}(A)", "{op}(A, S)", "{op}(A, , T)", "{op}(A, S, T)", "@10 {op}<min = 0.3>(A)", "@10 {op}<max = -7.0>(A)"),
    "Pad": ("{op}(A, pads)", "{op}(A, pads, S)", '{op}<mode = "edge">(A, pads)',
            "@10 {op}<pads = [0, 1, 0, 0, 0, 2], value = 1e6>(A)", "@10 {op}<pads = [0, 1, 0, 0, 0, 2]>(A)"),
    "AveragePool": ("{op}<kernel_shape = [3], pads = [1, 1]>(A)",
                    "{op}<kernel_shape = [3], pads = [2, 2], count_include_pad = 1>(A)"),
    "MaxPool": ("{op}<kernel_shape = [3], pads = [1, 1]>(A)",),
    "Range": ("a = Cast<to = 7>(S) b = Add(a, four) ; {op}(a, b, one)", "b = Sign(S) c = Add(T, b) d = Div(b, three) ; {op}(T, c, d)"),
    "Reshape": ("{op}(A, last)",), "Unsqueeze": ("{op}(A, last)",), "Expand": ("{op}(S, larger)",),
    "Tile": ("{op}(A, twice)",), "Slice": ("{op}(A, first, second)",), "Concat": ("{op}<axis = 1>(A, B)",),
    "Split": ("{op}<num_outputs = 1>(A)",), "Where": ("c = Less(A, B) ; {op}(c, S, C)",),
    "Gather": ("{op}(A, order)",), "GatherElements": ("{op}(V, order)",), "GatherND": ("{op}(A, rows)",),
    "Compress": ("{op}<axis = 0>(A, flags)",), "ReverseSequence": ("{op}(A, lengths)",),
    "CenterCropPad": ("{op}(A, larger)",), "Trilu": ("{op}(A)", "{op}<upper = 0>(A, one)"),
    "EyeLike": ("f = Flatten(A) ; {op}(f)",), "Bernoulli": ("@21 p = Sigmoid(A) ; {op}(p)",),
    "RandomNormal": ("@21 {op}<shape = [64], mean = 40.0, scale = 3.0>()",),
    "RandomNormalLike": ("@21 {op}(A)",),
    "RandomUniform": ("@21 {op}<shape = [64], low = -5.0, high = -2.0>()",),
    "RandomUniformLike": ("@21 {op}(A)",),
    "FastGelu": ("{op}(A)", "{op}(A, V)"), "Swish": ("@24 {op}(A)", "@24 {op}<alpha = -2.0>(A)"),
    "HardSigmoid": ("{op}(A)", "{op}<alpha = 3.0, beta = -1.0>(A)"),
    "LayerNormalization": ("{op}(A, V)", "{op}(A, V, W)"), "InstanceNormalization": ("{op}(A, V, W)",),
    "GroupNormalization": ("{op}<num_groups = 2>(A, V, W)",),
}  # fmt: skip
OF_THE_RUNTIME = ("FastGelu", "QuickGelu")
NO_CPU_KERNEL = {"BiasSoftmax"}
POOLS = [
    [0, 1], [-1, 0, 1], [2, 3, 100], [-20, -9, -5], [-3.001, -2.999, 0.5], [0.3, -0.29], [1e-4, 2e-3], [0.25, 0.5, 8],
    [-1e4, 0], [0, -np.inf], [1000.3, 1001], [2], [-1], [0.5], [0, 7.5, -0.01],
]  # fmt: skip
SHAPES = {**dict.fromkeys("ABC", (2, 4, 4)), **dict.fromkeys("ST", ()), **dict.fromkeys("VW", (4,))}
WITH_A_RANGE = sorted({name for name, op in catalog.OPS.items() if op.transfer or op.bounds} - NO_CPU_KERNEL)


def build(op, form):
    """The tensors are inputs, and `with_numbers` makes constants of them."""
    opset, _, form = form[1:].partition(" ") if form.startswith("@") else ("23", "", form)
    before, _, call = form.format(op=f"com.microsoft.{op}" if op in OF_THE_RUNTIME else op).rpartition(";")
    proto = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        g () => (float y) <{SETTINGS}, float three = {{3}}> {{ {before} y = {call} }}""")
    proto.graph.output[0].ClearField("type")
    inputs = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in SHAPES.items())
    proto.graph.input.extend(inputs)
    return proto


def with_numbers(proto, feeds):
    constant = onnx.ModelProto.FromString(proto.SerializeToString())
    constant.graph.ClearField("input")
    constant.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in feeds.items())
    return constant


def unrounded_range(proto):
    typing = typing_of(proto)
    facts = typing.facts
    ranges = RangeAnalysis(
        facts.constants,
        facts.attention_mask_flow,
        lambda value: "int64" if typing.types.actual_type(value) == "int64" else None,
    )
    return ranges.range_of(typing.program.main.values["y"])


def assert_within(numbers, range_, about):
    """But for float32's rounding. Some kernels give the type's limit for an infinity."""
    finite = np.float64(numbers[np.abs(numbers) < np.finfo(np.float32).max]).reshape(-1)
    slack = 1e-5 * np.abs(finite) + 1e-7
    assert (range_.low <= finite + slack).all() and (finite - slack <= range_.high).all(), about
    assert (np.abs(finite) - slack <= range_.peak).all(), about
    assert (np.abs(finite[np.abs(finite) > 1e-37]) * 1.001 >= range_.smallest).all(), about
    assert not range_.integral or (finite % 1 == 0).all(), about
    assert (np.ldexp(np.frexp(finite)[0], min(range_.digits, 60)) % 1 == 0).all(), about


@pytest.mark.parametrize("op", WITH_A_RANGE)
def test_what_an_op_gives_lies_within_its_range(op):
    chance, options = random.Random(op), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for form in FORMS.get(op, ["{op}(A)"]):
        proto = build(op, form)
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        for first in POOLS:
            pools = [first, *chance.choices(POOLS, k=len(SHAPES) - 1)]
            if op == "Range":  # which takes no infinity, and no step of zero
                pools = [[number for number in pool if number and np.isfinite(number)] or [3] for pool in pools]
            feeds = {
                name: np.float32(chance.choices(pool, k=int(np.prod(shape)))).reshape(shape)
                for (name, shape), pool in zip(SHAPES.items(), pools, strict=True)
            }
            if op == "Mod":  # ONNX leaves an infinity undefined as an integer
                feeds["V"] = np.nan_to_num(feeds["V"], neginf=-5)
            range_ = unrounded_range(with_numbers(proto, feeds))
            assert_within(session.run(None, feeds)[0], range_, f"{form} of {dict(zip(SHAPES, pools, strict=True))}")


def test_each_record_is_of_a_real_op_and_stands_once():
    known = {key.partition("::")[2] for key in json.loads(Path(signatures.TABLE_PATH).read_text("utf-8"))["operators"]}
    names = [name for line in catalog._RECORDS_BY_OP_NAMES for name in line.split()]
    assert set(names) <= known and len(names) == len(set(names))


def test_a_constant_is_padded_with_the_attribute_up_to_opset_10():
    proto = model("g () => (float[2] y) <float[1] c = {1}> { y = Pad<pads = [0, 1], value = 1e6>(c) }", opset=10)
    typing = typing_of(proto)
    assert typing.facts.constants.known(typing.program.main.values["y"]).numbers == (1, 1e6)
