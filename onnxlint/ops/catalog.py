"""One record for each op. To teach onnxlint an op, add its name to the line that fits, or add a line.

An op with no record can give any number, needs its operands exact, and is never narrowed.
"""

import math
import operator

from onnxlint.ops.record import OpRecord, QuantizedInputSlots, QuantizedOpLayout, Trait

_Traits = tuple[Trait, ...]
_SELECT: _Traits = ("selects", "whole", "never enlarges", "float64")
_PICK: _Traits = (*_SELECT, "commutes")
_MOVE: _Traits = (*_PICK, "moves", "modular")
_MATH: _Traits = ("elementwise", "float64")
_CURVE: _Traits = ("elementwise", "no float64")
_SUM: _Traits = (*_MATH, "sums", "whole")
_REDUCE: _Traits = ("reduces", "upcast for")
_NORM: _Traits = ("normalizes", "absolute error", "upcast for")
_SOFTMAX: _Traits = ("softmax", "absolute error", "upcast for", "zeroes -inf")
_HEAVY: _Traits = ("heavy", "absolute error")
_ATTENTION: _Traits = (*_HEAVY, "attention")
_CONVOLUTION: _Traits = (*_HEAVY, "convolution", "filters")
_RANDOM: _Traits = ("random", "never folded")
_FIRST, _SECOND = (QuantizedInputSlots(0, 1, 2),), (QuantizedInputSlots(3, 4, 5),)  # quantised operands
_UNSCALED = (QuantizedInputSlots(0, None, 2),), (QuantizedInputSlots(1, None, 3),)

