"""What each kind of op asks of the shapes of its scales and zero points. Each quantiser gives its first fault."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.parameters import Parameters, Shape
from onnxlint.analysis.facts.quantized.quantizers import LATE_ATTRIBUTES, LINEAR, Quantizer, all_quantizers, float_op
from onnxlint.ir.graph import Use, Value, operand
from onnxlint.precision.rewrites import Reshape, Rewrite, SetAttribute, UseRuntimeOp
from onnxlint.rules.base import Context, Diagnostic, Fix, rewriting

_ONE = ((), (1,))
_PACKED_BITS, _LEAST_BLOCK = (2, 4, 8), 16  # of MatMulNBits
KnownDims = tuple[int, ...]


class Misfit(NamedTuple):
    """A scale, a zero point or a packed weight whose shape does not fit its op."""

    value: Value  # at fault
    message: str
    cause: str
    fix: Fix | None = None
    note: str = ""


def misfits(context: Context) -> Iterator[Diagnostic]:
    """Find each quantisation parameter of the model that has the wrong shape or axis."""
    parameters = context.parameters
    for quantizer in all_quantizers(context.program):
        node = quantizer.node
        find = _of_linear if node.op in LINEAR else _of_packed if node.op == "MatMulNBits" else _of_integer_op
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


def _of_linear(parameters: Parameters, quantizer: Quantizer) -> Iterator[Misfit]:
    if (scale := quantizer.scale) is None:
        return
    dims = _dims(parameters, scale)
    yield from _beyond_opset(quantizer, scale, dims)
    if dims is not None:
        yield from (_of_blocks if quantizer.block else _of_axis)(parameters, quantizer, scale, dims)
        yield from _shaped(parameters, quantizer.zero_point_at, *(_ONE if dims in _ONE else [dims]), like=scale)
    zero_point = quantizer.zero_point
    is_float8 = zero_point and (parameters.type_of(zero_point) or "").startswith("float8")
    if zero_point and is_float8 and quantizer.integers_at and any(parameters.numbers(zero_point) or ()):
        message = f"the zero point `{zero_point.name}` is not 0, as that of float8 must be"
        yield Misfit(zero_point, message, "float8 zero points are not 0")


def _beyond_opset(quantizer: Quantizer, scale: Value, dims: KnownDims | None) -> Iterator[Misfit]:
    node = quantizer.node
    opset = node.scope.opsets.get("", 0)
    if not (node.signature and node.signature.standard):
        return
    late = [name for name, first in LATE_ATTRIBUTES.items() if opset < first and node.attribute(name)]
    if not late:
        return
    fix, rewrites = None, list[Rewrite](SetAttribute(node, name, None) for name in late)
    if not quantizer.block and (dims in _ONE or "axis" not in late):
        fix = rewriting(f"drop `{'` and `'.join(late)}`, which has no effect here", *rewrites)
    elif late == ["axis"]:
        fix = rewriting(f"use ONNX Runtime's own {node.op}, which has an axis", UseRuntimeOp(node))
    name = late[0]
    note = f"export at opset {LATE_ATTRIBUTES[name]} or later before quantising"
    note += ", or leave `per_channel` off" if name == "axis" else ""
    message = f"{node.op} has no `{name}` at opset {opset}"
    yield Misfit(scale, f"{message}, and `{scale.name}` is given one", message, fix, note)


def _of_axis(parameters: Parameters, quantizer: Quantizer, scale: Value, dims: KnownDims) -> Iterator[Misfit]:
    tensor, axis = quantizer.tensor, quantizer.axis or 0
    shape = parameters.shape(tensor)
    if dims in _ONE:
        return
    if len(dims) > 1 or not dims[0]:
        message = f"the scale `{scale.name}` has the shape {list(dims)}, and needs to be one number or a list of them"
        yield Misfit(scale, message, "scales have the wrong shape", _flattening(parameters, quantizer, dims, shape))
    elif shape is not None and not (_has_axis(shape, axis) and shape[axis] in (None, dims[0])):
        fitting = [index for index, size in enumerate(shape) if size in (None, dims[0])]
        fix = None
        if len(fitting) == 1 and shape[fitting[0]]:
            fix = rewriting(f"set the axis to {fitting[0]}", SetAttribute(quantizer.node, "axis", fitting[0]))
        meets = f"is {shape[axis]} long" if _has_axis(shape, axis) else "does not exist"
        message = f"`{scale.name}` holds {dims[0]:,} scales, but axis {axis} of `{tensor.name}` {meets}"
        note = "" if quantizer.node.attribute("axis") else "without an `axis` attribute, the axis is 1"
        yield Misfit(scale, message, "scales do not fit their axis", fix, note)


def _flattening(parameters: Parameters, quantizer: Quantizer, dims: KnownDims, shape: Shape | None) -> Fix | None:
    """The fix for a scale that is shaped to broadcast along one axis, as frameworks hold it."""
    long_axes = [index - len(dims) for index, size in enumerate(dims) if size != 1]
    uses = [use for use in (quantizer.scale_at, quantizer.zero_point_at) if use and use.node.input(use.slot)]
    if not all(parameters.is_fixed(operand(use)) and _dims(parameters, operand(use)) == dims for use in uses):
        return None
    if not long_axes:
        return rewriting("make it a scalar", *(Reshape(use, ()) for use in uses))
    axis, size = long_axes[0], prod(dims)
    if len(long_axes) > 1 or shape is None or len(shape) != len(dims) or shape[axis] != size:
        return None
    axis += len(shape)
    reshapes = (Reshape(use, (size,)) for use in uses)
    return rewriting(f"make it a list along axis {axis}", SetAttribute(quantizer.node, "axis", axis), *reshapes)


def _of_blocks(parameters: Parameters, quantizer: Quantizer, scale: Value, dims: KnownDims) -> Iterator[Misfit]:
    tensor, axis, block = quantizer.tensor, quantizer.axis or 0, quantizer.block
    shape, cause = parameters.shape(tensor), "scales do not fit their blocks"
    if block < 0:
        yield Misfit(scale, f"`{scale.name}` is given a `block_size` of {block}", cause)
    elif dims in _ONE:
        fix = rewriting("drop `block_size`", SetAttribute(quantizer.node, "block_size", None))
        yield Misfit(scale, f"`{scale.name}` is one scale for all, but has a `block_size` of {block}", cause, fix)
    elif shape is not None and not _has_axis(shape, axis):
        yield Misfit(scale, f"`{scale.name}` has its blocks on axis {axis}, which `{tensor.name}` lacks", cause)
    elif shape is not None:
        needed = list(shape)
        needed[axis] = -(-size // block) if (size := shape[axis]) else None
        if len(dims) != len(needed) or any(want not in (None, have) for want, have in zip(needed, dims, strict=True)):
            wanted = ", ".join(str(size or "?") for size in needed)
            message = f"`{scale.name}` has the shape {list(dims)}, but blocks of {block} on axis {axis} need [{wanted}]"
            yield Misfit(scale, message, cause)


def _of_integer_op(parameters: Parameters, quantizer: Quantizer) -> Iterator[Misfit]:
    """The misfits of an op on integers. ONNX allows more, such as a zero point for each row, than ORT runs."""
    node, allowed = quantizer.node, list[KnownDims](_ONE)
    if quantizer.axis is not None and node.op != "ConvInteger":
        shape = _dims(parameters, quantizer.integers)
        if shape is None or len(shape) < 2 or node.op == "DynamicQuantizeLSTM":
            return
        allowed.append((shape[quantizer.axis],))
        if float_op(node) == "MatMul":
            allowed.append((*shape[:-2], 1, shape[-1]))
    # This op multiplies by a scale of any other shape afterwards.
    scale_at = None if node.op in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul") else quantizer.scale_at
    for use in (scale_at, quantizer.zero_point_at):
        if use and use.node is node and node.input(use.slot) and parameters.stored(operand(use)):
            yield from _shaped(parameters, use, *allowed)
    if node.op == "QGemm" and quantizer.scale and (dims := _dims(parameters, quantizer.scale)) not in (None, *_ONE):
        yield from _shaped(parameters, quantizer.zero_point_at, dims or (), like=quantizer.scale)


def _of_packed(parameters: Parameters, quantizer: Quantizer) -> Iterator[Misfit]:
    node, weights, block = quantizer.node, quantizer.integers, quantizer.block
    bits, rows, columns = node.integer("bits", 4), node.integer("K"), node.integer("N")
    if bits not in _PACKED_BITS:
        message = f"`{weights.name}` has {bits} bits, and MatMulNBits takes 2, 4 or 8"
        yield Misfit(weights, message, f"MatMulNBits does not take {bits} bits")
    elif block < _LEAST_BLOCK or block.bit_count() != 1:
        message = f"`{weights.name}` has blocks of {block}, and MatMulNBits takes a power of two from {_LEAST_BLOCK}"
        yield Misfit(weights, message, f"MatMulNBits does not take blocks of {block}")
    elif not node.integer("weight_prepacked") and 0 not in (_dims(parameters, weights) or ()):  # a provider has them
        blocks = -(-rows // block)
        is_packed = quantizer.zero_point and parameters.type_of(quantizer.zero_point) == "uint8"
        per_column = -(-blocks * bits // 8) if is_packed else blocks
        yield from _shaped(parameters, quantizer.integers_at, (columns, blocks, block * bits // 8))
        yield from _shaped(parameters, quantizer.scale_at, (columns, blocks), (columns * blocks,))
        for misfit in _shaped(parameters, quantizer.zero_point_at, (columns, per_column), (columns * per_column,)):
            yield misfit._replace(note=f"uint8 zero points are packed, {8 // bits} to a byte" if is_packed else "")


def _shaped(
    parameters: Parameters, use: Use | None, *allowed: KnownDims, like: Value | None = None
) -> Iterator[Misfit]:
    """The fault of an input that has none of these shapes."""
    value = use and use.node.input(use.slot)
    if not use or not value or (dims := _dims(parameters, value)) is None or dims in allowed:
        return
    parameter = use.node.signature.input(use.slot) if use.node.signature else None
    role = f"`{parameter.name}`" if parameter else "that input"
    needed = " or ".join(str(list(shape)) if shape else "a scalar" for shape in allowed if shape != (1,))
    why = f"like `{like.name}`" if like else f"as {role}"
    message = f"`{value.name}` has the shape {list(dims)}, but {use.node.op} needs {needed or '[1]'} {why}"
    yield Misfit(value, message, f"{use.node.op}'s {role} has the wrong shape", _reshaping(parameters, use, allowed))


def _reshaping(parameters: Parameters, use: Use, allowed: tuple[KnownDims, ...]) -> Fix | None:
    value = operand(use)
    dims = _dims(parameters, value)
    if dims is None or not parameters.is_fixed(value):
        return None
    alike = [shape for shape in allowed if prod(shape) == prod(dims)]
    is_for_rows = float_op(use.node) == "MatMul" and len(dims) == 2 and dims[0] > dims[1] == 1
    shape = alike[0] if alike and not is_for_rows and all(_only_regroups(dims, each) for each in alike) else None
    is_packed = use.node.op == "MatMulNBits" and parameters.type_of(value) == "uint8"
    if shape is None and not is_packed and len(set(parameters.numbers(value) or ())) == 1:
        shape = allowed[0]
    return None if shape is None else rewriting(f"give it the shape {list(shape)}", Reshape(use, shape))


def _only_regroups(old: KnownDims, new: KnownDims) -> bool:
    """Whether one shape only merges axes of the other, so that no number can have been meant for another place."""
    one, other = ({prod(dims[:end]) for end in range(len(dims) + 1)} for dims in (old, new))
    return one <= other or other <= one


def _dims(parameters: Parameters, value: Value) -> KnownDims | None:
    """The shape, if all of it is known."""
    shape = parameters.shape(value)
    return None if shape is None or None in shape else tuple(size or 0 for size in shape)


def _has_axis(shape: Shape, axis: int) -> bool:
    return -len(shape) <= axis < len(shape)
