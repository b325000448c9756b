"""A deployment target refuses these nodes, at load or at run time.

There is one finding for each connected group of nodes, with the types and the opset that would work.

**Why:** ONNX allows many more types than any runtime implements. ONNX Runtime then says "Could not find an
implementation", and names only the first such node.

**Example:** with `--target ort-cpu`,

```onnx
g (int16[4] x) => (int16[4] y) <int16 cap = {300}> { y = Min(x, cap) }
```

**Fix:** the group computes in a type that suits all of the named targets, with the fewest Casts. Widening is safe.
Narrowing is safe only where the values are shown to fit.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if any(placement.troubles.refused for placement in context.placements):
        from onnxlint.rules.target_findings import diagnose

        yield from diagnose(context, refusals=True)
