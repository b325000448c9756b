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

from onnxlint.analysis.typecheck.conflicts import ConflictKind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import (
    conflict_diagnostic,
    describe_conflict,
    generic_conflict_headline,
    is_float_only_conflict,
    likely_cause_note,
)


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of_kind(ConflictKind.MIXED):
        if is_float_only_conflict(conflict):
            yield conflict_diagnostic(
                conflict,
                describe_conflict(conflict),
                likely_cause_note(context, conflict),
                cause=generic_conflict_headline(conflict),
            )
