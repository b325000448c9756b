"""Choose shapes for generated inputs: what each dynamic dimension means, and which sizes to try for it."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.ir.declarations import Dims
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.ops import traits
from onnxlint.runtime.inputs.ports import InputSpec
from onnxlint.runtime.inputs.roles import InputMeaning, InputRole, underlying_constant, values_across_call_or_subgraph


class AxisKind(Enum):
    """What a dynamic dimension of an input means: the batch, the sequence length, and so on."""

    BATCH = auto()
    LENGTH = auto()  # of the sequence; the one that grows in a long input
    PAST = auto()  # of a KV cache
    TOTAL = auto()  # the past and the sequence together
    OTHER = auto()


class AxisSizes(NamedTuple):
    """The size to give each kind of dynamic dimension."""

    batch: int
    length: int
    other: int
    past: int = 0
    rank: int = 2  # of a value whose rank is unknown
    trips: int = 5  # of a Loop, or the elements of a Range
    is_empty: bool = False  # along the axes that `_axes_that_may_be_empty` finds


PortAxes = tuple[int | AxisKind, ...]

_BATCH, _LENGTH, _PAST = 2, 8, 4  # small, but none so small that it broadcasts, and all different
# What strided convolutions and fixed reshapes take: powers of two, usual images, frames and a second of speech.
_LARGER_LENGTHS = (32, 64, 224, 256, 512, 640, 1024, 3000, 16_000)
_RANKS = (3, 2, 1, 4)  # a sequence of vectors comes first: its batch and length fit most other values
_LENGTH_WORDS = ("seq", "len", "time", "frame")


class InputShapePlanner:
    """Guesses what each dynamic dimension of a model's inputs means, and proposes shapes for the inputs.

    Dimensions with the same name get the same size.
    """

    def __init__(self, ports: list[InputSpec], roles: list[InputRole]) -> None:
        self.ports, self.roles = ports, roles
        self._by_rank: dict[int, list[PortAxes]] = {}

    def axis_sizes_or_kinds(self, rank: int) -> list[PortAxes]:
        """For each input, a tuple with each axis's fixed size, or its `AxisKind` if the axis is dynamic.

        An input of unknown rank is taken to have `rank` axes.
        """
        if rank not in self._by_rank:
            self._by_rank[rank] = _classify_input_axes(
                self.ports, [_dims_inferred_from_weights(port, rank) for port in self.ports], self.roles
            )
        return self._by_rank[rank]

    def input_shapes(self, sizes: AxisSizes) -> list[tuple[int, ...]]:
        """The shape of each input at these sizes."""
        of_axis = {
            AxisKind.BATCH: sizes.batch,
            AxisKind.LENGTH: sizes.length,
            AxisKind.PAST: sizes.past,
            AxisKind.TOTAL: sizes.past + sizes.length,
            AxisKind.OTHER: sizes.other,
        }
        empty = _axes_that_may_be_empty(self.ports) if sizes.is_empty else set()
        return [
            tuple(
                0 if (index, at) in empty else of_axis[dim] if isinstance(dim, AxisKind) else dim
                for at, dim in enumerate(dims)
            )
            for index, dims in enumerate(self.axis_sizes_or_kinds(sizes.rank))
        ]

    def candidate_sizes(self, *preferred: int) -> Iterator[AxisSizes]:
        """Yield sizes for the dynamic dimensions, to be tried in turn until the model runs.

        The `preferred` sequence lengths come first, and then the sizes most likely to work. Sizes that give the same
        input shapes as earlier ones are skipped.
        """
        has_cache = any(AxisKind.PAST in layout for layout in self.axis_sizes_or_kinds(_RANKS[0]))
        past = _PAST if has_cache else 0
        fixed = {
            dim for layout in self.axis_sizes_or_kinds(_RANKS[0]) for dim in layout if isinstance(dim, int) and dim > 1
        }
        # A model with a cache may take only one token, or only a prompt.
        choices = [(1, length, past) for length in preferred]
        choices += [(_BATCH, _LENGTH, past), (1, _LENGTH, past), (1, 1, past), (1, _LENGTH, 0)]
        choices += [(1, length, past) for length in _LARGER_LENGTHS]
        choices += [(size, size, 0) for size in sorted(fixed)]  # an open dimension may have to match a fixed one
        seen = []
        for batch, length, past in choices:
            for rank in _RANKS:
                sizes = AxisSizes(batch, length, length, past, rank)
                if (shapes := self.input_shapes(sizes)) not in seen:
                    seen.append(shapes)
                    yield sizes


def _classify_input_axes(ports: list[InputSpec], all_dims: list[Dims], roles: list[InputRole]) -> list[PortAxes]:
    caches = [_kv_cache_axis(port.value, dims) for port, dims in zip(ports, all_dims, strict=True)]
    has_cache = any(axis is not None for axis in caches)
    masks = [role.meaning is InputMeaning.MASK for role in roles]
    named: dict[str, AxisKind] = {}
    layouts: dict[int, PortAxes] = {}
    # The first port to use a name settles it. Caches and masks follow the others, so they come last.
    for index in sorted(range(len(ports)), key=lambda index: (masks[index], caches[index] is not None)):
        dims = all_dims[index]
        guesses = _guess_axis_kinds(dims)
        if (cache := caches[index]) is not None:
            guesses = {at: AxisKind.BATCH if at == 0 else AxisKind.OTHER for at in guesses} | {cache: AxisKind.PAST}
        elif _looks_like_lstm_state(ports[index].value, dims):
            guesses = dict.fromkeys(guesses, AxisKind.BATCH)
        elif masks[index] and has_cache:
            guesses |= {len(dims) - 1: AxisKind.TOTAL}
        layouts[index] = tuple(
            dim if isinstance(dim, int) else named.setdefault(dim, guesses[at]) if dim else guesses[at]
            for at, dim in enumerate(dims)
        )
    return [layouts[index] for index in range(len(ports))]


def _axes_that_may_be_empty(ports: list[InputSpec]) -> set[tuple[int, int]]:
    """The (input index, axis) pairs that may have size 0, as the model only appends to them or reads their size."""
    axes = set()
    for index, port in enumerate(ports):
        uses = [use for use in _uses_through_casts_and_calls(port.value) if use.node.op not in traits.IGNORES_TYPE]
        is_appended_to = all(node.op == "Concat" and slot == 0 and len(node.inputs) > 1 for node, slot in uses)
        if port.dims and port.value.is_input and port.value.uses and is_appended_to:
            appended = {node.int_attribute("axis") % len(port.dims) for node, _ in uses}
            open_axes = [at for at, dim in enumerate(port.dims) if isinstance(dim, str) and appended <= {at}]
            axes |= {(index, at) for at in open_axes[-1:]}
    named = ((index, at, dim) for index, port in enumerate(ports) for at, dim in enumerate(port.dims or ()))
    needed = {dim for index, at, dim in named if dim and (index, at) not in axes}
    return {(index, at) for index, at in axes if (ports[index].dims or ())[at] not in needed}


def _looks_like_lstm_state(value: Value, dims: Dims) -> bool:
    """Whether the input looks like an LSTM's state, by its name and its [layers, batch, features] shape.

    The name must end in `state`, `h` or `c`, and only the batch axis may be dynamic.
    """
    has_one_open_axis = [isinstance(dim, str) for dim in dims] == [False, True, False]
    return has_one_open_axis and re.search(r"(?i)(^|_)(state|[hc]\d?)$", value.name) is not None


def _guess_axis_kinds(dims: Dims) -> dict[int, AxisKind]:
    names = {at: dim.lower() for at, dim in enumerate(dims) if isinstance(dim, str)}
    lengths = [at for at, name in names.items() if any(word in name for word in _LENGTH_WORDS)]
    batches = [at for at, name in names.items() if "batch" in name]
    if not batches and len(dims) > 1 and 0 in names and 0 not in lengths:
        batches = [0]
    rest = [at for at in names if at not in batches]
    # Sequences of vectors have their length last but one.
    lengths = lengths or ([len(dims) - 2] if len(dims) > 2 and len(dims) - 2 in rest else rest[-1:])
    return {
        at: AxisKind.BATCH if at in batches else AxisKind.LENGTH if at in lengths else AxisKind.OTHER for at in names
    }


def _kv_cache_axis(value: Value, dims: Dims) -> int | None:
    """The dynamic axis along which the model appends to this input, if it is a KV cache. Otherwise None."""
    if len(dims) < 3 or not value.is_input:
        return None
    is_named = any(word in value.name.lower() for word in ("past", "cache"))
    for node, slot in _uses_through_casts_and_calls(value):
        is_returned = any(reader.is_scope_output_node for output in node.outputs for reader, _ in output.uses)
        if node.op == "Concat" and slot == 0 and (is_named or is_returned):
            axis = node.int_attribute("axis") % len(dims)
        elif node.op in traits.ATTENTION and is_named:
            axis = len(dims) - 2
        else:
            continue
        if isinstance(dims[axis], str):
            return axis
    return next((at for at, dim in enumerate(dims) if is_named and isinstance(dim, str) and "past" in dim), None)


def _dims_inferred_from_weights(port: InputSpec, rank: int) -> Dims:
    """The input's dimensions, with dynamic ones replaced by the sizes that adjacent nodes' weights imply.

    For example, a Conv's weights fix the number of channels.
    """
    known: dict[int, int] = {}
    for node, slot in _uses_through_casts_and_calls(port.value):
        if slot == 0 and (weight := _weight_dims(node, 1)):
            known = _input_dims_implied_by_weight(node, weight) | known
            rank = _rank_fixed_by_weight(node, weight) or rank
    if (producer := port.value.node) and (weight := _weight_dims(producer, 1)):
        known |= _output_dims_implied_by_weight(producer, weight)
        rank = _rank_fixed_by_weight(producer, weight) or rank
    dims = list(("",) * rank if port.dims is None else port.dims)
    for at, size in known.items():
        if -len(dims) <= at < len(dims) and isinstance(dims[at], str):
            dims[at] = size
    return tuple(dims)


def _rank_fixed_by_weight(node: Node, weight: list[int]) -> int | None:
    return len(weight) if node.op in (*traits.CONVOLUTIONS, "Gemm") else None


def _input_dims_implied_by_weight(node: Node, weight: list[int]) -> dict[int, int]:
    if node.op in traits.CONVOLUTIONS and len(weight) > 2:
        return {1: weight[0] if node.op == "ConvTranspose" else weight[1] * node.int_attribute("group", 1)}
    if traits.has_trait(node.op, "matmul"):
        return {-1: weight[-2:][0]}
    if node.op == "Gemm":
        return {0 if node.int_attribute("transA") else 1: weight[-1 if node.int_attribute("transB") else 0]}
    if node.op == "MatMulNBits":
        return {-1: node.int_attribute("K")}
    return {-1: weight[-1]} if traits.has_trait(node.op, "last axis") and weight[-1] > 1 else {}


def _output_dims_implied_by_weight(node: Node, weight: list[int]) -> dict[int, int]:
    if node.op in traits.CONVOLUTIONS and len(weight) > 2:
        return {1: weight[1] * node.int_attribute("group", 1) if node.op == "ConvTranspose" else weight[0]}
    if node.op == "Gemm":
        return {1: weight[0 if node.int_attribute("transB") else -1]}
    if node.op == "MatMulNBits":
        return {-1: node.int_attribute("N")}
    return {-1: weight[-1]} if traits.has_trait(node.op, "matmul") and len(weight) > 1 else {}


def _weight_dims(node: Node, slot: int) -> list[int]:
    stored = underlying_constant(node.input(slot))
    return list(stored.stored_tensor.dims) if stored and stored.stored_tensor is not None else []


def _uses_through_casts_and_calls(value: Value) -> Iterator[Use]:
    """The inputs that read this value, looking through Casts, Identities and function calls."""
    pending = [value]
    for same in pending:
        for node, slot in same.uses:
            if node.op in (*traits.CASTS, "Identity") and slot == 0:
                pending += node.outputs
            elif node.is_call:
                pending += values_across_call_or_subgraph(Use(node, slot))
            else:
                yield Use(node, slot)
