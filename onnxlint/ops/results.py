"""Output types that a signature leaves open, because an attribute or a container settles them."""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from onnxlint.model.dtypes import CODES, NAMES, contents, describe, element, from_onnx_name
from onnxlint.model.proto import AttributeProto
from onnxlint.ops.signatures import Signature, TypeList


class TypedNode(Protocol):
    """The parts of a node that its output types depend on."""

    signature: Signature | None

    @property
    def stored_type(self) -> str | None: ...
    def attribute(self, name: str) -> AttributeProto | None: ...
    def integer(self, name: str, default: int = 0) -> int: ...
    def input(self, slot: int) -> object | None: ...


# From a node and its input types to the types of its first outputs. None leaves one to the signature.
ResultRule = Callable[[TypedNode, TypeList], TypeList]


def named_type(node: TypedNode, name: str) -> str | None:
    """The element type that the node's attribute of this name holds, if it has one."""
    if (attribute := node.attribute(name)) is None:
        return None
    if attribute.s:  # before opset 6, and in ai.onnx.ml
        spelled = from_onnx_name(attribute.s.decode(errors="replace").removeprefix("TO_"))
        return spelled if spelled in CODES else None
    return NAMES.get(attribute.i)


def _from_attribute(name: str, default: str | int | None) -> ResultRule:
    """A rule that takes the type from an attribute, or else from `default`: a type, or the slot of an input."""

    def rule(node: TypedNode, inputs: TypeList) -> TypeList:
        if named := named_type(node, name):
            return (named,)
        if node.integer(name):  # a type newer than onnxlint
            return (None,)
        return (_input_type(inputs, default) if isinstance(default, int) else default,)

    return rule


def _input_type(inputs: TypeList, slot: int) -> str | None:
    return inputs[slot] if slot < len(inputs) else None


def _wrapped(container: str, type_: str | None) -> TypeList:
    return (type_ and f"{container}({type_})",)


def _norm_statistics(node: TypedNode, inputs: TypeList) -> TypeList:
    stash = named_type(node, "stash_type") or "float32"
    return None, stash, stash


def _quantized(node: TypedNode, inputs: TypeList) -> TypeList:
    return (None,) if node.input(2) else _from_attribute("output_dtype", "uint8")(node, inputs)


def _dequantized(node: TypedNode, inputs: TypeList) -> TypeList:
    return _from_attribute("output_dtype", 1)(node, inputs) if node.signature and node.signature.since >= 23 else ()


def _optional(node: TypedNode, inputs: TypeList) -> TypeList:
    if node.input(0):
        return _wrapped("optional", inputs[0])
    attribute = node.attribute("type")
    return _wrapped("optional", describe(attribute.tp) if attribute else None)


def _attention_state(node: TypedNode, inputs: TypeList) -> TypeList:
    state = _input_type(inputs, 3 if node.input(3) else 0)
    return None, state, state


def _string_or_int64(node: TypedNode, inputs: TypeList) -> TypeList:
    return ({"string": "int64", "int64": "string"}.get(_input_type(inputs, 0) or ""),)


def _encoded_labels(node: TypedNode, inputs: TypeList) -> TypeList:
    if node.signature and node.signature.since == 1:
        return _string_or_int64(node, inputs)
    if attribute := node.attribute("values_tensor"):
        return (NAMES.get(attribute.t.data_type),)
    lists = {"values_strings": "string", "values_int64s": "int64", "values_floats": "float32"}
    return (next((type_ for name, type_ in lists.items() if node.attribute(name)), None),)


def _label_type(node: TypedNode) -> str:
    attribute = node.attribute("classlabels_strings")
    return "string" if attribute and attribute.strings else "int64"


def _optimizer_rule(groups: int) -> ResultRule:
    """The rule for an optimiser, whose outputs have the types of its groups of inputs, gradients aside."""

    def rule(node: TypedNode, inputs: TypeList) -> TypeList:
        size = (len(inputs) - 2) // groups
        return (*inputs[2 : 2 + size], *inputs[2 + 2 * size :])

    return rule


