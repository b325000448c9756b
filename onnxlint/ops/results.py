"""Infer the output types that an op's signature leaves open, and that an attribute or a container input decides."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from onnxlint.model.dtypes import (
    CODES,
    NAMES,
    innermost_type,
    type_from_onnx_name,
    type_inside_container,
    type_proto_to_string,
)
from onnxlint.model.proto import AttributeProto
from onnxlint.ops.signatures import Signature, TypeList


class NodeForTypeInference(Protocol):
    """The attributes and methods that a node must offer so that its output types can be inferred."""

    signature: Signature | None

    @property
    def constant_type(self) -> str | None: ...
    def attribute(self, name: str) -> AttributeProto | None: ...
    def int_attribute(self, name: str, default: int = 0) -> int: ...
    def input(self, slot: int) -> object | None: ...


# From a node and its input types to the types of its first outputs. None leaves one to the signature.
ResultRule = Callable[[NodeForTypeInference, TypeList], TypeList]


def type_from_attribute(node: NodeForTypeInference, name: str) -> str | None:
    """The element type that the node's attribute of this name holds, if it has one."""
    if (attribute := node.attribute(name)) is None:
        return None
    if attribute.s:  # before opset 6, and in ai.onnx.ml
        spelled = type_from_onnx_name(attribute.s.decode(errors="replace").removeprefix("TO_"))
        return spelled if spelled in CODES else None
    return NAMES.get(attribute.i)


