"""The model computes something in 16 bits that is known to go wrong there.

It needs no run. It finds sums of squares, the Sin or Cos of a position, and counters and integer sums.

**Why:** activations often pass 256, whose square overflows float16, and past 2048 it skips integers.

**Example:**

```onnx
g (float16[8] x) => (float16[8] y) {
  square = Mul(x, x)
  mean = ReduceMean(square)
  root = Sqrt(mean)
  y = Div(x, root)
}
```

**Fix:** those few nodes compute in float32.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.chains import HalfArithmeticGraph, is_heavy_float_op
from onnxlint.analysis.facts.idioms.idiom import Float32Reason, PatternNeedingFloat32
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import HALVES
from onnxlint.precision.requirements import widen_to_float32_change
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.lost_constants import describe_widening_fix

_ANGLE_NOTE = "frequencies that were rounded as they were stored stay so; --reference restores them"


def check(context: Context) -> Iterator[Diagnostic]:
    if HALVES.isdisjoint(context.types.table.values()):
        return
    chains = HalfArithmeticGraph(context.program, context.types)
    by_origin: dict[Value, list[PatternNeedingFloat32]] = {}
    for idiom in context.facts.idiom_finder.patterns_needing_float32:
        origin = context.facts.idiom_finder.first_too_narrow_value(idiom)
        if origin and idiom.reason is not Float32Reason.INDEX:  # most indices are small
            by_origin.setdefault(origin, []).append(idiom)
    for origin, idioms in by_origin.items():
        yield _pattern_needs_float32_diagnostic(context, chains, origin, idioms)


def _pattern_needs_float32_diagnostic(
    context: Context, chains: HalfArithmeticGraph, origin: Value, idioms: list[PatternNeedingFloat32]
) -> Diagnostic:
    """Build the diagnostic for patterns of ops that need float32, such as the Sin and Cos of a position.

    `idioms` are those patterns, and `origin` is the first value that is rounded to 16 bits on the way to them.
    """
    reason, output = idioms[0].reason, idioms[0].output
    what = reason.describe_for_type(context.types.actual_type(origin) or "")
    wide = chains.nodes_plus_data_movement_between(
        {node for idiom in idioms for node in idiom.nodes if chains.is_half_arithmetic_node(node)}, (), ()
    )
    nodes = sorted(wide, key=lambda node: context.program.topological_index_by_value[node.outputs[0]])
    return Diagnostic(
        f"`{origin.name}` is {what}",
        origin.scope,
        origin.node,
        origin,
        fix=None
        if output
        else Fix(
            describe_widening_fix(len(nodes), sum(map(is_heavy_float_op, nodes)), []),
            widen_to_float32_change(nodes),
            unsafe=None,
        ),
        no_fix=f"the sum is the output `{output.name}`, which is float16 itself" if output else None,
        notes=(_ANGLE_NOTE,) if reason is Float32Reason.ANGLE else (),
        cause=what,
    )
