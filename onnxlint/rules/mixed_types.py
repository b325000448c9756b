"""Inputs that must share a type differ, and an integer or a bool is among them.

**Why:** frameworks promote silently and ONNX never does, so runtimes refuse the model.

**Example:**

```onnx
g (int32[2] x) => (bool[2] y) <float limit = {1.5}> { y = Less(x, limit) }
```

**Fix:** integers of two widths meet in the wider, and a comparison in a type that holds both sides. An
integer tensor with a float scalar becomes float. An integer tensor with a float tensor is a guess, so
that fix is unsafe. An integer constant that may hold a float's bit patterns is left to you, and no
Cast is put across a quantised type.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import clash_message, diagnose, is_between_floats, producer_note
from onnxlint.typecheck.conflicts import Kind


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of(Kind.MIXED):
        if not is_between_floats(conflict):
            yield diagnose(conflict, clash_message(conflict), producer_note(context, conflict))
