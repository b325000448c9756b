"""Nodes are not in topological order.

**Why:** ONNX requires the order, and its checker and several runtimes enforce it. ONNX Runtime does not,
and its fp16 converter writes such files, so this rule is opt-in.

**Example:**

```onnx
g (float[2] x) => (float[2] y) {
  y = Neg(t)
  t = Relu(x)
}
```

**Fix:** each producer moves ahead of its first reader. Any other fix sorts the nodes too.
"""

from collections.abc import Iterator

from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix


def check(context: Context) -> Iterator[Diagnostic]:
    for scope in context.program.scopes:
        if scope.misplaced:
            node, value = scope.misplaced
            message = f"{node.label} reads `{value.name}` before the node that makes it"
            yield Diagnostic(message, scope, node, fix=Fix("sort the nodes", Change(), unsafe=None))
