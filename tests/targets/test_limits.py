"""Each limit that is written by hand: its placement, and that the real runtime bears it out."""

import pytest

from benchmarks.targets.operators import placement_of, worst
from onnxlint.analysis.targets import limits
from onnxlint.analysis.targets.decisions import NodePlacement
from tests.support import model
from tests.targets.support import real_runtime

NATIVE, FALLBACK, AT_LOAD, AT_RUN = (
    NodePlacement.NATIVE,
    NodePlacement.FALLBACK,
    NodePlacement.REFUSED_AT_LOAD,
    NodePlacement.REFUSED_AT_RUN,
)


def graph(type_, node, result=None, **shapes):
    """Inputs of ones, each with a default so that the model can be run. `i` holds indices, and `s` scales."""
    declared = {name: f"{type_}[{','.join(map(str, shape))}] {name}" for name, shape in shapes.items()}
    defaults = [f"{declared[name]} = {{{','.join('1' * _size(shape))}}}" for name, shape in shapes.items()]
    stored = ", ".join([*defaults, "int64[1,1] i = {0}", "float[4] s = {1, 1, 2, 2}", "int32[1] m = {1}"])
    return f"g ({', '.join(declared.values())}) => ({result or type_}[] y) <{stored}> {{ {node} }}"


def _size(shape):
    return shape[0] * _size(shape[1:]) if shape else 1


def recurrent(op, type_="float", attributes="", more=""):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    node = f"y = {op}<hidden_size = 1{attributes}>(x, w, w{more})"
    return graph(type_, node, x=(1, 1, 1), w=(1, gates, 1), p=(1, 3))


def resize(type_, attributes):
    return graph(type_, f'y = Resize<{attributes}>(x, "", s)', x=(1, 1, 2, 2))


def scatter(op, type_, reduction):
    return graph(type_, f'y = {op}<reduction = "{reduction}">(x, i, x)', x=(1, 1))


def unary(node, result=None, type_="float"):
    return graph(type_, node, result, x=(1, 1, 2, 2), w=(1, 1, 2, 2), c=(1,))


def attention(outputs="y", more=""):
    node = f"{outputs} = com.microsoft.Attention<num_heads = 1>(x, w, b{more})"
    return graph("float", node, x=(1, 1, 4), w=(4, 12), b=(12,), past=(2, 1, 1, 1, 4))


TRAINING = unary("y, mean, variance = BatchNormalization<training_mode = 1>(x, c, c, c, c)")
RESET = ", linear_before_reset = 1"
CPU_LIMITS = [
    *((recurrent(op, attributes=", layout = 1"), AT_LOAD) for op in ("RNN", "GRU", "LSTM")),
    *((recurrent(op, "double"), AT_RUN) for op in ("GRU", "LSTM")),
    (recurrent("LSTM", "float16"), NATIVE),
    (resize("uint8", 'mode = "cubic"'), AT_RUN),
    (resize("uint8", 'mode = "cubic", antialias = 1'), NATIVE),
    (resize("float", 'mode = "cubic"'), NATIVE),
    (scatter("ScatterElements", "float16", "add"), AT_RUN),
    (scatter("ScatterElements", "float16", "max"), NATIVE),
    (scatter("ScatterElements", "bool", "max"), AT_RUN),
    (scatter("ScatterND", "float16", "mul"), AT_RUN),
    (scatter("ScatterND", "float16", "min"), AT_RUN),
    (scatter("ScatterND", "float16", "none"), NATIVE),
]
AVERAGING = [(scatter(op, "float", "mean"), AT_LOAD) for op in ("ScatterElements", "ScatterND")]
CASES = {
    "ort-cpu": CPU_LIMITS,
    "ort-web": CPU_LIMITS,
    "ort-cuda": [
        *((unary(f"y = {op}<select_last_index = 1>(x)", "int64"), FALLBACK) for op in ("ArgMax", "ArgMin")),
        (unary("y = ArgMax<select_last_index = 1>(x)", "int64", "bfloat16"), AT_LOAD),
        (unary("y = ArgMax(x)", "int64"), NATIVE),
        (TRAINING, AT_LOAD),
        (unary('y = ConvTranspose<auto_pad = "SAME_LOWER">(x, w)'), FALLBACK),
        (unary("y = ConvTranspose<pads = [0, 0, 1, 1]>(x, w)"), FALLBACK),
        (unary("y = ConvTranspose<pads = [1, 0, 1, 0]>(x, w)"), NATIVE),
        *((recurrent(op, attributes=", clip = 1.0"), FALLBACK) for op in ("RNN", "LSTM")),
        *((recurrent(op, attributes=", layout = 1"), AT_LOAD) for op in ("RNN", "LSTM")),
        (recurrent("GRU"), FALLBACK),
        (recurrent("GRU", attributes=RESET), NATIVE),
        (recurrent("GRU", attributes=RESET + ", clip = 1.0"), FALLBACK),
        (recurrent("GRU", attributes=RESET + ", layout = 1"), AT_LOAD),
        (recurrent("LSTM", more=', "", "", "", "", p'), FALLBACK),
        (recurrent("LSTM", attributes=", input_forget = 1"), FALLBACK),
        (recurrent("LSTM", "double"), NATIVE),
        *AVERAGING,
    ],
    "ort-webgpu": [
        (attention(), NATIVE),
        (attention(more=", m"), FALLBACK),
        (attention("y, present"), FALLBACK),
        (attention("y, present", ', "", past'), FALLBACK),
        (TRAINING, AT_RUN),
        (resize("float", 'mode = "linear", antialias = 1'), AT_RUN),
        (resize("float16", 'mode = "cubic"'), AT_RUN),
        (resize("float", 'mode = "cubic"'), NATIVE),
        (scatter("ScatterND", "float16", "add"), AT_RUN),
        (scatter("ScatterND", "float16", "max"), AT_RUN),
        (scatter("ScatterND", "float", "add"), NATIVE),
        *AVERAGING,
        (unary("y = ThresholdedRelu(x)", type_="float16"), AT_RUN),
        (recurrent("GRU", "double"), AT_RUN),  # on the CPU
    ],
}


@pytest.mark.parametrize("target", CASES)
def test_the_placements(target):
    said = [(text, worst(placement_of(model(text), target))) for text, _ in CASES[target]]
    assert said == CASES[target]


@pytest.mark.parametrize("target", CASES)
def test_the_real_runtime_agrees(target):
    with real_runtime(target) as oracle:
        for text, where in CASES[target]:
            answer = oracle.load(model(text), run=target != "ort-cuda")
            assert oracle.placement_of(model(text), answer) is where, (text, answer)


@pytest.mark.parametrize(("target", "table"), [("ort-cpu", limits.CPU_LIMITS), *limits.ACCELERATOR_LIMITS.items()])
def test_every_limit_has_a_case(target, table):
    met = set()
    for text, _ in CASES[target]:
        placement = placement_of(model(text), target)
        for node in placement.decisions:
            instance = placement.op_instance_of(node)
            met |= {(node.op, index) for index, limit in enumerate(table.get(node.op, ())) if limit.applies(instance)}
    assert met == {(op, index) for op in table for index in range(len(table[op]))}
