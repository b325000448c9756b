"""Quantisation takes the outputs past the tolerance, or wipes out a slice of them.

**Why:** one scale serves a whole tensor. A few large numbers then set it, and all others round to nothing.

**Example:** scores between 0 and 1 share a scale with a coordinate.

```onnx
g (float[256, 4] x) => (float[256, 8] y) <float far = {9000}> {
  score = Sigmoid(x)
  box = Add(x, far)
  both = Concat<axis = 1>(box, score)
  q, scale, zero = DynamicQuantizeLinear(both)
  y = DequantizeLinear(q, scale, zero)
}
```

**Fix:** unsafe. Weights get a scale for each channel, from `--reference`, and dynamic activations one for each
token; needless Q/DQ pairs are dropped. As a last resort some ops get float activations, which is slower. The result
is written if it is within the tolerance, or halves the error.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    measurement = context.measurement
    if measurement and (found := measurement.quantization) and found.verdict.failed and not measurement.mismatch:
        from onnxlint.rules.quantization_findings import quantization_loss_diagnostics

        yield from quantization_loss_diagnostics(context, measurement, found)
