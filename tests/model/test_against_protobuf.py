"""The reader and the splicing writer agree with the protobuf library, on seeded models in any legal encoding."""

from functools import cache
from random import Random

import onnx
import pytest
from google.protobuf.message import Message

from onnxlint.model import tensors
from onnxlint.model.model import model_from_bytes
from onnxlint.model.payloads import DATA_FIELDS
from onnxlint.model.walk import all_tensors
from onnxlint.model.wire import encode_delimited_field
from onnxlint.model.writer import to_bytes
from tests.model.encodings import encode, random_model

SEEDS = range(150)


@cache
def encoded(seed):
    random = Random(seed)
    return encode(random_model(random), random)


def parts(message, kind):
    """Every message of one kind, found by reflection."""
    found = [message] if message.DESCRIPTOR.name == kind else []
    for field, content in message.ListFields():
        if field.message_type:
            for child in [content] if isinstance(content, Message) else content:
                found += parts(child, kind)
    return found


def copy_of(proto):
    return type(proto).FromString(proto.SerializeToString())


def edit(proto, random):
    """The kinds of edit that repairs make. The same seed makes the same edit to both parsers' models."""
    graph, node = random.choice(parts(proto, "GraphProto")), random.choice(parts(proto, "NodeProto"))
    stored = parts(proto, "TensorProto")
    tensor = random.choice(stored) if stored else graph.initializer.add()
    match random.randrange(7):
        case 0:
            graph.node.insert(0, type(node)(op_type="Cast", output=["new"]))
        case 1:
            node.input.append("new")
        case 2:
            tensor.name = "renamed"
        case 3:
            graph.initializer.append(copy_of(tensor))
        case 4:
            graph.node.append(copy_of(node))
        case 5:
            del graph.initializer[:1]
        case 6:
            for field in DATA_FIELDS.values():
                tensor.ClearField(field)
            tensor.raw_data = b"new"


@pytest.mark.parametrize("seed", SEEDS)
def test_reader_sees_the_same_model(seed):
    model, expected = model_from_bytes(encoded(seed)), onnx.ModelProto.FromString(encoded(seed))
    whole = copy_of(model.proto)
    for tensor in parts(whole, "TensorProto"):
        if payload := model.payloads.find_for_tensor(tensor):
            tensor.ClearField("raw_data")
            tensor.MergeFromString(encode_delimited_field(payload.field, encoded(seed)[slice(*payload.content)]))
    assert whole.SerializeToString() == expected.SerializeToString()
    assert len(list(all_tensors(model.proto))) == len(parts(expected, "TensorProto"))
    for ours, theirs in zip(parts(model.proto, "TensorProto"), parts(expected, "TensorProto"), strict=True):
        assert tensors.describe_length_mismatch(model, ours) is None
        if theirs.data_type != onnx.TensorProto.STRING:
            assert b"".join(tensors.raw_data_chunks(model, ours)) == onnx.numpy_helper.to_array(theirs).tobytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_writer_makes_the_same_edits(seed):
    model, expected = model_from_bytes(encoded(seed)), onnx.ModelProto.FromString(encoded(seed))
    ours = copy_of(model.proto)
    assert to_bytes(model.copy_with_proto(ours)) == encoded(seed)
    for step in range(3):
        edit(ours, Random(3 * seed + step))
        edit(expected, Random(3 * seed + step))
        written = onnx.ModelProto.FromString(to_bytes(model.copy_with_proto(ours)))
        assert written.SerializeToString() == expected.SerializeToString()


@pytest.mark.parametrize("seed", SEEDS[:40])
def test_untouched_messages_keep_their_bytes(seed):
    random = Random(seed)
    graph = random_model(random).graph
    fields = [encode_delimited_field(1, encode(node, random)) for node in graph.node]
    fields += [encode_delimited_field(5, encode(tensor, random)) for tensor in graph.initializer]
    model = model_from_bytes(encode_delimited_field(7, b"".join(fields)))
    edited = copy_of(model.proto)
    edited.graph.node[0].name = "touched"
    written = to_bytes(model.copy_with_proto(edited))
    assert [field in written for field in fields] == [False] + [True] * (len(fields) - 1)


def test_generated_models_leave_every_kind_of_data_in_the_file():
    models = [model_from_bytes(encoded(seed)) for seed in SEEDS]
    left = {
        payload.field
        for m in models
        for tensor in all_tensors(m.proto)
        if (payload := m.payloads.find_for_tensor(tensor))
    }
    assert {DATA_FIELDS[field] for field in left} == set(DATA_FIELDS.values()) - {"string_data"}


def test_tensor_attribute_given_twice_with_data_in_both_halves():
    halves = [onnx.TensorProto(data_type=1, dims=[600], float_data=[1] * 300), onnx.TensorProto(float_data=[2] * 300)]
    attribute = b"".join(encode_delimited_field(5, half.SerializeToString()) for half in halves)
    model = model_from_bytes(encode_delimited_field(7, encode_delimited_field(1, encode_delimited_field(5, attribute))))
    assert tensors.read_small_tensor(model, model.proto.graph.node[0].attribute[0].t) == (1,) * 300 + (2,) * 300
