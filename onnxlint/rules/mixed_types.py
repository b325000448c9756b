"""Inputs that must share a type differ, and an integer or a bool is among them.

**Why:** frameworks promote silently and ONNX never does, so runtimes refuse the model.

**Example:**

```onnx
g (int32[2] x) => (bool[2] y) <float limit = {1.5}> { y = Less(x, limit) }
```

**Fix:** they meet in a type that holds both. Unsafe for an integer tensor with a float tensor.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import ConflictKind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import conflict_diagnostic, describe_conflict, is_float_only_conflict, likely_cause_note


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of_kind(ConflictKind.MIXED):
        if not is_float_only_conflict(conflict):
            yield conflict_diagnostic(conflict, describe_conflict(conflict), likely_cause_note(context, conflict))
