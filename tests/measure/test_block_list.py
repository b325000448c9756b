"""The names in `block_list` let a converter make a model that is right."""

import numpy as np
import onnx
import pytest
from onnxconverter_common import float16
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import onnxlint
from tests.differential import protos, true_half
from tests.measure.models import norm
from tests.runtime.support import with_weights
from tests.support import run

BLOCKS = {
    "norm": norm("{a}", "{b}"),
    "layer": "{b} = MatMul({a}, w)",
    "loud": "{b}_h = MatMul({a}, w)  {b} = Mul({b}_h, gain)",
    "residual": "{b}_h = Tanh({a})  {b} = Add({a}, {b}_h)",
    "moved norm": "{b}_s = Mul({a}, {a})  {b}_t = Transpose({b}_s)  {b}_m = ReduceMean({b}_t)  {b}_r = Sqrt({b}_m)  {b} = Div({a}, {b}_r)",
}


def network(seed):
    """A float32 model with a norm that overflows in float16, and its inputs."""
    random = np.random.default_rng(seed)
    kinds = [random.choice(["norm", "moved norm"]), *random.choice(["layer", "residual"], 2), "loud", "norm"]
    kinds = ["layer"] * (seed % 2) + kinds + ["layer"] * (seed % 3 == 0)
    body = "  ".join(BLOCKS[kind].format(a=f"h{n}", b=f"h{n + 1}") for n, kind in enumerate(kinds))
    weights = {"w": random.normal(0, 0.35, (8, 8)).astype("f4"), "gain": np.float32(500)}
    source = with_weights(f"g (float[4, 8] h0) => (float[4, 8] h{len(kinds)}) {{ {body} }}", 17, **weights)
    for node in source.graph.node:
        node.name = f"/{node.output[0]}"
    return source, {"h0": random.normal(0, 400, (4, 8)).astype("f4")}


def by_onnxruntime(source, **options):
    wrapped = OnnxModel(protos.copy(source))
    wrapped.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, **options)
    wrapped.topological_sort()
    return wrapped.model


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("first", [convert_float_to_float16, float16.convert_float_to_float16], ids=["ort", "occ"])
@pytest.mark.parametrize("fixes", [False, True])
def test_converting_again_with_the_list_gives_a_right_model(seed, first, fixes):
    source, feeds = network(seed)
    converted = first(protos.copy(source), keep_io_types=True)
    result = (onnxlint.fix if fixes else onnxlint.check)(converted, inputs=feeds)
    assert result.measured["error_before"] > 0.5
    names = list(result.measured["block_list"])
    assert set(names) <= {node.name for node in source.graph.node}
    again = by_onnxruntime(source, node_block_list=names)
    assert any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in again.graph.initializer)
    assert true_half.error(true_half.runner(again)(feeds), run(source, **feeds)) < 0.01
