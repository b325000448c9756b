"""Keep a spelled-out layer norm in a form that ONNX Runtime can fuse.

Its fusion swallows the Casts around the division, and hands the kernel the uncast data with the scale and the bias.
If those differ in type, the model is refused from opset 17 on, and before that WebGPU fails to run it.
"""

from typing import TYPE_CHECKING

from onnxlint.ir.constraints import constraints_of
from onnxlint.model.dtypes import HALVES
from onnxlint.precision.assignment import Assignment

if TYPE_CHECKING:
    from onnxlint.facts.idioms.norms import Norm


def match_scales_to_data(assignment: Assignment) -> None:
    """Where a 16-bit layer norm is widened, have its scale and bias compute in the type that its data arrives in."""
    if not assignment.types or not assignment.program.with_op("Sqrt"):
        return
    for norm in assignment.facts.idioms.norms:
        weighted = [constraint for node in norm.weighting for constraint in constraints_of(node)]
        stored = {assignment.before.actual(value) for constraint in weighted for value in constraint.operands}
        is_widened = assignment.type_of(norm.nodes[0].outputs[0]) == "float32" and len(stored) == 1 and stored <= HALVES
        if is_widened and norm.is_centred and assignment.frozen.isdisjoint(weighted):
            type_ = _arriving_type(assignment, norm)
            for constraint in weighted:
                assignment.retype_constraint(constraint, type_)
                assignment.required.add(constraint)


def _arriving_type(assignment: Assignment, norm: "Norm") -> str:
    """The type of the data before the Cast that widens it, if there will be one."""
    use = next(use for value in norm.data for use in value.uses if use.node in norm.nodes)
    source = assignment.source_of(use) if use in assignment.wants else use.node.inputs[use.slot]
    types = map(assignment.type_of, norm.data[norm.data.index(source) :] if source in norm.data else [source])
    return next((type_ for type_ in types if type_ in HALVES), None) or "float32"
