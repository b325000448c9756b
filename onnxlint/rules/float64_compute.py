"""The model computes in float64.

**Why:** TensorRT, WebGPU and Core ML have no float64.

**Example:**

```onnx
g (double[2] x) => (double[2] y) { y = Sqrt(x) }
```

**Fix:** none. Export in float32.
"""

from collections.abc import Iterator

from onnxlint.ir.constraints import type_sources
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.ops import traits
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    def first_float64_source(value: Value) -> Value | None:
        sources = sorted(type_sources(value), key=lambda source: bool(source.stored_type))
        return (
            next((origin(source) for source in sources if context.types.intended(source) == "float64"), None) or value
        )

    origin: MemoizedValueFunction[Value | None] = MemoizedValueFunction(type_sources, first_float64_source, None)
    for node in context.program.nodes():
        doubles = [value for value in node.inputs if context.types.intended(value) == "float64"]
        if doubles and node.op not in traits.NO_ARITHMETIC and not node.bodies:
            start = origin(min(doubles, key=lambda value: bool(value.stored_type))) or doubles[0]
            if context.typing.taints.keys().isdisjoint(node.outputs):
                yield Diagnostic(
                    f"{node.op} computes in float64, which begins at `{start.name}`", node.scope, node, start
                )
