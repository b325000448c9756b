"""A value passes the limit of its 16-bit type, and the outputs go wrong because of it.

**Why:** float16 ends at 65504, and the square of 256 is past that. A test on the CPU hides it.

**Example:** 25552 encodes 1000.

```onnx
g (float16[8] x) => (float16[8] y) <float16 gain = {25552}> {
  large = Mul(x, gain)
  square = Mul(large, large)
  y = Sqrt(square)
}
```

**Fix:** the nodes around the value compute in float32. If an output cannot hold its values, `--retype-outputs`
makes it float32.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.evaluate.result import PrecisionLossKind
    from onnxlint.rules.measured_findings import first_wrong_value_diagnostic

    for origin in context.measurement.origins if context.measurement else ():
        if origin.damage is PrecisionLossKind.OVERFLOW:
            yield first_wrong_value_diagnostic(context, origin)
