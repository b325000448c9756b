"""ONNX's protobuf messages, built from a stored descriptor because `import onnx` takes a second."""

import os
from typing import TYPE_CHECKING, TypeVar

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from onnxlint.model.wire import encode_delimited_field

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
    "copy_of",
    "field_as_str",
    "set_string_field",
]

_Message = TypeVar("_Message", bound=Message)
DESCRIPTOR_PATH = os.path.join(os.path.dirname(__file__), "onnx.desc")

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _pool = descriptor_pool.DescriptorPool()
    with open(DESCRIPTOR_PATH, "rb") as _file:
        _pool.AddSerializedFile(_file.read())

    def _message_class(name):
        return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"onnx.{name}"))

    AttributeProto = _message_class("AttributeProto")
    FunctionProto = _message_class("FunctionProto")
    GraphProto = _message_class("GraphProto")
    ModelProto = _message_class("ModelProto")
    NodeProto = _message_class("NodeProto")
    TensorProto = _message_class("TensorProto")
    TypeProto = _message_class("TypeProto")
    ValueInfoProto = _message_class("ValueInfoProto")


def copy_of(message: _Message) -> _Message:
    """A deep copy of a protobuf message."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def field_as_str(name: str | bytes) -> str:
    """Decode a protobuf string field to `str`, since protobuf returns `bytes` for one that is not valid UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def set_string_field(message: Message, field: str, *names: str) -> None:
    """Set a single or repeated string field of a protobuf message, even to text that is not valid UTF-8.

    Plain assignment refuses such text, so the field is parsed from its wire encoding.
    """
    number = message.DESCRIPTOR.fields_by_name[field].number
    message.ClearField(field)
    message.MergeFromString(
        b"".join(encode_delimited_field(number, n.encode("utf-8", "surrogateescape")) for n in names)
    )
