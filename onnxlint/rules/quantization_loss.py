"""Quantisation takes the outputs past the tolerance, or wipes out a slice of them.

It names the quantiser or the weight where that begins. The default tolerance of 0.5 catches only collapse, so set
your own. Without `--reference`, the weights go unjudged.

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

**Fix:** weights get a scale for each channel, from the reference; dynamic activations get one for each token; and
pairs that feed no weight's op are dropped. If that is not enough, the kinds of op that lose most get float
activations, which is slower. It changes results, so it is unsafe. It is written if it then measures within the
tolerance, or at least halves the error; such a model is still reported as wrong.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    measurement = context.measurement
    if measurement and (found := measurement.quantization) and found.verdict.failed and not measurement.mismatch:
        from onnxlint.rules.quantization_findings import of_loss

        yield from of_loss(context, measurement, found)
