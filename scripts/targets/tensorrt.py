"""TensorRT's table. It is written from public documents, and from no copy of TensorRT."""

from typing import Any

from onnxlint.model.dtypes import CODES

_FLOAT8 = [name for name in CODES if name.startswith("float8")]


def table() -> dict[str, Any]:
    operators = {
        "DequantizeLinear": {"takes": _FLOAT8},
        "MatMul": {"refuses": ["int64"]},
        "QuantizeLinear": {"takes": _FLOAT8},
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
        "operators": {f"::{op}": exceptions for op, exceptions in operators.items()},
    }
