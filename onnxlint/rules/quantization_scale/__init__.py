"""The file proves a scale, zero point or bias wrong.

It fires for a scale that is NaN, infinite, zero over live data, or set by an attention mask or clipping it; for a
DequantizeLinear that disagrees with its QuantizeLinear; for a bias that is stuck at the limit of int32, or
whose scale an fp16 converter has raised; and for a scale that ONNX Runtime reads otherwise once it has fused the
nodes. A negative scale is no finding, nor is a zero for a pruned channel.
Tensors of more than 4,096 scales, zero points or biases are read only with `--measure`.

**Why:** such a model passes the checker and runs, and its answers are wrong.

**Example:** the 128 that is added is never taken off.

```onnx
g (float[4] x) => (float[4] y) <float scale = {0.1}, uint8 zero = {128}> {
  q = QuantizeLinear(x, scale, zero)
  y = DequantizeLinear(q, scale)
}
```

**Fix:** a pair with a ruined scale is dropped, and after a mask so is every pair that feeds no weight's op. A
reader takes its writer's parameters. Those are unsafe. Storing a bias in the scale that fusion assumes is safe.
"""

from collections.abc import Iterator

from onnxlint.facts.idioms.quantizers import all_quantizers
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.quantization_scale import fusion, masks, scales


def check(context: Context) -> Iterator[Diagnostic]:
    if quantizers := all_quantizers(context.program):
        yield from scales.check(context, quantizers)
        yield from masks.check(context)
        yield from fusion.check(context)
