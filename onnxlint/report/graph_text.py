"""A model's typed graph as stable text, one line to a node, for `--show` and `--diff`."""

import zlib
from collections.abc import Iterator

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.graph import Scope
from onnxlint.model import dtypes, external, tensors
from onnxlint.model.model import Model
from onnxlint.model.payloads import DATA_FIELDS
from onnxlint.model.proto import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    field_as_str,
)
from onnxlint.model.walk import subgraphs
from onnxlint.ops.traits import TYPE_VALUED_ATTRIBUTES
from onnxlint.report.text import sanitize_text

_MAX_LISTED_NUMBERS = 8
_LONGEST_LINE = 100_000


def format_small_tensor(model: Model, tensor: TensorProto, most: int) -> str | None:
    """A tensor's numbers as text; None if it has more than `most`, or they cannot be read."""
    numbers = tensors.read_small_tensor(model, tensor) if tensors.element_count(tensor) <= most else None
    if numbers is None:
        return None
    listed = ", ".join(_format_number(number, dtypes.NAMES[tensor.data_type]) for number in numbers)
    return f"[{listed}]" if tensor.dims else listed


def _format_number(number: float, dtype: str) -> str:
    """Format a number with few digits, but enough to read back as the same number in `dtype`."""
    if dtype in dtypes.FLOATS - {"float64"}:
        candidates = (float(f"{number:.{digits}g}") for digits in range(5, 10))
        number = next((short for short in candidates if rounding.cast_number(short, dtype) == number), number)
    return repr(number)


def graph_text_lines(typing: TypeCheckResult, *, checksums: bool) -> list[str]:
    """Return a model's graph as lines of text, with each value's type.

    With `checksums`, each large weight stored in the model file gets a CRC, so that a change in it shows.
    """
    return [
        sanitize_text(line, _LONGEST_LINE)
        for line in _GraphFormatter(typing, checksums).model_lines(typing.program.main)
    ]


