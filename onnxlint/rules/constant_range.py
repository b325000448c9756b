"""A constant is out of its type's range: it overflows, is infinite, or has become zero.

An infinity that only serves as a mask is no finding. Tensors of over 4,096 elements are not read.

**Why:** in float16, `(1 - mask) * -1e9` becomes `0 * -inf`, and an epsilon of 1e-12 becomes 0. The model returns
NaN.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float big = {-1e9}> {
  t = Cast<to = 10>(big)
  y = Mul(x, t)
}
```

**Fix:** where a Cast loses the value, the computation stays wide, which is unsafe. A stored value is restored from
`--reference`.
"""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.poles import find_zero_epsilons
from onnxlint.analysis.facts.loss import find_lossy_constant_casts
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.ir.constraints import constraint_of_use, type_sensitive_uses
from onnxlint.ir.flow import MatchingUseSearch, pass_through_outputs
from onnxlint.ir.graph import Node, TypeConstraint, Value
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix, make_cast_bypass_change
from onnxlint.rules.lost_constants import find_fix_restoring_constant

_SHAPING_OPS = traits.MOVES - traits.FILLS
_TOLERATES_INFINITY = traits.TAKES_INFINITY | traits.SOFTMAXES | traits.ATTENTION  # as in a mask


def check(context: Context) -> Iterator[Diagnostic]:
    yield from _check_lossy_constant_casts(context)
    for node in context.program.nodes_with_op("Mul"):
        yield from _check_infinite_factor(context, node)
    if "float16" in context.program.stored_tensor_types:
        for node, epsilon in find_zero_epsilons(context.facts):
            yield from _check_zero_epsilon(context, node, epsilon)


def _check_lossy_constant_casts(context: Context) -> Iterator[Diagnostic]:
    computed_with = MatchingUseSearch(
        lambda use: use.node.op not in _TOLERATES_INFINITY and not pass_through_outputs(use, _SHAPING_OPS), _SHAPING_OPS
    )
    for cast in find_lossy_constant_casts(context.program, context.constants):
        if cast.comparisons or cast.fit < CastEffect.FLUSHED:
            continue
        if (
            cast.fit == CastEffect.OVERFLOWS
            and cast.target in FLOATS
            and not computed_with.from_value(cast.output_value)
        ):
            continue
        uses, wide = type_sensitive_uses(cast.output_value), context.types.intended(cast.node.inputs[0]) or ""
        fix = None
        if uses and all(_can_consumer_take_wider_type(constraint_of_use(use), wide) for use in uses):
            summary = f"compute in {wide} until the result is back in range"
            fix = Fix(summary, make_cast_bypass_change(cast.node, uses), unsafe=CHANGES_RESULTS)
        note = f"use a value that fits {cast.target}, or keep this part of the model in {wide}"
        yield Diagnostic(cast.change_description, cast.node.scope, cast.node, cast.constant, fix=fix, notes=(note,))


def _can_consumer_take_wider_type(reader: TypeConstraint | None, wide: str) -> bool:
    """Whether an op that reads a Cast's result could take the type `wide` instead, if the Cast were skipped.

    It could if it can compute in that type, or if further operands share the type, which are assumed to widen too.
    """
    return reader is not None and ((bool(reader.outputs) and reader.accepts_type(wide)) or len(reader.uses) > 1)


def _stored_constant_behind_value(context: Context, value: Value) -> tuple[Value, tuple[float, ...]] | None:
    """The stored constant that a float value comes from, and its numbers as stored; None if there is none."""
    known = context.constants.small_constant_numbers(value) if context.types.intended(value) in FLOATS else None
    stored = (
        known
        if known is None or known.sources[0] is value
        else context.constants.small_constant_numbers(known.sources[0])
    )
    return (stored.sources[0], stored.numbers) if stored else None


def _check_infinite_factor(context: Context, node: Node) -> Iterator[Diagnostic]:
    factors = [stored for value in node.inputs if (stored := _stored_constant_behind_value(context, value))]
    if len(factors) == 1 and any(map(math.isinf, factors[0][1])):
        constant = factors[0][0]
        message = f"`{constant.name}` is infinite and is a factor, so a zero in the other factor gives NaN"
        no_fix = (
            f"its real value is lost; export again with a value that fits {constant.stored_type}, "
            "or select with `masked_fill` instead of multiplying"
        )
        yield _with_fix_restoring_constant(context, Diagnostic(message, node.scope, node, no_fix=no_fix), constant)


def _check_zero_epsilon(context: Context, node: Node, value: Value) -> Iterator[Diagnostic]:
    stored = _stored_constant_behind_value(context, value)
    if stored and stored[0].stored_type == "float16" and stored[1] == (0,):
        message = f"the epsilon `{stored[0].name}` is 0 in float16, so it no longer prevents a division by zero"
        no_fix = "its real value is lost; export again with 1e-6 or more, or keep this layer in float32"
        yield _with_fix_restoring_constant(context, Diagnostic(message, node.scope, node, no_fix=no_fix), stored[0])


def _with_fix_restoring_constant(context: Context, diagnostic: Diagnostic, constant: Value) -> Diagnostic:
    """Return a copy of the diagnostic that blames `constant`, with a fix that restores it if one exists.

    The fix copies the constant's float32 value from the reference model.
    """
    fix = find_fix_restoring_constant(context, constant).fix
    return diagnostic._replace(origin=constant, fix=fix, no_fix=None if fix else diagnostic.no_fix)
