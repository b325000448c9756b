"""Find the declared shapes that a run contradicts, and what they should be."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.running.probe import Observation, Shape
from onnxlint.evaluate.running.resizing import OpenAxis
from onnxlint.ir.declarations import Dims, declared_dims, shape_fits
from onnxlint.ir.graph import Program, Value
from onnxlint.model.dtypes import BITS
from onnxlint.model.proto import ModelProto, ValueInfoProto, text
from onnxlint.model.walk import all_graphs
from onnxlint.runtime.emulation.cuts import is_computed


class StaleShape(NamedTuple):
    value: Value | None  # None if it is not known which of the inner declarations is at fault
    declared: Dims = ()
    seen: Observation | None = None
    actual: Shape = ()
    harm: str = ""  # what ONNX Runtime does with the file as it is
    breaks_sample: bool = False


class Correction(NamedTuple):
    """The change to a model's declarations that ends their contradictions."""

    outputs: Mapping[str, Dims] = {}
    inner: Collection[str] | None = ()  # the values whose shapes are dropped; None for all, wherever they lie

    def apply_to(self, model: ModelProto) -> None:
        for entry in (*model.graph.output, *model.graph.value_info):
            if (dims := self.outputs.get(text(entry.name))) is not None:
                shape = entry.type.tensor_type.shape
                shape.Clear()
                shape.SetInParent()
                for dim in dims:
                    shape.dim.add(**{"dim_value": dim} if isinstance(dim, int) else {"dim_param": dim} if dim else {})
        for entry in _all_inner_entries(model) if self.inner is None else model.graph.value_info:
            if entry.type.HasField("tensor_type") and (self.inner is None or text(entry.name) in self.inner):
                entry.type.tensor_type.ClearField("shape")


def declared_inner_values(typing: Typing) -> list[Value]:
    """The tensors that the main graph computes and declares a shape for, outputs aside."""
    main = typing.program.main
    values = (value for value in main.values.values() if value.declared in BITS and value.name not in main.ports)
    return [value for value in values if is_computed(value) and declared_dims(value.declaration) is not None]


def has_inner_shapes(program: Program) -> bool:
    return any(entry.type.tensor_type.HasField("shape") for entry in _all_inner_entries(program.model.proto))


def _all_inner_entries(model: ModelProto) -> Iterator[ValueInfoProto]:
    yield from (entry for graph in all_graphs(model.graph) for entry in graph.value_info)
    yield from (entry for function in model.functions for entry in function.value_info)


def stale_outputs(typing: Typing, runs: Sequence[Observation], unsure: Collection[Value]) -> Iterator[StaleShape]:
    """The outputs that have another rank or fixed size than they declare. The `unsure` ones count only on a sample."""
    main = typing.program.main
    for value in dict.fromkeys(main.exit.inputs):
        dims = declared_dims(main.ports.get(value.name))
        if dims is None or value.is_model_input or typing.types.actual(value) not in BITS:
            continue
        for seen in (seen for seen in runs if value not in unsure or not seen.case.is_generated):
            if not shape_fits(actual := seen.outputs[value.name][0].shape, dims):
                yield StaleShape(value, dims, seen, actual)
                break


def stale_inner_values(typing: Typing, seen: Observation, axes: Sequence[OpenAxis]) -> list[StaleShape]:
    """The inner values that have another shape than they declare, or that give an axis' name a second size."""
    main, sizes, stale = typing.program.main, {axis.name: axis.size_in(seen.case) for axis in axes}, []
    for value in sorted(seen.shapes, key=typing.program.order.__getitem__):
        dims, actual = declared_dims(value.declaration), seen.shapes[value]
        if dims is None or value.scope is not main or value.name in main.ports:
            continue
        named = [(dim, size) for dim, size in zip(dims, actual, strict=False) if dim and isinstance(dim, str)]
        if not shape_fits(actual, dims) or any(sizes.setdefault(name, size) != size for name, size in named):
            stale.append(StaleShape(value, dims, seen, actual))
    return stale


def corrected_dims(output: Value, runs: Sequence[Observation], axes: Sequence[OpenAxis], *, is_settled: bool) -> Dims:
    """What an output should declare. Only if its shape `is_settled` by these runs does a size become fixed."""
    shapes = [seen.outputs[output.name][0].shape for seen in runs]
    declared = declared_dims(output.scope.ports.get(output.name)) or ()
    dims: list[int | str] = []
    for at, sizes in enumerate(zip(*shapes, strict=False)):
        old = declared[at] if len(declared) == len(shapes[0]) else None
        followed = [axis.name for axis in axes if sizes == tuple(axis.size_in(seen.case) for seen in runs)]
        is_own_name = isinstance(old, str) and all(axis.name != old for axis in axes if axis.name)
        if old is not None and (is_own_name or old in followed or set(sizes) == {old}):
            dims.append(old)
        elif len(set(sizes)) > 1:
            dims.append(followed[0] if followed else "")
        else:
            dims.append(sizes[0] if is_settled else "")
    return tuple(dims)
