"""Random models, and random legal encodings of them. This shares no code with onnxlint's own writer."""

import struct

import numpy as np
import onnx
from google.protobuf.message import Message

_DTYPES = ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", "INT8", "UINT8", "INT32", "INT64", "UINT32", "UINT64")
_NOT_UTF8 = "@@"  # stands for two bytes that protobuf would not let us assign


def random_model(random):
    model = onnx.ModelProto(ir_version=random.choice((3, 10, 99)), producer_name=_name(random))
    model.opset_import.add(domain="", version=random.choice((7, 18, 999)))
    model.graph.CopyFrom(_graph(random, 2))
    if random.random() < 0.4:
        model.functions.add(name="F", node=[_node(random, 1)], attribute_proto=[_attribute(random, 1)])
    if random.random() < 0.2:
        model.training_info.add(algorithm=_graph(random, 0))
    return model


def _name(random):
    return random.choice(("a", "é", _NOT_UTF8)) + str(random.randrange(10**6))


def _graph(random, depth):
    graph = onnx.GraphProto(name=_name(random), node=[_node(random, depth) for _ in range(random.randint(1, 3))])
    graph.initializer.extend(_tensor(random) for _ in range(random.randint(0, 2)))
    graph.input.append(onnx.helper.make_tensor_value_info(_name(random), 1, ["n", 2]))
    if random.random() < 0.2:
        graph.sparse_initializer.append(_sparse(random))
    return graph


def _node(random, depth):
    attributes = [_attribute(random, depth) for _ in range(random.randint(0, 2))]
    return onnx.NodeProto(op_type="Op", input=[_name(random), ""], output=[_name(random)], attribute=attributes)


def _attribute(random, depth):
    contents = [
        lambda: {"t": _tensor(random)},
        lambda: {"tensors": [_tensor(random), _tensor(random)]},
        lambda: {"sparse_tensor": _sparse(random)},
        lambda: {"sparse_tensors": [_sparse(random)]},
        lambda: {"ints": range(-3, random.choice((3, 600)))},
        lambda: {"floats": [0.5, -0.0, float("inf")]},
    ]
    if depth:
        contents += [lambda: {"g": _graph(random, depth - 1)}, lambda: {"graphs": [_graph(random, depth - 1)]}]
    return onnx.AttributeProto(name=_name(random), **random.choice(contents)())


def _sparse(random):
    return onnx.SparseTensorProto(values=_tensor(random), indices=_tensor(random), dims=[10**6])


def _tensor(random):
    size = random.choice((0, 1, 3, 128, 129, 257, 1100))  # either side of what the reader leaves in the file
    if random.random() < 0.1:
        return onnx.TensorProto(name=_name(random), data_type=8, dims=[1], string_data=[b"s" * size])
    code = onnx.TensorProto.DataType.Value(random.choice(_DTYPES))
    numbers = np.random.default_rng(random.randrange(10**6)).integers(-100, 100, size)
    array = numbers.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    if random.random() < 0.5:
        return onnx.numpy_helper.from_array(array, _name(random))
    return onnx.helper.make_tensor(_name(random), code, [size], array)


def encode(message, random):
    return b"".join(_fields(message, random))


def _fields(message, random):
    queues = [_occurrences(field, content, random) for field, content in message.ListFields()]
    if random.random() < 0.2:
        queues.append([_unknown_field(random)])
    turns = [index for index, queue in enumerate(queues) for _ in queue]
    if random.random() < 0.3:  # only the order within one field carries meaning
        random.shuffle(turns)
    remaining = [iter(queue) for queue in queues]
    return [next(remaining[index]) for index in turns]


def _occurrences(field, content, random):
    if isinstance(content, Message):  # the halves of a message that is given twice are merged
        return [_delimited(field.number, b"".join(part), random) for part in _split(_fields(content, random), random)]
    is_list = hasattr(content, "append")
    if field.message_type:
        return [_delimited(field.number, encode(child, random), random) for child in content]
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        overridden = [b"overridden"] * (random.random() < 0.05)
        texts = content if is_list else [*overridden, content]
        return [_delimited(field.number, _bytes(text), random) for text in texts]
    wire_type, code = {field.TYPE_FLOAT: (5, "<f"), field.TYPE_DOUBLE: (1, "<d")}.get(field.type, (0, None))
    numbers = [struct.pack(code, n) if code else _varint(n % 2**64) for n in (content if is_list else [content])]
    if is_list and random.random() < 0.7:
        return [_delimited(field.number, b"".join(part), random) for part in _split(numbers, random)]
    tag = _varint(field.number << 3 | wire_type)
    return [tag + number for number in numbers]


def _split(items, random):
    cut = random.randint(0, len(items))
    return [items[:cut], items[cut:]] if random.random() < 0.2 else [items]


def _bytes(text):
    return text.encode().replace(_NOT_UTF8.encode(), b"\xff\xfe") if isinstance(text, str) else text


def _unknown_field(random):
    decoy = _delimited(random.choice((1, 5, 7, 9)), bytes(1500), random)  # looks like a node, tensor, graph or data
    wire_type, content = random.choice(
        ((0, b"\x96\x01"), (1, bytes(8)), (2, _varint(len(decoy)) + decoy), (3, decoy + _varint(99 << 3 | 4)))
    )
    return _varint(99 << 3 | wire_type) + content


def _delimited(number, content, random):
    length = _varint(len(content))
    if random.random() < 0.1:  # writers that fill in the length afterwards pad it
        length = length[:-1] + bytes([length[-1] | 0x80, 0])
    return _varint(number << 3 | 2) + length + content


def _varint(number):
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
