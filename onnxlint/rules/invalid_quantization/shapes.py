"""Check the shapes of scales and zero points against what each kind of op needs.

Only the first fault of each quantiser is reported.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader, Shape
from onnxlint.analysis.facts.quantized.quantizers import (
    QDQ_ATTRIBUTE_OPSETS,
    QDQ_OPS,
    Quantizer,
    all_quantizers,
    equivalent_float_op,
)
from onnxlint.ir.graph import Use, Value, operand
from onnxlint.precision.rewrites import ReshapeConstant, Rewrite, SetAttribute, UseMicrosoftQdqOp
from onnxlint.rules.base import Context, Diagnostic, Fix, quantizer_rewrite_fix

_SCALAR_SHAPES = ((), (1,))
_PACKED_BITS, _MIN_BLOCK_SIZE = (2, 4, 8), 16  # of MatMulNBits
KnownDims = tuple[int, ...]


class QuantParameterFault(NamedTuple):
    """A fault in a quantisation op's scale, zero point, packed weight or attribute, such as a wrong shape."""

    value: Value  # at fault
    message: str
    cause: str
    fix: Fix | None = None
    note: str = ""


def check_parameter_shapes(context: Context) -> Iterator[Diagnostic]:
    """Yield a diagnostic for the first fault of each quantiser, such as a scale with the wrong shape or axis."""
    parameters = context.quantization_parameters
    for quantizer in all_quantizers(context.program):
        node = quantizer.node
        find = (
            _qdq_node_faults
            if node.op in QDQ_OPS
            else _matmul_nbits_faults
            if node.op == "MatMulNBits"
            else _integer_op_parameter_faults
        )
        if misfit := next(find(parameters, quantizer), None):
            yield Diagnostic(
                misfit.message,
                node.scope,
                node,
                misfit.value,
                fix=misfit.fix,
                no_fix=None if misfit.fix else "the file does not show what was meant; quantise the model again",
                notes=(misfit.note,) if misfit.note else (),
                cause=misfit.cause,
            )


def _qdq_node_faults(parameters: QuantParameterReader, quantizer: Quantizer) -> Iterator[QuantParameterFault]:
    """The faults in the scale and zero point of a QuantizeLinear or DequantizeLinear."""
    if (scale := quantizer.scale) is None:
        return
    dims = _fully_known_shape(parameters, scale)
    yield from _attribute_not_in_opset_faults(quantizer, scale, dims)
    if dims is not None:
        yield from (_blocked_scale_faults if quantizer.block else _per_axis_scale_faults)(
            parameters, quantizer, scale, dims
        )
        yield from _wrong_shape_faults(
            parameters, quantizer.zero_point_use, *(_SCALAR_SHAPES if dims in _SCALAR_SHAPES else [dims]), like=scale
        )
    zero_point = quantizer.zero_point
    is_float8 = zero_point and (parameters.type_of(zero_point) or "").startswith("float8")
    if zero_point and is_float8 and quantizer.integer_input_use and any(parameters.read_numbers(zero_point) or ()):
        message = f"the zero point `{zero_point.name}` is not 0, as that of float8 must be"
        yield QuantParameterFault(zero_point, message, "float8 zero points are not 0")


def _attribute_not_in_opset_faults(
    quantizer: Quantizer, scale: Value, dims: KnownDims | None
) -> Iterator[QuantParameterFault]:
    """Yield a fault if a (De)QuantizeLinear node has an attribute, such as `axis`, that its opset lacks."""
    node = quantizer.node
    opset = node.scope.opsets.get("", 0)
    if not (node.signature and node.signature.standard):
        return
    late = [name for name, first in QDQ_ATTRIBUTE_OPSETS.items() if opset < first and node.attribute(name)]
    if not late:
        return
    fix, rewrites = None, list[Rewrite](SetAttribute(node, name, None) for name in late)
    if not quantizer.block and (dims in _SCALAR_SHAPES or "axis" not in late):
        fix = quantizer_rewrite_fix(f"drop `{'` and `'.join(late)}`, which has no effect here", *rewrites)
    elif late == ["axis"]:
        fix = quantizer_rewrite_fix(f"use ONNX Runtime's own {node.op}, which has an axis", UseMicrosoftQdqOp(node))
    name = late[0]
    note = f"export at opset {QDQ_ATTRIBUTE_OPSETS[name]} or later before quantising"
    note += ", or leave `per_channel` off" if name == "axis" else ""
    message = f"{node.op} has no `{name}` at opset {opset}"
    yield QuantParameterFault(scale, f"{message}, and `{scale.name}` is given one", message, fix, note)


