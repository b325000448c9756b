"""Find the weights whose products can saturate on x86 CPUs without VNNI. This module imports NumPy.

There, kernels multiply uint8 data by int8 weights two at a time, and clip the sum of each two to int16. That takes
stored integers, before any zero point, so a pair of weights can saturate just if its sum passes 128 either way.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
from onnxlint.analysis.facts.quantized.products import (
    QuantizedWeightOp,
    find_quantized_weight_ops,
    ort_fused_integer_op,
)
from onnxlint.analysis.facts.quantized.quantizers import equivalent_float_op, producing_quantizer
from onnxlint.analysis.facts.quantized.weights import QuantizedWeightReader
from onnxlint.ir.graph import Program
from onnxlint.ops.traits import LAYOUTS

_MOST_SAFE_SUM = 128  # 255 * 128 is the last such product that int16 holds


def _runs_in_saturating_u8s8_kernel(product: QuantizedWeightOp, weights: QuantizedWeightReader) -> bool:
    """Whether ONNX Runtime multiplies these weights, as int8, by uint8 data in a kernel that can saturate."""
    parameters, data = weights.parameters, product.data
    op = ort_fused_integer_op(product, parameters) if product.is_qdq else product.node.op
    if op is None or not LAYOUTS[op].saturates or parameters.type_of(product.weights.quantized_tensor) != "int8":
        return False
    # On x86, ONNX Runtime makes a signed pair unsigned before it fuses.
    is_made_unsigned = product.is_qdq and data is not None and producing_quantizer(data.quantized_tensor) is not None
    return data is None or is_made_unsigned or parameters.type_of(data.quantized_tensor) == "uint8"


def weights_as_u8s8_kernel_sums_them(product: QuantizedWeightOp, weights: QuantizedWeightReader) -> NDArray[Any] | None:
    """The integer weights as [..., terms, channels], with the terms in the order that the kernel adds them.

    None if the op does not run in an x86 kernel whose int16 sums can saturate.
    """
    integers = (
        weights.read_quantized_integers(product.weights) if _runs_in_saturating_u8s8_kernel(product, weights) else None
    )
    if integers is None or not integers.size:
        return None
    node, op = product.node, equivalent_float_op(product.node)
    if integers.ndim < 2:
        return integers[:, None] if integers.ndim else None
    if op != "Conv":
        return integers.T if op == "Gemm" and node.int_attribute("transB") else integers
    groups, filters = max(node.int_attribute("group", 1), 1), len(integers)
    if filters % groups or (integers.shape[1] == 1 and groups == filters):  # depthwise
        return None
    return np.moveaxis(integers, 1, -1).reshape(groups, filters // groups, -1).swapaxes(1, 2)


def flag_saturating_weight_pairs(matrices: NDArray[Any]) -> NDArray[np.bool_]:
    """For each pair of rows 2k and 2k + 1 and each column, whether the two weights can saturate the int16 sum."""
    end = matrices.shape[-2] // 2 * 2
    sums: NDArray[np.int16] = matrices[..., 0:end:2, :].astype(np.int16) + matrices[..., 1:end:2, :]
    return np.abs(sums) > _MOST_SAFE_SUM


def ops_with_saturating_weights(program: Program, parameters: QuantParameterReader) -> list[QuantizedWeightOp]:
    """The quantised MatMuls and Convs in which two adjacent weights can saturate an x86 kernel's int16 sum."""
    found = (
        (product, weights_as_u8s8_kernel_sums_them(product, QuantizedWeightReader(parameters)))
        for product in find_quantized_weight_ops(program)
    )
    return [
        product for product, matrices in found if matrices is not None and flag_saturating_weight_pairs(matrices).any()
    ]
