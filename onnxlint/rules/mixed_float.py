"""Inputs that must share a type are different floats.

**Why:** frameworks promote silently and ONNX never does, so runtimes refuse the model.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float s = {0.125}> { y = Mul(x, s) }
```

**Fix:** a scalar takes the tensor's type if that is harmless. Otherwise they meet in the wider type, and the result
is narrowed later.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import Kind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import clash_cause, clash_message, diagnose, is_between_floats, producer_note


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of(Kind.MIXED):
        if is_between_floats(conflict):
            yield diagnose(
                conflict, clash_message(conflict), producer_note(context, conflict), cause=clash_cause(conflict)
            )
