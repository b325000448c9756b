"""Which values are scalars. Ranks are inferred, since most files declare them only for inputs."""

from collections.abc import Iterable

from onnxlint.ir.constraints import cast_source, producing_constraint, type_sources
from onnxlint.ir.graph import BRANCHES, STATE, Node, Value
from onnxlint.ir.memo import MemoizedValueFunction, sort_by_analysis_cost, take_until_inclusive
from onnxlint.model import tensors
from onnxlint.model.model import Model
from onnxlint.ops import traits

_NO_END = 2**31 - 1
_KEEPS_RANK = traits.ops_with_any_trait("keeps rank")
_KEEPS_SIZE = traits.ops_with_any_trait("casts", "adds or drops axes")
_READS_RANKS = traits.ops_with_any_trait("keeps rank", "elementwise", "adds or drops axes", "combines ranks", "reduces")


class RankAndScalarInference:
    """Infers each value's `rank`, whether it `is_scalar`, and whether it was a Python number before the export."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rank: MemoizedValueFunction[int | None] = MemoizedValueFunction(
            _operands_deciding_rank, self._infer_rank, None
        )
        self.is_scalar = MemoizedValueFunction(self._operands_for_scalar_inference, self._infer_is_scalar, False)
        self.is_python_number = MemoizedValueFunction(_direct_source_values, self._is_from_constants_and_sizes, False)

    def _operands_for_scalar_inference(self, value: Value) -> Iterable[Value]:
        if spreading := _operands_that_must_be_scalars(value):
            return take_until_inclusive(lambda operand: not self.is_scalar(operand), spreading)
        follows = (
            value.producer_op in traits.ELEMENTWISE
            or value.producer_op in _KEEPS_SIZE
            or _crosses_scope_with_same_shape(value)
        )
        return _direct_source_values(value) if follows else []

    def _infer_is_scalar(self, value: Value) -> bool:
        if value.node and self._extracts_one_axis_size(value.node):
            return True
        # Most tensors can be told by their neighbours, while their rank may take all that lies upstream.
        if _is_from_op_with_weight_matrix(value) or not all(map(self.is_scalar, _operands_that_must_be_scalars(value))):
            return False
        if self.rank(value) == 0:
            return True
        if value.stored_tensor is not None:
            return value.full_stored_tensor is not None and tensors.element_count(value.stored_tensor) == 1
        if value.producer_op == "Squeeze" and value.node and squeezes_all_unit_axes(value.node):
            return self.rank(value) is None
        if value.producer_op == "Where" and value.node:
            return all(map(self.is_scalar, value.node.inputs[1:]))
        if value.producer_op in _KEEPS_SIZE:
            return any(map(self.is_scalar, _direct_source_values(value)[:1]))
        sources = _direct_source_values(value)
        if value.producer_op in traits.ELEMENTWISE:
            return bool(sources) and all(map(self.is_scalar, sources))
        return _crosses_scope_with_same_shape(value) and all(map(self.is_scalar, sources))

    def _extracts_one_axis_size(self, node: Node) -> bool:
        """Whether the node takes the size of one axis from a tensor's shape, as exporters often do."""
        if node.op == "Shape":
            start, end = node.int_attribute("start"), node.int_attribute("end", _NO_END)
        elif node.op in ("Slice", "Gather") and len(node.inputs) > 1 and node.inputs[0].producer_op == "Shape":
            if node.op == "Gather":
                return _stored_element_count(node.inputs[1]) == 1
            bounds = [
                v.stored_tensor and tensors.read_small_tensor(self.model, v.stored_tensor) for v in node.inputs[1:3]
            ]
            if len(numbers := [number for bound in bounds if bound for number in bound]) != 2:
                return False
            start, end = int(numbers[0]), int(numbers[1])
        else:
            return False
        is_last_size = start == -1 and end >= _NO_END
        return is_last_size or (end - start == 1 and end != 0)

    def _is_from_constants_and_sizes(self, value: Value) -> bool:
        """Whether the value comes from constants and sizes alone, as a number in Python code does."""
        if value.stored_tensor is not None or value.producer_op in traits.IGNORES_TYPE:
            return True
        if source := cast_source(value):
            return self.is_python_number(source)
        passes = traits.has_trait(value.producer_op, "on sizes") or _crosses_scope_with_same_shape(value)
        return passes and all(map(self.is_python_number, _direct_source_values(value)))

    def _infer_rank(self, value: Value) -> int | None:
        if value.full_stored_tensor is not None:
            return len(value.full_stored_tensor.dims)
        rank = None
        if _crosses_scope_with_same_shape(value):
            ranks = set(map(self.rank, _direct_source_values(value)))
            rank = ranks.pop() if len(ranks) == 1 else None
        elif value.node and value.node.inputs:
            rank = self._infer_output_rank(value.node)
        return _declared_rank(value) if rank is None else rank

    def _infer_output_rank(self, node: Node) -> int | None:
        op = node.op
        if (rank := traits.op_record(op).rank) is not None:
            return rank
        if op in ("Reshape", "ConstantOfShape"):
            return _stored_element_count(node.input(1 if op == "Reshape" else 0))
        if op not in _READS_RANKS:
            return None
        first = self.rank(node.inputs[0])
        if traits.has_trait(op, "reduces"):
            if node.int_attribute("keepdims", 1):
                return first
            axes = 1 if op.startswith("Arg") else _count_listed_axes(node)
            if axes == 0:
                return first if node.int_attribute("noop_with_empty_axes") else 0
            return None if first is None or axes is None else first - axes
        if first is None or op in _KEEPS_RANK:
            return first
        if traits.has_trait(op, "adds or drops axes"):
            if op == "Squeeze" and squeezes_all_unit_axes(node):
                return _squeezed_rank(node.inputs[0])
            axes = _count_listed_axes(node)
            return None if axes is None else first + (axes if op == "Unsqueeze" else -axes)
        ranks = [self.rank(value) for value in node.non_omitted_inputs]
        known = [rank for rank in ranks if rank is not None]
        if len(known) < len(ranks):
            return None
        if op == "Gather":
            return sum(known) - 1
        if op == "MatMul":
            has_vector = min(known) == 1
            return max(known) - 1 if has_vector else max(known)
        return max(known)