_FLOAT_SOURCES = ("RandomNormal", "RandomUniform")
_WINDOWS = ("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix")
# These do not depend on the input types.
_SELF_TYPED: dict[str, ResultRule] = {
    **dict.fromkeys(("Cast", "BitCast"), _from_attribute("to", None)),
    **dict.fromkeys(("Constant", "ConstantOfShape"), lambda node, _: (node.stored_type,)),
    **dict.fromkeys(_FLOAT_SOURCES, _from_attribute("dtype", "float32")),
    **dict.fromkeys(_WINDOWS, _from_attribute("output_datatype", "float32")),
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _norm_statistics),
    "Multinomial": _from_attribute("dtype", "int32"),
    "QuantizeLinear": _quantized,
    "Pack": _from_attribute("output_type", "uint8"),
    "DequantizePacked": _from_attribute("output_dtype", "float32"),
    "SequenceEmpty": lambda node, inputs: _wrapped("seq", *_from_attribute("dtype", "float32")(node, inputs)),
    "ai.onnx.ml.CastMap": _from_attribute("cast_to", "float32"),
    "ai.onnx.ml.ZipMap": lambda node, _: (f"seq(map({_label_type(node)}, float32))",),
    **{
        f"ai.onnx.ml.{kind}Classifier": lambda node, _: (_label_type(node),)
        for kind in ("Linear", "SVM", "TreeEnsemble")
    },
    "com.microsoft.GemmFloat8": _from_attribute("dtype", "float32"),
    "com.microsoft.DequantizeBFP": _from_attribute("dtype", "float32"),
    "com.microsoft.DequantizeWithOrder": _from_attribute("to", None),
    "com.microsoft.MurmurHash3": lambda node, _: ("uint32" if node.integer("positive", 1) else "int32",),
}
_INPUT_TYPED: dict[str, ResultRule] = {
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike", "EyeLike", "Bernoulli"), _from_attribute("dtype", 0)),
    **dict.fromkeys(("SequenceConstruct", "SplitToSequence"), lambda _, t: _wrapped("seq", _input_type(t, 0))),
    **dict.fromkeys(("SequenceAt", "ConcatFromSequence"), lambda _, t: (contents(_input_type(t, 0), "seq"),)),
    "SequenceInsert": lambda _, inputs: (_input_type(inputs, 0) or _wrapped("seq", _input_type(inputs, 1))[0],),
    "DequantizeLinear": _dequantized,
    "LinearAttention": _attention_state,
    "Optional": _optional,
    "OptionalGetElement": lambda _, inputs: (contents(_input_type(inputs, 0), "optional") or _input_type(inputs, 0),),
    "ai.onnx.ml.CategoryMapper": _string_or_int64,
    "ai.onnx.ml.LabelEncoder": _encoded_labels,
    "ai.onnx.ml.DictVectorizer": lambda _, inputs: (element(_input_type(inputs, 0) or "") or None,),
    "ai.onnx.preview.training.Adagrad": _optimizer_rule(3),
    "ai.onnx.preview.training.Momentum": _optimizer_rule(3),
    "ai.onnx.preview.training.Adam": _optimizer_rule(4),
    "ai.onnx.preview.training.Gradient": lambda _, inputs: inputs,
    "com.microsoft.QGemm": lambda node, inputs: (inputs[8] if node.input(8) else "float32",),
    "com.microsoft.QuantizeLinear": _quantized,
    "com.microsoft.GridSample": lambda _, inputs: inputs[:1],
}


def _key(signature: Signature) -> str:
    return f"{signature.domain}.{signature.op}" if signature.domain else signature.op


@cache
def rule_for(signature: Signature) -> ResultRule | None:
    """The function that gives an op's output types, if its signature alone does not."""
    return _SELF_TYPED.get(_key(signature)) or _INPUT_TYPED.get(_key(signature))


def has_rule_for_first_output(signature: Signature) -> bool:
    """Whether a rule, and not the signature, gives the first output its type."""
    return rule_for(signature) not in (None, _norm_statistics)


def reads_input_types(node: TypedNode, slot: int | None = None) -> bool:
    """Whether an output's type follows from an input's, or from this input's, in a way that the signature hides."""
    if node.signature is None:
        return False
    if (node.signature.op, slot) == ("DequantizeLinear", 1) and node.signature.since < 23:
        return False  # until it had `output_dtype`, its signature tied the result to the scale
    return _key(node.signature) in _INPUT_TYPED
