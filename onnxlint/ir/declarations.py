"""Attach a graph's declared types, and the data of its Constant nodes, to its values."""

from collections.abc import Sequence

from onnxlint.ir.graph import UNDEFINED, Node, Scope, Value
from onnxlint.model.dtypes import CODES, NAMES, type_proto_to_string
from onnxlint.model.proto import GraphProto, TensorProto, ValueInfoProto, field_as_str

Dims = tuple[int | str, ...]  # a size, or the name of an open one; "" if it has no name


def declared_dims(declaration: ValueInfoProto | None) -> Dims | None:
    """The declared dimensions of a tensor, or of those in a sequence or optional. None if none are declared."""
    if declaration is None:
        return None
    type_ = declaration.type
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    if not type_.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else field_as_str(dim.dim_param)
        for dim in type_.tensor_type.shape.dim
    )


def declared_type(declaration: ValueInfoProto) -> str | None:
    """The type that a declaration states, or None if it states none."""
    type_ = declaration.type
    if name := NAMES.get(type_.tensor_type.elem_type) or type_proto_to_string(type_):
        return name
    return UNDEFINED if type_.HasField("tensor_type") and not type_.tensor_type.elem_type else None


def attach_declared_types(scope: Scope, graph: GraphProto) -> None:
    """Set the declared types of values from the graph's outputs and `value_info`.

    The scope's values and nodes must have been built already.
    """
    for value, declaration in zip(scope.exit.inputs, graph.output, strict=True):
        if not value.is_model_input:  # runtimes hand such an output back, whatever it declares
            _attach_declared_type(value, declared_type(declaration), scope)
    ports = {*scope.inputs, *scope.exit.inputs}
    # Of several entries for one name the last counts; one that repeats an input or output does not.
    values, outer = scope.values, dict[Value, str | None]()
    for index, entry in enumerate(graph.value_info):
        name = entry.name
        if (found := values.get(name) or scope.lookup_value(field_as_str(name))) and found not in ports:
            declared = NAMES.get(entry.type.tensor_type.elem_type) or declared_type(entry)
            if found.scope is scope:
                found.declared, found.annotation = declared, index
            else:
                outer[found] = declared
    for value, declared in outer.items():
        _attach_declared_type(value, declared, scope)


def _attach_declared_type(value: Value, declared: str | None, scope: Scope) -> None:
    if value.name and declared:
        if value.declared is None and value.scope is scope:
            value.declared = declared
        elif declared != value.declared:
            value.also_declared += (declared,)


def attach_constant_tensor(node: Node) -> None:
    """Give the output of a Constant or ConstantOfShape the tensor and type that its attributes hold."""
    value = node.outputs[0]
    for written in node.proto.attribute[:]:
        if (attribute := node.scope.resolve_attribute_reference(written)) is None:
            continue
        match written.name:
            case "value" if attribute.HasField("t"):
                value.set_stored_tensor(attribute.t)
            case "value_float":
                value.set_stored_tensor(TensorProto(data_type=CODES["float32"], float_data=[attribute.f]))
            case "value_int":
                value.set_stored_tensor(TensorProto(data_type=CODES["int64"], int64_data=[attribute.i]))
            case "value_floats":
                floats = attribute.floats
                value.set_stored_tensor(TensorProto(data_type=CODES["float32"], dims=[len(floats)], float_data=floats))
            case "value_ints":
                ints = attribute.ints
                value.set_stored_tensor(TensorProto(data_type=CODES["int64"], dims=[len(ints)], int64_data=ints))
            case "value_string" | "value_strings":
                value.stored_type = "string"
            case "sparse_value":
                value.stored_type = NAMES.get(attribute.sparse_tensor.values.data_type)
    if value.stored_tensor is None and node.op == "ConstantOfShape":
        value.set_stored_tensor(TensorProto(data_type=CODES["float32"], dims=[1], float_data=[0]))
    if value.stored_tensor is not None:
        value.stored_type = NAMES.get(value.stored_tensor.data_type)


def shape_matches_declared_dims(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    """Whether an actual shape has the declared rank, and the declared size on each fixed axis."""
    sizes = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(isinstance(dim, str) or dim == size for dim, size in sizes)
