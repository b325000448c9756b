"""The reader passes over nodes that are large only for their stack trace, and still leaves weights in the file."""

import numpy as np
import onnx
import pytest

from onnxlint.model.model import model_from_bytes
from tests.support import model


@pytest.mark.parametrize("trace", ["File m.py, line 1\n" * 100, "*\u00e9" * 600, "x" * 20_000])
def test_a_weight_among_traced_nodes_stays_in_the_file(trace):
    links = " ".join(f"t{index + 1} = Relu(t{index})" for index in range(300))
    proto = model(
        f"g (float[500] t0) => (float[500] y) {{ {links} w = Constant<value = float {{1}}>() y = Mul(t300, w) }}"
    )
    proto.graph.node[-2].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.ones(500, np.float32)))
    for node in proto.graph.node:
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    read = model_from_bytes(proto.SerializeToString())
    nodes = read.proto.graph.node
    assert read.payloads.find_for_tensor(nodes[-2].attribute[0].t).content.size == 2000
    assert [node.metadata_props[0].value for node in nodes] == [trace] * 302
