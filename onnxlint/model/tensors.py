"""Read a tensor's data, wherever and however it is stored. Small tensors need no numpy."""

import struct
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from onnxlint.model import external
from onnxlint.model.dtypes import BITS, CODES, HALVES, NAMES, NUMBERS
from onnxlint.model.errors import ModelError
from onnxlint.model.model import Model
from onnxlint.model.payloads import DATA_FIELDS, FIXED_WIDTHS, RAW_DATA, VARINT_FIELDS, TensorPayload
from onnxlint.model.proto import TensorProto, copy_of
from onnxlint.model.walk import all_tensors
from onnxlint.model.wire import ByteSource, ByteSpan, encode_delimited_field

SMALL = 4096  # elements
_TOO_MANY = 2**63
_LONGEST_VARINT = 10
_CONTINUATIONS = bytes(range(0x80, 0x100))  # every byte of a varint but its last

STRUCT_CODES = {
    "float16": "e", "float32": "f", "float64": "d", "bool": "?", "bfloat16": "H",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip
_TYPED_FIELDS = {
    "float32": "float_data", "complex64": "float_data", "float64": "double_data", "complex128": "double_data",
    "int64": "int64_data", "uint32": "uint64_data", "uint64": "uint64_data", "string": "string_data",
}  # fmt: skip
_BYTES = {CODES[name]: BITS[name] // 8 for name in STRUCT_CODES}
_SCALAR_LAYOUTS = {CODES[name]: struct.Struct(f"<{STRUCT_CODES[name]}") for name in ("float16", "float32", "float64")}


def element_count(tensor: TensorProto) -> int:
    """How many elements the tensor's dims declare; -1 if a dimension is negative."""
    total = 1
    for dim in tensor.dims[:]:
        if dim < 0:
            return -1
        total = min(total * dim, _TOO_MANY)
    return total


def declared_byte_size(tensor: TensorProto) -> int:
    """How many bytes the tensor's dims and type call for."""
    return (element_count(tensor) * BITS.get(NAMES.get(tensor.data_type, ""), 0) + 7) // 8


def has_valid_inline_raw_data(model: Model, tensor: TensorProto) -> bool:
    """Whether the tensor's own `raw_data` holds exactly as many numbers as its dims declare.

    This is a quick check for the thousands of small tensors in an export. It is false for an empty tensor, and for
    types such as int4, float8 and string.
    """
    size, raw = _BYTES.get(tensor.data_type, 0), tensor.raw_data
    for dim in tensor.dims[:]:
        size *= dim
        if not 0 < size < _TOO_MANY:
            return False
    return 0 < size == len(raw) and not tensor.data_location and not raw.startswith(model.payloads.prefix)


def describe_length_mismatch(model: Model, tensor: TensorProto) -> str | None:
    """Describe how the length of a tensor's data contradicts its dims and type; None if it does not."""
    dtype, elements = NAMES.get(tensor.data_type), element_count(tensor)
    if elements < 0:
        return "has a negative dimension"
    if dtype is None:
        return None if tensor.data_type > 0 else "has no element type"
    need, raw = (elements * BITS[dtype] + 7) // 8, tensor.raw_data
    field, unit = _TYPED_FIELDS.get(dtype, "int32_data"), "bytes"
    if reference := external.data_location_of(tensor):
        have = reference.length or need
    elif raw and not raw.startswith(model.payloads.prefix):
        have = len(raw)
    elif tensor.HasField("segment"):
        return None
    elif (payload := model.payloads.find_for_tensor(tensor)) and payload.field == RAW_DATA:
        have = payload.content.size
    else:
        unit = "entries"
        need = need if BITS[dtype] in (2, 4) else elements * (2 if dtype.startswith("complex") else 1)
        have = _count_typed_field_entries(model, payload, field, need) if payload else len(getattr(tensor, field))
    return None if have == need else f"has {have:,} {unit} of data, but {dtype}{tensor.dims[:8]} needs {need:,}"


def _count_typed_field_entries(model: Model, payload: TensorPayload, field: str, need: int) -> int:
    """How many numbers a large tensor's data holds in the typed field `field`, such as `int32_data`.

    Long varint data is not read. The result is then the count nearest to `need` that its size in bytes allows.
    """
    size = payload.content.size
    if DATA_FIELDS[payload.field] != field:
        return 0
    if payload.field in FIXED_WIDTHS:
        return size // FIXED_WIDTHS[payload.field]
    if size <= _LONGEST_VARINT * SMALL:
        return sum(len(chunk.translate(None, _CONTINUATIONS)) for chunk in payload_chunks(model, payload))
    return max(min(need, size), -(-size // _LONGEST_VARINT))  # counting them would read the weights


def is_readable(model: Model, tensor: TensorProto) -> bool:
    """Whether the tensor's numbers can be read: its type is supported, and its data is present and whole."""
    if (
        NAMES.get(tensor.data_type) not in NUMBERS
        or tensor.HasField("segment")
        or describe_length_mismatch(model, tensor)
    ):
        return False
    return tensor.data_location != TensorProto.EXTERNAL or _external_file_and_span(model, tensor) is not None


def _external_file_and_span(model: Model, tensor: TensorProto) -> tuple[str, ByteSpan] | None:
    reference = external.data_location_of(tensor)
    if reference is None or reference.offset is None:
        return None
    file = model.find_data_file(reference.location)
    span = ByteSpan(reference.offset, reference.offset + declared_byte_size(tensor))
    return (file.path, span) if file and not file.problem and span.start <= span.end <= file.size else None


def file_chunks(path: str, span: ByteSpan) -> Iterator[bytes]:
    """The bytes of a part of a file, in chunks."""
    with open(path, "rb") as file:
        yield from ByteSource(file, span.end).chunks(span)


def external_data_chunks(model: Model, tensor: TensorProto) -> Iterator[bytes] | None:
    """The data of an external tensor in chunks; None if it is not external, or its file cannot supply the data."""
    place = _external_file_and_span(model, tensor)
    return file_chunks(*place) if place else None


def payload_chunks(model: Model, payload: TensorPayload) -> Iterator[bytes]:
    """A large tensor's data in chunks of bytes, whether it lies in the model's file or is generated."""
    content = payload.content
    return model.source.chunks(content) if isinstance(content, ByteSpan) else content.chunks()


def raw_data_chunks(model: Model, tensor: TensorProto) -> Iterator[bytes]:
    """Yield a readable tensor's data in the byte format of `raw_data`. No chunk splits an element."""
    dtype = NAMES[tensor.data_type]
    if chunks := external_data_chunks(model, tensor):
        yield from chunks
    elif (payload := model.payloads.find_for_tensor(tensor)) is None:
        yield tensor.raw_data or _typed_field_to_raw_data(tensor, dtype)
    elif payload.field not in VARINT_FIELDS:
        yield from payload_chunks(model, payload)
    else:
        rest, size = b"", 0
        for chunk in payload_chunks(model, payload):
            chunk = rest + chunk
            whole = chunk.rstrip(_CONTINUATIONS)
            rest = chunk[len(whole) :]
            raw = _typed_field_to_raw_data(
                _parse_data_field_into_tensor(TensorProto(), encode_delimited_field(payload.field, whole)), dtype
            )
            size += len(raw)
            if len(rest) >= _LONGEST_VARINT or size > declared_byte_size(tensor):
                break
            yield raw
        if rest or size != declared_byte_size(tensor):
            raise ModelError(f"tensor {tensor.name!r} has the wrong amount of data; export the model again")


def load_data_inline(model: Model, tensor: TensorProto) -> bool:
    """Read a tensor's data from its file into the tensor itself. Returns False if external data is missing."""
    if tensor.data_location == TensorProto.EXTERNAL:
        if (chunks := external_data_chunks(model, tensor)) is None:
            return False
        tensor.raw_data = b"".join(chunks)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    elif payload := model.payloads.find_for_tensor(tensor):
        data = b"".join(payload_chunks(model, payload))
        tensor.ClearField("raw_data")
        _parse_data_field_into_tensor(tensor, encode_delimited_field(payload.field, data))
    return True


def _parse_data_field_into_tensor(tensor: TensorProto, field: bytes) -> TensorProto:
    """Parse an encoded data field into the tensor, and return the tensor. Raises `ModelError` if it is damaged."""
    try:
        tensor.MergeFromString(field)
    except DecodeError as error:
        raise ModelError("has damaged tensor data; download or export it again") from error
    return tensor


def _typed_field_to_raw_data(tensor: TensorProto, dtype: str) -> bytes:
    entries, code = getattr(tensor, _TYPED_FIELDS.get(dtype, "int32_data")), STRUCT_CODES[dtype]
    if code not in "fdqQ?":  # bit patterns, in a field that is wider than they are
        mask, code = 2 ** BITS[dtype] - 1, "H" if dtype in HALVES else code.upper()
        entries = [entry & mask for entry in entries]
    return struct.pack(f"<{len(entries)}{code}", *entries)


def read_raw_float_scalar(tensor: TensorProto) -> float | None:
    """The number in a rank-0 float tensor's `raw_data`, or else None. A fast path, as exports hold thousands."""
    layout, raw = _SCALAR_LAYOUTS.get(tensor.data_type), tensor.raw_data
    if layout and len(raw) == layout.size and not tensor.dims and not tensor.data_location:
        return float(layout.unpack(raw)[0])
    return None


def read_small_tensor(model: Model, tensor: TensorProto) -> tuple[float, ...] | None:
    """The values of a small tensor; None for a large or unreadable one."""
    if element_count(tensor) > SMALL or not is_readable(model, tensor):
        return None
    return unpack_raw_data(b"".join(raw_data_chunks(model, tensor)), NAMES[tensor.data_type])


def unpack_raw_data(raw: bytes, dtype: str) -> tuple[float, ...]:
    """Decode the bytes of `raw_data` as numbers of this type."""
    elements = len(raw) * 8 // BITS[dtype]
    values = struct.unpack(f"<{elements}{STRUCT_CODES[dtype]}", raw)
    if dtype == "bfloat16":
        return struct.unpack(f"<{elements}f", struct.pack(f"<{elements}I", *(bits << 16 for bits in values)))
    return values


def external_data_size(model: Model) -> int:
    """The size of the data that lies in other files, as the tensors declare it."""
    outside = (tensor for tensor in all_tensors(model.proto) if tensor.data_location == TensorProto.EXTERNAL)
    return sum(max(declared_byte_size(tensor), 0) for tensor in outside)


def reinterpret_as_uint8(tensor: TensorProto) -> TensorProto:
    """A copy of the tensor that is declared as a flat uint8 tensor of the same bytes.

    It serves to read types of 8 bits or fewer, such as packed int4.
    """
    view = copy_of(tensor)
    view.data_type, view.dims[:] = CODES["uint8"], [declared_byte_size(tensor)]
    return view


def is_large_external(tensor: TensorProto) -> bool:
    """Whether the tensor's data is external and has more than `SMALL` elements, too many to bring inline."""
    return tensor.data_location == TensorProto.EXTERNAL and element_count(tensor) > SMALL
