"""Encode an edited model so that every message that did not change keeps its original bytes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from google.protobuf.message import Message

from onnxlint.model.payloads import LazyBytes, PayloadRegistry
from onnxlint.model.proto import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnxlint.model.skeleton import FIELDS_LEADING_TO_TENSORS
from onnxlint.model.wire import DELIMITED, ByteSource, ByteSpan, Field, encode_field_header

ByteProgress = Callable[[int, int], None]  # bytes written, and in all
Piece = bytes | ByteSpan | LazyBytes
_Offsets = Sequence[int]  # starts and ends in turn: a span for each message of a large graph would cost too much


def total_byte_size(pieces: list[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


def read_pieces_as_chunks(pieces: list[Piece], source: ByteSource) -> Iterator[bytes]:
    """Yield the bytes of each piece in order: literal bytes, a byte range of `source`, or generated data."""
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from source.chunks(piece) if isinstance(piece, ByteSpan) else piece.chunks()


def chunks_reporting_progress(chunks: Iterable[bytes], total: int, progress: ByteProgress | None) -> Iterator[bytes]:
    """Yield the chunks unchanged, and call `progress(bytes so far, total)` after each."""
    done = 0
    for chunk in chunks:
        yield chunk
        done += len(chunk)
        if progress and total:
            progress(done, total)


def encode_reusing_original_bytes(
    source: ByteSource, payloads: PayloadRegistry, original: ModelProto, edited: ModelProto
) -> list[Piece]:
    """Serialise the edited model as a list of pieces, reusing the original file's bytes where it can.

    What is unchanged becomes a byte range of `source`, and the rest becomes new bytes.
    """
    if edited == original:
        return [ByteSpan(0, source.size)]
    splicer = _OriginalBytesReusingEncoder(source, payloads)
    splicer.record_offsets_of_submessages("model", original, [ByteSpan(0, source.size)])
    return splicer.split_into_new_and_reused_bytes("model", edited.SerializeToString())


def _offset_pairs_to_spans(places: _Offsets) -> list[ByteSpan]:
    return list(map(ByteSpan, places[::2], places[1::2]))


def _is_or_contains_graph(message: Message) -> bool:
    if isinstance(message, NodeProto):
        return any(map(_is_or_contains_graph, message.attribute[:]))
    if isinstance(message, AttributeProto):
        return message.HasField("g") or bool(message.graphs)
    return isinstance(message, (GraphProto, FunctionProto))


class _OriginalBytesReusingEncoder:
    def __init__(self, source: ByteSource, payloads: PayloadRegistry) -> None:
        self.source = source
        self.payloads = payloads
        # Where each message of the original lies, by its kind and field, and by how protobuf would encode it today.
        self.places: defaultdict[tuple[str, int], dict[bytes, _Offsets]] = defaultdict(dict)

    def record_offsets_of_submessages(self, kind: str, message: Message, parts: list[ByteSpan]) -> None:
        """Record the byte range that each submessage of `message` has in the original file.

        `parts` are the ranges of `message` itself. It has several if the file gives it more than once, which protobuf
        merges.
        """
        children = {field.number: child for field, child in message.ListFields() if field.message_type}
        repeated = {number: iter(child) for number, child in children.items() if not isinstance(child, Message)}
        singles: dict[int, list[Field]] = {}
        for part in parts:
            for field in self.source.scan_protobuf_fields(*part):
                number, wire_type, first, content, end = field
                if wire_type == DELIMITED and number in repeated:
                    self._record_offsets_of_submessage(
                        kind, number, next(repeated[number]), (first, end), (content, end)
                    )
                elif wire_type == DELIMITED and number in children:
                    singles.setdefault(number, []).append(field)
        for number, fields in singles.items():
            wholes = tuple(bound for _, _, first, _, end in fields for bound in (first, end))
            contents = tuple(bound for *_, content, end in fields for bound in (content, end))
            self._record_offsets_of_submessage(kind, number, children[number], wholes, contents)

    def _record_offsets_of_submessage(
        self, kind: str, number: int, child: Message, wholes: _Offsets, contents: _Offsets
    ) -> None:
        self.places[kind, number].setdefault(child.SerializeToString(), wholes)
        child_kind = FIELDS_LEADING_TO_TENSORS[kind].get(number)
        # Only a graph can be edited inside another message and still hold untouched ones.
        if child_kind and _is_or_contains_graph(child):
            self.record_offsets_of_submessages(child_kind, child, _offset_pairs_to_spans(contents))

    def split_into_new_and_reused_bytes(self, kind: str, encoded: bytes) -> list[Piece]:
        """Split a serialised message into new bytes and, for unchanged submessages, ranges of the original file."""
        if kind == "tensor":
            return self._expand_tensor_marker_to_payload(encoded)
        pieces: list[Piece] = []
        run: list[int] = []  # the places of the untouched messages since the last piece
        for number, wire_type, first, content, end in ByteSource.from_bytes(encoded).scan_protobuf_fields(
            0, len(encoded)
        ):
            child = encoded[content:end]
            if wire_type == DELIMITED and (places := self.places[kind, number].get(child)):
                if run and run[-1] == places[0]:
                    run[-1:] = places[1:]
                else:
                    run += places
                continue
            pieces += _offset_pairs_to_spans(run)
            run = []
            if wire_type == DELIMITED and number in FIELDS_LEADING_TO_TENSORS[kind]:
                inner = self.split_into_new_and_reused_bytes(FIELDS_LEADING_TO_TENSORS[kind][number], child)
                pieces += [encode_field_header(number, total_byte_size(inner)), *inner]
            else:
                pieces.append(encoded[first:end])
        return [*pieces, *_offset_pairs_to_spans(run)]

    def _expand_tensor_marker_to_payload(self, encoded: bytes) -> list[Piece]:
        if self.payloads.prefix in encoded:
            tensor = TensorProto.FromString(encoded)
            if payload := self.payloads.find_for_tensor(tensor):
                tensor.ClearField("raw_data")
                return [
                    tensor.SerializeToString(),
                    encode_field_header(payload.field, payload.content.size),
                    payload.content,
                ]
        return [encoded]
