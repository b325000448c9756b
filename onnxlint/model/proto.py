"""ONNX's protobuf messages, built from a stored descriptor because `import onnx` takes a second."""

import os
from typing import TYPE_CHECKING, TypeVar

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from onnxlint.model.wire import delimited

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
    "set_text",
    "text",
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

    def _message(name):
        return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"onnx.{name}"))

    AttributeProto = _message("AttributeProto")
    FunctionProto = _message("FunctionProto")
    GraphProto = _message("GraphProto")
    ModelProto = _message("ModelProto")
    NodeProto = _message("NodeProto")
    TensorProto = _message("TensorProto")
    TypeProto = _message("TypeProto")
    ValueInfoProto = _message("ValueInfoProto")


def copy_of(message: _Message) -> _Message:
    """A deep copy of a protobuf message."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def text(name: str | bytes) -> str:
    """A string field as `str`: protobuf hands back `bytes` for one that is not UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "surrogateescape")


def set_text(message: Message, field: str, *names: str) -> None:
    """Set a string field, single or repeated, by way of the wire: assignment refuses non-UTF-8 names."""
    number = message.DESCRIPTOR.fields_by_name[field].number
    message.ClearField(field)
    message.MergeFromString(b"".join(delimited(number, n.encode("utf-8", "surrogateescape")) for n in names))
