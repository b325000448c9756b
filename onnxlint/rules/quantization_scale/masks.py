"""Attention scores that share a quantiser with their mask.

If calibration met a masked position, the mask's huge number sets the scale. If it did not, the mask is clipped.
"""

import math
from collections.abc import Iterator
from functools import cache
from operator import ge, gt, le, lt

from onnxlint.analysis.facts.idioms.mask_flow import LEAST_MASK
from onnxlint.analysis.facts.idioms.masks import holds_mask_numbers
from onnxlint.analysis.facts.quantized.pairs import is_droppable, weightless_pairs
from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.quantizers import LINEAR, Quantizer, float_op, quantizers_of, writer_of
from onnxlint.ir.constraints import cast_source, type_sources
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits
from onnxlint.precision.rewrites import DropPair
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix, rewriting

_RUINOUS_STEP = LEAST_MASK / 256  # scores that differ by this much get weights of 50 to 1
_BEYOND_ANY_DATA = 1e20  # as a step
_WEAKEST_MASK = -12.0  # 500 positions with this score take 0.3% of the attention from one with a score of 0
_APPLIES = traits.SUMS | {"Where"}
_ORDERINGS = {"Less": lt, "LessOrEqual": le, "Greater": gt, "GreaterOrEqual": ge}
_NOTE = "pass `op_types_to_quantize=['MatMul', 'Gemm', 'Conv']` to the quantiser, or quantise dynamically"


def check(context: Context) -> Iterator[Diagnostic]:
    parameters = context.parameters

    @cache
    def fix() -> Fix:
        """A quantiser that took the mask took every sum and norm too, and dropping only this pair mends little."""
        pairs = map(DropPair, weightless_pairs(context.program, parameters))
        return rewriting("drop the pairs that feed no weight's op", *pairs, unsafe=CHANGES_RESULTS)

    for softmax in context.program.with_op(*traits.SOFTMAXES, "QLinearSoftmax"):
        terms = closure(softmax.inputs[:1], _terms)
        if not any(value.node and float_op(value.node) in _APPLIES for value in terms):
            continue
        mask = next((value for value in terms if holds_mask_numbers(parameters, value)), None)
        if fault := _coarse(parameters, softmax, mask) or (mask and _clipping(context, terms, mask)):
            writer, message, cause = fault
            can_drop = is_droppable(writer, parameters)
            yield Diagnostic(
                message,
                writer.node.scope,
                writer.node,
                mask or writer.scale,
                fix=fix() if can_drop else None,
                no_fix=None if can_drop else "the scores never leave their integers; quantise the model again",
                notes=(_NOTE,),
                aspect="mask",
                cause=cause,
            )


def _coarse(parameters: Parameters, softmax: Node, mask: Value | None) -> tuple[Quantizer, str, str] | None:
    writer = next(filter(None, map(writer_of, closure(softmax.inputs[:1], _moved_from))), None)
    scales = parameters.numbers(writer.scale) if writer else None
    if not (writer and scales and (_RUINOUS_STEP if mask else _BEYOND_ANY_DATA) <= min(scales) < math.inf):
        return None
    message = f"a mask sets the scale of `{writer.tensor.name}` to {min(scales):.2g}"
    return writer, f"{message}, so the Softmax cannot tell its scores apart", "a mask sets the scale of scores"


def _clipping(context: Context, terms: list[Value], mask: Value) -> tuple[Quantizer, str, str] | None:
    parameters = context.parameters
    applied = (value for value in terms if value.node and float_op(value.node) in ("Where", "Mul"))
    if any(mask in closure([value], _terms) and _is_uniform(context, value) for value in applied):
        return None  # as where an export made its own mask of ones: no position is ever masked
    for writer in filter(None, map(writer_of, terms)):
        low = (parameters.real_range(writer) or (-math.inf,))[0]
        if low > _WEAKEST_MASK and mask in closure([writer.integers], _terms):
            message = f"the scale of `{writer.tensor.name}` clips its mask to {low + 0:.2g}"
            return writer, f"{message}, so masked positions still get attention", "scales clip a mask"
    return None


def _is_uniform(context: Context, value: Value) -> bool:
    """Whether the value is one number over and over, whatever the model is given."""

    def is_settled(value: Value) -> bool:
        if value.node and (compare := _ORDERINGS.get(value.node.op)) and len(value.node.inputs) == 2:
            left, right = map(context.facts.ranges.of, value.node.inputs)
            return bool(compare(left.low, right.high) == compare(left.high, right.low))
        return value.op == "ConstantOfShape" or context.constants.number(value) is not None

    def made_from(value: Value) -> list[Value]:
        if (node := value.node) is None or is_settled(value):
            return []
        if traits.has(node.op, "elementwise"):
            return node.inputs
        is_picked = node.op in traits.MOVES and node.op != "Concat" and not traits.has(node.op, "fills")
        return node.inputs[:1] if is_picked or node.op in (*LINEAR, "Resize") else []

    return all(is_settled(each) for each in closure([value], made_from) if not made_from(each))


def _moved_from(value: Value) -> list[Value]:
    if value.node and (value.op == "DequantizeLinear" or value.op in traits.APPLIES_MASK - traits.SUMS):
        return value.node.inputs[:1]
    if source := cast_source(value):
        return [source]
    return type_sources(value)[:1] if value.op in traits.NO_ARITHMETIC or value.is_input else []


def _terms(value: Value) -> list[Value]:
    """What a value is summed, multiplied or chosen from."""
    node = value.node
    if node and node.op in LINEAR:
        return node.inputs[:1]
    if node and (float_op(node) in _APPLIES or float_op(node) == "Mul"):
        return [each.integers for each in quantizers_of(node) if each.integers_at] or type_sources(value)
    return _moved_from(value)
