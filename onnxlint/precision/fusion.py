"""Keep spelled-out norms and Gelus in a form that ONNX Runtime can fuse."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.idioms.gelus import GATES, GELU_CONSTANTS
from onnxlint.ir.constraints import constraints_of, ignores_type
from onnxlint.ir.graph import Constraint, Node, Use, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import CODES, HALVES
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.norms import Norm

T = TypeVar("T")


def with_fused_units(facts: Facts, reasons: Mapping[Node, T]) -> dict[Node, T]:
    """Extend each node's reason to the rest of its norm or Gelu, which a runtime fuses only in a single type."""
    return {other: reason for node, reason in reasons.items() for other in facts.idioms.fusable_group_of(node)} | dict(
        reasons
    )


def keep_fusable(assignment: Assignment) -> None:
    """Where part of a 16-bit norm or Gelu is widened, widen all of it, so that it can still be fused."""
    if HALVES.isdisjoint(assignment.before.table.values()):
        return
    idioms = assignment.facts.idioms
    nodes = [use.node for use, type_ in assignment.wants.items() if type_ == "float32" and not ignores_type(use)]
    units = [node for node in with_fused_units(assignment.facts, dict.fromkeys(nodes)) if idioms.fusable_group_of(node)]
    for constraint in (constraint for node in units for constraint in constraints_of(node)):
        if _type_of(assignment, constraint) in HALVES:
            _require(assignment, constraint, "float32")
    widened = set(units)
    for norm in idioms.norms if nodes else ():
        if norm.is_centred and (norm.nodes[0] in widened or _gets_wider_data(assignment, norm)):
            _retype_scale_and_bias(assignment, norm)
    for gate in (node for node in assignment.widened if node.op in GATES):
        _restore_gelu_constants(assignment, idioms.fusable_group_of(gate))
        _leave_halving_narrow(assignment, idioms.fusable_group_of(gate))


def _gets_wider_data(assignment: Assignment, norm: "Norm") -> bool:
    """Whether a norm that was float32 behind a Cast is now handed float32."""
    data = norm.data[-1]
    return assignment.before.actual(data) in HALVES and assignment.type_of(data) == "float32"


def _restore_gelu_constants(assignment: Assignment, gelu: list[Node]) -> None:
    """Give a widened Gelu its exact float32 constants, without which ONNX Runtime does not recognise it."""
    for value in (value for node in gelu for value in node.inputs if value.stored_type in HALVES):
        number, half = assignment.facts.constants.number(value), value.stored_type or ""
        exact = next((each for each in GELU_CONSTANTS if rounding.cast(each, half) == number), None)
        if exact and value.tensor and tensors.count(value.tensor) == 1 and assignment.can_store(value, "float32"):
            tensor = TensorProto(data_type=CODES["float32"], dims=value.tensor.dims, float_data=[exact])
            assignment.restores[value] = tensor
            assignment.retype_source(value, "float32")
            assignment.required.add(value)


def _leave_halving_narrow(assignment: Assignment, gelu: list[Node]) -> None:
    """Keep a Gelu's `x * 0.5` in 16 bits if its cube reads a Cast. The fusion expects that, and it loses nothing."""
    cubed = [node.inputs[0] for node in gelu if node.op == "Pow"]
    for node in (node for node in gelu if node.op == "Mul" and cubed and cubed[0] in node.inputs):
        halves = 0.5 in map(assignment.facts.constants.number, node.inputs)
        if halves and (type_ := assignment.type_of(cubed[0])) in HALVES:
            for constraint in constraints_of(node):
                _require(assignment, constraint, type_)


def _retype_scale_and_bias(assignment: Assignment, norm: "Norm") -> None:
    """Have a float32 layer norm's 16-bit scale and bias compute in the type that its data arrives in.

    The fusion swallows the Casts around the norm, and hands its kernel the uncast data with the scale and the bias.
    If those differ in type, the model is refused from opset 17 on, and before that WebGPU fails to run it.
    """
    weighting = [constraint for node in norm.weighting for constraint in constraints_of(node)]
    weights = (value for each in weighting for value in each.operands if assignment.facts.is_constant(value))
    if set(map(assignment.before.actual, weights)) <= HALVES:
        type_ = _type_before_upcast(assignment, norm)
        for constraint in weighting:
            _require(assignment, constraint, type_)


def _type_of(assignment: Assignment, constraint: Constraint) -> str | None:
    return _type_read_at(assignment, constraint.uses[0])


def _type_read_at(assignment: Assignment, use: Use) -> str | None:
    return assignment.wants.get(use) or assignment.type_of(operand(use))


def _require(assignment: Assignment, constraint: Constraint, type_: str) -> None:
    is_frozen = not assignment.frozen.isdisjoint((constraint, *constraint.outputs))
    if not is_frozen and not ignores_type(constraint.uses[0]) and constraint.can_change_type:
        assignment.retype_constraint(constraint, type_)
        assignment.required.add(constraint)


def _type_before_upcast(assignment: Assignment, norm: "Norm") -> str:
    """The type of the data before the Cast that widens it, if there will be one that the fusion takes in."""
    if not norm.has_own_cast(lambda use: not ignores_type(use) and _type_read_at(assignment, use) == "float32"):
        return "float32"
    use = next(use for value in norm.data for use in value.uses if use.node in norm.nodes)
    source = assignment.source_of(use) if use in assignment.wants else use.node.inputs[use.slot]
    types = map(assignment.type_of, norm.data[norm.data.index(source) :] if source in norm.data else [source])
    return next((type_ for type_ in types if type_ in HALVES), None) or "float32"
