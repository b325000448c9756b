"""Families of operators, by what they do to numbers. Which types they accept comes from their signatures."""


def _ops(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


CASTS = _ops("Cast CastLike")
IGNORES_TYPE = _ops("Shape Size")
CONTROL_FLOW = _ops("If Loop Scan SequenceMap")
COMPARISONS = _ops("Equal Less LessOrEqual Greater GreaterOrEqual")
LOGIC = _ops("And Or Xor Not")
# The result holds only elements of the operands, or zeros.
MOVES = _ops(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Concat Split Where Trilu Pad",
    "Gather GatherElements GatherND Compress DepthToSpace SpaceToDepth ReverseSequence CenterCropPad",
)
# The result is no larger than the operands, and needs no more digits.
SELECTS = MOVES | _ops(
    "Min Max Clip Relu Abs Neg Sign Floor Ceil Round ReduceMin ReduceMax MaxPool GlobalMaxPool TopK Unique",
    "Scatter ScatterElements ScatterND OneHot",
)
KEEPS_INTEGERS = SELECTS | _ops("Add Sub Mul Sum Range CumSum ReduceSum MatMul")
ELEMENTWISE = (COMPARISONS | LOGIC) | _ops(
    "Add Sub Mul Div Mod Pow Min Max Sum Mean Where Clip PRelu Identity Cast Neg Abs Sqrt Reciprocal Exp Log",
    "Floor Ceil Round Sign Relu Sigmoid Tanh Erf Sin Cos Tan Softplus IsNaN IsInf",
)
SOFTMAXES = _ops("Softmax LogSoftmax BiasSoftmax")
# Where an fp16 model does its work, so a repair keeps these narrow.
HEAVY = _ops("MatMul Gemm Conv ConvTranspose Einsum LSTM GRU RNN FusedMatMul FusedConv FusedGemm")
# ONNX allows float64 here, but ONNX Runtime has no kernel for it (for Clip, before opset 12).
LACKS_FLOAT64 = _ops(
    "Conv ConvTranspose LSTM GRU RNN AveragePool GlobalAveragePool GlobalMaxPool Resize InstanceNormalization",
    "LRN Erf Gelu Elu Selu LeakyRelu PRelu HardSigmoid Softplus Softsign Mean NonZero Clip",
)
# A rounding error in the operand can move the result by a whole step.
STEPS = COMPARISONS | _ops("Floor Ceil Round Sign Mod ArgMax ArgMin TopK NonZero Range Sin Cos Tan IsInf")
GROWS = HEAVY | _ops("Add Sub Sum Mul Div Reciprocal CumSum CumProd")
SHRINKS = _ops("Div Mul Sub Sqrt Reciprocal Min Clip Tanh Sigmoid Mod Sin Cos Erf Atan AveragePool Mean")
# The attribute that sets the first output's type, on ops where any float will do.
TYPE_ATTRIBUTES = {
    **dict.fromkeys(_ops("RandomNormal RandomUniform RandomNormalLike RandomUniformLike"), "dtype"),
    **dict.fromkeys(_ops("EyeLike Bernoulli SequenceEmpty"), "dtype"),
    **dict.fromkeys(_ops("BlackmanWindow HammingWindow HannWindow MelWeightMatrix"), "output_datatype"),
}


def is_normalization(op: str) -> bool:
    return op.endswith(("Normalization", "Norm")) or op == "LRN"


def is_attention(op: str) -> bool:
    return "Attention" in op


def wants_precision(op: str) -> bool:
    """Whether people upcast on purpose before this op."""
    return (
        op.startswith("Reduce")
        or op in SOFTMAXES
        or op in ("Exp", "Expm1", "Log", "Log1p", "Pow", "CumSum", "Softplus", "GlobalAveragePool")
        or op.endswith("Loss")
        or is_normalization(op)
    )


def bounds_result(op: str) -> bool:
    """Whether the result is of ordinary size, however large or small the operand."""
    return op in SOFTMAXES or op in ("Sigmoid", "Tanh", "Sin", "Cos", "Erf", "Log") or is_normalization(op)
