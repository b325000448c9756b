"""The file proves a scale, zero point or bias wrong.

Examples are a scale that is NaN or was set by an attention mask, and a Q/DQ pair whose halves disagree. Tensors of
over 4,096 elements are read only with `--measure`.

**Why:** such a model passes the checker and runs, and its answers are wrong.

**Example:** the 128 that is added is never taken off.

```onnx
g (float[4] x) => (float[4] y) <float scale = {0.1}, uint8 zero = {128}> {
  q = QuantizeLinear(x, scale, zero)
  y = DequantizeLinear(q, scale)
}
```

**Fix:** the pair is dropped or made to agree, which is unsafe. Correcting a bias's scale for fusion is safe.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.quantizers import all_quantizers
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.quantization_scale import fusion, masks, scales


def check(context: Context) -> Iterator[Diagnostic]:
    if quantizers := all_quantizers(context.program):
        yield from scales.check_scales(context, quantizers)
        yield from masks.check_quantized_attention_masks(context)
        yield from fusion.check_biases_and_fused_op_scales(context)
