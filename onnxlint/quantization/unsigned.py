"""Work out which int8 tensors have to become uint8, so that integer products no longer saturate."""

from collections.abc import Collection

from onnxlint.analysis.facts.quantized.parameters import Parameters
from onnxlint.analysis.facts.quantized.products import Product
from onnxlint.analysis.facts.quantized.quantizers import Quantizer, all_quantizers
from onnxlint.ir.graph import Program, Value
from onnxlint.precision.rewrites import MakeUnsigned


def make_unsigned(program: Program, parameters: Parameters, chosen: Collection[Product]) -> list[MakeUnsigned] | None:
    """The rewrites that make the chosen products' weights uint8, or None if one of them cannot be shifted."""
    signed: dict[Value, list[Quantizer]] = {}
    for quantizer in all_quantizers(program):
        if parameters.type_of(quantizer.integers) == "int8":
            signed.setdefault(quantizer.integers, []).append(quantizer)

    def can_shift(integers: Value) -> bool:
        """Whether the tensor can be shifted to uint8: only quantisers read it, and their zero points can follow."""
        quantizers = signed[integers]
        is_made_here = parameters.is_fixed(integers) or integers.op == "QuantizeLinear"
        has_known_zeros = all(parameters.is_fixed(each.zero_point or each.scale or integers) for each in quantizers)
        has_int8_zeros = all(parameters.type_of(each.zero_point or integers) == "int8" for each in quantizers)
        has_no_other_reader = {each.integers_at for each in quantizers} >= {*integers.uses}
        return is_made_here and has_known_zeros and has_int8_zeros and has_no_other_reader

    tensors = dict.fromkeys(product.weights.integers for product in chosen if product.weights.integers in signed)
    if not all(map(can_shift, tensors)):
        return None
    if any(product.data and product.data.integers in signed for product in chosen):
        # No kernel takes signed data with unsigned weights, and all of an op's pairs need one type to be fused.
        tensors |= dict.fromkeys(filter(can_shift, signed))
    return [MakeUnsigned(tuple(signed[integers])) for integers in tensors]
