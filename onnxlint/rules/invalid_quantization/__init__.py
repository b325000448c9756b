"""A scale, zero point, axis or block size does not fit its tensor or the opset.

**Why:** many such models load, and fail only on their first input.

**Example:** three scales meet the default axis 1, of length 2.

```onnx
g () => (float[3, 2] y) <int8[3, 2] w = {1, 2, 3, 4, 5, 6}, float[3] scale = {0.1, 0.2, 0.3}> {
  y = DequantizeLinear(w, scale)
}
```

**Fix:** the axis or shape is corrected if only one fits. Otherwise quantise again.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.invalid_quantization.shapes import check_parameter_shapes


def check(context: Context) -> Iterator[Diagnostic]:
    yield from check_parameter_shapes(context)
