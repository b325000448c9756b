"""How much of their content two models share, by which a renamed model is known.

git's own measure would hold both files in memory, and with Git LFS it sees only their pointers.
"""

from collections import Counter

from onnxlint.model.model import Model
from onnxlint.model.walk import all_tensors
from onnxlint.model.wire import Span

_SAMPLE_BYTES = 256  # from the middle of a weight: its start is often a row of zeros
Pieces = Counter[int]  # how many bytes each part of a model takes, by a hash of that part


def pieces_of(model: Model) -> Pieces:
    graph, pieces = model.proto.graph, Pieces()
    for node in graph.node:
        wiring = (node.op_type, *node.input, *node.output)
        pieces[hash(wiring)] += sum(map(len, wiring))
    for declaration in (*graph.input, *graph.output):
        pieces[hash(declaration.SerializeToString())] += declaration.ByteSize()
    for tensor in all_tensors(model.proto):
        if (payload := model.payloads.of(tensor)) and isinstance(span := payload.content, Span):
            middle = (span.start + span.end) // 2
            pieces[hash(model.source.read(middle, middle + _SAMPLE_BYTES))] += span.size
        elif tensor.external_data:  # the data file is often renamed with its model
            pieces[hash((tensor.name, tensor.data_type, *tensor.dims))] += tensor.ByteSize()
        else:
            pieces[hash(tensor.SerializeToString())] += tensor.ByteSize()
    return pieces


def likeness(first: Pieces, second: Pieces) -> float:
    """The share of the larger that the other has too."""
    return (first & second).total() / max(first.total(), second.total(), 1)
