"""These nodes leave a target's accelerator for the CPU, or the target silently narrows their type.

Arithmetic on shapes, which belongs on the CPU, is no finding.

**Why:** each fallback costs copies to the CPU and back.

**Example:** with `--target ort-webgpu`,

```onnx
g (float[2, 4] x) => (float[2] y) <int64 one = {1}> {
  best = ArgMax<axis = 1, keepdims = 0>(x)
  next = Add(best, one)
  y = Cast<to = 1>(next)
}
```

**Fix:** as for `target-unsupported`, if the cause is a type. Otherwise the finding says what to export differently.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if any(placement.troubles.others for placement in context.placements):
        from onnxlint.rules.target_findings import target_diagnostics

        yield from target_diagnostics(context, refusals=False)
