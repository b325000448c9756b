"""A Cast goes to the type that its input already has, or undoes the Cast before it.

A round trip from float through an integer or bool is a truncation, and no finding. Nor is a Cast in a
function, which another call may need.

**Why:** such Casts cost time, and a round trip through float16 turns large values into infinities.

**Example:**

```onnx
g (float[2] x) => (float[2] y) {
  half = Cast<to = 10>(x)
  back = Cast<to = 1>(half)
  y = Sqrt(back)
}
```

**Fix:** the Casts are removed. That is unsafe for a round trip through a narrower type, since it changes
results.
"""

from collections.abc import Iterator

from onnxlint.analysis import ops
from onnxlint.analysis.ties import cast_source
from onnxlint.model.dtypes import FLOATS, INTS, holds
from onnxlint.rules.base import Context, Diagnosis, bypass


def check(context: Context) -> Iterator[Diagnosis]:
    for node in context.program.with_op(*ops.CASTS):
        source, result = node.input(0), node.outputs[0] if node.outputs else None
        if not source or not result or not result.type or not result.uses or node.scope.root.is_function:
            continue
        if any(value.written or value.blame for value in (source, result)) or not source.type:
            continue
        if source.type == result.type:
            fix = bypass(node, result.uses, "remove the Cast", None)
            yield Diagnosis(f"`{source.name}` is already {source.type}", node.scope, node, result, None, fix)
        elif source.node and (start := cast_source(source)) and start.type == result.type:
            lossless = holds(source.type, result.type)
            if lossless or source.type in FLOATS or (source.type in INTS and result.type in INTS):
                unsafe = None if lossless else f"values no longer round or overflow in {source.type}"
                fix = bypass(source.node, result.uses, "remove both Casts", unsafe)
                message = f"`{start.name}` goes from {result.type} to {source.type} and straight back"
                yield Diagnosis(message, node.scope, node, source, None, fix, aspect="round trip")
