"""A constant loses its value in a Cast on its way to a comparison.

It fires if the constant is truncated to an integer, overflows or flushes to zero. Ordinary rounding to a
narrower float is no finding, nor is a Cast of a run-time value.

**Why:** exporters cast a threshold to the tensor's type, so `x < 1.5` becomes `x < 1`. The model loads,
and answers wrongly.

**Example:**

```onnx
g (int32[2] x) => (bool[2] y) <float limit = {1.5}> {
  t = CastLike(limit, x)
  y = Less(x, t)
}
```

**Fix:** the comparison runs in a type that holds both sides. That changes results, so it is unsafe.
"""

from collections.abc import Iterator

from onnxlint.analysis import ops
from onnxlint.analysis.flow import Reach
from onnxlint.analysis.lossy_casts import lossy_casts
from onnxlint.analysis.rounding import Fit
from onnxlint.rules.base import Context, Diagnosis, bypass

_NOTE = "cast the tensor to the threshold's type before you compare, not the threshold to the tensor's"


def check(context: Context) -> Iterator[Diagnosis]:
    compared = Reach(lambda use: use[0].op in ops.COMPARISONS)
    for cast in lossy_casts(context.analysis):
        uses = [use for use in cast.result.uses if compared.from_use(use)]
        if uses and (cast.fit != Fit.FLUSHED or cast.is_total):
            context.claimed.add(cast.result)
            direct = all(node.op in ops.COMPARISONS or node.op in ops.MOVES for node, _ in uses)
            unsafe = "it changes what the comparison returns"
            fix = bypass(cast.node, uses, "compare in a type that holds both sides", unsafe) if direct else None
            node = uses[0][0] if not uses[0][0].is_exit else cast.node
            message = f"{cast.outcome} before it is compared"
            yield Diagnosis(message, node.scope, node, cast.constant, None, fix, (_NOTE,))
