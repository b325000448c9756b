"""ONNX Runtime refuses the model, for a reason that no other rule gives.

It runs only with `--runtime`, and only on a model without other errors. The installed ONNX Runtime loads
the model on the CPU, without its large weights, in a process of its own.

**Why:** a valid model may use an op with a type that the runtime has no kernel for, such as a float64
Conv or a bool Where.

**Example:**

```onnx
g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }
```

**Fix:** none, since another type would give up what the model asks for. Export that part in float32.
"""

import re
from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.runtime import checks

    program = context.program
    if refusal := checks.load(checks.prepare(program.model, most_weights=0)):
        node = None
        if named := re.search(r"implementation for (\w+)\(\d+\) node with name '(.*?)'", refusal):
            candidates = [node for node in program.with_op(named[1]) if node.name == named[2]]
            node = candidates[0] if len(candidates) == 1 else None
        types = sorted(set(filter(None, map(context.types.intended, node.inputs)))) if node else []
        notes = (f"its inputs are {', '.join(types)}",) if types else ()
        message = f"ONNX Runtime cannot load the model: {refusal}"
        yield Diagnostic(message, node.scope if node else program.main, node, notes=notes)
