"""A made-up language model with over 2 GiB of external fp16 weights, whose norms overflow as T5's do."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.accuracy.workloads import FOLDER

WIDTH, HIDDEN, LAYERS, WORDS = 4096, 8192, 18, 1000
OUTLIER = 1000  # in one channel of the embedding
PATH = FOLDER.with_name("fp16-large") / "model.onnx"
DATA, SAMPLE = PATH.with_suffix(".data"), PATH.with_suffix(".inputs.npz")


def build() -> Path:
    if PATH.exists():
        return PATH
    PATH.parent.mkdir(parents=True, exist_ok=True)
    DATA.write_bytes(b"")
    random = np.random.default_rng(0)
    table = random.standard_normal((WORDS, WIDTH), np.float32)
    table[:, 0] = OUTLIER
    stored = [_external("table", table), numpy_helper.from_array(np.array(2, np.float16), "two")]
    nodes = [helper.make_node("Gather", ["table", "ids"], ["h0"])]
    for layer in range(LAYERS):
        weight = random.standard_normal((WIDTH, HIDDEN), np.float32) / WIDTH**0.5
        stored += [_external(f"up{layer}", weight), _external(f"down{layer}", weight.reshape(HIDDEN, WIDTH) * 10)]
        nodes += _layer(layer)
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "length"])
    states = helper.make_tensor_value_info(f"h{LAYERS}", TensorProto.FLOAT16, ["batch", "length", WIDTH])
    graph = helper.make_graph(nodes, "large", [ids], [states], stored)
    np.savez(SAMPLE, ids=random.integers(0, WORDS, (1, 12)))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), PATH)
    return PATH


def _layer(i: int) -> list[onnx.NodeProto]:
    text = f"""layer () => () {{
        square{i} = Pow(h{i}, two)
        mean{i} = ReduceMean<axes = [-1]>(square{i})
        root{i} = Sqrt(mean{i})
        normed{i} = Div(h{i}, root{i})
        wide{i} = MatMul(normed{i}, up{i})
        active{i} = Relu(wide{i})
        update{i} = MatMul(active{i}, down{i})
        h{i + 1} = Add(h{i}, update{i})
    }}"""
    return list(onnx.parser.parse_graph(text).node)


def _external(name: str, array: np.ndarray) -> TensorProto:
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT16, dims=array.shape, data_location=TensorProto.EXTERNAL)
    with DATA.open("ab") as file:
        place = {"location": DATA.name, "offset": file.tell(), "length": file.write(array.astype("<f2").tobytes())}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
