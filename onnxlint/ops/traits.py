"""Families of operators, by what they do to numbers. Which types they accept comes from their signatures."""

import math
import operator
from collections.abc import Callable


def _ops(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


CASTS = _ops("Cast CastLike")
IGNORES_TYPE = _ops("Shape Size")
CONTROL_FLOW = _ops("If Loop Scan SequenceMap")
COMPARISONS = _ops("Equal Less LessOrEqual Greater GreaterOrEqual")
ROUNDS_TO_WHOLE = _ops("Floor Ceil Round")
LOGIC = _ops("And Or Xor Not")
# The result holds only elements of the operands, or zeros.
MOVES = _ops(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Concat Split Where Trilu Pad",
    "Gather GatherElements GatherND Compress DepthToSpace SpaceToDepth ReverseSequence CenterCropPad",
)
# The result is an operand, or a whole number next to it, and needs no more digits.
SELECTS = MOVES | _ops(
    "Min Max Clip Relu Abs Neg Sign Floor Ceil Round ReduceMin ReduceMax MaxPool GlobalMaxPool TopK Unique",
    "Scatter ScatterElements ScatterND OneHot",
)
ACCUMULATIONS = ("add", "mul")  # as its `reduction`, these make a running sum or product of a Scatter
# These hand one operand on with another shape, sign or type.
WRAPPERS = CASTS | _ops("Identity Reshape Unsqueeze Squeeze Expand Transpose Neg")
# These neither compute with numbers nor choose between them.
NO_ARITHMETIC = (MOVES - {"Where"}) | CASTS | IGNORES_TYPE
# A mask is added or taken as a bound, and there its size does not matter.
APPLIES_MASK = _ops("Add Sub Sum Min Max")
# An infinite operand gives no NaN.
TAKES_INFINITY = APPLIES_MASK | IGNORES_TYPE | _ops("Where Clip Pad")
NEVER_ENLARGES_INTEGERS = SELECTS | _ops("Div Mod")
OFFSETS = _ops("Add Sub Range")
KEEPS_INTEGERS = SELECTS | _ops("Add Sub Mul Sum Range CumSum ReduceSum MatMul")
ELEMENTWISE = (COMPARISONS | LOGIC) | _ops(
    "Add Sub Mul Div Mod Pow Min Max Sum Mean Where Clip PRelu Identity Cast Neg Abs Sqrt Reciprocal Exp Log",
    "Floor Ceil Round Sign Relu Sigmoid Tanh Erf Sin Cos Tan Softplus IsNaN IsInf",
)
# On integers, these round their result.
DIVIDES = _ops("Div ReduceMean")
SOFTMAXES = _ops("Softmax LogSoftmax BiasSoftmax")
ATTENTION = _ops(
    "Attention FlexAttention LinearAttention MultiHeadAttention GroupQueryAttention SparseAttention PagedAttention",
    "DecoderAttention DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention LongformerAttention QAttention",
    "PackedAttention PackedMultiHeadAttention DynamicSparseAttention SparsePagedAttention",
)
# Where an fp16 model does its work, so a repair keeps these narrow.
HEAVY = ATTENTION | _ops(
    "MatMul Gemm Conv ConvTranspose DeformConv Einsum LSTM GRU RNN GroupedMatMul CausalConvWithState",
    "FusedMatMul FusedMatMulActivation TransposeMatMul FusedGemm GemmFastGelu FusedConv NhwcConv NhwcFusedConv",
    "MatMulNBits MatMulNBitsMlp MatMulNBitsQkv MatMulNBitsQLoRA MatMulBnb4 MatMulFpQ4 MatMulPacked MoE QMoE MoEPacked",
    "MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight VarlenCausalConvWithState",
)
CONVOLUTIONS = _ops("Conv FusedConv ConvInteger ConvTranspose")  # with channels first, and weights as the second input
FILTERS = CONVOLUTIONS | _ops("QLinearConv STFT")  # they read sound or images
# These take time for each position, however small it is.
STEPWISE = _ops("Loop Scan LSTM GRU RNN ZipMap")
# The same work on quantised integers.
QUANTIZED_HEAVY = _ops(
    "MatMulInteger ConvInteger QLinearMatMul QLinearConv QGemm MatMulIntegerToFloat MatMulInteger16",
    "DynamicQuantizeMatMul DynamicQuantizeLSTM QAttention",
)
# ONNX allows float64 here, but ONNX Runtime has no kernel for it (for Clip, before opset 12).
LACKS_FLOAT64 = _ops(
    "Conv ConvTranspose LSTM GRU RNN AveragePool GlobalAveragePool GlobalMaxPool Resize InstanceNormalization",
    "LRN Erf Gelu Elu Selu LeakyRelu PRelu HardSigmoid Softplus Softsign Mean NonZero Clip",
    "Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh",
)
# Each of these gives one of its operands' numbers, whichever way they are rounded.
PICKS = MOVES | _ops("ReduceMin ReduceMax MaxPool GlobalMaxPool Clip")
COMMUTES_WITH_ROUNDING = PICKS | _ops("Min Max Relu Abs Neg")
ADDS_ZEROS = _ops("Pad Trilu CenterCropPad")
SUMS = _ops("Add Sub Sum")
# Wrapping the operands of these gives what wrapping their result would.
MODULAR = MOVES | _ops("Add Sub Mul Neg")
COUNTS = _ops("ReduceSum CumSum")  # of a mask
AVERAGES = _ops("ReduceMean AveragePool GlobalAveragePool")
GATES = _ops("Gelu FastGelu QuickGelu HardSwish Mish Swish")
NORMS = _ops(
    "LayerNormalization SimplifiedLayerNormalization RMSNormalization InstanceNormalization GroupNormalization"
)
PHASES = _ops("Sin Cos Tan")
MAKES_ANGLES = _ops("Mul Div Add Sub Neg MatMul Einsum")  # from positions and frequencies
# What an error in an operand does to the result. An op that is in none of these needs its operands exact.
KEEPS_RELATIVE_ERROR = GATES | _ops("Mul Div Reciprocal Sqrt Pow Log Tanh Erf Atan Softsign LeakyRelu PRelu")
KEEPS_ABSOLUTE_ERROR = NORMS | SOFTMAXES | HEAVY | _ops("Exp Sigmoid HardSigmoid Softplus Elu Selu BatchNormalization")
# The operand at which the result is infinite or infinitely steep, if it is zero.
POLES = {"Div": 1, "Reciprocal": 0, "Log": 0, "Sqrt": 0, "Pow": 0}
# Their operands' float types have nothing to do with each other. Elsewhere runtimes have kernels only for equal ones.
MIXES_FLOATS = _ops("Pow CastLike")
# A rounding error in the operand can move the result by a whole step.
STEPS = COMPARISONS | _ops("Floor Ceil Round Sign Mod ArgMax ArgMin TopK NonZero Range Sin Cos Tan IsInf")
# These can bring a number that is too large back into range.
SHRINKS = _ops("Div Mul Sub Sqrt Reciprocal Min Clip Tanh Sigmoid Mod Sin Cos Erf Atan AveragePool Mean")
NOISE = _ops("RandomNormal RandomUniform RandomNormalLike RandomUniformLike")
# The attribute that sets the first output's type, on ops where any float will do.
TYPE_ATTRIBUTES = {
    **dict.fromkeys(NOISE, "dtype"),
    **dict.fromkeys(_ops("EyeLike Bernoulli SequenceEmpty"), "dtype"),
    **dict.fromkeys(_ops("BlackmanWindow HammingWindow HannWindow MelWeightMatrix"), "output_datatype"),
}
# Every attribute that holds a type.
TYPE_VALUED_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type")
# How to compute an op on single numbers.
ARITHMETIC: dict[str, Callable[..., float]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Pow": math.pow,
    "Neg": operator.neg, "Abs": abs, "Sqrt": math.sqrt, "Exp": math.exp, "Log": math.log,
    "Reciprocal": lambda number: 1 / number,
}  # fmt: skip
# What an exporter writes for Python's arithmetic on sizes.
SIZE_ARITHMETIC = _ops("Gather Slice Squeeze Reshape Identity Sqrt Reciprocal Div Pow Mul")
# The result has the first operand's rank, or always the same one.
KEEPS_RANK = _ops("CastLike Slice Concat Transpose CumSum Softmax Split Pad Dropout")
FIXED_RANKS = {"Size": 0, "SequenceLength": 0, "Shape": 1, "Range": 1, "Flatten": 2, "NonZero": 2, "Gemm": 2}
# The result is of ordinary size, however large or small the operand.
BOUNDS_RESULT = NORMS | SOFTMAXES | _ops("Sigmoid Tanh Sin Cos Erf")
# The last output is a choice, which the least change in a float operand can tip over.
DECIDES = COMPARISONS | ROUNDS_TO_WHOLE | _ops("Sign ArgMax ArgMin TopK NonMaxSuppression")
# These round floats to a grid that is far coarser than 16 bits. All their outputs belong together.
QUANTIZERS = _ops("QuantizeLinear DynamicQuantizeLinear")
_COMMON_IN_FLOAT64 = SELECTS | ELEMENTWISE | COUNTS | _ops("ReduceMean Range ArgMax ArgMin MatMul Gemm Softmax")


def has_float64_kernel(op: str) -> bool:
    return op in _COMMON_IN_FLOAT64 and op not in LACKS_FLOAT64


def keeps_integers(op: str, dtype: str) -> bool:
    """Whether an op gives in this integer type what it gives in float. Small and unsigned ones wrap too soon."""
    return op in (KEEPS_INTEGERS if dtype in ("int32", "int64") else MOVES | {"Min", "Max", "Clip"})


def quantizes(op: str) -> bool:
    """Whether the result is a quantised tensor, whose integers mean nothing without their scale."""
    return op == "QuantizeLinear" or op.startswith("QLinear")


def takes_indices(op: str) -> bool:
    return op.startswith(("Gather", "Scatter"))


def is_normalization(op: str) -> bool:
    return op.endswith(("Normalization", "Norm")) or op == "LRN"


def tolerates_infinity(op: str) -> bool:
    """Whether an infinite operand is in order, as a mask's is."""
    return op in TAKES_INFINITY or op in SOFTMAXES or op.startswith("Scatter") or is_attention(op)


def is_attention(op: str) -> bool:
    return op in ATTENTION


def wants_precision(op: str) -> bool:
    """Whether people upcast on purpose before this op."""
    return (
        op.startswith("Reduce")
        or op in SOFTMAXES
        or op in ("Exp", "Expm1", "Log", "Log1p", "Pow", "CumSum", "Softplus", "GlobalAveragePool")
        or op.endswith("Loss")
        or is_normalization(op)
    )
