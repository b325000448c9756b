"""Find the declared shapes that a run contradicts, and what they should be."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.running.probe import Shape, SuccessfulRun
from onnxlint.evaluate.running.resizing import DynamicAxis
from onnxlint.ir.declarations import Dims, declared_dims, shape_matches_declared_dims
from onnxlint.ir.graph import Program, Value
from onnxlint.model.dtypes import BITS
from onnxlint.model.proto import ModelProto, ValueInfoProto, field_as_str
from onnxlint.model.walk import all_graphs
from onnxlint.runtime.emulation.cuts import is_neither_model_input_nor_stored


class StaleDeclaredShape(NamedTuple):
    """A declared shape that a run contradicts."""

    value: Value | None  # None if it is not known which of the inner declarations is at fault
    declared: Dims = ()
    seen: SuccessfulRun | None = None
    actual: Shape = ()
    harm: str = ""  # what ONNX Runtime does with the file as it is
    breaks_sample: bool = False


class DeclaredShapeCorrection(NamedTuple):
    """A fix for wrong declared shapes: new dimensions for outputs, and intermediate shapes to drop."""

    outputs: Mapping[str, Dims] = {}
    inner: Collection[str] | None = ()  # the values whose shapes are dropped; None for all, wherever they lie

    def apply_to(self, model: ModelProto) -> None:
        for entry in (*model.graph.output, *model.graph.value_info):
            if (dims := self.outputs.get(field_as_str(entry.name))) is not None:
                shape = entry.type.tensor_type.shape
                shape.Clear()
                shape.SetInParent()
                for dim in dims:
                    shape.dim.add(**{"dim_value": dim} if isinstance(dim, int) else {"dim_param": dim} if dim else {})
        for entry in _all_value_infos(model) if self.inner is None else model.graph.value_info:
            if entry.type.HasField("tensor_type") and (self.inner is None or field_as_str(entry.name) in self.inner):
                entry.type.tensor_type.ClearField("shape")


def inner_values_with_declared_shape(typing: TypeCheckResult) -> list[Value]:
    """The tensors that the main graph computes and declares a shape for, outputs aside."""
    main = typing.program.main
    values = (
        value
        for value in main.values.values()
        if value.declared in BITS and value.name not in main.input_output_declarations
    )
    return [
        value
        for value in values
        if is_neither_model_input_nor_stored(value) and declared_dims(value.declaration) is not None
    ]


def declares_inner_shapes(program: Program) -> bool:
    return any(entry.type.tensor_type.HasField("shape") for entry in _all_value_infos(program.model.proto))


def _all_value_infos(model: ModelProto) -> Iterator[ValueInfoProto]:
    yield from (entry for graph in all_graphs(model.graph) for entry in graph.value_info)
    yield from (entry for function in model.functions for entry in function.value_info)


def find_stale_output_shapes(
    typing: TypeCheckResult, runs: Sequence[SuccessfulRun], unsure: Collection[Value]
) -> Iterator[StaleDeclaredShape]:
    """Yield each output whose rank or fixed size in one of the `runs` differs from its declared shape.

    The outputs in `unsure` are checked only in runs on a user's sample.
    """
    main = typing.program.main
    for value in dict.fromkeys(main.exit.inputs):
        dims = declared_dims(main.input_output_declarations.get(value.name))
        if dims is None or value.is_model_input or typing.types.actual_type(value) not in BITS:
            continue
        for seen in (seen for seen in runs if value not in unsure or not seen.case.is_generated):
            if not shape_matches_declared_dims(actual := seen.outputs[value.name][0].shape, dims):
                yield StaleDeclaredShape(value, dims, seen, actual)
                break


def find_stale_inner_shapes(
    typing: TypeCheckResult, seen: SuccessfulRun, axes: Sequence[DynamicAxis]
) -> list[StaleDeclaredShape]:
    """Find the intermediate tensors whose declared shape the run `seen` contradicts.

    That includes a named dimension that has one size there and another size elsewhere.
    """
    main, sizes, stale = typing.program.main, {axis.name: axis.size_in_case(seen.case) for axis in axes}, []
    for value in sorted(seen.shapes, key=typing.program.topological_index_by_value.__getitem__):
        dims, actual = declared_dims(value.declaration), seen.shapes[value]
        if dims is None or value.scope is not main or value.name in main.input_output_declarations:
            continue
        named = [(dim, size) for dim, size in zip(dims, actual, strict=False) if dim and isinstance(dim, str)]
        fits = shape_matches_declared_dims(actual, dims)
        if not fits or any(sizes.setdefault(name, size) != size for name, size in named):
            stale.append(StaleDeclaredShape(value, dims, seen, actual))
    return stale


def corrected_output_dims(
    output: Value, runs: Sequence[SuccessfulRun], axes: Sequence[DynamicAxis], *, is_settled: bool
) -> Dims:
    """The dimensions that an output should declare, going by its shapes in these runs.

    A size that never varied is made fixed only if `is_settled`, which says that the runs prove it constant.
    """
    shapes = [seen.outputs[output.name][0].shape for seen in runs]
    declared = declared_dims(output.scope.input_output_declarations.get(output.name)) or ()
    dims: list[int | str] = []
    for at, sizes in enumerate(zip(*shapes, strict=False)):
        old = declared[at] if len(declared) == len(shapes[0]) else None
        followed = [axis.name for axis in axes if sizes == tuple(axis.size_in_case(seen.case) for seen in runs)]
        is_own_name = isinstance(old, str) and all(axis.name != old for axis in axes if axis.name)
        if old is not None and (is_own_name or old in followed or set(sizes) == {old}):
            dims.append(old)
        elif len(set(sizes)) > 1:
            dims.append(followed[0] if followed else "")
        else:
            dims.append(sizes[0] if is_settled else "")
    return tuple(dims)
