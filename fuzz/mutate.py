"""Edits to a model's structure. Random bytes seldom parse, and so seldom reach the analysis."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from fuzz.target import DATA_FILE

_SCHEMAS = sorted(onnx.defs.get_all_schemas(), key=lambda schema: (schema.domain, schema.name))
# The ops that the analysis treats in a way of their own.
_SPECIAL_OPS = (
    "Add", "Cast", "CastLike", "Clip", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand", "Gather",
    "Identity", "If", "Less", "Loop", "MatMul", "Mul", "Pow", "Range", "Reciprocal", "Reshape", "Scan",
    "SequenceMap", "Shape", "Softmax", "Sqrt", "Squeeze", "Sub", "Unsqueeze", "Where",
    "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger",
)  # fmt: skip
_TYPES = (1, 1, 10, 10, 11, 11, 16, 6, 7, 7, 9, 2, 3, 13)
_INTEGERS = (*range(-1, 31), 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, 0.5, 1.5, -1.0, 255.0, 1e4, 65504.0, 1e-12, 1e38, 1e300, 5e-324, math.inf, -math.inf, math.nan)
_WORDS = ("", "local", "ai.onnx", "ai.onnx.ml", "com.microsoft", "to", "value", "body", "FLOAT16", "é\n", DATA_FILE)


def mutate(model: onnx.ModelProto, donors: Sequence[onnx.ModelProto], random: Random, *, gently: bool) -> None:
    """Make one edit in place. A gentle one tends to leave the graph well-formed, and so open to repair."""
    parts = list(_messages(model))
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    names = ["", *(name for node in nodes for name in (*node.input, *node.output) if isinstance(name, str))]
    gentle = (_insert_node, _insert_node, _reuse_value, _retype, _revalue)
    edit = random.choice(gentle if gently else (*gentle, _rewire, _rewire, _change_op, _set_field, _set_field, _graft))
    if edit is _graft:
        _graft(parts, list(_messages(random.choice(donors))), random)
    elif nodes:
        edit(parts, names, random)


def _messages(root: Message) -> Iterator[Any]:
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for field, content in message.ListFields():
            if field.message_type:
                pending += [content] if isinstance(content, Message) else content


def _pick(parts: list[Any], random: Random, *kinds: type) -> Any:
    matching = [part for part in parts if isinstance(part, kinds)]
    return random.choice(matching) if matching else kinds[0]()


def _rewire(parts: list[Any], names: list[str], random: Random) -> None:
    """Makes cycles, omitted inputs, values defined twice and odd arities."""
    node = _pick(parts, random, onnx.NodeProto)
    ports = random.choice((node.input, node.input, node.input, node.output))
    action = random.random()
    if not ports or action < 0.2:
        ports.append(random.choice((*names, f"v{len(names)}")))
    elif action < 0.4:
        del ports[random.randrange(len(ports))]
    else:
        ports[random.randrange(len(ports))] = random.choice(names)


def _reuse_value(parts: list[Any], _: list[str], random: Random) -> None:
    graph = _pick(parts, random, onnx.GraphProto, onnx.FunctionProto)
    index = random.randrange(len(graph.node) or 1)
    if graph.node and (inputs := graph.node[index].input):
        inputs[random.randrange(len(inputs))] = random.choice(_known_before(graph, index))


def _known_before(graph: Any, index: int) -> list[str]:
    names = [*graph.node[index].input, *(name for node in graph.node[:index] for name in (*node.input, *node.output))]
    return [name for name in names if name and isinstance(name, str)] or [""]


def _change_op(parts: list[Any], _: list[str], random: Random) -> None:
    node, schema = _pick(parts, random, onnx.NodeProto), random.choice(_SCHEMAS)
    function = _pick(parts, random, onnx.FunctionProto)
    if function.name and isinstance(function.name, str) and random.random() < 0.3:
        node.domain, node.op_type = "local", function.name
    elif random.random() < 0.5:
        node.domain, node.op_type = "", random.choice(_SPECIAL_OPS)
    else:
        node.domain, node.op_type = schema.domain, schema.name


def _insert_node(parts: list[Any], names: list[str], random: Random) -> None:
    graph = _pick(parts, random, onnx.GraphProto, onnx.FunctionProto)
    index = random.randrange(len(graph.node) or 1)
    if not graph.node or not (inputs := graph.node[index].input):
        return
    schema = onnx.defs.get_schema(random.choice(_SPECIAL_OPS)) if random.random() < 0.8 else random.choice(_SCHEMAS)
    slot = random.randrange(len(inputs))
    node = onnx.NodeProto(op_type=schema.name, domain=schema.domain, output=[f"v{len(names)}"])
    node.input.extend(random.choices(_known_before(graph, index), k=schema.min_input))
    for name, attribute in schema.attributes.items():
        if attribute.type == onnx.AttributeProto.INT and (attribute.required or random.random() < 0.2):
            node.attribute.add(name=name, type=onnx.AttributeProto.INT, i=random.choice(_TYPES))
    inputs[slot] = node.output[0]
    graph.node.insert(index, node)


def _retype(parts: list[Any], _: list[str], random: Random) -> None:
    part = _pick(parts, random, onnx.TypeProto.Tensor, onnx.AttributeProto)
    code = random.choice(_TYPES) if random.random() < 0.85 else random.randrange(31)
    setattr(part, "i" if isinstance(part, onnx.AttributeProto) else "elem_type", code)


def _revalue(parts: list[Any], _: list[str], random: Random) -> None:
    tensor = _pick(parts, random, onnx.TensorProto)
    dims = random.choice(((), (), (1,), (2,), (0,), (1, 1), (300,)))
    values = np.array([random.choice(_FLOATS) for _ in range(2)])
    with np.errstate(all="ignore"):
        array = np.resize(values, dims).astype(onnx.helper.tensor_dtype_to_np_dtype(random.choice(_TYPES)))
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name if isinstance(tensor.name, str) else "t"))


def _set_field(parts: list[Any], names: list[str], random: Random) -> None:
    """Sets, clears or extends any field of any message."""
    message = random.choice(parts)
    present = [field for field, _ in message.ListFields()]
    field = random.choice(present if present and random.random() < 0.6 else message.DESCRIPTOR.fields)
    content = getattr(message, field.name)
    is_list = hasattr(content, "append")
    if random.random() < 0.25:
        if is_list and content:
            del content[random.randrange(len(content))]
        else:
            message.ClearField(field.name)
    elif field.message_type:
        content.add() if is_list else content.SetInParent()
    else:
        choices: Sequence[Any] = {
            field.TYPE_STRING: (*names, *_WORDS),
            field.TYPE_BYTES: (b"", b"FLOAT", b"\xff", random.randbytes(8)),
            field.TYPE_FLOAT: _FLOATS,
            field.TYPE_DOUBLE: _FLOATS,
        }.get(field.type, _INTEGERS)
        try:
            content.append(random.choice(choices)) if is_list else setattr(message, field.name, random.choice(choices))
        except ValueError:  # out of the field's range
            return


def _graft(parts: list[Any], donor_parts: list[Any], random: Random) -> None:
    """Copies in a subgraph, function, node or attribute of another model."""
    kind = random.choice((onnx.GraphProto, onnx.FunctionProto, onnx.NodeProto, onnx.AttributeProto))
    scion = _pick(donor_parts, random, kind)
    if kind is onnx.FunctionProto:
        parts[0].functions.append(scion)
    elif kind is onnx.GraphProto:
        _pick(parts, random, onnx.AttributeProto).g.CopyFrom(scion)
    elif kind is onnx.NodeProto:
        _pick(parts, random, onnx.GraphProto, onnx.FunctionProto).node.append(scion)
    else:
        _pick(parts, random, onnx.NodeProto).attribute.append(scion)