class _GraphFormatter:
    def __init__(self, typing: TypeCheckResult, checksums: bool) -> None:
        self.source, self.types, self.checksums = typing.program.model, typing.types, checksums

    def model_lines(self, main: Scope) -> Iterator[str]:
        proto = self.source.proto
        yield f"ir_version {proto.ir_version}"
        yield f"producer {field_as_str(proto.producer_name)} {field_as_str(proto.producer_version)}".rstrip()
        yield from (f"opset {field_as_str(entry.domain) or 'ai.onnx'} {entry.version}" for entry in proto.opset_import)
        yield from (
            f"metadata {field_as_str(entry.key)} = {field_as_str(entry.value)}" for entry in proto.metadata_props
        )
        yield from self._graph_lines("graph", proto.graph, main, "")
        for function in proto.functions:
            yield from self._function_lines(function)

    def _function_lines(self, function: FunctionProto) -> Iterator[str]:
        name = ".".join(field_as_str(part) for part in (function.domain, function.name, function.overload) if part)
        inputs, outputs = (", ".join(map(field_as_str, names)) for names in (function.input, function.output))
        yield f"function {name}({inputs}) -> {outputs}"
        yield from (f"  default {self._format_attribute(attribute)}" for attribute in function.attribute_proto)
        for node in function.node:
            yield from self._node_lines(node, None, {}, "  ")

    def _graph_lines(self, title: str, graph: GraphProto, scope: Scope | None, indent: str) -> Iterator[str]:
        yield f"{indent}{title} {field_as_str(graph.name)}".rstrip()
        indent += "  "
        declared = {entry.name: dtypes.type_proto_to_string(entry.type) for entry in graph.value_info}
        yield from (f"{indent}input {_format_value_info(value)}" for value in graph.input)
        for tensor in graph.initializer:
            stale = _declared_type_mismatch_note(declared.get(tensor.name), dtypes.NAMES.get(tensor.data_type))
            yield f"{indent}initializer {field_as_str(tensor.name)}: {self._format_tensor(tensor)}{stale}"
        for sparse in graph.sparse_initializer:
            yield f"{indent}sparse initializer {field_as_str(sparse.values.name)}: {self._format_tensor(sparse.values)}"
        bodies = {node.index: node.bodies for node in scope.nodes if node.bodies and not node.is_call} if scope else {}
        for index, node in enumerate(graph.node):
            yield from self._node_lines(node, scope, declared, indent, *bodies.get(index, {}).values())
        yield from (f"{indent}output {_format_value_info(value)}" for value in graph.output)

    def _node_lines(
        self,
        node: NodeProto,
        scope: Scope | None,
        declared: dict[str, str | None],
        indent: str,
        *bodies: Scope,
    ) -> Iterator[str]:
        results = []
        for name in node.output:
            value = scope.values.get(field_as_str(name)) if scope else None
            type_ = self.types.actual_type(value) if value else None
            results.append(
                field_as_str(name)
                + (f": {type_}" if type_ else "")
                + _declared_type_mismatch_note(declared.get(name), type_)
            )
        graphs = [(field_as_str(a.name), g) for a in node.attribute for g in subgraphs(a)]
        attributes = sorted(self._format_attribute(a) for a in node.attribute if not a.HasField("g") and not a.graphs)
        op = ".".join(field_as_str(part) for part in (node.domain, node.op_type, node.overload) if part)
        call = (
            f"{op}{f'''<{', '.join(attributes)}>''' if attributes else ''}({', '.join(map(field_as_str, node.input))})"
        )
        yield f"{indent}{', '.join(results)} = {call}{f'  # {field_as_str(node.name)}' if node.name else ''}"
        for index, (role, graph) in enumerate(graphs):
            yield from self._graph_lines(role, graph, bodies[index] if index < len(bodies) else None, indent + "  ")

    def _format_attribute(self, attribute: AttributeProto) -> str:
        name = field_as_str(attribute.name)
        if attribute.ref_attr_name:
            return f"{name}=@{field_as_str(attribute.ref_attr_name)}"
        if attribute.HasField("t"):
            return f"{name}={self._format_tensor(attribute.t)}"
        if attribute.tensors:
            return f"{name}=[{', '.join(map(self._format_tensor, attribute.tensors))}]"
        if attribute.HasField("sparse_tensor"):
            return f"{name}=sparse {self._format_tensor(attribute.sparse_tensor.values)}"
        if attribute.type == AttributeProto.INT:
            type_ = dtypes.NAMES.get(attribute.i) if name in TYPE_VALUED_ATTRIBUTES else None
            return f"{name}={type_ or attribute.i}"
        if attribute.type == AttributeProto.FLOAT:
            return f"{name}={_format_number(attribute.f, 'float32')}"
        if attribute.type == AttributeProto.STRING:
            return f"{name}={field_as_str(attribute.s)!r}"
        if attribute.HasField("tp"):
            return f"{name}={dtypes.type_proto_to_string(attribute.tp)}"
        length = len(attribute.ints) + len(attribute.floats) + len(attribute.strings)
        if length > 2 * _MAX_LISTED_NUMBERS:
            return f"{name}=[{length} items, crc {zlib.crc32(attribute.SerializeToString()):08x}]"
        floats = (_format_number(number, "float32") for number in attribute.floats)
        items = [*map(str, attribute.ints), *floats, *(repr(field_as_str(string)) for string in attribute.strings)]
        return f"{name}=[{', '.join(items)}]"

    def _format_tensor(self, tensor: TensorProto) -> str:
        head = f"{dtypes.NAMES.get(tensor.data_type, '?')}{tensor.dims[:]}"
        if reference := external.data_location_of(tensor):
            return f"{head} in {reference.location} at {reference.offset}"
        if (numbers := format_small_tensor(self.source, tensor, _MAX_LISTED_NUMBERS)) is not None:
            return f"{head} = {numbers}"
        if not self.checksums:
            return head
        checksum, payload = 0, self.source.payloads.find_for_tensor(tensor)
        inline = (repr(getattr(tensor, field)[:]).encode() for field in DATA_FIELDS.values())
        for chunk in tensors.payload_chunks(self.source, payload) if payload else inline:
            checksum = zlib.crc32(chunk, checksum)
        return f"{head} crc {checksum:08x}"


def _declared_type_mismatch_note(declared: str | None, actual: str | None) -> str:
    return f" (declared {declared})" if declared and declared != actual else ""


def _format_value_info(value: ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    sizes = (
        field_as_str(dim.dim_param) or (str(dim.dim_value) if dim.HasField("dim_value") else "?")
        for dim in tensor.shape.dim
    )
    shape = f"[{', '.join(sizes)}]" if tensor.HasField("shape") else ""
    return f"{field_as_str(value.name)}: {dtypes.type_proto_to_string(value.type) or '?'}{shape}"
