"""Build the models that the benchmarks time. They are kept in `benchmarks/workloads/` between runs."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.published import FOLDER, from_hub  # noqa: F401 (`timing.build` calls it here)

WIDTH = 2048  # a square float32 weight of this width is 16 MiB


def cached(name: str, build: Callable[[], onnx.ModelProto]) -> Path:
    path = FOLDER / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(build().SerializeToString())
        partial.rename(path)
    return path


def chain(nodes: list[onnx.NodeProto], stored: list[TensorProto], width: int = 8, **extras) -> onnx.ModelProto:
    """A model from `t0` to the last node's output."""
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, width]) for n in ("t0", nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "chain", ports[:1], ports[1:], stored)
    opsets = [helper.make_opsetid("", 18), *([helper.make_opsetid("local", 1)] if extras else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **extras)


def link(op: str, index: int, *others: str, **attributes) -> onnx.NodeProto:
    return helper.make_node(op, [f"t{index}", *others], [f"t{index + 1}"], f"/layer{index}/{op}", **attributes)


def scalar(name: str, dtype: type = np.float32) -> TensorProto:
    return numpy_helper.from_array(np.array(0.5, dtype), name)


def weights(layers: int = 64, *, as_nodes: bool = False, faults: int = 0) -> onnx.ModelProto:
    """1 GiB of inline weights, with some float64 scalars if asked."""
    weight = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32) / 45
    nodes, stored = [], []
    for index in range(layers):
        tensor = numpy_helper.from_array(weight, f"w{index}")
        if as_nodes:
            nodes.append(helper.make_node("Constant", [], [tensor.name], value=tensor))
        else:
            stored.append(tensor)
        nodes.append(link("MatMul", index, tensor.name))
    for index in range(layers, layers + faults):
        stored.append(scalar(f"s{index}", np.float64))
        nodes.append(link("Mul", index, f"s{index}"))
    return chain(nodes, stored, WIDTH)


def external(width: int, layers: int = 640) -> Path:
    """At full width, 10 GiB of external data in a sparse file."""
    name, size = f"external-{width}.onnx", 4 * width * width

    def build() -> onnx.ModelProto:
        with open(FOLDER / f"{name}.data", "wb") as data:
            data.truncate(layers * size)
        stored = []
        for index in range(layers):
            tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[width, width], data_location=1)
            for key, value in (("location", f"{name}.data"), ("offset", index * size), ("length", size)):
                tensor.external_data.add(key=key, value=str(value))
            stored.append(tensor)
        return chain([link("MatMul", index, f"w{index}") for index in range(layers)], stored, width)

    return cached(name, build)


