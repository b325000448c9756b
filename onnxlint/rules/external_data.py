"""A file that holds the model's tensor data is missing or unusable.

It may be too short, outside the model's folder, or a Git LFS pointer; or, in a hook, neither tracked nor ignored.

**Why:** data files are easily left behind, and a runtime may load a pointer as weights.

**Fix:** none. Copy or fetch the data file, or `git add` it.
"""

from collections.abc import Iterator

from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model import external, tensors
from onnxlint.model.proto import GraphProto, TensorProto, field_as_str
from onnxlint.model.walk import function_and_training_tensors
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    model, judged = context.program.model, set[str]()
    for tensor, value, node in _external_tensors(context.program):
        reference = external.data_location_of(tensor)
        file = model.find_data_file(reference.location) if reference else None
        if not reference or not file or (file.is_pointer and context.options.skip_pointers):
            continue
        name, problem = value.name if value else field_as_str(tensor.name), file.problem
        if reference.offset is None or reference.length is None:
            problem = problem or f"is given an offset or length for `{name}` that is no number"
        elif (end := reference.offset + (reference.length or tensors.declared_byte_size(tensor))) > file.size:
            problem = problem or f"is too short: it has {file.size:,} bytes, and `{name}` ends at {end:,}"
        first_sight = reference.location not in judged
        judged.add(reference.location)
        if not problem and first_sight and file.path in context.options.untracked:
            problem = "is neither tracked nor ignored, so the commit would leave it behind; run `git add` on it"
        if problem:
            message = f"the data file `{reference.location}` {problem}"
            yield Diagnostic(message, node.scope if node else context.program.main, node, subject=reference.location)


def _external_tensors(program: Program) -> Iterator[tuple[TensorProto, Value | None, Node | None]]:
    """Yield (tensor, value, node) for each tensor whose data is in another file; value and node may be None.

    Tensors that no node reads are included, since a loader still looks for their files.
    """
    yield from (entry for entry in program.unusual if entry[0].data_location)
    graphs = (scope.proto for scope in program.scopes if isinstance(scope.proto, GraphProto))
    others = [sparse.indices for graph in graphs for sparse in graph.sparse_initializer]
    others += function_and_training_tensors(program.model.proto)
    if others := [tensor for tensor in others if tensor.data_location == TensorProto.EXTERNAL]:
        seen = {
            tensor.SerializeToString()
            for tensor, _, _ in program.unusual
            if tensor.data_location == TensorProto.EXTERNAL
        }
        yield from ((tensor, None, None) for tensor in others if tensor.SerializeToString() not in seen)
