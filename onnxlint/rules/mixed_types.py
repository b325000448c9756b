"""Inputs that must share a type differ, and an integer or a bool is among them.

**Why:** frameworks promote silently and ONNX never does, so runtimes refuse the model.

**Example:**

```onnx
g (int32[2] x) => (bool[2] y) <float limit = {1.5}> { y = Less(x, limit) }
```

**Fix:** they meet in a type that holds both. Unsafe for an integer tensor with a float tensor.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import Kind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import clash_message, diagnose, is_between_floats, producer_note


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of(Kind.MIXED):
        if not is_between_floats(conflict):
            yield diagnose(conflict, clash_message(conflict), producer_note(context, conflict))
