"""Find attention scores that share a quantiser with their mask.

If calibration met a masked position, the mask's huge number sets the scale. If it did not, the mask is clipped.
"""

import math
from collections.abc import Iterator
from functools import cache
from operator import ge, gt, le, lt

from onnxlint.analysis.facts.idioms.mask_flow import MIN_MASK_MAGNITUDE
from onnxlint.analysis.facts.idioms.masks import holds_additive_mask_numbers
from onnxlint.analysis.facts.quantized.pairs import is_removable_qdq_pair, removable_qdq_outside_weight_ops
from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.quantizers import (
    QDQ_OPS,
    Quantizer,
    equivalent_float_op,
    producing_quantizer,
    quantizers_of,
)
from onnxlint.ir.constraints import cast_source, type_sources
from onnxlint.ir.flow import reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits
from onnxlint.precision.rewrites import DropQdqPair
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix, quantizer_rewrite_fix

_RUINOUS_STEP = MIN_MASK_MAGNITUDE / 256  # scores that differ by this much get weights of 50 to 1
_IMPLAUSIBLE_STEP = 1e20  # as a step
_WEAKEST_MASK = -12.0  # 500 positions with this score take 0.3% of the attention from one with a score of 0
_MASK_APPLYING_OPS = traits.SUMS | {"Where"}
_ORDERINGS = {"Less": lt, "LessOrEqual": le, "Greater": gt, "GreaterOrEqual": ge}
_NOTE = "pass `op_types_to_quantize=['MatMul', 'Gemm', 'Conv']` to the quantiser, or quantise dynamically"


def check_quantized_attention_masks(context: Context) -> Iterator[Diagnostic]:
    parameters = context.quantization_parameters

    @cache
    def drop_pairs_fix() -> Fix:
        """A quantiser that took the mask took every sum and norm too, and dropping only this pair mends little."""
        pairs = map(DropQdqPair, removable_qdq_outside_weight_ops(context.program, parameters))
        return quantizer_rewrite_fix("drop the pairs that feed no weight's op", *pairs, unsafe=CHANGES_RESULTS)

    for softmax in context.program.nodes_with_op(*traits.SOFTMAXES, "QLinearSoftmax"):
        terms = reachable_from(softmax.inputs[:1], _inputs_that_may_carry_mask)
        if not any(value.node and equivalent_float_op(value.node) in _MASK_APPLYING_OPS for value in terms):
            continue
        mask = next((value for value in terms if holds_additive_mask_numbers(parameters, value)), None)
        if fault := _find_scale_inflated_by_mask(parameters, softmax, mask) or (
            mask and _find_quantizer_clipping_mask(context, terms, mask)
        ):
            writer, message, cause = fault
            can_drop = is_removable_qdq_pair(writer, parameters)
            yield Diagnostic(
                message,
                writer.node.scope,
                writer.node,
                mask or writer.scale,
                fix=drop_pairs_fix() if can_drop else None,
                no_fix=None if can_drop else "the scores never leave their integers; quantise the model again",
                notes=(_NOTE,),
                aspect="mask",
                cause=cause,
            )


def _find_scale_inflated_by_mask(
    parameters: QuantParameterReader, softmax: Node, mask: Value | None
) -> tuple[Quantizer, str, str] | None:
    """Find the quantiser of a Softmax's input if an attention mask's huge value has made its scale too large.

    Returns the quantiser, a message and a general headline; or None.
    """
    writer = next(
        filter(None, map(producing_quantizer, reachable_from(softmax.inputs[:1], _input_of_passthrough_op))), None
    )
    scales = parameters.read_numbers(writer.scale) if writer else None
    if not (writer and scales and (_RUINOUS_STEP if mask else _IMPLAUSIBLE_STEP) <= min(scales) < math.inf):
        return None
    message = f"a mask sets the scale of `{writer.float_input_or_integers.name}` to {min(scales):.2g}"
    return writer, f"{message}, so the Softmax cannot tell its scores apart", "a mask sets the scale of scores"


def _find_quantizer_clipping_mask(
    context: Context, terms: list[Value], mask: Value
) -> tuple[Quantizer, str, str] | None:
    """Find a quantiser whose range clips an attention mask so much that masked positions still get attention.

    Returns the quantiser, a message and a general headline; or None.
    """
    parameters = context.quantization_parameters
    applied = (value for value in terms if value.node and equivalent_float_op(value.node) in ("Where", "Mul"))
    if any(
        mask in reachable_from([value], _inputs_that_may_carry_mask) and _is_uniform_for_any_input(context, value)
        for value in applied
    ):
        return None  # as where an export made its own mask of ones: no position is ever masked
    for writer in filter(None, map(producing_quantizer, terms)):
        low = (parameters.dequantized_range(writer) or (-math.inf,))[0]
        if low > _WEAKEST_MASK and mask in reachable_from([writer.quantized_tensor], _inputs_that_may_carry_mask):
            message = f"the scale of `{writer.float_input_or_integers.name}` clips its mask to {low + 0:.2g}"
            return writer, f"{message}, so masked positions still get attention", "scales clip a mask"
    return None


def _is_uniform_for_any_input(context: Context, value: Value) -> bool:
    """Whether all elements of the value are provably equal to each other, whatever the model's inputs are."""

    def is_known_uniform(value: Value) -> bool:
        if value.node and (compare := _ORDERINGS.get(value.node.op)) and len(value.node.inputs) == 2:
            left, right = map(context.facts.ranges.range_of, value.node.inputs)
            return bool(compare(left.low, right.high) == compare(left.high, right.low))
        return value.producer_op == "ConstantOfShape" or context.constants.uniform_number(value) is not None

    def element_sources(value: Value) -> list[Value]:
        if (node := value.node) is None or is_known_uniform(value):
            return []
        if traits.has_trait(node.op, "elementwise"):
            return node.inputs
        is_picked = node.op in traits.MOVES and node.op != "Concat" and not traits.has_trait(node.op, "fills")
        return node.inputs[:1] if is_picked or node.op in (*QDQ_OPS, "Resize") else []

    return all(is_known_uniform(each) for each in reachable_from([value], element_sources) if not element_sources(each))


def _input_of_passthrough_op(value: Value) -> list[Value]:
    """Return `[input]` if the value's op only casts, dequantises or rearranges that input; otherwise []."""
    if value.node and (
        value.producer_op == "DequantizeLinear" or value.producer_op in traits.APPLIES_MASK - traits.SUMS
    ):
        return value.node.inputs[:1]
    if source := cast_source(value):
        return [source]
    return type_sources(value)[:1] if value.producer_op in traits.NO_ARITHMETIC or value.is_input else []


def _inputs_that_may_carry_mask(value: Value) -> list[Value]:
    """Return the values one step upstream of `value`, in a search for the mask added to attention scores.

    It steps through sums, Mul and Where, and through ops that only quantise, cast or rearrange data.
    """
    node = value.node
    if node and node.op in QDQ_OPS:
        return node.inputs[:1]
    if node and (equivalent_float_op(node) in _MASK_APPLYING_OPS or equivalent_float_op(node) == "Mul"):
        return [each.quantized_tensor for each in quantizers_of(node) if each.integer_input_use] or type_sources(value)
    return _input_of_passthrough_op(value)
