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
pairs that feed no weight's op are dropped. Every integer op with weights stays. It changes results, so it is unsafe,
and it is written only if it then measures within the tolerance.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    measurement = context.measurement
    if measurement and (found := measurement.quantization) and found.is_wrong and not measurement.departure:
        from onnxlint.rules.quantization_findings import of_loss

        yield from of_loss(context, measurement, found)
