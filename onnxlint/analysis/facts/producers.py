"""Recognise the tool that wrote a model, and the Casts that tools have inserted."""

import re

from onnxlint.ir.graph import Node
from onnxlint.model.proto import ModelProto, field_as_str

OWN_CAST_PREFIX = "onnxlint_cast_"
KEPT_CAST_NOTE = "onnxlint: what follows needs this type"  # as a Cast's doc_string
_CONVERTER_CAST = r"_(input|output)_cast_?\d"
_TOOL_CAST = rf"^{OWN_CAST_PREFIX}|^InsertedPrecisionFreeCast_|^auto\.cast\.|{_CONVERTER_CAST}|_cast_to_(fp32|float)"
# These write a Cast only where the author did, or hide which exporter came before them.
_EXPLICIT_PRODUCERS = ("onnx.quantize", "onnxruntime", "skl2onnx", "tf2onnx")


def is_exported_by_pytorch(model: ModelProto) -> bool:
    return model.producer_name == "pytorch"


def is_from_pytorch_before_2_2(model: ModelProto) -> bool:
    """Whether PyTorch before 2.2 exported the model.

    Those versions promoted a tensor to the type of a scalar operand.
    """
    version = (
        re.match(r"(\d{1,9})\.(\d{1,9})", field_as_str(model.producer_version))
        if is_exported_by_pytorch(model)
        else None
    )
    return version is not None and (int(version[1]), int(version[2])) < (2, 2)


def writes_only_explicit_casts(model: ModelProto) -> bool:
    """Whether the model's Casts can be taken as its author's, and not as an exporter's type promotions.

    True for PyTorch from 2.2 on, for skl2onnx and tf2onnx, and for ONNX Runtime's tools, which hide the exporter that
    came before them.
    """
    return (
        not is_from_pytorch_before_2_2(model)
        if is_exported_by_pytorch(model)
        else field_as_str(model.producer_name).startswith(_EXPLICIT_PRODUCERS)
    )


def is_tool_inserted_cast(node: Node) -> bool:
    """Whether the Cast's names or note show that a runtime, a converter or onnxlint inserted it on purpose."""
    names = (node.name, *(value.name for value in node.outputs))
    return node.proto.doc_string == KEPT_CAST_NOTE or any(re.search(_TOOL_CAST, name) for name in names)


def is_named_like_fp16_converter_cast(node: Node) -> bool:
    """Whether the node is named as fp16 converters name their Casts."""
    return re.search(_CONVERTER_CAST, node.name) is not None
