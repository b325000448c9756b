"""Read a model's bytes, leaving out large tensor data, so that cost follows the graph and not the file."""

import re

from onnxlint.model.errors import (
    BYTES_PER_ENTRY,
    FREE_ENTRIES,
    MAX_FIELDS,
    MAX_NODES,
    MAX_SUBGRAPH_DEPTH,
    too_deep,
    too_dense,
    too_many_fields,
    too_many_nodes,
)
from onnxlint.model.payloads import DATA_FIELDS, FIXED_WIDTHS, RAW_DATA, STRING_DATA, Payload, Payloads
from onnxlint.model.wire import DELIMITED, Source, Span, WireError, delimited, header

LARGE = 1024  # smaller messages are parsed whole
# An attribute or tensor with more fields than this is an unpacked list, which protobuf walks faster.
_MANY_FIELDS = 128

# The fields that can lead to a tensor, by kind of message.
CHILDREN: dict[str, dict[int, str]] = {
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


def read_skeleton(source: Source, payloads: Payloads) -> bytes:
    """The model's bytes with each large tensor's data replaced by a marker, which is added to `payloads`."""
    return b"".join(_Reader(source, payloads).strip("model", Span(0, source.size), -1))


class _Reader:
    def __init__(self, source: Source, payloads: Payloads) -> None:
        self.source = source
        self.payloads = payloads
        self.nodes = 0  # of all graphs, so that too many are refused before protobuf builds them
        self.entries = 0

    def strip(self, kind: str, span: Span, depth: int) -> list[bytes]:
        """The message without its large tensor data. It comes in pieces, which each level would copy if joined."""
        source = self.source
        if kind == "tensor":
            return [_strip_tensor(source, self.payloads, span)]
        depth += kind == "graph"
        if depth > MAX_SUBGRAPH_DEPTH:
            raise too_deep()
        if kind in _SINGLE_TENSORS and not _is_plain(source, kind, span):
            return [source.read(*span)]
        children, node_field = CHILDREN[kind], _NODE_FIELDS.get(kind)
        pieces, kept, seen = [], span.start, 0

        def count(number: int, fields: int, end: int) -> None:
            nonlocal seen
            seen += fields
            # Against the bytes so far, so that a long run of empty entries is refused at its start.
            self.entries += fields
            if self.entries > FREE_ENTRIES + end // BYTES_PER_ENTRY:
                raise too_dense()
            if number == node_field:
                self.nodes += fields
                if self.nodes > MAX_NODES:
                    raise too_many_nodes()
            elif seen > MAX_FIELDS:
                raise too_many_fields()

        def skip(window: bytes, base: int, at: int) -> int:
            fields, end = _small_run(window, at, node_field)
            if fields:
                count(window[at] >> 3, fields, base + end)
            return end

        for number, wire_type, first, content, end in source.fields(*span, skip if node_field else None):
            if end - content > LARGE and wire_type == DELIMITED and number in children:
                child = self.strip(children[number], Span(content, end), depth)
                pieces += [source.read(kept, first), header(number, sum(map(len, child))), *child]
                kept = end
            count(number, 1, end)
        pieces.append(source.read(kept, span.end))
        return pieces


def _small_run(window: bytes, at: int, node_field: int | None) -> tuple[int, int]:
    """How many messages of one field follow here that hold no large tensor, and where they end."""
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


def _is_plain(source: Source, kind: str, span: Span) -> bool:
    numbers = []
    for number, *_ in source.fields(*span):
        numbers.append(number)
        if len(numbers) > _MANY_FIELDS:
            return False
    return all(numbers.count(number) < 2 for number in _SINGLE_TENSORS[kind])


def _strip_tensor(source: Source, payloads: Payloads, span: Span) -> bytes:
    data = []
    for count, field in enumerate(source.fields(*span)):
        if field[0] in DATA_FIELDS:
            data.append(field)
        if len(data) > 1 or count > _MANY_FIELDS:
            return source.read(*span)
    if data:
        number, wire_type, first, content, end = data[0]
        if wire_type == DELIMITED and number != STRING_DATA and end - content > LARGE:
            if (end - content) % FIXED_WIDTHS.get(number, 1):
                raise WireError(f"the tensor data at byte {first} ends in the middle of a number")
            marker = payloads.add(Payload(number, Span(content, end)))
            return source.read(span.start, first) + delimited(RAW_DATA, marker) + source.read(end, span.end)
    return source.read(*span)
