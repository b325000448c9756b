"""A constant is out of its type's range: it overflows, is infinite, or has become zero.

It fires if a constant overflows or flushes to zero in a Cast, if an infinite constant is a factor, or if
an fp16 zero is added as the epsilon under a Sqrt or in a denominator. An infinity that is only selected or
added, as a mask is, is no finding. Nor are a few tiny values among weights. Tensors of more than 4,096
elements are not read.

**Why:** float16 ends at 65504 and 6e-8. `(1 - mask) * -1e9` becomes `0 * -inf`, and an epsilon of 1e-12
becomes 0. The model loads, and returns NaN.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float big = {-1e9}> {
  t = Cast<to = 10>(big)
  y = Mul(x, t)
}
```

**Fix:** where a Cast loses the value, the computation stays wide until it is back in range. That changes
results, so it is unsafe. A value that was lost before it was stored has no fix: export again.
"""

import math
from collections.abc import Iterator

from onnxlint.analysis import ops
from onnxlint.analysis.flow import Reach, carried_to
from onnxlint.analysis.graph import Node, Use, Value
from onnxlint.analysis.lossy_casts import lossy_casts
from onnxlint.analysis.rounding import Fit
from onnxlint.analysis.ties import reader_of, typed_uses
from onnxlint.model.dtypes import FLOATS
from onnxlint.rules.base import Context, Diagnosis, bypass

_MASKING = frozenset({"Where", "Add", "Sub", "Sum", "Min", "Max", "Clip", "Pad"}) | ops.IGNORES_TYPE
_SHAPING = ops.MOVES - _MASKING


def check(context: Context) -> Iterator[Diagnosis]:
    yield from _lost_in_casts(context)
    for node in context.program.with_op("Mul"):
        yield from _infinite_factor(context, node)
    if "float16" in context.program.stored_types:
        for node in context.program.with_op("Add"):
            yield from _zero_epsilon(context, node)


def _lost_in_casts(context: Context) -> Iterator[Diagnosis]:
    computed_with = Reach(lambda use: not _is_masking(use) and not carried_to(use, _SHAPING), _SHAPING)
    for cast in lossy_casts(context.analysis):
        if cast.result in context.claimed or cast.fit < Fit.FLUSHED or (cast.fit == Fit.FLUSHED and not cast.is_total):
            continue
        if cast.fit == Fit.OVERFLOWS and cast.result.type in FLOATS and not computed_with.from_value(cast.result):
            continue
        uses, wide = typed_uses(cast.result), cast.node.inputs[0].type or ""
        ties = [reader_of(use) for use in uses]
        fix = None
        if ties and all((tie and tie.outputs and tie.accepts(wide)) or (tie and len(tie.uses) > 1) for tie in ties):
            summary = f"compute in {wide} until the result is back in range"
            fix = bypass(cast.node, uses, summary, "it changes what the model returns")
        note = f"use a value that fits {cast.result.type}, or keep this part of the model in {wide}"
        yield Diagnosis(cast.outcome, cast.node.scope, cast.node, cast.constant, None, fix, (note,))


def _is_masking(use: Use) -> bool:
    op = use[0].op
    return op in _MASKING or op in ops.SOFTMAXES or op.startswith("Scatter") or ops.is_attention(op)


def _stored(context: Context, value: Value) -> tuple[Value, tuple[float, ...]] | None:
    """The constant behind a value, with its numbers as they are stored."""
    known = context.constants.literal(value) if value.type in FLOATS else None
    stored = known if known is None or known.sources[0] is value else context.constants.literal(known.sources[0])
    return (stored.sources[0], stored.numbers) if stored else None


def _infinite_factor(context: Context, node: Node) -> Iterator[Diagnosis]:
    factors = [stored for value in node.inputs if (stored := _stored(context, value))]
    if len(factors) == 1 and any(map(math.isinf, factors[0][1])):
        constant = factors[0][0]
        message = f"`{constant.name}` is infinite and is a factor, so a zero in the other factor gives NaN"
        note = (
            f"no fix: its real value is lost; export again with a value that fits {constant.given}, "
            "or select with `masked_fill` instead of multiplying"
        )
        yield Diagnosis(message, node.scope, node, constant, notes=(note,))


def _zero_epsilon(context: Context, node: Node) -> Iterator[Diagnosis]:
    if not node.outputs or not any(_divides(context, use) for use in node.outputs[0].uses):
        return
    for value in node.inputs:
        stored = _stored(context, value)
        if stored and stored[0].given == "float16" and stored[1] == (0,) and context.facts.is_scalar(value):
            message = f"the epsilon `{stored[0].name}` is 0 in float16, so it no longer prevents a division by zero"
            note = "no fix: its real value is lost; export again with 1e-6 or more, or keep this layer in float32"
            yield Diagnosis(message, node.scope, node, stored[0], notes=(note,))


def _divides(context: Context, use: Use, depth: int = 3) -> bool:
    node, slot = use
    if node.op == "Pow" and slot == 0 and len(node.inputs) > 1:
        exponent = context.constants.literal(node.inputs[1])
        return exponent is not None and all(number < 0 or number == 0.5 for number in exponent.numbers)
    if node.op in ("Sqrt", "Reciprocal") or (node.op == "Div" and slot == 1):
        return True
    onward = carried_to(use, _SHAPING) if depth and (node.op in ops.CASTS or node.op in _SHAPING) else []
    return any(_divides(context, later, depth - 1) for value in onward for later in value.uses[:8])