def _per_axis_scale_faults(
    parameters: QuantParameterReader, quantizer: Quantizer, scale: Value, dims: KnownDims
) -> Iterator[QuantParameterFault]:
    tensor, axis = quantizer.float_input_or_integers, quantizer.axis or 0
    shape = parameters.shape(tensor)
    if dims in _SCALAR_SHAPES:
        return
    if len(dims) > 1 or not dims[0]:
        message = f"the scale `{scale.name}` has the shape {list(dims)}, and needs to be one number or a list of them"
        yield QuantParameterFault(
            scale, message, "scales have the wrong shape", _flatten_scale_fix(parameters, quantizer, dims, shape)
        )
    elif shape is not None and not (_has_axis(shape, axis) and shape[axis] in (None, dims[0])):
        fitting = [index for index, size in enumerate(shape) if size in (None, dims[0])]
        fix = None
        if len(fitting) == 1 and shape[fitting[0]]:
            fix = quantizer_rewrite_fix(
                f"set the axis to {fitting[0]}", SetAttribute(quantizer.node, "axis", fitting[0])
            )
        meets = f"is {shape[axis]} long" if _has_axis(shape, axis) else "does not exist"
        message = f"`{scale.name}` holds {dims[0]:,} scales, but axis {axis} of `{tensor.name}` {meets}"
        note = "" if quantizer.node.attribute("axis") else "without an `axis` attribute, the axis is 1"
        yield QuantParameterFault(scale, message, "scales do not fit their axis", fix, note)


def _flatten_scale_fix(
    parameters: QuantParameterReader, quantizer: Quantizer, dims: KnownDims, shape: Shape | None
) -> Fix | None:
    """Build the fix that flattens a scale with a broadcast shape, such as [C, 1, 1] to [C]; None if impossible."""
    long_axes = [index - len(dims) for index, size in enumerate(dims) if size != 1]
    uses = [use for use in (quantizer.scale_use, quantizer.zero_point_use) if use and use.node.input(use.slot)]
    if not all(
        parameters.is_constant_safe_for_rewrites(operand(use)) and _fully_known_shape(parameters, operand(use)) == dims
        for use in uses
    ):
        return None
    if not long_axes:
        return quantizer_rewrite_fix("make it a scalar", *(ReshapeConstant(use, ()) for use in uses))
    axis, size = long_axes[0], prod(dims)
    if len(long_axes) > 1 or shape is None or len(shape) != len(dims) or shape[axis] != size:
        return None
    axis += len(shape)
    reshapes = (ReshapeConstant(use, (size,)) for use in uses)
    return quantizer_rewrite_fix(
        f"make it a list along axis {axis}", SetAttribute(quantizer.node, "axis", axis), *reshapes
    )


