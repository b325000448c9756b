"""ONNX Runtime refuses the model, for a reason that no other rule gives.

It runs only with `--runtime`, and only if no other error is reported. The installed ONNX Runtime loads the
model on the CPU, with and without optimisation, without its large weights, in a process of its own.
With `--target`, a missing kernel counts only for `ort-cpu`, and only if `target-unsupported` does not report it.

**Why:** a valid model may use an op with a type that the runtime has no kernel for, such as a float64
Conv or a bool Where.

**Example:**

```onnx
g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }
```

**Fix:** none, since another type would give up what the model asks for. Export that part in float32, or
see what `--target ort-cpu` offers.
"""

import re
from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic

_OPTIMIZED = "it loads with graph optimisation off, so one of the default optimisations is at fault"


def _speaks_for_cpu(context: Context) -> bool:
    is_reported = any(each.target.name == "ort-cpu" and each.troubles.refused for each in context.placements)
    return context.options.needs_cpu_kernels and not is_reported


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.runtime.failures import Cause

    if context.evidence.refusal is None:
        return
    program, (failure, is_optimizers) = context.program, context.evidence.refusal
    if failure.cause is not Cause.NO_KERNEL or _speaks_for_cpu(context):
        refusal = failure.detail
        node = None
        if named := re.search(r"implementation for (\w+)\(\d+\) node with name '(.*?)'", refusal):
            candidates = [node for node in program.with_op(named[1]) if node.name == named[2]]
            node = candidates[0] if len(candidates) == 1 else None
        types = sorted(set(filter(None, map(context.types.intended, node.inputs)))) if node else []
        notes: tuple[str, ...] = (f"its inputs are {', '.join(types)}",) if types else ()
        notes += (_OPTIMIZED,) if is_optimizers else ()
        message = f"ONNX Runtime cannot load the model: {refusal}"
        yield Diagnostic(message, node.scope if node else program.main, node, notes=notes)