def _make_attribute_type_rule(name: str, default: str | int | None) -> ResultRule:
    """Make a function that reads a node's output type from the attribute `name`.

    Without the attribute it uses `default`, which is a type, or the index of the input whose type to take.
    """

    def output_type_from_attribute(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
        if named := type_from_attribute(node, name):
            return (named,)
        if node.int_attribute(name):  # a type newer than onnxlint
            return (None,)
        return (_input_type(inputs, default) if isinstance(default, int) else default,)

    return output_type_from_attribute


def _input_type(inputs: TypeList, slot: int) -> str | None:
    return inputs[slot] if slot < len(inputs) else None


def _output_types_for_container_of(container: str, type_: str | None) -> TypeList:
    return (type_ and f"{container}({type_})",)


def _layer_norm_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    stash = type_from_attribute(node, "stash_type") or "float32"
    return None, stash, stash


def _quantize_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    return (None,) if node.input(2) else _make_attribute_type_rule("output_dtype", "uint8")(node, inputs)


def _dequantize_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    return (
        _make_attribute_type_rule("output_dtype", 1)(node, inputs)
        if node.signature and node.signature.since >= 23
        else ()
    )


def _optional_op_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    if node.input(0):
        return _output_types_for_container_of("optional", inputs[0])
    attribute = node.attribute("type")
    return _output_types_for_container_of("optional", type_proto_to_string(attribute.tp) if attribute else None)


def _linear_attention_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    state = _input_type(inputs, 3 if node.input(3) else 0)
    return None, state, state


def _category_mapper_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    return ({"string": "int64", "int64": "string"}.get(_input_type(inputs, 0) or ""),)


def _label_encoder_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
    if node.signature and node.signature.since == 1:
        return _category_mapper_output_types(node, inputs)
    if attribute := node.attribute("values_tensor"):
        return (NAMES.get(attribute.t.data_type),)
    lists = {"values_strings": "string", "values_int64s": "int64", "values_floats": "float32"}
    return (next((type_ for name, type_ in lists.items() if node.attribute(name)), None),)


def _class_label_type(node: NodeForTypeInference) -> str:
    attribute = node.attribute("classlabels_strings")
    return "string" if attribute and attribute.strings else "int64"


def _make_optimizer_type_rule(groups: int) -> ResultRule:
    """Make the function that gives the output types of a training op such as Adam.

    After its first two inputs, the op has `groups` equal groups of inputs. The outputs have the types of all groups but
    the gradients.
    """

    def optimizer_output_types(node: NodeForTypeInference, inputs: TypeList) -> TypeList:
        size = (len(inputs) - 2) // groups
        return (*inputs[2 : 2 + size], *inputs[2 + 2 * size :])

    return optimizer_output_types


_FLOAT_SOURCES = ("RandomNormal", "RandomUniform")
_WINDOWS = ("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix")
# These do not depend on the input types.
_RULES_WITHOUT_INPUT_TYPES: dict[str, ResultRule] = {
    **dict.fromkeys(("Cast", "BitCast"), _make_attribute_type_rule("to", None)),
    **dict.fromkeys(("Constant", "ConstantOfShape"), lambda node, _: (node.constant_type,)),
    **dict.fromkeys(_FLOAT_SOURCES, _make_attribute_type_rule("dtype", "float32")),
    **dict.fromkeys(_WINDOWS, _make_attribute_type_rule("output_datatype", "float32")),
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _layer_norm_output_types),
    "Multinomial": _make_attribute_type_rule("dtype", "int32"),
    "QuantizeLinear": _quantize_output_types,
    "Pack": _make_attribute_type_rule("output_type", "uint8"),
    "DequantizePacked": _make_attribute_type_rule("output_dtype", "float32"),
    "SequenceEmpty": lambda node, inputs: _output_types_for_container_of(
        "seq", *_make_attribute_type_rule("dtype", "float32")(node, inputs)
    ),
    "ai.onnx.ml.CastMap": _make_attribute_type_rule("cast_to", "float32"),
    "ai.onnx.ml.ZipMap": lambda node, _: (f"seq(map({_class_label_type(node)}, float32))",),
    **{
        f"ai.onnx.ml.{kind}Classifier": lambda node, _: (_class_label_type(node),)
        for kind in ("Linear", "SVM", "TreeEnsemble")
    },
    "com.microsoft.GemmFloat8": _make_attribute_type_rule("dtype", "float32"),
    "com.microsoft.DequantizeBFP": _make_attribute_type_rule("dtype", "float32"),
    "com.microsoft.DequantizeWithOrder": _make_attribute_type_rule("to", None),
    "com.microsoft.MurmurHash3": lambda node, _: ("uint32" if node.int_attribute("positive", 1) else "int32",),
}
_RULES_USING_INPUT_TYPES: dict[str, ResultRule] = {
    **dict.fromkeys(
        ("RandomNormalLike", "RandomUniformLike", "EyeLike", "Bernoulli"), _make_attribute_type_rule("dtype", 0)
    ),
    **dict.fromkeys(
        ("SequenceConstruct", "SplitToSequence"), lambda _, t: _output_types_for_container_of("seq", _input_type(t, 0))
    ),
    **dict.fromkeys(
        ("SequenceAt", "ConcatFromSequence"), lambda _, t: (type_inside_container(_input_type(t, 0), "seq"),)
    ),
    "SequenceInsert": lambda _, inputs: (
        _input_type(inputs, 0) or _output_types_for_container_of("seq", _input_type(inputs, 1))[0],
    ),
    "DequantizeLinear": _dequantize_output_types,
    "LinearAttention": _linear_attention_output_types,
    "Optional": _optional_op_output_types,
    "OptionalGetElement": lambda _, inputs: (
        type_inside_container(_input_type(inputs, 0), "optional") or _input_type(inputs, 0),
    ),
    "ai.onnx.ml.CategoryMapper": _category_mapper_output_types,
    "ai.onnx.ml.LabelEncoder": _label_encoder_output_types,
    "ai.onnx.ml.DictVectorizer": lambda _, inputs: (innermost_type(_input_type(inputs, 0) or "") or None,),
    "ai.onnx.preview.training.Adagrad": _make_optimizer_type_rule(3),
    "ai.onnx.preview.training.Momentum": _make_optimizer_type_rule(3),
    "ai.onnx.preview.training.Adam": _make_optimizer_type_rule(4),
    "ai.onnx.preview.training.Gradient": lambda _, inputs: inputs,
    "com.microsoft.QGemm": lambda node, inputs: (inputs[8] if node.input(8) else "float32",),
    "com.microsoft.QuantizeLinear": _quantize_output_types,
    "com.microsoft.GridSample": lambda _, inputs: inputs[:1],
}


def _qualified_op_name(signature: Signature) -> str:
    return f"{signature.domain}.{signature.op}" if signature.domain else signature.op


@cache
def output_type_rule_for(signature: Signature) -> ResultRule | None:
    """The function that gives an op's output types, if its signature alone does not."""
    return _RULES_WITHOUT_INPUT_TYPES.get(_qualified_op_name(signature)) or _RULES_USING_INPUT_TYPES.get(
        _qualified_op_name(signature)
    )


def first_output_has_custom_type_rule(signature: Signature) -> bool:
    """Whether the op's first output gets its type from a function in this module, and not from the signature."""
    return output_type_rule_for(signature) not in (None, _layer_norm_output_types)


def has_output_rule_using_input_types(node: NodeForTypeInference, slot: int | None = None) -> bool:
    """Whether an output's type depends on an input's type in a way that the signature does not show.

    `slot` matters in one case: before opset 23, the signature does tie a DequantizeLinear's output to its scale, so
    that slot gives False.
    """
    if node.signature is None:
        return False
    if (node.signature.op, slot) == ("DequantizeLinear", 1) and node.signature.since < 23:
        return False  # until it had `output_dtype`, its signature tied the result to the scale
    return _qualified_op_name(node.signature) in _RULES_USING_INPUT_TYPES
