"""Encode an edited model so that every message that did not change keeps its author's bytes."""

from collections import Counter
from collections.abc import Iterator

from google.protobuf.message import Message

from onnxlint.model.payloads import Payloads, Stream
from onnxlint.model.proto import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnxlint.model.skeleton import CHILDREN
from onnxlint.model.wire import DELIMITED, Source, Span, header

Piece = bytes | Span | Stream


def size_of(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def stream(pieces: list[Piece], source: Source) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from source.chunks(piece) if isinstance(piece, Span) else piece.chunks()


def splice(source: Source, payloads: Payloads, original: ModelProto, edited: ModelProto) -> list[Piece]:
    """The edited model as new bytes between ranges of the source."""
    if edited == original:
        return [Span(0, source.size)]
    splicer = _Splicer(source, payloads)
    splicer.index("model", original, [Span(0, source.size)])
    return splicer.encode("model", edited.SerializeToString())


def _holds_graph(message: Message) -> bool:
    if isinstance(message, NodeProto):
        return any(map(_holds_graph, message.attribute))
    if isinstance(message, AttributeProto):
        return message.HasField("g") or bool(message.graphs)
    return isinstance(message, GraphProto | FunctionProto)


class _Splicer:
    def __init__(self, source: Source, payloads: Payloads) -> None:
        self.source = source
        self.payloads = payloads
        # Where each message of the original lies, by how protobuf would encode it today.
        self.places: dict[tuple[str, int, bytes], list[Span]] = {}

    def index(self, kind: str, message: Message, parts: list[Span]) -> None:
        """Note the places of a message's children. A message given twice has two parts."""
        descriptors = message.DESCRIPTOR.fields_by_number
        seen: Counter[int] = Counter()
        singles: dict[int, list[tuple[Span, Span]]] = {}
        for part in parts:
            for number, wire_type, first, content, end in self.source.fields(*part):
                field = descriptors.get(number)
                if wire_type != DELIMITED or field is None or field.message_type is None:
                    continue
                child = getattr(message, field.name)
                if isinstance(child, Message):
                    singles.setdefault(number, []).append((Span(first, end), Span(content, end)))
                else:
                    self._note(kind, number, child[seen[number]], [Span(first, end)], [Span(content, end)])
                    seen[number] += 1
        for number, spans in singles.items():
            child = getattr(message, descriptors[number].name)
            self._note(kind, number, child, [whole for whole, _ in spans], [part for _, part in spans])

    def _note(self, kind: str, number: int, child: Message, wholes: list[Span], parts: list[Span]) -> None:
        encoded = child.SerializeToString()
        self.places.setdefault((kind, number, encoded), wholes)
        child_kind = CHILDREN[kind].get(number)
        # Only a graph can be edited inside another message and still hold untouched ones.
        if child_kind and _holds_graph(child):
            self.index(child_kind, child, parts)

    def encode(self, kind: str, encoded: bytes) -> list[Piece]:
        if kind == "tensor":
            return self._encode_tensor(encoded)
        pieces: list[Piece] = []
        for number, wire_type, first, content, end in Source.of(encoded).fields(0, len(encoded)):
            child = encoded[content:end]
            if wire_type == DELIMITED and (places := self.places.get((kind, number, child))):
                for place in places:
                    if pieces and isinstance(last := pieces[-1], Span) and last.end == place.start:
                        pieces[-1] = Span(last.start, place.end)
                    else:
                        pieces.append(place)
            elif wire_type == DELIMITED and number in CHILDREN[kind]:
                inner = self.encode(CHILDREN[kind][number], child)
                pieces += [header(number, size_of(inner)), *inner]
            else:
                pieces.append(encoded[first:end])
        return pieces

    def _encode_tensor(self, encoded: bytes) -> list[Piece]:
        if self.payloads.prefix in encoded:
            tensor = TensorProto.FromString(encoded)
            if payload := self.payloads.of(tensor):
                tensor.ClearField("raw_data")
                return [
                    tensor.SerializeToString(),
                    header(payload.field, payload.content.size),
                    payload.content,
                ]
        return [encoded]
