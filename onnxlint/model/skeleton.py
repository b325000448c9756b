"""Read a model's bytes, leaving out large tensor data, so that cost follows the graph and not the file."""

from onnxlint.model.errors import (
    MAX_FIELDS,
    MAX_NODES,
    MAX_SUBGRAPH_DEPTH,
    LimitError,
    too_deep,
    too_many_nodes,
)
from onnxlint.model.payloads import DATA_FIELDS, RAW_DATA, STRING_DATA, Payload, Payloads
from onnxlint.model.wire import DELIMITED, Source, Span, delimited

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
# Protobuf merges these if they are given twice, and a marker cannot stand for half of a tensor.
_SINGLE_TENSORS = {"attribute": (5, 22), "sparse": (1, 2)}


def read_skeleton(source: Source, payloads: Payloads) -> bytes:
    return _strip(source, payloads, "model", Span(0, source.size), -1)


def _strip(source: Source, payloads: Payloads, kind: str, span: Span, depth: int) -> bytes:
    if kind == "tensor":
        return _strip_tensor(source, payloads, span)
    depth += kind == "graph"
    if depth > MAX_SUBGRAPH_DEPTH:
        raise too_deep()
    children = CHILDREN[kind]
    if kind in _SINGLE_TENSORS and not _is_plain(source, kind, span):
        return source.read(*span)
    pieces, kept = [], span.start
    for count, (number, wire_type, first, content, end) in enumerate(source.fields(*span)):
        if end - content > LARGE and wire_type == DELIMITED and number in children:
            child = _strip(source, payloads, children[number], Span(content, end), depth)
            pieces += [source.read(kept, first), delimited(number, child)]
            kept = end
        if count >= MAX_NODES:
            if children.get(number) == "node":
                raise too_many_nodes()
            if count >= MAX_FIELDS:
                raise LimitError(f"has more than {MAX_FIELDS:,} entries in one {kind}")
    pieces.append(source.read(kept, span.end))
    return b"".join(pieces)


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
            marker = payloads.add(Payload(number, Span(content, end)))
            return source.read(span.start, first) + delimited(RAW_DATA, marker) + source.read(end, span.end)
    return source.read(*span)
