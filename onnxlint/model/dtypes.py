"""Types as readable strings: `float32`, `seq(float32)`, `map(int64, string)`, `optional(...)`."""

from collections.abc import Iterable
from typing import Any

from onnxlint.model.proto import AttributeProto, TypeProto

# Name and width in bits, in the order of TensorProto.DataType.
_TABLE = (
    ("float32", 32), ("uint8", 8), ("int8", 8), ("uint16", 16), ("int16", 16), ("int32", 32),
    ("int64", 64), ("string", 0), ("bool", 8), ("float16", 16), ("float64", 64), ("uint32", 32),
    ("uint64", 64), ("complex64", 64), ("complex128", 128), ("bfloat16", 16), ("float8e4m3fn", 8),
    ("float8e4m3fnuz", 8), ("float8e5m2", 8), ("float8e5m2fnuz", 8), ("uint4", 4), ("int4", 4),
    ("float4e2m1", 4), ("float8e8m0", 8), ("uint2", 2), ("int2", 2), ("float6e2m3", 6), ("float6e3m2", 6),
)  # fmt: skip

NAMES = {code: name for code, (name, _) in enumerate(_TABLE, 1)}
CODES = {name: code for code, name in NAMES.items()}
BITS = dict(_TABLE)

HALVES = frozenset({"float16", "bfloat16"})
FLOATS = HALVES | {"float32", "float64"}
ALL_FLOATS = frozenset(name for name in CODES if "float" in name)
INT_RANGES: dict[str, tuple[int, int]] = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    "bool": (0, 1),
}
INTS = frozenset(INT_RANGES) - {"bool"}
# What QuantizeLinear can give at every opset.
QUANTIZED = frozenset({"int8", "uint8"})
# The types whose values onnxlint reads and converts.
NUMBERS = FLOATS | INTS | {"bool"}
SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
FIRST_OPSET_WITH_TYPE_CODES = 6  # before it, Cast spells its type out
# Smaller integers are left out: runtimes have few kernels for them.
_FALLBACK_SUPERTYPES = ("int32", "int64", "float32", "float64")


def holds_all_values_of(wide: str, narrow: str) -> bool:
    """Whether the type `wide` can represent every value of the type `narrow` exactly."""
    if wide == narrow:
        return True
    if narrow in FLOATS:
        return wide in FLOATS and BITS[wide] > BITS[narrow]
    if narrow not in INT_RANGES:
        return False
    low, high = INT_RANGES[narrow]
    if wide in FLOATS:
        return high.bit_length() <= SIGNIFICANT_BITS[wide]
    return wide in INT_RANGES and INT_RANGES[wide][0] <= low and high <= INT_RANGES[wide][1]


def common_supertype(types: Iterable[str]) -> str | None:
    """A type that holds every value of all the given types, or None if none is found.

    It tries the given types first, and then int32, int64, float32 and float64.
    """
    types = list(dict.fromkeys(types))
    return next(
        (wide for wide in (*types, *_FALLBACK_SUPERTYPES) if all(holds_all_values_of(wide, type_) for type_ in types)),
        None,
    )


def type_from_onnx_name(name: str) -> str:
    """Translate ONNX's name of a type to onnxlint's: `FLOAT` becomes `float32`."""
    name = name.lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def type_to_onnx_name(name: str) -> str:
    """Translate onnxlint's name of a type to ONNX's: `float32` becomes `FLOAT`."""
    return {"float32": "float", "float64": "double"}.get(name, name).upper()


def make_type_attribute(name: str, type_: str, opset: int) -> AttributeProto:
    """A node attribute that names an element type, such as Cast's `to`, in the form that this opset wants."""
    if name == "to" and opset < FIRST_OPSET_WITH_TYPE_CODES:
        return AttributeProto(name=name, type=AttributeProto.STRING, s=type_to_onnx_name(type_).encode())
    return AttributeProto(name=name, type=AttributeProto.INT, i=CODES[type_])


def type_inside_container(type_: str | None, container: str) -> str | None:
    """The type inside a container: `float32` for `seq(float32)`. None if the type is not that `container`."""
    return type_[len(container) + 1 : -1] if type_ and type_.startswith(container + "(") else None


def innermost_type(type_: str) -> str:
    """The element type inside any containers: `float32` for `seq(map(int64, float32))`."""
    return type_.rstrip(")").rpartition("(")[2].rpartition(" ")[2]


def type_proto_to_string(proto: TypeProto) -> str | None:
    """A `TypeProto` as a readable string, or None if any part of it is missing or newer than onnxlint."""
    if name := NAMES.get(proto.tensor_type.elem_type):
        return name
    match proto.WhichOneof("value"):
        case "sequence_type":
            inner = type_proto_to_string(proto.sequence_type.elem_type)
            return inner and f"seq({inner})"
        case "optional_type":
            inner = type_proto_to_string(proto.optional_type.elem_type)
            return inner and f"optional({inner})"
        case "map_type":
            key, inner = NAMES.get(proto.map_type.key_type), type_proto_to_string(proto.map_type.value_type)
            return key and inner and f"map({key}, {inner})"
    return None


def set_type_proto(proto: TypeProto, type_: str) -> None:
    """Set a `TypeProto` to `type_`, and keep its shape."""
    if inner := type_inside_container(type_, "seq"):
        set_type_proto(proto.sequence_type.elem_type, inner)
    elif inner := type_inside_container(type_, "optional"):
        set_type_proto(proto.optional_type.elem_type, inner)
    elif inner := type_inside_container(type_, "map"):
        key, _, value = inner.partition(", ")
        proto.map_type.key_type = CODES[key]
        set_type_proto(proto.map_type.value_type, value)
    else:
        proto.tensor_type.elem_type = CODES[type_]


def nearest_bfloat16_bits(float32_bits: Any) -> Any:
    """Round the bit pattern of a float32, or an array of them, to that of a bfloat16. Ties go to even."""
    return (float32_bits + 0x7FFF + (float32_bits >> 16 & 1)) >> 16
