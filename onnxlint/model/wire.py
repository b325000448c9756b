"""Just enough of protobuf's wire format to find where each field lies."""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from onnxlint.model.errors import MAX_FIELDS, ModelError, too_many_protobuf_fields_error

DELIMITED = 2
_VARINT, _FIXED64, _GROUP_START, _GROUP_END, _FIXED32 = 0, 1, 3, 4, 5
# Little is read after a jump, since a weight may come next. The window doubles while fields lie close together.
_WINDOW, _WIDEST_WINDOW = 1 << 13, 1 << 18
_LONGEST_HEADER = 20  # a tag and a length
CHUNK = 1 << 20

# A field's number, wire type, first byte, first byte of content, and end.
Field = tuple[int, int, int, int, int]
# Given a window on the file, the window's place in it and a field's place in the window, says where to go on.
Skip = Callable[[bytes, int, int], int]


class WireError(ModelError):
    """The bytes are not protobuf."""


class TruncatedError(WireError):
    """A field runs past the end of the file."""


class ByteSpan(NamedTuple):
    """A range of byte offsets, from `start` up to but not including `end`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def encode_varint(number: int) -> bytes:
    """Encode a number as a protobuf varint."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def encode_field_header(number: int, length: int) -> bytes:
    """The tag and length that precede the content of a length-delimited field."""
    return encode_varint(number << 3 | DELIMITED) + encode_varint(length)


def encode_delimited_field(number: int, content: bytes) -> bytes:
    """Encode a whole length-delimited field."""
    return encode_field_header(number, len(content)) + content


def _read_varint(window: bytes, at: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(window[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    if len(window) < at + 10:
        raise TruncatedError("it ends in the middle of a field")
    raise WireError("it holds a malformed number")


class ByteSource:
    """Random access to the bytes of a file. It avoids mmap, as a mapped file that shrinks kills the process."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file = file
        self.size = size

    @classmethod
    def from_bytes(cls, data: bytes) -> "ByteSource":
        return cls(io.BytesIO(data), len(data))

    def read(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        data = self.file.read(end - start)
        if len(data) != end - start:
            raise ModelError("changed while it was being read; run onnxlint again")
        return data

    def chunks(self, span: ByteSpan) -> Iterator[bytes]:
        for start in range(span.start, span.end, CHUNK):
            yield self.read(start, min(start + CHUNK, span.end))

    def scan_protobuf_fields(self, start: int, end: int, skip: Skip | None = None) -> Iterator[Field]:
        """Yield the number, wire type and offsets of each protobuf field in this byte range.

        Their content is not read. The callback `skip` may return a later offset to go on from, to pass over some
        fields.
        """
        window, base, refill, width = b"", start, start, _WINDOW
        position, groups, grouped, first = start, 0, 0, start
        while position < end:
            if position >= refill:
                is_dense = bool(window) and position - first < _WINDOW
                base, width = position, min(2 * width, _WIDEST_WINDOW) if is_dense else _WINDOW
                window = self.read(base, min(base + width, end))
                refill = base + width - _LONGEST_HEADER
            if not groups:
                first = position
            elif (grouped := grouped + 1) > MAX_FIELDS:
                raise too_many_protobuf_fields_error()
            at = position - base
            tag = window[at]
            tag, at = (tag, at + 1) if tag < 0x80 else _read_varint(window, at)
            kind, length = tag & 7, 0
            if kind == DELIMITED:
                if at < len(window) and window[at] < 0x80:
                    length, at = window[at], at + 1
                else:
                    length, at = _read_varint(window, at)
            elif kind == _VARINT:
                length = _read_varint(window, at)[1] - at
            elif kind in (_FIXED32, _FIXED64):
                length = 4 if kind == _FIXED32 else 8
            elif kind == _GROUP_START:
                groups += 1
            elif kind == _GROUP_END and groups:
                groups -= 1
            else:
                raise WireError(f"byte {position} starts no field")
            if tag < 8 or groups > 100:
                raise WireError(f"byte {position} starts no field")
            position = base + at + length
            if position > end:
                if end == self.size:
                    raise TruncatedError(f"it has {end:,} bytes, but its content needs {position:,} or more")
                raise WireError(f"the field at byte {first} overruns its message")
            if not groups:
                yield tag >> 3, kind, first, base + at, position
                if skip and position < refill:
                    position = base + skip(window, base, position - base)
        if groups:
            raise WireError("a group of fields is never closed")
