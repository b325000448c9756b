"""The model loads, and then fails to run.

It fails on a sample, on inputs that its source or last version runs, or on every possible input. A generated input
that fails is no finding by itself.

**Why:** the ONNX checker and a load both miss many shape faults.

**Example:**

```onnx
g (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) <float[3] slope = {0.1, 0.2, 0.3}> { y = PRelu(x, slope) }
```

**Fix:** that of `baked-size`, if a traced size is the cause. Otherwise mend the layer that the node comes from.
"""

from collections.abc import Iterator

from onnxlint.rules.baked_size import dynamic_reshape_fix
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.evaluate.plan.planner import describe_feed_shapes

    if (run := context.evidence.run) is None or (crash := run.crash) is None:
        return
    case, node = crash.case, crash.node
    inputs = describe_feed_shapes(case.feeds) or "no inputs"
    where = inputs if case.is_generated else f"the sample {case.label} ({inputs})"
    is_baked = any(each.is_repaired for each in run.baked.sizes) and node in run.baked.opened
    yield Diagnostic(
        f"{node.op if node else 'the model'} fails on {where}: {crash.failure.detail}",
        node.scope if node else context.program.main,
        node,
        origin=next((value for value in node.outputs if value.name), None) if node else None,
        fix=dynamic_reshape_fix(context) if is_baked else None,
        no_fix=None if is_baked else "mend the layer that this comes from, and export again",
        notes=(crash.note,) if crash.note else (),
    )
