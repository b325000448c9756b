"""The outputs go wrong because a value is rounded to 16 bits, or flushed to zero.

With `--reference` it also finds the constants that a converter rounded, clamped or flushed to harmful effect. A few
decisions that tip over at near ties are no finding.

**Why:** float16 keeps about three digits, and bfloat16 two. Past 2048 and 256 they skip integers, so
positions and phases go wrong; and where two values nearly cancel, nothing is left of the difference.
Every number stays finite, so no check for NaN notices.

**Example:**

```onnx
g (float16[8] x) => (float16[8] y) <float16 offset = {27600}> {
  shifted = Add(x, offset)
  y = Sin(shifted)
}
```

As a bit pattern, 27600 is 4000.

**Fix:** the nodes around the value compute in float32, and a lost constant is restored from the reference.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.evaluate.result import Damage
    from onnxlint.rules.measured import diagnose, without_origin

    if (measurement := context.measurement) is None or measurement.is_of_quantization:
        return
    for origin in measurement.origins:
        if origin.damage is not Damage.OVERFLOW:
            yield diagnose(context, origin)
    if not measurement.mismatch and (measurement.gap or (measurement.is_wrong and not measurement.origins)):
        yield without_origin(context, measurement)