def squeezes_all_unit_axes(node: Node) -> bool:
    """Whether a Squeeze names no axes, and so drops all of size 1."""
    return _count_listed_axes(node) == 0


def _squeezed_rank(value: Value) -> int | None:
    """The value's rank after all axes of size 1 are removed, or None if that is unknown.

    It is exact for a stored tensor. Otherwise it counts the declared axes that are longer than 1, ignoring symbolic
    ones, and is None if there are none.
    """
    if value.full_stored_tensor is not None:
        return sum(size != 1 for size in value.full_stored_tensor.dims)
    return sum(size > 1 for size in value.declared_axis_sizes or ()) or None


def _crosses_scope_with_same_shape(value: Value) -> bool:
    """Whether the value is passed into or out of a subgraph or function with its shape unchanged.

    The inputs that a Scan slices, and the outputs that it stacks, are not.
    """
    if value.node and not value.node.bodies:
        return False
    constraint = producing_constraint(value)
    return constraint is not None and (constraint.node.is_call or constraint.kind in (BRANCHES, STATE))


def _direct_source_values(value: Value) -> list[Value]:
    if _crosses_scope_with_same_shape(value):
        constraint = producing_constraint(value)
        # A state may start as a scalar and grow by broadcasting, which only its end shows.
        return constraint.operands if constraint and value.node else type_sources(value)
    node = value.node
    return node.non_omitted_inputs if node and not node.bodies else []


def _operands_deciding_rank(value: Value) -> list[Value]:
    return (
        _direct_source_values(value)
        if value.producer_op in _READS_RANKS or _crosses_scope_with_same_shape(value)
        else []
    )


def _operands_that_must_be_scalars(value: Value) -> list[Value]:
    """The operands that must all be scalars for the value to be one, since they broadcast into it."""
    node = value.node
    if node is None or node.bodies or _declared_rank(value) == 0:
        return []
    if node.op in _KEEPS_RANK:
        operands = node.inputs[:1]
    elif node.op == "Where":
        operands = node.inputs[1:]
    else:
        operands = node.inputs if node.op in traits.ELEMENTWISE else []
    return sort_by_analysis_cost([operand for operand in operands if operand.name])


def _is_from_op_with_weight_matrix(value: Value) -> bool:
    """Whether the value is the result of a MatMul, Conv or the like with stored weights of rank 2 or more."""
    inputs = value.node.inputs if value.node and value.producer_op in traits.HEAVY else ()
    has_matrix = any(operand.stored_tensor is not None and len(operand.stored_tensor.dims) > 1 for operand in inputs)
    return has_matrix and _declared_rank(value) != 0


def _declared_rank(value: Value) -> int | None:
    sizes = value.declared_axis_sizes
    return None if sizes is None else len(sizes)


def _stored_element_count(value: Value | None) -> int | None:
    return tensors.element_count(value.stored_tensor) if value and value.stored_tensor is not None else None


def _count_listed_axes(node: Node) -> int | None:
    """How many axes the node names, by input or attribute. None if they are computed."""
    if axes := node.input(1):
        return _stored_element_count(axes)
    attribute = node.attribute("axes")
    return len(attribute.ints) if attribute else 0
