"""The branches of an If return different types, or a Loop or Scan state changes its type.

**Why:** Python lets a variable change its type, and fp16 converters skip subgraphs.

**Example:**

```onnx
g (bool c, float[2] a, float16[2] b) => (float[2] y) {
  y = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) },
             else_branch = e () => (float16[2] q) { q = Neg(b) }>
}
```

**Fix:** a constant takes the other side's type if it fits; otherwise the narrower value is cast up. Unsafe between
integers and floats.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import ConflictKind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import conflict_diagnostic, likely_cause_note


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of_kind(ConflictKind.BRANCH):
        site = conflict.site
        name, op = site.value.name, site.node.op if site.node else "Loop"
        if op == "If":
            message = f"one branch of If returns `{name}` as {site.found}, and the other returns {site.against}"
        elif site.slot is None:
            message = f"the state `{name}` enters {op} as {site.found}, but the body takes {site.against}"
        else:
            message = f"a state of {op} changes its type: `{name}` is {site.found}, not {site.against}"
        yield conflict_diagnostic(conflict, message, likely_cause_note(context, conflict))
