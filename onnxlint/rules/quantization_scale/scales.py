"""Find scales that are zero or not finite, and integers that are dequantised differently than they were quantised."""

import math
from collections.abc import Iterator, Sequence

from onnxlint.analysis.facts.quantized.pairs import is_removable_qdq_pair
from onnxlint.analysis.facts.quantized.parameters import (
    QuantParameterReader,
    unpack_sub_byte_integers,
    zip_broadcasting,
)
from onnxlint.analysis.facts.quantized.quantizers import (
    QDQ_OPS,
    Quantizer,
    producing_quantizer,
    upstream_quantized_output,
)
from onnxlint.ir.constraints import producing_constraint
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import INT_RANGES
from onnxlint.precision.rewrites import DropQdqPair, MatchDequantizerToQuantizer
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix, quantizer_rewrite_fix

_SCALE_TOLERANCE = 0.02  # a scale in bfloat16 is up to 0.4% from the same one in float32
_LOST_SCALE_ADVICE = "the real scale is lost; quantise the model again"


def check_scales(context: Context, quantizers: list[Quantizer]) -> Iterator[Diagnostic]:
    """Find the scales that are zero or not finite, or that differ between a quantiser and its dequantiser."""
    parameters = context.quantization_parameters
    ruined: dict[Value, list[Quantizer]] = {}
    for quantizer in quantizers:
        if not quantizer.node.outputs[0].uses:
            continue
        if quantizer.scale and _has_unusable_scale(parameters, quantizer):
            ruined.setdefault(quantizer.scale, []).append(quantizer)
        elif quantizer.integer_input_use and (writer := _find_upstream_quantizer(parameters, quantizer)):
            yield from _check_qdq_parameters_match(parameters, quantizer, writer)
    for scale, users in ruined.items():
        yield _unusable_scale_diagnostic(parameters, scale, users)


def _has_unusable_scale(parameters: QuantParameterReader, quantizer: Quantizer) -> bool:
    scales = parameters.read_numbers(quantizer.scale) or ()
    if not math.isfinite(sum(scales)) and not all(map(math.isfinite, scales)):  # the sum is far quicker
        return True
    if all(scales):
        return False
    writer = producing_quantizer(quantizer.quantized_tensor)
    if quantizer.integer_input_use and writer and writer.scale is quantizer.scale:
        return False  # the writer answers for the pair
    return _has_zero_scale_that_loses_data(parameters, quantizer, scales)


def _has_zero_scale_that_loses_data(
    parameters: QuantParameterReader, quantizer: Quantizer, scales: Sequence[float]
) -> bool:
    """Whether a scale of 0 wipes out numbers that matter.

    It does not for a pruned channel, whose stored numbers are all equal, or for a few float16 scales that rounded to 0
    because their weights are tiny.
    """
    tensor = quantizer.float_input_or_integers
    if not parameters.stored(tensor):
        return True
    is_bias = parameters.type_of(tensor) == "int32"
    if any(scales) and not is_bias and quantizer.scale and parameters.type_of(quantizer.scale) == "float16":
        return False  # the scale of weights under 1e-5 rounds to 0, and they matter as little
    if (numbers := parameters.read_numbers_of_any_size(tensor)) is None:
        return False
    dead = {0, INT_RANGES["int32"][0]} if is_bias else {0} if quantizer.integer_input_use is None else None
    for index in (index for index, scale in enumerate(scales) if scale == 0):
        group = set(_elements_covered_by_scale(parameters, quantizer, numbers, index, len(scales)))
        if len(group) > 1 if dead is None else not group <= dead:
            return True
    return False


