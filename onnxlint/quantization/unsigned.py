"""Work out which int8 tensors have to become uint8, so that integer products no longer saturate."""

from collections.abc import Collection

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import QuantizedProduct
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, all_quantizers
from onnxlint.ir.graph import Program, Value
from onnxlint.precision.rewrites import MakeUnsigned


def uint8_shift_rewrites(
    program: Program, parameters: QuantParameterReader, chosen: Collection[QuantizedProduct]
) -> list[MakeUnsigned] | None:
    """The rewrites that make the chosen products' weights uint8, or None if one of them cannot be shifted."""
    signed: dict[Value, list[Quantizer]] = {}
    for quantizer in all_quantizers(program):
        if parameters.type_of(quantizer.integer_value) == "int8":
            signed.setdefault(quantizer.integer_value, []).append(quantizer)

    def can_shift_to_uint8(integers: Value) -> bool:
        """Whether the tensor can be shifted to uint8: only quantisers read it, and their zero points can follow."""
        quantizers = signed[integers]
        is_made_here = parameters.is_fixed_readable_constant(integers) or integers.producer_op == "QuantizeLinear"
        has_known_zeros = all(
            parameters.is_fixed_readable_constant(each.zero_point or each.scale or integers) for each in quantizers
        )
        has_int8_zeros = all(parameters.type_of(each.zero_point or integers) == "int8" for each in quantizers)
        has_no_other_reader = {each.integer_input_use for each in quantizers} >= {*integers.uses}
        return is_made_here and has_known_zeros and has_int8_zeros and has_no_other_reader

    tensors = dict.fromkeys(
        product.weights.integer_value for product in chosen if product.weights.integer_value in signed
    )
    if not all(map(can_shift_to_uint8, tensors)):
        return None
    if any(product.data and product.data.integer_value in signed for product in chosen):
        # No kernel takes signed data with unsigned weights, and all of an op's pairs need one type to be fused.
        tensors |= dict.fromkeys(filter(can_shift_to_uint8, signed))
    return [MakeUnsigned(tuple(signed[integers])) for integers in tensors]
