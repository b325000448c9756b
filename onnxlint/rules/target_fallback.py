"""These nodes leave a target's accelerator for the CPU, or the target silently narrows their type.

Arithmetic on sizes, which ONNX Runtime puts on the CPU on purpose, is no finding, and nor is what it computes once
at load.

**Why:** the model loads and gives no warning, but each such group costs copies to the CPU and back, and the GPU waits.
TensorRT computes float64 in float32.

**Example:** with `--target ort-webgpu`,

```onnx
g (float[2, 4] x) => (float[2] y) <int64 one = {1}> {
  best = ArgMax<axis = 1, keepdims = 0>(x)
  next = Add(best, one)
  y = Cast<to = 1>(next)
}
```

**Fix:** as for `target-unsupported`, where the cause is a type and fewer nodes fall back afterwards. In the example,
the Cast from int64 still does. int64 becomes int32 safely only where the values are shown to fit. For a kernel that
lacks the model's opset there is no fix, and the finding names an opset that would work.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if any(placement.troubles.others for placement in context.placements):
        from onnxlint.rules.target_findings import diagnose

        yield from diagnose(context, refusals=False)
