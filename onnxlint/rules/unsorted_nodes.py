"""Nodes are not in topological order.

**Why:** the ONNX checker and several runtimes require the order, though ONNX Runtime does not.

**Example:**

```onnx
g (float[2] x) => (float[2] y) {
  y = Neg(t)
  t = Relu(x)
}
```

**Fix:** the nodes are sorted.
"""

from collections.abc import Iterator

from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix


def check(context: Context) -> Iterator[Diagnostic]:
    for scope in context.program.scopes:
        if scope.misplaced:
            node, value = scope.misplaced
            message = f"{node.display_name} reads `{value.name}` before the node that makes it"
            yield Diagnostic(message, scope, node, fix=Fix("sort the nodes", Change(), unsafe=None))
