"""A scale, zero point, axis or block size does not fit its tensor or the opset.

It covers QuantizeLinear and DequantizeLinear, the QLinear and Integer ops, and MatMulNBits. A shape that the file
does not give causes no finding.

**Why:** the ONNX checker passes most of these, and many load too, so they fail only on the first real input.

**Example:** three scales meet the default axis 1, of length 2.

```onnx
g () => (float[3, 2] y) <int8[3, 2] w = {1, 2, 3, 4, 5, 6}, float[3] scale = {0.1, 0.2, 0.3}> {
  y = DequantizeLinear(w, scale)
}
```

**Fix:** where only one reading fits, the axis is set or the parameter reshaped, which is safe. An `axis` before
opset 13 is kept by using ONNX Runtime's own op. Otherwise quantise again.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.invalid_quantization.shapes import misfits


def check(context: Context) -> Iterator[Diagnostic]:
    yield from misfits(context)