# fmt: off
_RECORDS_BY_OP_NAMES = {
    # Types, sizes and control flow
    "Cast": OpRecord("casts", "copies", "wraps", *_MATH),
    "CastLike": OpRecord("casts", "copies", "wraps", "keeps rank", "mixes floats"),
    "Shape": OpRecord("measures", transfer="size", rank=1),
    "Size": OpRecord("measures", transfer="element count", rank=0),
    "SequenceLength": OpRecord("measures", transfer="size", rank=0),
    "If": OpRecord("control flow", on_cpu_from=0),
    "Loop": OpRecord("control flow", "loops", "stepwise", settings={0: "count"}, on_cpu_from=0),
    "Scan": OpRecord("control flow", "loops", "stepwise"),
    "SequenceMap": OpRecord("control flow"),

    # Sources
    "Constant": OpRecord(),
    "ConstantOfShape": OpRecord(settings={0: "length"}, on_cpu_from=0),
    "Range": OpRecord("whole", "steps", "float64", "float32 only", transfer="positions", rank=1,
                settings={0: "one", 1: "count", 2: "one"}, on_cpu_from=0),
    "RandomNormal RandomNormalLike": OpRecord(*_RANDOM, transfer="normal noise", type_attribute="dtype"),
    "RandomUniform RandomUniformLike": OpRecord(*_RANDOM, transfer="uniform noise", type_attribute="dtype"),
    "Bernoulli": OpRecord(*_RANDOM, transfer="zero or one", type_attribute="dtype"),
    "Multinomial": OpRecord(*_RANDOM, "float32 only"),
    "EyeLike": OpRecord(transfer="zero or one", type_attribute="dtype"),
    "BlackmanWindow HammingWindow HannWindow":
        OpRecord(bounds=(0, 1), type_attribute="output_datatype", settings={0: "length"}),
    "MelWeightMatrix": OpRecord(type_attribute="output_datatype", settings={0: "length", 1: "length"}),

    # Moving
    "Identity": OpRecord(*_MOVE, "copies", "wraps", "elementwise", "on sizes", transfer="picked"),
    "Reshape": OpRecord(*_MOVE, "wraps", "on sizes", "may add axes", transfer="picked", settings={1: "shape"},
                  on_cpu_from=1),
    "Flatten": OpRecord(*_MOVE, transfer="picked", rank=2),
    "Squeeze": OpRecord(*_MOVE, "wraps", "adds or drops axes", "on sizes", transfer="picked", settings={1: "zero"},
                  on_cpu_from=1),
    "Unsqueeze": OpRecord(*_MOVE, "wraps", "adds or drops axes", "may add axes", transfer="picked",
                    settings={1: "zero"}, on_cpu_from=1),
    "Transpose": OpRecord(*_MOVE, "wraps", "keeps rank", transfer="picked"),
    "Expand": OpRecord(*_MOVE, "wraps", transfer="picked", settings={1: "length"}, on_cpu_from=1),
    "Tile": OpRecord(*_MOVE, transfer="picked", settings={1: "one"}, on_cpu_from=1),
    "Slice": OpRecord(*_MOVE, "keeps rank", "on sizes", transfer="picked",
                settings={1: "zero", 2: "length", 3: "zero", 4: "one"}, on_cpu_from=1),
    "Concat": OpRecord(*_MOVE, "keeps rank", transfer="picked"),
    "Split": OpRecord(*_MOVE, "keeps rank", transfer="picked", on_cpu_from=1),
    "Where": OpRecord(*_MOVE, "fills", "elementwise", transfer="picked"),
    "Gather": OpRecord(*_MOVE, "indexes", "combines ranks", "on sizes", transfer="picked", tables={1: 0}),
    "GatherElements": OpRecord(*_MOVE, "indexes", transfer="picked", tables={1: 0}),
    "GatherND": OpRecord(*_MOVE, "indexes", transfer="picked", settings={1: "index"}),
    "DepthToSpace SpaceToDepth": OpRecord(*_MOVE, transfer="picked"),
    "Compress": OpRecord(*_MOVE, "sized by data", transfer="picked"),
    "ReverseSequence": OpRecord(*_MOVE, transfer="picked", settings={1: "length"}),
    "Pad": OpRecord(*_MOVE, "fills", "keeps rank", transfer="padded", settings={1: "one", 3: "zero"}, on_cpu_from=1),
    "Trilu": OpRecord(*_MOVE, "pairs positions", transfer="padded", settings={1: "zero"}, on_cpu_from=1),
    "CenterCropPad": OpRecord(*_MOVE, transfer="padded", settings={1: "length"}),
    "Scatter ScatterElements": OpRecord(*_SELECT, "fills", "indexes", tables={1: 0}),
    "ScatterND": OpRecord(*_SELECT, "fills", "indexes", settings={1: "index"}),
    "OneHot": OpRecord(*_SELECT, "fills", settings={0: "index", 1: "length"}, float32_inputs=(0, 1), on_cpu_from=1),
    "TensorScatter": OpRecord("whole", settings={2: "zero"}),
    "Col2Im": OpRecord("whole"),
    "Dropout": OpRecord("keeps rank", "never folded", on_cpu_from=1),
    "SequenceEmpty": OpRecord(type_attribute="dtype"),
    "SequenceAt": OpRecord("sequence", settings={1: "zero"}, on_cpu_from=1),
    "SequenceConstruct SequenceInsert SequenceErase SplitToSequence ConcatFromSequence": OpRecord("sequence"),
    "Optional OptionalGetElement OptionalHasElement": OpRecord(),
    "MaxUnpool RemovePadding RestorePadding UnfoldTensor ExpandDims": OpRecord(),

    # Choosing
    "Min": OpRecord(*_PICK, "limits", "elementwise", "shrinks", transfer="least"),
    "Max": OpRecord(*_PICK, "limits", "elementwise", transfer="largest"),
    "Clip": OpRecord(*_PICK, *_CURVE, "limits", "shrinks", transfer="clipped"),  # it has float64 from opset 12 on
    "ReduceMin ReduceMax": OpRecord(*_PICK, *_REDUCE, "limits", transfer="picked", settings={1: "zero"}, on_cpu_from=1),
    "MaxPool": OpRecord(*_PICK, "limits", transfer="picked"),
    "GlobalMaxPool": OpRecord(*_PICK, "limits", "no float64", transfer="picked"),
    "Relu": OpRecord(*_PICK, "elementwise", transfer="rectified"),
    "Abs": OpRecord(*_PICK, "elementwise", transfer="absolute", compute=abs),
    "Neg": OpRecord(*_PICK, "elementwise", "wraps", "modular", transfer="negated", compute=operator.neg),
    "Sign": OpRecord(*_SELECT, "elementwise", "decides", transfer="sign"),
    "Floor Ceil Round": OpRecord(*_SELECT, "elementwise", "rounds", "decides", transfer="whole"),
    "TopK": OpRecord(*_SELECT, "decides", settings={1: "one"}, on_cpu_from=1),
    "Unique": OpRecord(*_SELECT, "sized by data"),
    "ArgMax ArgMin": OpRecord("reduces", "decides", "float64", transfer="index"),
    "Hardmax": OpRecord(transfer="zero or one"),
    "NonZero": OpRecord("steps", "sized by data", "no float64", transfer="index", rank=2,
                  way_out="PyTorch exports it for indexing with a mask; `where` and `masked_fill` need none"),
    "NonMaxSuppression": OpRecord("decides", "sized by data", "float32 only", settings={2: "length"}),
    "Equal Less LessOrEqual Greater GreaterOrEqual": OpRecord(*_MATH, "compares", "decides"),
    "IsInf": OpRecord(*_MATH, "tests", "steps", way_out="PyTorch exports it for `nan_to_num`; `clamp` needs none"),
    "IsNaN": OpRecord(*_MATH, "tests", way_out="PyTorch exports it for `nan_to_num`, and after the Softmax of "
                "`scaled_dot_product_attention`, which `attn_implementation=\"eager\"` avoids in Transformers"),
    "And Or Xor Not": OpRecord(*_MATH, "logic"),
    "BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Shrink": OpRecord("integer"),

    # Arithmetic
    "Add": OpRecord(*_SUM, "modular", "last axis", transfer="added", compute=operator.add),
    "Sub": OpRecord(*_SUM, "modular", "last axis", "shrinks", transfer="added", compute=operator.sub),
    "Sum": OpRecord(*_SUM, transfer="added"),
    "Mean": OpRecord(*_CURVE, "shrinks"),
    "Mul": OpRecord(*_MATH, "multiplies", "whole", "modular", "relative error", "shrinks", "on sizes", "last axis",
              transfer="product", compute=operator.mul, scales={0: "factor", 1: "factor"}),
    "Div": OpRecord(*_MATH, "multiplies", "divides", "never enlarges", "relative error", "shrinks", "on sizes",
              "last axis", transfer="quotient", compute=operator.truediv, pole=1, scales={1: "divisor"}),
    "Mod": OpRecord(*_MATH, "integer", "never enlarges", "steps", "shrinks", transfer="remainder"),
    "Pow": OpRecord(*_MATH, "integer", "relative error", "upcast for", "on sizes", "mixes floats",
              transfer="power", compute=math.pow, pole=0),
    "Sqrt": OpRecord(*_MATH, "relative error", "shrinks", "on sizes", transfer="root", compute=math.sqrt, pole=0),
    "Reciprocal": OpRecord(*_MATH, "relative error", "shrinks", "on sizes",
                     transfer="inverse", compute=lambda number: 1 / number, pole=0),
    "Exp": OpRecord(*_MATH, "absolute error", "upcast for", "zeroes -inf", transfer="exponential", compute=math.exp),
    "Log": OpRecord(*_MATH, "relative error", "upcast for", transfer="logarithm", compute=math.log, pole=0),
    "Expm1 Log1p": OpRecord("elementwise", "upcast for"),
    "Sin Cos": OpRecord(*_MATH, "phase", "steps", "shrinks", bounds=(-1, 1)),
    "Tan": OpRecord(*_CURVE, "phase", "steps"),
    "Atan": OpRecord(*_CURVE, "relative error", "shrinks", bounds=(-math.pi, math.pi)),
    "Asin Acos": OpRecord(*_CURVE, bounds=(-math.pi, math.pi)),
    "Sinh Cosh Asinh Acosh Atanh": OpRecord(*_CURVE),
    "BiasAdd BiasDropout ComplexMul ComplexMulConj GatedAdd": OpRecord(),

    # Activations
    "Sigmoid": OpRecord(*_MATH, "absolute error", "shrinks", "zeroes -inf", bounds=(0, 1)),
    "HardSigmoid": OpRecord(*_CURVE, "absolute error", bounds=(0, 1)),
    "Tanh": OpRecord(*_MATH, "relative error", "shrinks", bounds=(-1, 1)),
    "Erf": OpRecord(*_CURVE, "relative error", "shrinks", bounds=(-1, 1)),
    "Softsign": OpRecord(*_CURVE, "relative error", bounds=(-1, 1)),
    "Softplus": OpRecord(*_CURVE, "absolute error", "upcast for"),
    "Elu Selu": OpRecord(*_CURVE, "absolute error"),
    "LeakyRelu": OpRecord(*_CURVE, "relative error"),
    "PRelu": OpRecord(*_CURVE, "relative error", "integer"),
    "Gelu": OpRecord(*_CURVE, "relative error", transfer="gated"),
    "FastGelu QuickGelu HardSwish Mish Swish": OpRecord("elementwise", "relative error", transfer="gated"),
    "Celu ThresholdedRelu BiasGelu": OpRecord("elementwise"),
    "BiasSplitGelu GeGLU SwiGLU ScaledSiLU": OpRecord(),
    "Softmax": OpRecord(*_SOFTMAX, "keeps rank", "float64", bounds=(0, 1)),
    "BiasSoftmax": OpRecord(*_SOFTMAX, bounds=(0, 1)),
    "LogSoftmax": OpRecord(*_SOFTMAX),

    # Along an axis
    "ReduceSum": OpRecord(*_REDUCE, "totals", "whole", "float64", transfer="total", settings={1: "zero"},
                    on_cpu_from=1),
    "ReduceMean": OpRecord(*_REDUCE, "averages", "divides", "float64", transfer="mean", settings={1: "zero"},
                     on_cpu_from=1),
    "ReduceProd": OpRecord(*_REDUCE, "whole", transfer="total product", settings={1: "zero"}, on_cpu_from=1),
    "ReduceL1 ReduceSumSquare": OpRecord(*_REDUCE, "whole", settings={1: "zero"}, on_cpu_from=1),
    "ReduceL2 ReduceLogSum ReduceLogSumExp": OpRecord(*_REDUCE, settings={1: "zero"}, on_cpu_from=1),
    "CumSum": OpRecord("totals", "whole", "keeps rank", "upcast for", "float64", "float32 only", transfer="total",
                 settings={1: "zero"}, on_cpu_from=1),
    "CumProd": OpRecord("whole", "float32 only", settings={1: "zero"}),
    "AveragePool": OpRecord("averages", "shrinks", "no float64", transfer="mean"),
    "GlobalAveragePool": OpRecord("averages", "upcast for", "no float64", transfer="mean"),
    "LpPool GlobalLpPool": OpRecord(),
    "SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss": OpRecord("upcast for", "float32 only", settings={1: "index"}),
    "LogCumSumExp Det Inverse CDist": OpRecord("float32 only"),
    "DFT": OpRecord("fourier", "float32 only", settings={1: "length"}),
    "STFT": OpRecord("fourier", "filters", "float32 only", settings={1: "length", 3: "length"}),

    # Norms
    "LayerNormalization RMSNormalization": OpRecord(*_NORM, "last axis", transfer="normalized"),
    "SimplifiedLayerNormalization GroupNormalization": OpRecord(*_NORM, transfer="normalized"),
    "InstanceNormalization": OpRecord(*_NORM, "no float64", transfer="normalized"),
    "BatchNormalization": OpRecord("absolute error", "upcast for", scales={4: "variance"}),
    "LRN": OpRecord("upcast for", "no float64"),
    "EmbedLayerNormalization": OpRecord("upcast for", settings={7: "mask"}, tables={0: 2, 1: 4, 8: 3}),
    "LpNormalization MeanVarianceNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization GroupNorm "
    "SkipGroupNorm GatedRMSNorm BranchwiseRMSNorm QEmbedLayerNormalization QOrderedLayerNormalization":
        OpRecord("upcast for"),

    # Sampling at coordinates
    "Resize": OpRecord("no float64", settings={2: "one", 3: "length"}, float32_inputs=(1, 2), on_cpu_from=1),
    "Upsample": OpRecord(settings={1: "one"}, float32_inputs=(1,), on_cpu_from=1),
    "GridSample RoiAlign MaxRoiPool CropAndResize": OpRecord(float32_inputs=(1,)),
    "AffineGrid": OpRecord("float32 only"),
    "RotaryEmbedding": OpRecord(tables={3: 1, 1: 2}),  # two ops share the name, with other inputs
    "MRotaryEmbedding RelativePositionBias GatedRelativePositionBias": OpRecord(),

    # Heavy ops
    "MatMul": OpRecord(*_HEAVY, "product", "matmul", "whole", "combines ranks", "float64", qdq_fusion="QLinearMatMul"),
    "Einsum": OpRecord(*_HEAVY, "product", "whole", "may add axes"),
    "FusedMatMul": OpRecord(*_HEAVY, "product"),
    "Gemm": OpRecord(*_HEAVY, "product", "integer", "float64", rank=2, qdq_fusion="QGemm"),
    "Conv": OpRecord(*_CONVOLUTION, "no float64", qdq_fusion="QLinearConv"),
    "ConvTranspose": OpRecord(*_CONVOLUTION, "no float64"),
    "FusedConv": OpRecord(*_CONVOLUTION),
    "LSTM GRU RNN": OpRecord(*_HEAVY, "stepwise", "no float64", settings={4: "length"}),
    "Attention": OpRecord(*_ATTENTION, settings={3: "mask"}),
    "MultiHeadAttention": OpRecord(*_ATTENTION, settings={4: "mask"}),
    "GroupQueryAttention": OpRecord(*_ATTENTION, settings={5: "last position", 6: "total length"}),
    "FlexAttention LinearAttention SparseAttention PagedAttention DecoderAttention DecoderMaskedMultiHeadAttention "
    "DecoderMaskedSelfAttention LongformerAttention PackedAttention PackedMultiHeadAttention DynamicSparseAttention "
    "SparsePagedAttention": OpRecord(*_ATTENTION),
    "DeformConv GroupedMatMul CausalConvWithState VarlenCausalConvWithState FusedMatMulActivation TransposeMatMul "
    "FusedGemm GemmFastGelu NhwcConv NhwcFusedConv MoE":
        OpRecord(*_HEAVY),
    "MoEPacked MatMulPacked MatMulBlockQuantizedFp8Weight": OpRecord(*_HEAVY, "quantized weights"),
    "QMoE MatMulNBitsMlp MatMulNBitsQkv MatMulNBitsQLoRA MatMulBnb4 MatMulFpQ4 MatMulBlockQuantizedFp4Weight":
        OpRecord(*_HEAVY, "packs weights"),
    "MatMulNBits": OpRecord(*_HEAVY, "packs weights",
        layout=QuantizedOpLayout("MatMul", weights=(QuantizedInputSlots(1, 2, 3),))),
    "ZipMap": OpRecord("stepwise"),

    # Quantised
    "QuantizeLinear": OpRecord("quantizes", "quantized",
        layout=QuantizedOpLayout("Identity", result=QuantizedInputSlots(None, 1, 2))),
    "DynamicQuantizeLinear": OpRecord("quantizes"),
    "DequantizeLinear": OpRecord("never folded", layout=QuantizedOpLayout("Identity", _FIRST)),
    "GatherBlockQuantized": OpRecord("indexes", "quantized weights", tables={1: 0}),
    "GatherPacked": OpRecord("indexes", "quantized weights"),
    "MatMulInteger16": OpRecord("quantized heavy", "unscaled", "matmul"),
    "MatMulInteger": OpRecord("quantized heavy", "unscaled", "matmul",
        layout=QuantizedOpLayout("MatMul", *_UNSCALED, saturates=True)),
    "ConvInteger": OpRecord("quantized heavy", "unscaled", "convolution", "filters",
        layout=QuantizedOpLayout("Conv", *_UNSCALED)),
    "QLinearMatMul": OpRecord("quantized heavy", "quantized",
        layout=QuantizedOpLayout("MatMul", _FIRST, _SECOND, QuantizedInputSlots(None, 6, 7), saturates=True)),
    "QLinearConv": OpRecord("quantized heavy", "quantized", "filters",
        layout=QuantizedOpLayout("Conv", _FIRST, _SECOND, QuantizedInputSlots(None, 6, 7), bias=8, saturates=True)),
    "QGemm": OpRecord("quantized heavy",
        layout=QuantizedOpLayout("Gemm", _FIRST, _SECOND, QuantizedInputSlots(None, 7, 8), bias=6, saturates=True)),
    "MatMulIntegerToFloat": OpRecord("quantized heavy",
        layout=QuantizedOpLayout("MatMul", (QuantizedInputSlots(0, 2, 4),), (QuantizedInputSlots(1, 3, 5),),
            saturates=True)),
    "DynamicQuantizeMatMul": OpRecord("quantized heavy",
        layout=QuantizedOpLayout("MatMul", weights=(QuantizedInputSlots(1, 2, 3),), saturates=True)),
    "DynamicQuantizeLSTM": OpRecord("quantized heavy",
        layout=QuantizedOpLayout("LSTM", weights=(QuantizedInputSlots(1, 8, 9), QuantizedInputSlots(2, 10, 11)),
            saturates=True)),
    "QAttention": OpRecord(*_ATTENTION, "quantized heavy", settings={5: "mask"},
        layout=QuantizedOpLayout("Attention", (QuantizedInputSlots(0, 3, 6),), (QuantizedInputSlots(1, 4, 7),),
            saturates=True)),
    "QLinearWhere": OpRecord("quantized",
        layout=QuantizedOpLayout("Where", (QuantizedInputSlots(1, 2, 3), QuantizedInputSlots(4, 5, 6)),
            result=QuantizedInputSlots(None, 7, 8))),
    "QLinearConcat": OpRecord("quantized",
        layout=QuantizedOpLayout("Concat", result=QuantizedInputSlots(None, 0, 1))),  # any number of triples follow
    **{f"QLinear{op}": OpRecord("quantized",
        layout=QuantizedOpLayout(op, _FIRST + _SECOND, result=QuantizedInputSlots(None, 6, 7)))
        for op in ("Add", "Mul")},
    **{f"QLinear{op}": OpRecord("quantized",
        layout=QuantizedOpLayout(op, _FIRST, result=QuantizedInputSlots(None, 3, 4)))
        for op in ("AveragePool", "GlobalAveragePool", "ReduceMean", "LeakyRelu", "Sigmoid", "Softmax")},
}
# fmt: on
OPS = {name: record for names, record in _RECORDS_BY_OP_NAMES.items() for name in names.split()}
