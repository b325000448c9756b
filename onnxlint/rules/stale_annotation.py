"""A `value_info` or an output declares another element type than its producer gives.

Shapes are not judged, nor is the output of a node whose inputs disagree.

**Why:** fp16 converters relabel every value but leave `Cast(to=FLOAT)` and `dtype` attributes alone, and
graph editors change nodes without their annotations. ONNX Runtime refuses the model.

**Example:**

```onnx
g (float16[2] x, int64[2] i) => (float16[2] y) <float16[2] t> {
  t = Cast<to = 1>(i)
  y = Mul(x, t)
}
```

**Fix:** the consumers decide. If they side with the annotation, the producer is changed or its result is
cast. Otherwise the annotation is corrected. A model's output keeps its declared type. A Cast stays
float32 unless narrowing it is shown to be harmless, since it may protect a sum, a count or a position.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import CONVERTER_NOTE, diagnose
from onnxlint.typecheck.conflicts import Kind


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of(Kind.STALE):
        site = conflict.site
        value = site.value
        producer = f"{site.node.op} gives" if site.node else "it is stored as" if value.stored_type else "it is"
        message = f"`{value.name}` is declared as {site.against}, but {producer} {site.found}"
        converted = bool(site.node) and site.found == "float32" and site.against == "float16"
        yield diagnose(conflict, message, CONVERTER_NOTE if converted else None)
