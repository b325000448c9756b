"""The model returns NaN, even in exact arithmetic.

It does so on a sample, where its source or last version does not, or on every kind of generated input.

**Why:** such a model loads and runs without a word.

**Example:**

```onnx
g (float[2] x) => (float[2] y) { zero = Sub(x, x) y = Div(zero, zero) }
```

**Fix:** none. Add an epsilon or a clamp before the named node.
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    nan = context.evidence.run.nan if context.evidence.run else None
    if nan is None or (context.measurement and context.measurement.origins):  # a lost constant has its own finding
        return
    node = nan.origin.node
    begins = f"; that begins at {node.op} `{nan.origin.name}`" if node else ""
    yield Diagnostic(
        f"`{nan.output.name}` holds NaN {nan.where}{begins}",
        context.program.main,
        node,
        origin=nan.origin,
        notes=tuple(_zero_or_nonfinite_constant_notes(context)),
        no_fix="keep this node's operands in its domain, as with an epsilon or a clamp, and export again",
    )


def _zero_or_nonfinite_constant_notes(context: Context) -> Iterator[str]:
    from onnxlint.evaluate.twin import describe_constant_behind_non_finite

    assert context.evidence.run and context.evidence.run.nan
    if words := describe_constant_behind_non_finite(context.typing, context.evidence.run.nan.origin):
        yield words
