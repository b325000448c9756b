"""Convert between the binary form of a model and the text forms that `onnx.load` reads."""

import os
import re
import warnings

from onnxlint.model.errors import MAX_SCOPE_DEPTH, LimitError, ModelError

_FORMS = {
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
}
# A string need not end and is never scanned twice, so that the time is linear for any text.
_STRINGS_AND_COMMENTS = r"""(?s)"(?:\\.|[^"\\]++)*+"?|'(?:\\.|[^'\\\n]++)*+'?|#[^\n]*"""
_NOT_TEXT = "is not UTF-8 text; save it as UTF-8, or if it is a binary model, give it the extension .onnx"


def text_form_for_path(path: str) -> str | None:
    """The text format ("json", "textproto" or "onnxtxt") of the path's extension, or None for binary."""
    return _FORMS.get(os.path.splitext(path)[1].lower())


def text_to_binary(data: bytes, form: str) -> bytes:
    """Convert a model from a text form to the binary form."""
    import onnx.serialization

    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise ModelError(_NOT_TEXT) from error
    if "\0" in text:  # ONNX's parser would stop there, and a fix would drop the rest
        raise ModelError(_NOT_TEXT)
    _reject_too_deep_nesting(text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # onnxtxt is "experimental"
            model = onnx.serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())
        return bytes(model.SerializeToString())
    except Exception as error:  # each parser has its own error types
        cause = error.args[0] if error.args else error
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
        raise ModelError(f"is not an ONNX model in {form} form: {' '.join(cause.split())[:300]}") from error


def binary_to_text(binary: bytes, form: str, like: bytes) -> bytes:
    """Convert a binary model to the text form `form`, with the byte order mark and line ends of `like`.

    `like` is the text that is being replaced. Raises `ModelError` if its comments or any of the model's content would
    be lost.
    """
    import onnx.serialization

    refusal = f"cannot be rewritten as {form} without losing {{}}; write a binary with --fix-to MODEL.onnx"
    if any(token[0] == "#" for token in re.findall(_STRINGS_AND_COMMENTS, like.decode("utf-8-sig"))):
        raise ModelError(refusal.format("its comments"))
    model = onnx.ModelProto.FromString(binary)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = bytes(onnx.serialization.registry.get(form).serialize_proto(model))
        same = _model_bytes_for_comparison(text_to_binary(data, form)) == _model_bytes_for_comparison(binary)
    except Exception as error:
        raise ModelError(refusal.format("content")) from error
    if not same:
        raise ModelError(refusal.format("content"))
    data = data.rstrip(b"\n") + b"\n"
    if b"\r\n" in like:
        data = data.replace(b"\n", b"\r\n")
    return like[:3] + data if like.startswith(b"\xef\xbb\xbf") else data


def _model_bytes_for_comparison(binary: bytes) -> bytes:
    """Serialise the model for comparison, normalising what a text form may change: number storage and empty names."""
    import onnx
    from google.protobuf.message import Message

    model = onnx.ModelProto.FromString(binary)
    pending: list[Message] = [model]
    while pending:
        message = pending.pop()
        if (
            isinstance(message, onnx.TensorProto)
            and message.data_type != message.STRING
            and message.data_location != message.EXTERNAL
        ):
            raw = onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(message)).raw_data
            for name in ("float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
                message.ClearField(name)
            message.raw_data = raw
        for field, content in message.ListFields():
            if content == "":
                message.ClearField(field.name)
            elif field.message_type:
                pending += [content] if isinstance(content, Message) else content
    return bytes(model.SerializeToString())


def _reject_too_deep_nesting(text: str) -> None:
    """Refuse text whose brackets nest too deeply: the parsers recurse, and ONNX's own overflows the C++ stack."""
    depth = 0
    for bracket in re.findall(r"[][{}()]", re.sub(_STRINGS_AND_COMMENTS, "", text)):
        depth = depth + 1 if bracket in "[{(" else max(depth - 1, 0)
        if depth > 2 * MAX_SCOPE_DEPTH:
            raise LimitError(f"nests brackets more than {2 * MAX_SCOPE_DEPTH} deep")
