"""One record for each op. To teach onnxlint an op, add its name to the line that fits, or add a line.

An op with no record can give any number, needs its operands exact, and is never narrowed.
"""

import math
import operator

from onnxlint.ops.record import Layout, Op, Slots, Trait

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
_FIRST, _SECOND = (Slots(0, 1, 2),), (Slots(3, 4, 5),)  # quantised operands
_UNSCALED = (Slots(0, None, 2),), (Slots(1, None, 3),)

# fmt: off
_LINES = {
    # Types, sizes and control flow
    "Cast": Op("casts", "copies", "wraps", *_MATH),
    "CastLike": Op("casts", "copies", "wraps", "keeps rank", "mixes floats"),
    "Shape": Op("measures", transfer="size", rank=1),
    "Size": Op("measures", transfer="element count", rank=0),
    "SequenceLength": Op("measures", transfer="size", rank=0),
    "If": Op("control flow", on_cpu_from=0),
    "Loop": Op("control flow", "loops", "stepwise", settings={0: "count"}, on_cpu_from=0),
    "Scan": Op("control flow", "loops", "stepwise"),
    "SequenceMap": Op("control flow"),

    # Sources
    "Constant": Op(),
    "ConstantOfShape": Op(settings={0: "length"}, on_cpu_from=0),
    "Range": Op("whole", "steps", "float64", "float32 only", transfer="positions", rank=1,
                settings={0: "one", 1: "count", 2: "one"}, on_cpu_from=0),
    "RandomNormal RandomNormalLike": Op(*_RANDOM, transfer="normal noise", type_attribute="dtype"),
    "RandomUniform RandomUniformLike": Op(*_RANDOM, transfer="uniform noise", type_attribute="dtype"),
    "Bernoulli": Op(*_RANDOM, transfer="zero or one", type_attribute="dtype"),
    "Multinomial": Op(*_RANDOM, "float32 only"),
    "EyeLike": Op(transfer="zero or one", type_attribute="dtype"),
    "BlackmanWindow HammingWindow HannWindow":
        Op(bounds=(0, 1), type_attribute="output_datatype", settings={0: "length"}),
    "MelWeightMatrix": Op(type_attribute="output_datatype", settings={0: "length", 1: "length"}),

    # Moving
    "Identity": Op(*_MOVE, "copies", "wraps", "elementwise", "on sizes", transfer="picked"),
    "Reshape": Op(*_MOVE, "wraps", "on sizes", "may add axes", transfer="picked", settings={1: "shape"},
                  on_cpu_from=1),
    "Flatten": Op(*_MOVE, transfer="picked", rank=2),
    "Squeeze": Op(*_MOVE, "wraps", "adds or drops axes", "on sizes", transfer="picked", settings={1: "zero"},
                  on_cpu_from=1),
    "Unsqueeze": Op(*_MOVE, "wraps", "adds or drops axes", "may add axes", transfer="picked", settings={1: "zero"},
                    on_cpu_from=1),
    "Transpose": Op(*_MOVE, "wraps", "keeps rank", transfer="picked"),
    "Expand": Op(*_MOVE, "wraps", transfer="picked", settings={1: "length"}, on_cpu_from=1),
    "Tile": Op(*_MOVE, transfer="picked", settings={1: "one"}, on_cpu_from=1),
    "Slice": Op(*_MOVE, "keeps rank", "on sizes", transfer="picked",
                settings={1: "zero", 2: "length", 3: "zero", 4: "one"}, on_cpu_from=1),
    "Concat": Op(*_MOVE, "keeps rank", transfer="picked"),
    "Split": Op(*_MOVE, "keeps rank", transfer="picked", on_cpu_from=1),
    "Where": Op(*_MOVE, "fills", "elementwise", transfer="picked"),
    "Gather": Op(*_MOVE, "indexes", "combines ranks", "on sizes", transfer="picked", tables={1: 0}),
    "GatherElements": Op(*_MOVE, "indexes", transfer="picked", tables={1: 0}),
    "GatherND": Op(*_MOVE, "indexes", transfer="picked", settings={1: "index"}),
    "DepthToSpace SpaceToDepth": Op(*_MOVE, transfer="picked"),
    "Compress": Op(*_MOVE, "sized by data", transfer="picked"),
    "ReverseSequence": Op(*_MOVE, transfer="picked", settings={1: "length"}),
    "Pad": Op(*_MOVE, "fills", "keeps rank", transfer="padded", settings={1: "one", 3: "zero"}, on_cpu_from=1),
    "Trilu": Op(*_MOVE, "pairs positions", transfer="padded", settings={1: "zero"}, on_cpu_from=1),
    "CenterCropPad": Op(*_MOVE, transfer="padded", settings={1: "length"}),
    "Scatter ScatterElements": Op(*_SELECT, "fills", "indexes", tables={1: 0}),
    "ScatterND": Op(*_SELECT, "fills", "indexes", settings={1: "index"}),
    "OneHot": Op(*_SELECT, "fills", settings={0: "index", 1: "length"}, float32_inputs=(0, 1), on_cpu_from=1),
    "TensorScatter": Op("whole", settings={2: "zero"}),
    "Col2Im": Op("whole"),
    "Dropout": Op("keeps rank", "never folded", on_cpu_from=1),
    "SequenceEmpty": Op(type_attribute="dtype"),
    "SequenceAt": Op("sequence", settings={1: "zero"}, on_cpu_from=1),
    "SequenceConstruct SequenceInsert SequenceErase SplitToSequence ConcatFromSequence": Op("sequence"),
    "Optional OptionalGetElement OptionalHasElement": Op(),
    "MaxUnpool RemovePadding RestorePadding UnfoldTensor ExpandDims": Op(),

    # Choosing
    "Min": Op(*_PICK, "limits", "elementwise", "shrinks", transfer="least"),
    "Max": Op(*_PICK, "limits", "elementwise", transfer="largest"),
    "Clip": Op(*_PICK, *_CURVE, "limits", "shrinks", transfer="clipped"),  # it has float64 from opset 12 on
    "ReduceMin ReduceMax": Op(*_PICK, *_REDUCE, "limits", transfer="picked", settings={1: "zero"}, on_cpu_from=1),
    "MaxPool": Op(*_PICK, "limits", transfer="picked"),
    "GlobalMaxPool": Op(*_PICK, "limits", "no float64", transfer="picked"),
    "Relu": Op(*_PICK, "elementwise", transfer="rectified"),
    "Abs": Op(*_PICK, "elementwise", transfer="absolute", compute=abs),
    "Neg": Op(*_PICK, "elementwise", "wraps", "modular", transfer="negated", compute=operator.neg),
    "Sign": Op(*_SELECT, "elementwise", "decides", transfer="sign"),
    "Floor Ceil Round": Op(*_SELECT, "elementwise", "rounds", "decides", transfer="whole"),
    "TopK": Op(*_SELECT, "decides", settings={1: "one"}, on_cpu_from=1),
    "Unique": Op(*_SELECT, "sized by data"),
    "ArgMax ArgMin": Op("reduces", "decides", "float64", transfer="index"),
    "Hardmax": Op(transfer="zero or one"),
    "NonZero": Op("steps", "sized by data", "no float64", transfer="index", rank=2,
                  way_out="PyTorch exports it for indexing with a mask; `where` and `masked_fill` need none"),
    "NonMaxSuppression": Op("decides", "sized by data", "float32 only", settings={2: "length"}),
    "Equal Less LessOrEqual Greater GreaterOrEqual": Op(*_MATH, "compares", "decides"),
    "IsInf": Op(*_MATH, "tests", "steps", way_out="PyTorch exports it for `nan_to_num`; `clamp` needs none"),
    "IsNaN": Op(*_MATH, "tests", way_out="PyTorch exports it for `nan_to_num`, and after the Softmax of "
                "`scaled_dot_product_attention`, which `attn_implementation=\"eager\"` avoids in Transformers"),
    "And Or Xor Not": Op(*_MATH, "logic"),
    "BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Shrink": Op("integer"),

    # Arithmetic
    "Add": Op(*_SUM, "modular", "last axis", transfer="added", compute=operator.add),
    "Sub": Op(*_SUM, "modular", "last axis", "shrinks", transfer="added", compute=operator.sub),
    "Sum": Op(*_SUM, transfer="added"),
    "Mean": Op(*_CURVE, "shrinks"),
    "Mul": Op(*_MATH, "multiplies", "whole", "modular", "relative error", "shrinks", "on sizes", "last axis",
              transfer="product", compute=operator.mul, scales={0: "factor", 1: "factor"}),
    "Div": Op(*_MATH, "multiplies", "divides", "never enlarges", "relative error", "shrinks", "on sizes", "last axis",
              transfer="quotient", compute=operator.truediv, pole=1, scales={1: "divisor"}),
    "Mod": Op(*_MATH, "integer", "never enlarges", "steps", "shrinks", transfer="remainder"),
    "Pow": Op(*_MATH, "integer", "relative error", "upcast for", "on sizes", "mixes floats",
              transfer="power", compute=math.pow, pole=0),
    "Sqrt": Op(*_MATH, "relative error", "shrinks", "on sizes", transfer="root", compute=math.sqrt, pole=0),
    "Reciprocal": Op(*_MATH, "relative error", "shrinks", "on sizes",
                     transfer="inverse", compute=lambda number: 1 / number, pole=0),
    "Exp": Op(*_MATH, "absolute error", "upcast for", "zeroes -inf", transfer="exponential", compute=math.exp),
    "Log": Op(*_MATH, "relative error", "upcast for", transfer="logarithm", compute=math.log, pole=0),
    "Expm1 Log1p": Op("elementwise", "upcast for"),
    "Sin Cos": Op(*_MATH, "phase", "steps", "shrinks", bounds=(-1, 1)),
    "Tan": Op(*_CURVE, "phase", "steps"),
    "Atan": Op(*_CURVE, "relative error", "shrinks", bounds=(-math.pi, math.pi)),
    "Asin Acos": Op(*_CURVE, bounds=(-math.pi, math.pi)),
    "Sinh Cosh Asinh Acosh Atanh": Op(*_CURVE),
    "BiasAdd BiasDropout ComplexMul ComplexMulConj GatedAdd": Op(),

    # Activations
    "Sigmoid": Op(*_MATH, "absolute error", "shrinks", "zeroes -inf", bounds=(0, 1)),
    "HardSigmoid": Op(*_CURVE, "absolute error", bounds=(0, 1)),
    "Tanh": Op(*_MATH, "relative error", "shrinks", bounds=(-1, 1)),
    "Erf": Op(*_CURVE, "relative error", "shrinks", bounds=(-1, 1)),
    "Softsign": Op(*_CURVE, "relative error", bounds=(-1, 1)),
    "Softplus": Op(*_CURVE, "absolute error", "upcast for"),
    "Elu Selu": Op(*_CURVE, "absolute error"),
    "LeakyRelu": Op(*_CURVE, "relative error"),
    "PRelu": Op(*_CURVE, "relative error", "integer"),
    "Gelu": Op(*_CURVE, "relative error", transfer="gated"),
    "FastGelu QuickGelu HardSwish Mish Swish": Op("elementwise", "relative error", transfer="gated"),
    "Celu ThresholdedRelu BiasGelu": Op("elementwise"),
    "BiasSplitGelu GeGLU SwiGLU ScaledSiLU": Op(),
    "Softmax": Op(*_SOFTMAX, "keeps rank", "float64", bounds=(0, 1)),
    "BiasSoftmax": Op(*_SOFTMAX, bounds=(0, 1)),
    "LogSoftmax": Op(*_SOFTMAX),

    # Along an axis
    "ReduceSum": Op(*_REDUCE, "totals", "whole", "float64", transfer="total", settings={1: "zero"}, on_cpu_from=1),
    "ReduceMean": Op(*_REDUCE, "averages", "divides", "float64", transfer="mean", settings={1: "zero"},
                     on_cpu_from=1),
    "ReduceProd": Op(*_REDUCE, "whole", transfer="total product", settings={1: "zero"}, on_cpu_from=1),
    "ReduceL1 ReduceSumSquare": Op(*_REDUCE, "whole", settings={1: "zero"}, on_cpu_from=1),
    "ReduceL2 ReduceLogSum ReduceLogSumExp": Op(*_REDUCE, settings={1: "zero"}, on_cpu_from=1),
    "CumSum": Op("totals", "whole", "keeps rank", "upcast for", "float64", "float32 only", transfer="total",
                 settings={1: "zero"}, on_cpu_from=1),
    "CumProd": Op("whole", "float32 only", settings={1: "zero"}),
    "AveragePool": Op("averages", "shrinks", "no float64", transfer="mean"),
    "GlobalAveragePool": Op("averages", "upcast for", "no float64", transfer="mean"),
    "LpPool GlobalLpPool": Op(),
    "SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss": Op("upcast for", "float32 only", settings={1: "index"}),
    "LogCumSumExp Det Inverse CDist": Op("float32 only"),
    "DFT": Op("fourier", "float32 only", settings={1: "length"}),
    "STFT": Op("fourier", "filters", "float32 only", settings={1: "length", 3: "length"}),

    # Norms
    "LayerNormalization RMSNormalization": Op(*_NORM, "last axis", transfer="normalized"),
    "SimplifiedLayerNormalization GroupNormalization": Op(*_NORM, transfer="normalized"),
    "InstanceNormalization": Op(*_NORM, "no float64", transfer="normalized"),
    "BatchNormalization": Op("absolute error", "upcast for", scales={4: "variance"}),
    "LRN": Op("upcast for", "no float64"),
    "EmbedLayerNormalization": Op("upcast for", settings={7: "mask"}, tables={0: 2, 1: 4, 8: 3}),
    "LpNormalization MeanVarianceNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization GroupNorm "
    "SkipGroupNorm GatedRMSNorm BranchwiseRMSNorm QEmbedLayerNormalization QOrderedLayerNormalization":
        Op("upcast for"),

    # Sampling at coordinates
    "Resize": Op("no float64", settings={2: "one", 3: "length"}, float32_inputs=(1, 2), on_cpu_from=1),
    "Upsample": Op(settings={1: "one"}, float32_inputs=(1,), on_cpu_from=1),
    "GridSample RoiAlign MaxRoiPool CropAndResize": Op(float32_inputs=(1,)),
    "AffineGrid": Op("float32 only"),
    "RotaryEmbedding": Op(tables={3: 1, 1: 2}),  # two ops share the name, with other inputs
    "MRotaryEmbedding RelativePositionBias GatedRelativePositionBias": Op(),

    # Heavy ops
    "MatMul": Op(*_HEAVY, "product", "matmul", "whole", "combines ranks", "float64", qdq_fusion="QLinearMatMul"),
    "Einsum": Op(*_HEAVY, "product", "whole", "may add axes"),
    "FusedMatMul": Op(*_HEAVY, "product"),
    "Gemm": Op(*_HEAVY, "product", "integer", "float64", rank=2, qdq_fusion="QGemm"),
    "Conv": Op(*_CONVOLUTION, "no float64", qdq_fusion="QLinearConv"),
    "ConvTranspose": Op(*_CONVOLUTION, "no float64"),
    "FusedConv": Op(*_CONVOLUTION),
    "LSTM GRU RNN": Op(*_HEAVY, "stepwise", "no float64", settings={4: "length"}),
    "Attention": Op(*_ATTENTION, settings={3: "mask"}),
    "MultiHeadAttention": Op(*_ATTENTION, settings={4: "mask"}),
    "GroupQueryAttention": Op(*_ATTENTION, settings={5: "last position", 6: "total length"}),
    "FlexAttention LinearAttention SparseAttention PagedAttention DecoderAttention DecoderMaskedMultiHeadAttention "
    "DecoderMaskedSelfAttention LongformerAttention PackedAttention PackedMultiHeadAttention DynamicSparseAttention "
    "SparsePagedAttention": Op(*_ATTENTION),
    "DeformConv GroupedMatMul CausalConvWithState VarlenCausalConvWithState FusedMatMulActivation TransposeMatMul "
    "FusedGemm GemmFastGelu NhwcConv NhwcFusedConv MoE":
        Op(*_HEAVY),
    "MoEPacked MatMulPacked MatMulBlockQuantizedFp8Weight": Op(*_HEAVY, "quantized weights"),
    "QMoE MatMulNBitsMlp MatMulNBitsQkv MatMulNBitsQLoRA MatMulBnb4 MatMulFpQ4 MatMulBlockQuantizedFp4Weight":
        Op(*_HEAVY, "packs weights"),
    "MatMulNBits": Op(*_HEAVY, "packs weights", layout=Layout("MatMul", weights=(Slots(1, 2, 3),))),
    "ZipMap": Op("stepwise"),

    # Quantised
    "QuantizeLinear": Op("quantizes", "quantized", layout=Layout("Identity", result=Slots(None, 1, 2))),
    "DynamicQuantizeLinear": Op("quantizes"),
    "DequantizeLinear": Op("never folded", layout=Layout("Identity", _FIRST)),
    "GatherBlockQuantized": Op("indexes", "quantized weights", tables={1: 0}),
    "GatherPacked": Op("indexes", "quantized weights"),
    "MatMulInteger16": Op("quantized heavy", "unscaled", "matmul"),
    "MatMulInteger": Op("quantized heavy", "unscaled", "matmul", layout=Layout("MatMul", *_UNSCALED, saturates=True)),
    "ConvInteger": Op("quantized heavy", "unscaled", "convolution", "filters", layout=Layout("Conv", *_UNSCALED)),
    "QLinearMatMul": Op("quantized heavy", "quantized",
        layout=Layout("MatMul", _FIRST, _SECOND, Slots(None, 6, 7), saturates=True)),
    "QLinearConv": Op("quantized heavy", "quantized", "filters",
        layout=Layout("Conv", _FIRST, _SECOND, Slots(None, 6, 7), bias=8, saturates=True)),
    "QGemm": Op("quantized heavy", layout=Layout("Gemm", _FIRST, _SECOND, Slots(None, 7, 8), bias=6, saturates=True)),
    "MatMulIntegerToFloat": Op("quantized heavy",
        layout=Layout("MatMul", (Slots(0, 2, 4),), (Slots(1, 3, 5),), saturates=True)),
    "DynamicQuantizeMatMul": Op("quantized heavy", layout=Layout("MatMul", weights=(Slots(1, 2, 3),), saturates=True)),
    "DynamicQuantizeLSTM": Op("quantized heavy",
        layout=Layout("LSTM", weights=(Slots(1, 8, 9), Slots(2, 10, 11)), saturates=True)),
    "QAttention": Op(*_ATTENTION, "quantized heavy", settings={5: "mask"},
        layout=Layout("Attention", (Slots(0, 3, 6),), (Slots(1, 4, 7),), saturates=True)),
    "QLinearWhere": Op("quantized", layout=Layout("Where", (Slots(1, 2, 3), Slots(4, 5, 6)), result=Slots(None, 7, 8))),
    "QLinearConcat": Op("quantized", layout=Layout("Concat", result=Slots(None, 0, 1))),  # any number of triples follow
    **{f"QLinear{op}": Op("quantized", layout=Layout(op, _FIRST + _SECOND, result=Slots(None, 6, 7)))
        for op in ("Add", "Mul")},
    **{f"QLinear{op}": Op("quantized", layout=Layout(op, _FIRST, result=Slots(None, 3, 4)))
        for op in ("AveragePool", "GlobalAveragePool", "ReduceMean", "LeakyRelu", "Sigmoid", "Softmax")},
}
# fmt: on
OPS = {name: record for names, record in _LINES.items() for name in names.split()}
