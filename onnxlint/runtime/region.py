"""In the worker: cut the part that a repair changed out of the model before and after it."""

from collections.abc import Iterator

import onnx
from onnx import ModelProto, NodeProto

from onnxlint.model.dtypes import CODES
from onnxlint.runtime.feeds import MOST_ELEMENTS, seeded

Types = dict[str, str]  # of the main graph's values


def changed_regions(before: ModelProto, after: ModelProto, types: tuple[Types, Types]) -> list[ModelProto]:
    """Two models with the same inputs and outputs: the values on the border of the change."""
    old, new = types
    stored = [{t.name: t.SerializeToString() for t in model.graph.initializer} for model in (before, after)]
    unstable = {name for name in (*old, *new) if old.get(name) != new.get(name) or old[name] not in CODES}
    unstable |= {name for name in (*stored[0], *stored[1]) if stored[0].get(name) != stored[1].get(name)}
    encoded = [{node.SerializeToString() for node in model.graph.node} for model in (before, after)]
    called = {f.name for f in before.functions} if before.functions != after.functions else set()
    changed = {
        name
        for model, other in ((before, encoded[1]), (after, encoded[0]))
        for node in model.graph.node
        if node.SerializeToString() not in other or node.op_type in called or not unstable.isdisjoint(_reads(node))
        for name in node.output
    }
    results = {value.name for value in before.graph.output}
    outputs = sorted(
        name for name in changed if name in old and name in new and (name not in unstable or name in results)
    )
    cuts = [_cut(model, outputs, changed | unstable) for model in (before, after)]
    shapes = _declarations(before)
    for cut, _ in cuts:
        for name in sorted({name for _, border in cuts for name in border}):
            cut.graph.input.append(shapes.get(name) or onnx.helper.make_tensor_value_info(name, CODES[old[name]], None))
    return [cut for cut, _ in cuts]


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _declarations(model: ModelProto) -> dict[str, onnx.ValueInfoProto]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    return {v.name: v for v in (*graph.input, *graph.value_info, *graph.output) if v.type.tensor_type.elem_type}


def _cut(model: ModelProto, outputs: list[str], inside: set[str]) -> tuple[ModelProto, set[str]]:
    graph = model.graph
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    stored, inputs = {t.name: t for t in graph.initializer}, {value.name for value in graph.input}
    cut = ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions)
    cut.graph.name = "region"
    pending, seen, kept, border = list(outputs), {"", *outputs}, set[int](), set[str]()
    for name in pending:
        index = producers.get(name)
        if name in stored:
            cut.graph.initializer.append(stored[name])
        elif index is not None and (name in inside or graph.node[index].op_type == "Constant"):
            kept.add(index)
            reads = [read for read in dict.fromkeys(_reads(graph.node[index])) if read not in seen]
            seen.update(reads)
            pending += reads
        elif index is not None or name in inputs:
            border.add(name)
    cut.graph.node.extend(graph.node[index] for index in sorted(kept))
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    _fill_hollow(cut)
    return cut, border


def _fill_hollow(model: ModelProto) -> None:
    """Give the weights that were left behind seeded values, the same in every type."""
    budget = MOST_ELEMENTS // 2
    attributes = (attribute.t for node in model.graph.node for attribute in node.attribute)
    for tensor in (*model.graph.initializer, *attributes):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = seeded(tensor.dims, tensor.data_type, 0)
            if (budget := budget - array.size) < 0:
                raise ValueError("too large to run")
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
