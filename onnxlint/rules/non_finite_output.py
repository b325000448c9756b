"""The model returns NaN, even in exact arithmetic.

It fires for NaN on a sample, on inputs for which the model's source or last version gives none, or on every kind of
made-up input: normal noise, numbers in 0..1, 1..2 and -1..0, and large ones that rise or fall. It names the first node
that gives NaN. A sample's own NaN is no finding, nor is a single stored NaN that is copied into place as a marker.

**Why:** such a model loads and runs without a word, and each comparison with its result is false.

**Example:**

```onnx
g (float[2] x) => (float[2] y) { zero = Sub(x, x) y = Div(zero, zero) }
```

**Fix:** none. Keep the operand of a root, a logarithm or a division in its domain, and export again.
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
        notes=tuple(_suspect_constants(context)),
        no_fix="keep this node's operands in its domain, as with an epsilon or a clamp, and export again",
    )


def _suspect_constants(context: Context) -> Iterator[str]:
    from onnxlint.evaluate.twin import lost_constant_before

    assert context.evidence.run and context.evidence.run.nan
    if words := lost_constant_before(context.typing, context.evidence.run.nan.origin):
        yield words
