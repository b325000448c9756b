"""Read a model's interface: its inputs, outputs, class labels, opsets and IR version."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.declarations import Dims, declared_dims, declared_type
from onnxlint.ir.graph import UNDEFINED, Program
from onnxlint.model.dtypes import type_inside_container
from onnxlint.model.proto import ValueInfoProto, field_as_str

STANDARD = "ai.onnx"
_ML = "ai.onnx.ml"
Labels = tuple[str | int, ...]


class InterfacePort(NamedTuple):
    """One input or output of a model, with its type and shape."""

    name: str
    type: str | None
    shape: Dims | None  # None if even the rank is unknown
    has_default: bool = False  # an input that a caller may leave out

    @property
    def type_and_shape_text(self) -> str:
        """The type and the shape, as in `int64[batch, 128]`."""
        shape = "" if self.shape is None else f"[{', '.join(str(dim) or '?' for dim in self.shape)}]"
        return f"{self.type or 'unknown'}{shape}"


class ModelInterface(NamedTuple):
    """A model's inputs, outputs and class labels, and the opsets and IR version that a runtime must support for it."""

    inputs: tuple[InterfacePort, ...]
    outputs: tuple[InterfacePort, ...]
    opsets: dict[str, int]  # of the domains whose operators a runtime has to supply
    ir_version: int
    weights: frozenset[str]  # those that the exporter has listed as inputs, and that `inputs` leaves out
    labels: tuple[Labels, ...] = ()  # the classes of its classifiers and ZipMaps, each list once


def read_interface(typing: TypeCheckResult) -> ModelInterface:
    """Read a model's inputs, outputs, class labels and versions."""
    program = typing.program
    graph, main, weights = program.model.proto.graph, program.main, _weights_never_fed_by_callers(program)

    def make_port(declaration: ValueInfoProto, *, is_input: bool) -> InterfacePort:
        name, type_ = field_as_str(declaration.name), declared_type(declaration)
        value = main.values.get(name)
        if type_ in (None, UNDEFINED):
            type_ = typing.types.actual_type(value) if value and not is_input else None
        has_default = bool(value and value.stored_type) or type_inside_container(type_, "optional") is not None
        return InterfacePort(name, type_, declared_dims(declaration), is_input and has_default)

    return ModelInterface(
        tuple(make_port(each, is_input=True) for each in graph.input if field_as_str(each.name) not in weights),
        tuple(make_port(each, is_input=False) for each in graph.output),
        _used_opset_versions(program),
        program.model.proto.ir_version,
        weights,
        tuple(dict.fromkeys(_class_labels(program))),
    )


def _class_labels(program: Program) -> Iterator[Labels]:
    for node in program.nodes():
        for attribute in node.proto.attribute if node.proto.domain == _ML else ():
            if field_as_str(attribute.name).startswith("classlabels_") and (attribute.strings or attribute.ints):
                yield tuple(map(field_as_str, attribute.strings)) or tuple(attribute.ints)


def with_float_types_unified(interface: ModelInterface) -> ModelInterface:
    """A copy of the interface in which every float type is just `float`, whatever its width.

    This lets a converted model, such as an fp16 one, be compared with the model that it was made from.
    """
    inputs, outputs = (
        tuple(each._replace(type=each.type and re.sub(r"b?float\w+", "float", each.type)) for each in side)
        for side in (interface.inputs, interface.outputs)
    )
    return interface._replace(inputs=inputs, outputs=outputs)


def format_class_labels(labels: Iterable[Labels], most: int | None = None) -> str:
    """Class labels as text, such as `no, yes`. Only the first `most` labels of each list are shown."""
    lists = ([*map(str, each[:most]), *["..."] * (most is not None and len(each) > most)] for each in labels)
    return "; ".join(", ".join(each) for each in lists)


def _weights_never_fed_by_callers(program: Program) -> frozenset[str]:
    """The names of the initializers that callers are not expected to feed, even if listed as model inputs.

    That is all of them if the model cannot have initializers overridden, or if it has layers and its exporter listed
    every initializer as an input. Otherwise it is none.
    """
    graph = program.model.proto.graph
    stored = frozenset(field_as_str(tensor.name) for tensor in graph.initializer)
    lists_all = stored <= {field_as_str(each.name) for each in graph.input}
    has_layers = len(stored) > 1 and any(len(tensor.dims) > 1 for tensor in graph.initializer)
    return stored if not program.model.allows_overriding_initializers or (lists_all and has_layers) else frozenset()


def _used_opset_versions(program: Program) -> dict[str, int]:
    """The opset version of the standard domain, and of each other domain that a node uses.

    Calls of the model's own functions do not count, as a runtime need not implement those.
    """
    proto = program.model.proto
    used = {field_as_str(node.proto.domain) or STANDARD for node in program.nodes() if not node.is_call}
    opsets: dict[str, int] = {}
    for entry in (*proto.opset_import, *(entry for function in proto.functions for entry in function.opset_import)):
        if (domain := field_as_str(entry.domain) or STANDARD) in used or domain == STANDARD:
            opsets[domain] = max(entry.version, opsets.get(domain, 0))
    return dict(sorted(opsets.items(), key=lambda item: (item[0] != STANDARD, item[0])))
