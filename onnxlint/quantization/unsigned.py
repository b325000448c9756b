"""Work out which int8 tensors have to become uint8, so that integer products no longer saturate."""

from collections.abc import Collection

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedWeightOp
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, all_quantizers
from onnxlint.ir.graph import Program, Value
from onnxlint.precision.rewrites import ShiftInt8ToUint8


def uint8_shift_rewrites(
    program: Program, parameters: QuantParameterReader, chosen: Collection[QuantizedWeightOp]
) -> list[ShiftInt8ToUint8] | None:
    """The rewrites that turn the int8 weights of the `chosen` MatMuls and Convs into uint8, by adding 128.

    If any of those ops has int8 activations, every other int8 tensor that can be shifted is shifted too. None if one of
    the weights cannot be shifted.
    """
    signed: dict[Value, list[Quantizer]] = {}
    for quantizer in all_quantizers(program):
        if parameters.type_of(quantizer.quantized_tensor) == "int8":
            signed.setdefault(quantizer.quantized_tensor, []).append(quantizer)

    def can_shift_to_uint8(integers: Value) -> bool:
        """Whether the tensor can be shifted to uint8: only quantisers read it, and their zero points can follow."""
        quantizers = signed[integers]
        is_made_here = parameters.is_constant_safe_for_rewrites(integers) or integers.producer_op == "QuantizeLinear"
        has_known_zeros = all(
            parameters.is_constant_safe_for_rewrites(each.zero_point or each.scale or integers) for each in quantizers
        )
        has_int8_zeros = all(parameters.type_of(each.zero_point or integers) == "int8" for each in quantizers)
        has_no_other_reader = {each.integer_input_use for each in quantizers} >= {*integers.uses}
        return is_made_here and has_known_zeros and has_int8_zeros and has_no_other_reader

    tensors = dict.fromkeys(
        product.weights.quantized_tensor for product in chosen if product.weights.quantized_tensor in signed
    )
    if not all(map(can_shift_to_uint8, tensors)):
        return None
    if any(product.data and product.data.quantized_tensor in signed for product in chosen):
        # No kernel takes signed data with unsigned weights, and all of an op's pairs need one type to be fused.
        tensors |= dict.fromkeys(filter(can_shift_to_uint8, signed))
    return [ShiftInt8ToUint8(tuple(signed[integers])) for integers in tensors]
