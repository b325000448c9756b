"""A made-up language model with over 2 GiB of external weights, whose norms overflow in fp16 as T5's do."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.accuracy.workloads import FOLDER

WIDTH, HIDDEN, WORDS = 4096, 8192, 1000
LAYERS = {"float16": 18, "float32": 9}  # for weights of one size
OUTLIER = 1000  # in one channel of the embedding


def build(dtype: str) -> Path:
    """Its sample is `model.inputs.npz` beside it, and its weights are in `model.data`."""
    path, layers = FOLDER.with_name(f"large-{dtype}") / "model.onnx", LAYERS[dtype]
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    (data := path.with_suffix(".data")).write_bytes(b"")
    random, external = np.random.default_rng(0), partial(_external, data, dtype)
    table = random.standard_normal((WORDS, WIDTH), np.float32)
    table[:, 0] = OUTLIER
    stored = [external("table", table), numpy_helper.from_array(np.array(2, dtype), "two")]
    nodes = [helper.make_node("Gather", ["table", "ids"], ["h0"])]
    for layer in range(layers):
        weight = random.standard_normal((WIDTH, HIDDEN), np.float32) / WIDTH**0.5
        stored += [external(f"up{layer}", weight), external(f"down{layer}", weight.reshape(HIDDEN, WIDTH) * 10)]
        nodes += _layer(layer)
    ids = helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "length"])
    states = helper.make_tensor_value_info(f"h{layers}", stored[0].data_type, ["batch", "length", WIDTH])
    graph = helper.make_graph(nodes, "large", [ids], [states], stored)
    np.savez(path.with_suffix(".inputs.npz"), ids=random.integers(0, WORDS, (1, 12)))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), path)
    return path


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


def _external(data: Path, dtype: str, name: str, array: np.ndarray) -> TensorProto:
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensor = TensorProto(name=name, data_type=code, dims=array.shape, data_location=TensorProto.EXTERNAL)
    with data.open("ab") as file:
        place = {"location": data.name, "offset": file.tell(), "length": file.write(array.astype(dtype).tobytes())}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
