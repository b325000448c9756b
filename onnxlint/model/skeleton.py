"""Read a model's bytes without its large tensor data, so that the cost depends on the graph and not the file size."""

import re

from onnxlint.model.errors import (
    BYTES_PER_ENTRY,
    FREE_ENTRIES,
    MAX_FIELDS,
    MAX_NODES,
    MAX_SUBGRAPH_DEPTH,
    subgraph_depth_error,
    too_many_entries_for_size_error,
    too_many_nodes_error,
    too_many_protobuf_fields_error,
)
from onnxlint.model.payloads import DATA_FIELDS, FIXED_WIDTHS, RAW_DATA, STRING_DATA, PayloadRegistry, TensorPayload
from onnxlint.model.wire import DELIMITED, ByteSource, ByteSpan, WireError, encode_delimited_field, encode_field_header

LARGE = 1024  # smaller messages are parsed whole
# An attribute or tensor with more fields than this is an unpacked list, which protobuf walks faster.
_MANY_FIELDS = 128

# The fields that can lead to a tensor, by kind of message.
FIELDS_LEADING_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_NODE_FIELDS = {"graph": 1, "function": 7}
# Protobuf merges these if they are given twice, and a marker cannot stand for half of a tensor.
_SINGLE_TENSORS = {"attribute": (5, 22), "sparse": (1, 2)}
# How an attribute of 128 bytes or more starts. A node without one is only large for its stack trace.
_LONG_ATTRIBUTE = re.compile(rb"\x2a[\x80-\xff]")


def read_without_large_tensors(source: ByteSource, payloads: PayloadRegistry) -> bytes:
    """The model's bytes, with each large tensor's data replaced by a short key (a marker).

    The place of that data in the file is registered in `payloads` under the key.
    """
    return b"".join(_TensorDataStripper(source, payloads).strip_large_tensors("model", ByteSpan(0, source.size), -1))


class _TensorDataStripper:
    def __init__(self, source: ByteSource, payloads: PayloadRegistry) -> None:
        self.source = source
        self.payloads = payloads
        self.nodes = 0  # of all graphs, so that too many are refused before protobuf builds them
        self.entries = 0

    def strip_large_tensors(self, kind: str, span: ByteSpan, depth: int) -> list[bytes]:
        """The bytes of a protobuf message, with each large tensor's data replaced by a key into `self.payloads`.

        They come as a list of pieces, since joining them would copy them at each level of nesting.
        """
        source = self.source
        if kind == "tensor":
            return [_replace_large_data_with_marker(source, self.payloads, span)]
        depth += kind == "graph"
        if depth > MAX_SUBGRAPH_DEPTH:
            raise subgraph_depth_error()
        if kind in _SINGLE_TENSORS and not _can_strip_tensor_data(source, kind, span):
            return [source.read(*span)]
        children, node_field = FIELDS_LEADING_TO_TENSORS[kind], _NODE_FIELDS.get(kind)
        pieces, kept, seen = [], span.start, 0

        def count_and_check_limits(number: int, fields: int, end: int) -> None:
            nonlocal seen
            seen += fields
            # Against the bytes so far, so that a long run of empty entries is refused at its start.
            self.entries += fields
            if self.entries > FREE_ENTRIES + end // BYTES_PER_ENTRY:
                raise too_many_entries_for_size_error()
            if number == node_field:
                self.nodes += fields
                if self.nodes > MAX_NODES:
                    raise too_many_nodes_error()
            elif seen > MAX_FIELDS:
                raise too_many_protobuf_fields_error()

        def skip_small_messages(window: bytes, base: int, at: int) -> int:
            fields, end = _skip_run_of_small_messages(window, at, node_field)
            if fields:
                count_and_check_limits(window[at] >> 3, fields, base + end)
            return end

        for number, wire_type, first, content, end in source.scan_protobuf_fields(
            *span, skip_small_messages if node_field else None
        ):
            if end - content > LARGE and wire_type == DELIMITED and number in children:
                child = self.strip_large_tensors(children[number], ByteSpan(content, end), depth)
                pieces += [source.read(kept, first), encode_field_header(number, sum(map(len, child))), *child]
                kept = end
            count_and_check_limits(number, 1, end)
        pieces.append(source.read(kept, span.end))
        return pieces


def _skip_run_of_small_messages(window: bytes, at: int, node_field: int | None) -> tuple[int, int]:
    """Skip consecutive messages of one field that hold no large tensor. Returns their count and their end offset."""
    size, fields = len(window), 0
    last, tag = size - 3, window[at] if at < size else 0
    if not 8 <= tag < 0x80 or tag & 7 != DELIMITED:
        return 0, at
    # The hot loop of reading: it only knows lengths of one and two bytes.
    while at < last and window[at] == tag:
        if (length := window[at + 1]) < 0x80:
            end = at + 2 + length
        elif window[at + 2] < 0x80:
            length += (window[at + 2] - 1) << 7
            end = at + 3 + length
            if length > LARGE and (tag >> 3 != node_field or _LONG_ATTRIBUTE.search(window, at + 3, end)):
                break
        else:
            break
        if end > size:
            break
        at = end
        fields += 1
    return fields, at


def _can_strip_tensor_data(source: ByteSource, kind: str, span: ByteSpan) -> bool:
    """Whether the tensor data in an attribute or sparse tensor can be left out when it is parsed.

    It cannot if the message has very many fields, or gives a non-repeated tensor field twice, which protobuf merges.
    """
    numbers = []
    for number, *_ in source.scan_protobuf_fields(*span):
        numbers.append(number)
        if len(numbers) > _MANY_FIELDS:
            return False
    return all(numbers.count(number) < 2 for number in _SINGLE_TENSORS[kind])


def _replace_large_data_with_marker(source: ByteSource, payloads: PayloadRegistry, span: ByteSpan) -> bytes:
    data = []
    for count, field in enumerate(source.scan_protobuf_fields(*span)):
        if field[0] in DATA_FIELDS:
            data.append(field)
        if len(data) > 1 or count > _MANY_FIELDS:
            return source.read(*span)
    if data:
        number, wire_type, first, content, end = data[0]
        if wire_type == DELIMITED and number != STRING_DATA and end - content > LARGE:
            if (end - content) % FIXED_WIDTHS.get(number, 1):
                raise WireError(f"the tensor data at byte {first} ends in the middle of a number")
            marker = payloads.add(TensorPayload(number, ByteSpan(content, end)))
            return (
                source.read(span.start, first) + encode_delimited_field(RAW_DATA, marker) + source.read(end, span.end)
            )
    return source.read(*span)
