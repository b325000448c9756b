"""Keep spelled-out norms and Gelus in a form that ONNX Runtime can fuse."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms.gelus import GATES, GELU_CONSTANTS
from onnxlint.ir.constraints import accepts_any_type, node_constraints
from onnxlint.ir.graph import Node, TypeConstraint, Use, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import CODES, HALVES
from onnxlint.model.proto import TensorProto
from onnxlint.precision.assignment import Assignment

if TYPE_CHECKING:
    from onnxlint.analysis.facts.idioms.norms import DecomposedNorm

T = TypeVar("T")


def extend_to_whole_norms_and_gelus(facts: ProgramFacts, reasons: Mapping[Node, T]) -> dict[Node, T]:
    """Copy the mapping `reasons`, and give each node's entry to all other nodes of the same norm or Gelu too.

    A runtime fuses the nodes of a norm or Gelu into one kernel only if they all have one type.
    """
    spread = {
        other: reason
        for node, reason in reasons.items()
        for other in facts.idiom_finder.nodes_of_same_norm_or_gelu(node)
    }
    return spread | dict(reasons)


def widen_whole_norms_and_gelus(assignment: Assignment) -> None:
    """Where part of a 16-bit norm or Gelu is widened, widen all of it, so that it can still be fused."""
    if HALVES.isdisjoint(assignment.before.table.values()):
        return
    idioms = assignment.facts.idiom_finder
    nodes = [use.node for use, type_ in assignment.wants.items() if type_ == "float32" and not accepts_any_type(use)]
    units = [
        node
        for node in extend_to_whole_norms_and_gelus(assignment.facts, dict.fromkeys(nodes))
        if idioms.nodes_of_same_norm_or_gelu(node)
    ]
    for constraint in (constraint for node in units for constraint in node_constraints(node)):
        if _planned_constraint_type(assignment, constraint) in HALVES:
            _retype_if_allowed(assignment, constraint, "float32")
    widened = set(units)
    for norm in idioms.decomposed_norms if nodes else ():
        if norm.is_centred and (norm.nodes[0] in widened or _is_norm_input_widened(assignment, norm)):
            _retype_scale_and_bias(assignment, norm)
    for gate in (node for node in assignment.widened if node.op in GATES):
        _restore_gelu_constants(assignment, idioms.nodes_of_same_norm_or_gelu(gate))
        _keep_gelu_halving_narrow(assignment, idioms.nodes_of_same_norm_or_gelu(gate))


def _is_norm_input_widened(assignment: Assignment, norm: "DecomposedNorm") -> bool:
    """Whether a norm's input is 16-bit now, and will be float32 after the planned type changes."""
    data = norm.data[-1]
    return assignment.before.actual_type(data) in HALVES and assignment.type_of(data) == "float32"


def _restore_gelu_constants(assignment: Assignment, gelu: list[Node]) -> None:
    """Give a widened Gelu its exact float32 constants, without which ONNX Runtime does not recognise it."""
    for value in (value for node in gelu for value in node.inputs if value.stored_type in HALVES):
        number, half = assignment.facts.constants.uniform_number(value), value.stored_type or ""
        exact = next((each for each in GELU_CONSTANTS if rounding.cast_number(each, half) == number), None)
        if (
            exact
            and value.stored_tensor
            and tensors.element_count(value.stored_tensor) == 1
            and assignment.can_store_constant_as(value, "float32")
        ):
            tensor = TensorProto(data_type=CODES["float32"], dims=value.stored_tensor.dims, float_data=[exact])
            assignment.restores[value] = tensor
            assignment.retype_at_producer(value, "float32")
            assignment.required.add(value)


def _keep_gelu_halving_narrow(assignment: Assignment, gelu: list[Node]) -> None:
    """Keep the `x * 0.5` of a widened tanh Gelu in 16 bits, if `x` is 16-bit and is cast up for the `x ** 3`.

    ONNX Runtime's Gelu fusion expects that pattern, and halving loses no precision.
    """
    cubed = [node.inputs[0] for node in gelu if node.op == "Pow"]
    for node in (node for node in gelu if node.op == "Mul" and cubed and cubed[0] in node.inputs):
        halves = 0.5 in map(assignment.facts.constants.uniform_number, node.inputs)
        if halves and (type_ := assignment.type_of(cubed[0])) in HALVES:
            for constraint in node_constraints(node):
                _retype_if_allowed(assignment, constraint, type_)


def _retype_scale_and_bias(assignment: Assignment, norm: "DecomposedNorm") -> None:
    """Make a widened layer norm apply its 16-bit scale and bias in the type of its input before any upcast.

    ONNX Runtime's fusion removes the Casts around the norm, so its kernel gets the uncast input with the scale and the
    bias. If those differ in type, the model is refused from opset 17 on, and before that WebGPU fails to run it.
    """
    weighting = [constraint for node in norm.scale_and_bias for constraint in node_constraints(node)]
    weights = (value for each in weighting for value in each.operands if assignment.facts.is_constant(value))
    if set(map(assignment.before.actual_type, weights)) <= HALVES:
        type_ = _type_before_upcast(assignment, norm)
        for constraint in weighting:
            _retype_if_allowed(assignment, constraint, type_)


def _planned_constraint_type(assignment: Assignment, constraint: TypeConstraint) -> str | None:
    return _type_wanted_by_input(assignment, constraint.uses[0])


def _type_wanted_by_input(assignment: Assignment, use: Use) -> str | None:
    return assignment.wants.get(use) or assignment.type_of(operand(use))


def _retype_if_allowed(assignment: Assignment, constraint: TypeConstraint, type_: str) -> None:
    is_frozen = not assignment.frozen.isdisjoint((constraint, *constraint.outputs))
    if not is_frozen and not accepts_any_type(constraint.uses[0]) and constraint.retyping_spares_other_outputs:
        assignment.retype_constraint(constraint, type_)
        assignment.required.add(constraint)


def _type_before_upcast(assignment: Assignment, norm: "DecomposedNorm") -> str:
    """The 16-bit type of a norm's input before the Cast that widens it.

    float32 if there is no such Cast, or if ONNX Runtime will not fuse it into the norm.
    """

    def wants_float32(use: Use) -> bool:
        return not accepts_any_type(use) and _type_wanted_by_input(assignment, use) == "float32"

    if not norm.would_be_sole_user_of_upcast(wants_float32):
        return "float32"
    use = next(use for value in norm.data for use in value.uses if use.node in norm.nodes)
    source = assignment.source_value_for_new_cast(use) if use in assignment.wants else use.node.inputs[use.slot]
    types = map(assignment.type_of, norm.data[norm.data.index(source) :] if source in norm.data else [source])
    return next((type_ for type_ in types if type_ in HALVES), None) or "float32"