def many_nodes(count: int, faults: int = 0) -> onnx.ModelProto:
    """Elementwise nodes, of which each tenth has a scalar of its own. `faults` of those are float64."""
    nodes, stored = [], []
    for index in range(count):
        if index % 10 == 0:
            stored.append(scalar(f"s{index}", np.float64 if index // 10 < faults else np.float32))
            nodes.append(link("Mul", index, f"s{index}"))
        else:
            nodes.append(link("Add", index, f"t{index - 1}") if index % 3 == 0 else link("Tanh", index))
    return chain(nodes, stored)


def exported(count: int, faults: int = 0, dtype: type = np.float32, *, annotated: bool = True) -> onnx.ModelProto:
    """Layers of ten nodes and four small initializers, with every value annotated, as PyTorch's dynamo writes them.

    The `faults` are float64 scalars, spread evenly from the first layer on.
    """
    layers, code = count // 10, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    faulty = {layers * fault // faults for fault in range(faults)}
    random = np.random.default_rng(0)
    nodes, stored, result = [], [], "x"

    def add(op: str, *inputs: str) -> str:
        name = f"{op.lower()}_{len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], f"node_{name}"))
        return name

    def store(name: str, array: np.ndarray) -> str:
        stored.append(numpy_helper.from_array(array, name))
        return name

    for layer in range(layers):
        weight, bias, gain = (
            store(f"layers.{layer}.{role}", (random.standard_normal(shape) / 8).astype(dtype))
            for role, shape in (("weight", (8, 8)), ("bias", 8), ("gain", 8))
        )
        half = store(f"val_{layer}", np.array(0.5, np.float64 if layer in faulty else dtype))
        linear = add("Add", add("MatMul", add("LayerNormalization", result, gain), weight), bias)
        gated = add("Mul", linear, add("Sigmoid", linear))
        scores = add("Softmax", add("Mul", gated, half))
        result = add("Add", result, add("Tanh", add("Sub", scores, gated)))

    values = [
        helper.make_tensor_value_info(n, code, ["batch", "length", 8]) for n in ("x", *(n.output[0] for n in nodes))
    ]
    weights = [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in stored]
    annotations = [*weights, *values[1:-1]] if annotated else []
    graph = helper.make_graph(nodes, "exported", values[:1], values[-1:], stored, value_info=annotations)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def blocks(count: int, faults: int = 0, dtype: type = np.float32) -> onnx.ModelProto:
    """A chain with no residual sum, five nodes to a block. Its faulty Constant nodes are annotated as if sound."""
    total, random = count // 5, np.random.default_rng(0)
    faulty = {total * (index + 1) // (faults + 2) for index in range(faults)}
    nodes, stored, annotations = [], [], []
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for block in range(total):
        index, (weight, bias, half) = 4 * block, (f"{role}{block}" for role in ("weight", "bias", "half"))
        for name, shape in ((weight, (8, 8)), (bias, 8)):
            stored.append(numpy_helper.from_array((random.standard_normal(shape) / 4).astype(dtype), name))
        constant = helper.make_node("Constant", [], [half], value=scalar("", np.float64 if block in faulty else dtype))
        nodes += [link("MatMul", index, weight), link("Add", index + 1, bias), constant]
        nodes += [link("Mul", index + 2, half), link("Tanh", index + 3)]
        annotations.append(helper.make_tensor_value_info(half, code, []))
    first, *inner, last = (helper.make_tensor_value_info(f"t{i}", code, [1, 8]) for i in range(4 * total + 1))
    graph = helper.make_graph(nodes, "blocks", [first], [last], stored, value_info=[*annotations, *inner])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def overflowing_chain(layers: int) -> onnx.ModelProto:
    """A float16 chain whose every layer squares a value of about 300 and takes the root."""
    nodes = [helper.make_node("Add", ["x", "offset"], ["t0"])]
    for index in range(0, 3 * layers, 3):
        nodes += [link("Mul", index, f"t{index}"), link("Sqrt", index + 1), link("Identity", index + 2)]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, [1, 8]) for name in ("x", f"t{3 * layers}")]
    offset = numpy_helper.from_array(np.array(300, np.float16), "offset")
    graph = helper.make_graph(nodes, "overflowing", ends[:1], ends[1:], [offset])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def many_subgraphs(count: int) -> onnx.ModelProto:
    def branch(index: int, role: str) -> onnx.GraphProto:
        node = helper.make_node("Mul", [f"t{index}", f"{role}{index}_scale"], [f"{role}{index}"])
        output = helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, [1, 8])
        return helper.make_graph([node], role, [], [output], [scalar(node.input[1], np.float64)])

    nodes = [
        helper.make_node("If", ["go"], [f"t{i + 1}"], then_branch=branch(i, "then"), else_branch=branch(i, "else"))
        for i in range(count)
    ]
    return chain(nodes, [scalar("go", bool)])


def many_calls(count: int) -> onnx.ModelProto:
    body = [
        helper.make_node("Constant", [], ["s"], value=scalar("s", np.float64)),
        helper.make_node("Mul", ["a", "s"], ["b"]),
    ]
    function = helper.make_function("local", "Scale", ["a"], ["b"], body, [helper.make_opsetid("", 18)])
    return chain([link("Scale", index, domain="local") for index in range(count)], [], functions=[function])


def many_consumers(count: int) -> onnx.ModelProto:
    return chain([link("Mul", index, "s") for index in range(count)], [scalar("s", np.float64)])


def many_models(count: int) -> Path:
    folder, data = FOLDER / f"models-{count}", many_nodes(1000).SerializeToString()
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        (folder / f"model{index:03}.onnx").write_bytes(data)
    return folder


def small_convolutional() -> Path:
    """A classifier of five layers and 0.4 MB, with an open batch and image size, and a sample beside it."""
    random, widths = np.random.default_rng(0), (3, 16, 32, 64, 64, 64)
    nodes, stored = [], []
    for layer, (before, after) in enumerate(pairwise(widths)):
        weight = random.standard_normal((after, before, 3, 3), np.float32) / (9 * before) ** 0.5
        stored.append(numpy_helper.from_array(weight, f"w{layer}"))
        nodes += [link("Conv", 2 * layer, f"w{layer}", strides=[2, 2], pads=[1] * 4), link("Relu", 2 * layer + 1)]
    nodes += [link("GlobalAveragePool", len(nodes)), link("Flatten", len(nodes) + 1)]
    image = helper.make_tensor_value_info("t0", TensorProto.FLOAT, ["batch", 3, "height", "width"])
    scores = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, ["batch", widths[-1]])
    graph = helper.make_graph(nodes, "classifier", [image], [scores], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    path = cached("small-convolutional.onnx", lambda: model)
    np.savez(path.with_suffix(".inputs.npz"), t0=random.random((1, 3, 224, 224), np.float32))
    return path
