"""Quantised tensors, whose integers mean nothing without their scale, zero point and sign."""

from onnxlint.ir.constraints import constraint_at, constraint_of
from onnxlint.ir.graph import STATE, Use, Value, operand
from onnxlint.ops import traits

OUTPUT_DTYPE_OPSET = 21  # where QuantizeLinear gained that attribute


def quantizer_of(value: Value) -> Value | None:
    """The result of a quantising op that this value only moves on."""
    seen: set[Value] = set()
    while not traits.has(value.op, "quantized"):
        constraint = constraint_of(value)
        if value in seen or not constraint or constraint.kind == STATE or constraint.op not in traits.PICKS:
            return None
        seen.add(value)
        value = constraint.operands[0]
    return value


def is_sign_open(value: Value) -> bool:
    """Whether this is a QuantizeLinear's result that is unsigned only by default, and could be made signed."""
    node = value.node
    if node is None or node.op != "QuantizeLinear" or node.input(2) or node.integer("output_dtype"):
        return False
    # Before `output_dtype` it takes a zero point, which has the shape of the scale.
    scale = node.input(1)
    return has_output_dtype(value) or (scale is not None and scale.tensor is not None)


def has_output_dtype(value: Value) -> bool:
    signature = value.node.signature if value.node else None
    return signature is not None and signature.standard and signature.since >= OUTPUT_DTYPE_OPSET


def is_zero_point(use: Use) -> bool:
    parameter = use.node.signature.input(use.slot) if use.node.signature else None
    return parameter is not None and "zero_point" in parameter.name


def is_quantized_data(use: Use) -> bool:
    """Whether a quantising op made this input, or the op reads it with a zero point of its type."""
    constraint = constraint_at(use)
    if is_zero_point(use):
        return False
    return quantizer_of(operand(use)) is not None or (
        constraint is not None and any(map(is_zero_point, constraint.uses))
    )
