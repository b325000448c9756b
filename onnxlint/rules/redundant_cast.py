"""A Cast goes to the type that its input already has, or undoes the Cast before it.

**Why:** such Casts cost time, and a round trip through float16 turns large values into infinities.

**Example:**

```onnx
g (float[2] x) => (float[2] y) {
  half = Cast<to = 10>(x)
  back = Cast<to = 1>(half)
  y = Sqrt(back)
}
```

**Fix:** the Casts are removed. Unsafe for a round trip through a narrower type.
"""

from collections.abc import Iterator

from onnxlint.ir.constraints import cast_source
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import FLOATS, INTS, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.rules.base import Context, Diagnostic, Fix, make_cast_bypass_change


def check(context: Context) -> Iterator[Diagnostic]:
    for node in context.program.nodes_with_op(*traits.CASTS):
        source, result = node.input(0), node.outputs[0] if node.outputs else None
        if not source or not result or not result.uses or node.scope.root.is_function:
            continue
        between, end = _type_if_not_in_conflict(context, source), _type_if_not_in_conflict(context, result)
        if not between or not end:
            continue
        if between == end:
            fix = Fix("remove the Cast", make_cast_bypass_change(node, result.uses), unsafe=None)
            yield Diagnostic(f"`{source.name}` is already {end}", node.scope, node, result, fix=fix)
        elif source.node and (start := cast_source(source)) and context.types.intended(start) == end:
            lossless = holds_all_values_of(between, end)
            if lossless or between in FLOATS or {between, end} <= INTS:
                unsafe = None if lossless else f"values no longer round or overflow in {between}"
                fix = Fix("remove both Casts", make_cast_bypass_change(source.node, result.uses), unsafe=unsafe)
                message = f"`{start.name}` goes from {end} to {between} and straight back"
                yield Diagnostic(message, node.scope, node, source, fix=fix, aspect="round trip")


def _type_if_not_in_conflict(context: Context, value: Value) -> str | None:
    """Return a value's type, or None if a type conflict affects it, since repairing that may change the type."""
    is_open = context.types.intended_differs_from_actual(value) or value in context.typing.taints
    return None if is_open else context.types.intended(value)
