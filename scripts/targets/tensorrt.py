"""TensorRT's table. It is written from public documents, and from no copy of TensorRT."""

from typing import Any

from onnxlint.model.dtypes import CODES

_FLOAT8 = [name for name in CODES if name.startswith("float8")]
# For uint8, the parser warns and uses int8.
_QUANTIZES = {"takes": ["float8e4m3fn", "float8e8m0", "float4e2m1", "int4"], "narrows": {"uint8": "int8"}}
_LACKED = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def table() -> dict[str, Any]:
    operators = {
        "DequantizeLinear": _QUANTIZES,
        "MatMul": {"refuses": ["int32", "int64"]},
        "QuantizeLinear": _QUANTIZES,
        # Of the operators that ONNX allows to take bool, these are neither logic nor data movement.
        "ReduceMax": {"refuses": ["bool"]},
        "ReduceMin": {"refuses": ["bool"]},
    }
    return {
        "target": "tensorrt",
        "version": "TensorRT 10 and 11",
        "supported": ["float32", "float16", "bfloat16", "int8", "int32", "int64", "bool"],
        "narrowed": {"float64": "float32"},
        "refused": ["uint8", "int16", "uint16", "uint32", "uint64", *_FLOAT8],
        "take_uint8_at_interface": ["Cast", "CastLike", "Identity", "Shape", "Size"],
        "lacked": [f"::{op}" for op in _LACKED],
        "operators": {f"::{op}": exceptions for op, exceptions in operators.items()},
    }
