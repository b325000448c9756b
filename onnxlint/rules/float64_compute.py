"""The model computes in float64.

**Why:** TensorRT, WebGPU and Core ML have no float64. Select this rule if you deploy to one of them.

**Example:**

```onnx
g (double[2] x) => (double[2] y) { y = Sqrt(x) }
```

**Fix:** none, since it would give up precision that the model asks for. Export in float32.
"""

from collections.abc import Iterator

from onnxlint.analysis import ops
from onnxlint.analysis.graph import Value
from onnxlint.analysis.memo import Memo
from onnxlint.analysis.ties import feeders
from onnxlint.rules.base import Context, Diagnosis

_NO_ARITHMETIC = (ops.MOVES - {"Where"}) | ops.CASTS | ops.IGNORES_TYPE


def check(context: Context) -> Iterator[Diagnosis]:
    def beginning(value: Value) -> Value | None:
        sources = sorted(feeders(value), key=lambda source: bool(source.given))
        return next((origin(source) for source in sources if source.type == "float64"), None) or value

    origin: Memo[Value | None] = Memo(feeders, beginning, None)
    for node in context.program.nodes():
        doubles = [value for value in node.inputs if value.type == "float64"]
        if doubles and node.op not in _NO_ARITHMETIC and not node.bodies:
            start = origin(min(doubles, key=lambda value: bool(value.given))) or doubles[0]
            if not any(value.blame for value in node.outputs):
                yield Diagnosis(
                    f"{node.op} computes in float64, which begins at `{start.name}`", node.scope, node, start
                )
