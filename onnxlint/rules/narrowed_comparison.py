"""A constant loses its value in a Cast on its way to a comparison.

**Why:** exporters cast a threshold to the tensor's type, so `x < 1.5` becomes `x < 1`.

**Example:**

```onnx
g (int32[2] x) => (bool[2] y) <float limit = {1.5}> {
  t = CastLike(limit, x)
  y = Less(x, t)
}
```

**Fix:** unsafe. The comparison runs in a type that holds both sides.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.loss import find_lossy_constant_casts
from onnxlint.ops import traits
from onnxlint.rules.base import Context, Diagnostic, Fix, make_cast_bypass_change

_NOTE = "cast the tensor to the threshold's type before you compare, not the threshold to the tensor's"


def check(context: Context) -> Iterator[Diagnostic]:
    for cast in find_lossy_constant_casts(context.program, context.constants):
        if not (uses := cast.comparisons):
            continue
        fix = None
        if all(node.op in traits.COMPARISONS or node.op in traits.MOVES for node, _ in uses):
            unsafe = "it changes what the comparison returns"
            fix = Fix(
                "compare in a type that holds both sides", make_cast_bypass_change(cast.node, uses), unsafe=unsafe
            )
        node = uses[0].node if not uses[0].node.is_scope_output_node else cast.node
        message = f"{cast.change_description} before it is compared"
        yield Diagnostic(message, node.scope, node, cast.constant, fix=fix, notes=(_NOTE,))
