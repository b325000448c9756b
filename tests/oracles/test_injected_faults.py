"""Break a valid graph in a way that keeps its meaning, and get that meaning back."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import onnxlint
from tests.oracles import graphs
from tests.support import run


def retype_constant(proto, chance):
    floats = [tensor for tensor in graphs.constants(proto) if tensor.data_type in graphs.FLOATS]
    tensor = chance.choice(floats)
    # Narrowing the epsilon would lose it, which nothing can undo.
    graphs.retype(tensor, chance.choice(graphs.FLOATS[1:] if tensor.name == "eps" else graphs.FLOATS))


def retarget_cast(proto, chance):
    if attributes := [a for a in graphs.type_attributes(proto) if a.i in graphs.FLOATS]:
        chance.choice(attributes).i = chance.choice(graphs.FLOATS)


def drop_cast(proto, chance):
    casts = [(scope, node) for scope in graphs.scopes(proto) for node in scope.node if node.op_type == "Cast"]
    if casts:
        graphs.drop_cast(*chance.choice(casts))


def stale_annotation(proto, chance):
    if declared := [t for t in graphs.annotations(proto, interface=False) if t.elem_type in graphs.FLOATS]:
        chance.choice(declared).elem_type = chance.choice(graphs.FLOATS)


def interface(proto):
    return list(proto.graph.input), list(proto.graph.output)


def assert_repaired(original, broken, *, guesses):
    result = onnxlint.fix(broken, unsafe=guesses)
    assert result.ok, str(result)
    assert result.changed == bool(result.findings)
    onnx.checker.check_model(result.model, full_check=True)
    assert interface(result.model) == interface(original)
    for sign in (1, -1):  # takes each branch
        feeds = {**graphs.FEEDS, "x": sign * np.array(graphs.FEEDS["x"])}
        for actual, expected in zip(run(result.model, **feeds), run(original, **feeds), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-2)
    again = onnxlint.fix(result.data, unsafe=True)
    assert (again.findings, again.data) == ((), result.data)


def trial(name, seed):
    chance = random.Random(f"{name} {seed}")
    original = graphs.build(name, chance.choice(graphs.FLOATS[:2]), annotated=chance.random() < 0.5)
    broken = onnx.ModelProto.FromString(original.SerializeToString())
    faults = chance.choices([retype_constant, retarget_cast, drop_cast, stale_annotation], k=chance.randint(1, 3))
    for inject in faults:
        inject(broken, chance)
    # A dropped Cast can leave integers against floats, and a retargeted one can look like an upcast.
    return original, broken, drop_cast in faults or retarget_cast in faults


@pytest.mark.parametrize("name", graphs.TEMPLATES)
def test_injected_faults_are_repaired(name):
    trials = [trial(name, seed) for seed in range(40)]
    assert sum(not onnxlint.check(broken).ok for _, broken, _ in trials) >= 20
    for original, broken, guesses in trials:
        assert_repaired(original, broken, guesses=guesses)


@pytest.mark.parametrize("name", graphs.TEMPLATES)
@pytest.mark.parametrize("code", [TensorProto.FLOAT16, TensorProto.FLOAT])
def test_a_clean_model_is_never_rewritten(name, code):
    data = graphs.build(name, code, annotated=True).SerializeToString()
    result = onnxlint.fix(data, unsafe=True, retype_outputs=True)
    assert (result.changed, result.data) == (False, data)
