"""Encode an edited model so that every message that did not change keeps its author's bytes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from google.protobuf.message import Message

from onnxlint.model.payloads import Payloads, Stream
from onnxlint.model.proto import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnxlint.model.skeleton import CHILDREN
from onnxlint.model.wire import DELIMITED, Field, Source, Span, header

ByteProgress = Callable[[int, int], None]  # bytes written, and in all
Piece = bytes | Span | Stream
_Places = Sequence[int]  # starts and ends in turn: a span for each message of a large graph would cost too much


def size_of(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def stream(pieces: list[Piece], source: Source) -> Iterator[bytes]:
    """The bytes of the pieces in order, with spans read from `source`."""
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from source.chunks(piece) if isinstance(piece, Span) else piece.chunks()


def reporting(chunks: Iterable[bytes], total: int, progress: ByteProgress | None) -> Iterator[bytes]:
    """Pass the chunks on, and tell `progress` how many bytes have gone by."""
    done = 0
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        if progress and total:
            progress(done, total)


def splice(source: Source, payloads: Payloads, original: ModelProto, edited: ModelProto) -> list[Piece]:
    """Encode the edited model as pieces: spans of the source for what is unchanged, and new bytes for the rest."""
    if edited == original:
        return [Span(0, source.size)]
    splicer = _Splicer(source, payloads)
    splicer.index("model", original, [Span(0, source.size)])
    return splicer.encode("model", edited.SerializeToString())


def _spans(places: _Places) -> list[Span]:
    return list(map(Span, places[::2], places[1::2]))


def _holds_graph(message: Message) -> bool:
    if isinstance(message, NodeProto):
        return any(map(_holds_graph, message.attribute[:]))
    if isinstance(message, AttributeProto):
        return message.HasField("g") or bool(message.graphs)
    return isinstance(message, (GraphProto, FunctionProto))


class _Splicer:
    def __init__(self, source: Source, payloads: Payloads) -> None:
        self.source = source
        self.payloads = payloads
        # Where each message of the original lies, by its kind and field, and by how protobuf would encode it today.
        self.places: defaultdict[tuple[str, int], dict[bytes, _Places]] = defaultdict(dict)

    def index(self, kind: str, message: Message, parts: list[Span]) -> None:
        """Note the places of a message's children. A message given twice has two parts."""
        children = {field.number: child for field, child in message.ListFields() if field.message_type}
        repeated = {number: iter(child) for number, child in children.items() if not isinstance(child, Message)}
        singles: dict[int, list[Field]] = {}
        for part in parts:
            for field in self.source.fields(*part):
                number, wire_type, first, content, end = field
                if wire_type == DELIMITED and number in repeated:
                    self._note(kind, number, next(repeated[number]), (first, end), (content, end))
                elif wire_type == DELIMITED and number in children:
                    singles.setdefault(number, []).append(field)
        for number, fields in singles.items():
            wholes = tuple(bound for _, _, first, _, end in fields for bound in (first, end))
            contents = tuple(bound for *_, content, end in fields for bound in (content, end))
            self._note(kind, number, children[number], wholes, contents)

    def _note(self, kind: str, number: int, child: Message, wholes: _Places, contents: _Places) -> None:
        self.places[kind, number].setdefault(child.SerializeToString(), wholes)
        child_kind = CHILDREN[kind].get(number)
        # Only a graph can be edited inside another message and still hold untouched ones.
        if child_kind and _holds_graph(child):
            self.index(child_kind, child, _spans(contents))

    def encode(self, kind: str, encoded: bytes) -> list[Piece]:
        """Split an encoded message into pieces, using the source's bytes for each child that did not change."""
        if kind == "tensor":
            return self._encode_tensor(encoded)
        pieces: list[Piece] = []
        run: list[int] = []  # the places of the untouched messages since the last piece
        for number, wire_type, first, content, end in Source.of(encoded).fields(0, len(encoded)):
            child = encoded[content:end]
            if wire_type == DELIMITED and (places := self.places[kind, number].get(child)):
                if run and run[-1] == places[0]:
                    run[-1:] = places[1:]
                else:
                    run += places
                continue
            pieces += _spans(run)
            run = []
            if wire_type == DELIMITED and number in CHILDREN[kind]:
                inner = self.encode(CHILDREN[kind][number], child)
                pieces += [header(number, size_of(inner)), *inner]
            else:
                pieces.append(encoded[first:end])
        return [*pieces, *_spans(run)]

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