def _elements_covered_by_scale(
    parameters: QuantParameterReader, quantizer: Quantizer, numbers: Sequence[float], index: int, scales: int
) -> Sequence[float]:
    """Return the elements of a tensor that the scale at `index` applies to: one channel, one block, or all."""
    shape, axis = [size or 1 for size in parameters.shape(quantizer.float_input_or_integers) or ()], quantizer.axis or 0
    if quantizer.node.op == "MatMulNBits":
        return _unpack_weight_block(quantizer, numbers, index, len(numbers) // scales)
    if scales == 1:
        return numbers
    if not -len(shape) <= axis < len(shape) or quantizer.block < 0:
        return ()
    length, stride = shape[axis], math.prod(shape[axis % len(shape) + 1 :])
    if block := quantizer.block:
        row, offset = divmod(index, stride)
        outer, place = divmod(row, -(-length // block))
        first, end = (outer * length + min(length, at * block) for at in (place, place + 1))
        return numbers[first * stride + offset : end * stride : stride]
    starts = range(index * stride, len(numbers), length * stride) if scales == length else ()
    return [number for start in starts for number in numbers[start : start + stride]]


def _unpack_weight_block(quantizer: Quantizer, packed: Sequence[float], index: int, size: int) -> Sequence[float]:
    """Unpack one block of MatMulNBits weights, without its padding.

    Blocks of `size` bytes lie one after the other, and each column's last one is padded.
    """
    rows, bits, block = quantizer.node.int_attribute("K"), quantizer.node.int_attribute("bits", 4), quantizer.block
    if min(rows, block) < 1 or size * 8 != block * bits or 8 % bits:
        return ()
    raw = bytes(int(byte) % 256 for byte in packed[index * size : (index + 1) * size])
    return unpack_sub_byte_integers(raw, bits, signed=False)[: rows - index % -(-rows // block) * block]


def _unusable_scale_diagnostic(parameters: QuantParameterReader, scale: Value, users: list[Quantizer]) -> Diagnostic:
    scales, first = parameters.read_numbers(scale) or (), users[0]
    worst = next((number for number in scales if not math.isfinite(number)), 0)
    what = "NaN" if math.isnan(worst) else "infinite" if worst else "0"
    subject = f"the scale `{scale.name}`" if len(scales) == 1 else f"a scale in `{scale.name}`"
    note = f"calibration met {'only zeros' if what == '0' else 'NaN or infinity'} here; use other data"
    note += ", or leave this op out of `op_types_to_quantize`"
    fix = _drop_qdq_pairs_fix(parameters, users)
    return Diagnostic(
        f"{subject} is {what}, so the numbers of `{first.float_input_or_integers.name}` are lost",
        first.node.scope,
        first.node,
        scale,
        fix=fix,
        no_fix=None if fix else _LOST_SCALE_ADVICE,
        notes=() if parameters.stored(first.float_input_or_integers) else (note,),
        cause=f"scales are {what}",
    )


def _drop_qdq_pairs_fix(parameters: QuantParameterReader, users: list[Quantizer]) -> Fix | None:
    writers = dict.fromkeys(producing_quantizer(user.quantized_tensor) for user in users)
    pairs = [DropQdqPair(writer) for writer in writers if writer and is_removable_qdq_pair(writer, parameters)]
    return (
        quantizer_rewrite_fix("leave it unquantised", *pairs, unsafe=CHANGES_RESULTS)
        if len(pairs) == len(writers)
        else None
    )


def _find_upstream_quantizer(parameters: QuantParameterReader, reader: Quantizer) -> Quantizer | None:
    """Return the quantiser that produced the integers which `reader` dequantises; None if there is none.

    It looks back through ops that keep the scale, but only if both quantisers have a single scale.
    """
    if writer := producing_quantizer(reader.quantized_tensor):
        return writer
    origin, value = upstream_quantized_output(reader.quantized_tensor), reader.quantized_tensor
    while origin and value is not origin:
        constraint = producing_constraint(value)
        if constraint is None or len(constraint.operands) > 1:
            return None
        value = constraint.operands[0]
    writer = producing_quantizer(origin) if origin else None
    has_one_scale = writer and all(len(parameters.read_numbers(each.scale) or ()) == 1 for each in (reader, writer))
    return writer if has_one_scale else None


def _check_qdq_parameters_match(
    parameters: QuantParameterReader, reader: Quantizer, writer: Quantizer
) -> Iterator[Diagnostic]:
    if not (difference := _first_parameter_mismatch(parameters, reader, writer)):
        return
    what, written, read = difference
    is_in_reach = writer.node.scope.root is reader.node.scope.root
    fits = reader.node.op in QDQ_OPS or len(parameters.read_numbers(writer.scale) or ()) == 1
    has_same_types = (
        reader.scale and writer.scale and parameters.type_of(reader.scale) == parameters.type_of(writer.scale)
    )
    needs_zeros = reader.zero_point and not writer.zero_point
    can_store = not needs_zeros or all(map(parameters.is_constant_safe_for_rewrites, (reader.zero_point, writer.scale)))
    fix = None
    if is_in_reach and fits and has_same_types and can_store:
        fix = quantizer_rewrite_fix(
            "read it as it was written", MatchDequantizerToQuantizer(reader, writer), unsafe=CHANGES_RESULTS
        )
    name = writer.quantized_tensor.name
    yield Diagnostic(
        f"`{name}` is written with the {what} {written:g}, but {reader.node.op} reads it with {read:g}",
        reader.node.scope,
        reader.node,
        writer.quantized_tensor,
        fix=fix,
        no_fix=None if fix else "give both nodes the same scale, zero point and axis",
        cause=f"quantised tensors are read with another {what} than they were written with",
    )


def _first_parameter_mismatch(
    parameters: QuantParameterReader, reader: Quantizer, writer: Quantizer
) -> tuple[str, float, float] | None:
    """Compare the scale, zero point and axis with which a tensor is quantised and later dequantised.

    Returns the first difference as (name, the writer's value, the reader's value), or None.
    """
    if parameters.type_of(reader.quantized_tensor) != parameters.type_of(reader.zero_point or reader.quantized_tensor):
        return None  # a conflict of types, which has its own finding
    scales = parameters.read_numbers(writer.scale), parameters.read_numbers(reader.scale)
    zero_points = parameters.zero_points(writer), parameters.zero_points(reader)
    varies = False
    for what, (written, read), tolerance in (("scale", scales, _SCALE_TOLERANCE), ("zero point", zero_points, 0)):
        if not written or not read or (len(written) != len(read) and min(len(written), len(read)) > 1):
            continue
        varies |= len(set(written)) > 1
        for one, other in zip_broadcasting(written, read) if written is not read else ():
            if abs(one - other) > tolerance * abs(one):
                return what, one, other
    if not varies or writer.axis is None or reader.axis is None or writer.axis == reader.axis:
        return None
    shape = parameters.shape(writer.quantized_tensor)
    is_other_axis = (writer.axis - reader.axis) % len(shape) if shape else (writer.axis < 0) == (reader.axis < 0)
    return ("axis", writer.axis, reader.axis) if is_other_axis else None