def _blocked_scale_faults(
    parameters: QuantParameterReader, quantizer: Quantizer, scale: Value, dims: KnownDims
) -> Iterator[QuantParameterFault]:
    tensor, axis, block = quantizer.float_input_or_integers, quantizer.axis or 0, quantizer.block
    shape, cause = parameters.shape(tensor), "scales do not fit their blocks"
    if block < 0:
        yield QuantParameterFault(scale, f"`{scale.name}` is given a `block_size` of {block}", cause)
    elif dims in _SCALAR_SHAPES:
        fix = quantizer_rewrite_fix("drop `block_size`", SetAttribute(quantizer.node, "block_size", None))
        yield QuantParameterFault(
            scale, f"`{scale.name}` is one scale for all, but has a `block_size` of {block}", cause, fix
        )
    elif shape is not None and not _has_axis(shape, axis):
        yield QuantParameterFault(
            scale, f"`{scale.name}` has its blocks on axis {axis}, which `{tensor.name}` lacks", cause
        )
    elif shape is not None:
        needed = list(shape)
        needed[axis] = -(-size // block) if (size := shape[axis]) else None
        if len(dims) != len(needed) or any(want not in (None, have) for want, have in zip(needed, dims, strict=True)):
            wanted = ", ".join(str(size or "?") for size in needed)
            message = f"`{scale.name}` has the shape {list(dims)}, but blocks of {block} on axis {axis} need [{wanted}]"
            yield QuantParameterFault(scale, message, cause)


def _integer_op_parameter_faults(
    parameters: QuantParameterReader, quantizer: Quantizer
) -> Iterator[QuantParameterFault]:
    """Yield the faults in the scale and zero point shapes of an integer op, such as MatMulInteger.

    Only shapes that ONNX Runtime runs are accepted. ONNX allows more, such as a zero point for each row.
    """
    node, allowed = quantizer.node, list[KnownDims](_SCALAR_SHAPES)
    if quantizer.axis is not None and node.op != "ConvInteger":
        shape = _fully_known_shape(parameters, quantizer.quantized_tensor)
        if shape is None or len(shape) < 2 or node.op == "DynamicQuantizeLSTM":
            return
        allowed.append((shape[quantizer.axis],))
        if equivalent_float_op(node) == "MatMul":
            allowed.append((*shape[:-2], 1, shape[-1]))
    # This op multiplies by a scale of any other shape afterwards.
    scale_at = None if node.op in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul") else quantizer.scale_use
    for use in (scale_at, quantizer.zero_point_use):
        if use and use.node is node and node.input(use.slot) and parameters.stored(operand(use)):
            yield from _wrong_shape_faults(parameters, use, *allowed)
    if (
        node.op == "QGemm"
        and quantizer.scale
        and (dims := _fully_known_shape(parameters, quantizer.scale)) not in (None, *_SCALAR_SHAPES)
    ):
        yield from _wrong_shape_faults(parameters, quantizer.zero_point_use, dims or (), like=quantizer.scale)


def _matmul_nbits_faults(parameters: QuantParameterReader, quantizer: Quantizer) -> Iterator[QuantParameterFault]:
    node, weights, block = quantizer.node, quantizer.quantized_tensor, quantizer.block
    bits, rows, columns = node.int_attribute("bits", 4), node.int_attribute("K"), node.int_attribute("N")
    if bits not in _PACKED_BITS:
        message = f"`{weights.name}` has {bits} bits, and MatMulNBits takes 2, 4 or 8"
        yield QuantParameterFault(weights, message, f"MatMulNBits does not take {bits} bits")
    elif block < _MIN_BLOCK_SIZE or block.bit_count() != 1:
        message = f"`{weights.name}` has blocks of {block}, and MatMulNBits takes a power of two from {_MIN_BLOCK_SIZE}"
        yield QuantParameterFault(weights, message, f"MatMulNBits does not take blocks of {block}")
    elif not node.int_attribute("weight_prepacked") and 0 not in (
        _fully_known_shape(parameters, weights) or ()
    ):  # a provider has them
        blocks = -(-rows // block)
        is_packed = quantizer.zero_point and parameters.type_of(quantizer.zero_point) == "uint8"
        per_column = -(-blocks * bits // 8) if is_packed else blocks
        yield from _wrong_shape_faults(parameters, quantizer.integer_input_use, (columns, blocks, block * bits // 8))
        yield from _wrong_shape_faults(parameters, quantizer.scale_use, (columns, blocks), (columns * blocks,))
        for misfit in _wrong_shape_faults(
            parameters, quantizer.zero_point_use, (columns, per_column), (columns * per_column,)
        ):
            yield misfit._replace(note=f"uint8 zero points are packed, {8 // bits} to a byte" if is_packed else "")


def _wrong_shape_faults(
    parameters: QuantParameterReader, use: Use | None, *allowed: KnownDims, like: Value | None = None
) -> Iterator[QuantParameterFault]:
    """Yield a fault if the input at `use` has none of the allowed shapes. `like` is the value that it should match."""
    value = use and use.node.input(use.slot)
    if not use or not value or (dims := _fully_known_shape(parameters, value)) is None or dims in allowed:
        return
    parameter = use.node.signature.input_parameter(use.slot) if use.node.signature else None
    role = f"`{parameter.name}`" if parameter else "that input"
    needed = " or ".join(str(list(shape)) if shape else "a scalar" for shape in allowed if shape != (1,))
    why = f"like `{like.name}`" if like else f"as {role}"
    message = f"`{value.name}` has the shape {list(dims)}, but {use.node.op} needs {needed or '[1]'} {why}"
    yield QuantParameterFault(
        value, message, f"{use.node.op}'s {role} has the wrong shape", _reshape_parameter_fix(parameters, use, allowed)
    )


def _reshape_parameter_fix(parameters: QuantParameterReader, use: Use, allowed: tuple[KnownDims, ...]) -> Fix | None:
    value = operand(use)
    dims = _fully_known_shape(parameters, value)
    if dims is None or not parameters.is_constant_safe_for_rewrites(value):
        return None
    alike = [shape for shape in allowed if prod(shape) == prod(dims)]
    is_for_rows = equivalent_float_op(use.node) == "MatMul" and len(dims) == 2 and dims[0] > dims[1] == 1
    shape = (
        alike[0]
        if alike and not is_for_rows and all(_only_merges_or_splits_axes(dims, each) for each in alike)
        else None
    )
    is_packed = use.node.op == "MatMulNBits" and parameters.type_of(value) == "uint8"
    if shape is None and not is_packed and len(set(parameters.read_numbers(value) or ())) == 1:
        shape = allowed[0]
    return (
        None
        if shape is None
        else quantizer_rewrite_fix(f"give it the shape {list(shape)}", ReshapeConstant(use, shape))
    )


def _only_merges_or_splits_axes(old: KnownDims, new: KnownDims) -> bool:
    """Whether one shape is the other with neighbouring axes merged, as [6, 4] is of [2, 3, 4].

    A reshape between such shapes cannot be hiding a transpose.
    """
    one, other = ({prod(dims[:end]) for end in range(len(dims) + 1)} for dims in (old, new))
    return one <= other or other <= one


def _fully_known_shape(parameters: QuantParameterReader, value: Value) -> KnownDims | None:
    """The value's shape, or None unless every dimension is known."""
    shape = parameters.shape(value)
    return None if shape is None or None in shape else tuple(size or 0 for size in shape)


def _has_axis(shape: Shape, axis: int) -> bool:
    return -len(shape) <= axis < len(shape)
