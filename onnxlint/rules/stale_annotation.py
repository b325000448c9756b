"""A `value_info` or an output declares another element type than its producer gives.

**Why:** fp16 converters relabel every value but leave `Cast(to=FLOAT)` alone. ONNX Runtime refuses the model.

**Example:**

```onnx
g (float16[2] x, int64[2] i) => (float16[2] y) <float16[2] t> {
  t = Cast<to = 1>(i)
  y = Mul(x, t)
}
```

**Fix:** the producer or the annotation is corrected, whichever the consumers disagree with. A model's output keeps
its declared type.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import ConflictKind
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import CONVERTER_NOTE, conflict_diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of_kind(ConflictKind.STALE):
        site = conflict.site
        value = site.value
        producer = f"{site.node.op} gives" if site.node else "it is stored as" if value.stored_type else "it is"
        message = f"`{value.name}` is declared as {site.against}, but {producer} {site.found}"
        converted = bool(site.node) and site.found == "float32" and site.against == "float16"
        yield conflict_diagnostic(conflict, message, CONVERTER_NOTE if converted else None)
