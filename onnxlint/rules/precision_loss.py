"""The outputs go wrong because a value is rounded to 16 bits, or flushed to zero.

**Why:** float16 skips integers past 2048, and bfloat16 past 256, so positions and phases go wrong while all stays
finite.

**Example:** 27600 encodes 4000.

```onnx
g (float16[8] x) => (float16[8] y) <float16 offset = {27600}> {
  shifted = Add(x, offset)
  y = Sin(shifted)
}
```

**Fix:** the nodes around the value compute in float32, and a lost constant is restored from the reference.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.evaluate.result import PrecisionLossKind
    from onnxlint.rules.measured_findings import first_wrong_value_diagnostic, unknown_cause_diagnostic

    if (measurement := context.measurement) is None or measurement.is_of_quantization:
        return
    for origin in measurement.origins:
        if origin.damage is not PrecisionLossKind.OVERFLOW:
            yield first_wrong_value_diagnostic(context, origin)
    if not measurement.mismatch and (
        measurement.gap or (measurement.is_float_arithmetic_wrong and not measurement.origins)
    ):
        yield unknown_cause_diagnostic(context, measurement)
