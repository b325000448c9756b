"""A value passes the limit of its 16-bit type, and the outputs go wrong because of it.

An overflow that does no harm is no finding: masked scores that reach -inf, or the Exp inside a sigmoid.

**Why:** float16 ends at 65504, and the square of 256 is past that. A test on the CPU hides it. On a GPU the model
returns NaN, or more often numbers that are finite and wrong.

**Example:**

```onnx
g (float16[8] x) => (float16[8] y) <float16 gain = {25552}> {
  large = Mul(x, gain)
  square = Mul(large, large)
  y = Sqrt(square)
}
```

As a bit pattern, 25552 is 1000.

**Fix:** the nodes around the value, and those like them in other layers, compute in float32. Weights stay in 16
bits. If an output cannot hold its values, `--retype-outputs` makes it float32.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.evaluate.result import Damage
    from onnxlint.rules.measured import diagnose

    for origin in context.measurement.origins if context.measurement else ():
        if origin.damage is Damage.OVERFLOW:
            yield diagnose(context, origin)
