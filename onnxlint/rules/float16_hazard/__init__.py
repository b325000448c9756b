"""The model computes something in 16 bits that is known to go wrong there.

It is opt-in, and needs no data and no run. So it tells what can go wrong, and `--measure` tells what does.
It fires on three patterns, unless the graph shows that the numbers are small:

- A sum of squares in float16, as in a norm that the exporter has spelled out.
- The Sin or Cos of a position or a timestep.
- An integer accumulator: the result of a quantised product cast to float16, a running count, or a loop's
  counter.

**Why:** the square of 256 is past float16's limit, and the activations of many language models reach
thousands. Past 2048 float16 skips integers, and bfloat16 past 256. ONNX Runtime on the CPU computes
in float32, and hides both.

**Example:**

```onnx
g (float16[8] x) => (float16[8] y) {
  square = Mul(x, x)
  mean = ReduceMean(square)
  root = Sqrt(mean)
  y = Div(x, root)
}
```

**Fix:** those few nodes compute in float32: a sum of squares up to its root, a position up to its sine,
and an accumulator until it is scaled. Weights stay in 16 bits.
"""

from collections.abc import Iterator

from onnxlint.model.dtypes import HALVES
from onnxlint.precision.requirements import widening
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.float16_hazard.accumulators import accumulators
from onnxlint.rules.float16_hazard.paths import HazardSite, Paths
from onnxlint.rules.float16_hazard.phases import phases
from onnxlint.rules.float16_hazard.squares import sums_of_squares
from onnxlint.rules.lost_constants import widening_summary


def check(context: Context) -> Iterator[Diagnostic]:
    if HALVES.isdisjoint(context.types.table.values()):
        return
    paths = Paths(context.typing)
    by_origin: dict[object, list[HazardSite]] = {}
    for find in (phases, sums_of_squares, accumulators):
        for hazard in find(paths):
            by_origin.setdefault(hazard.origin, []).append(hazard)
    for hazards in by_origin.values():
        yield _diagnostic(paths, hazards)


def _diagnostic(paths: Paths, hazards: list[HazardSite]) -> Diagnostic:
    """One origin may lead to several places, as a position does to a Sin and a Cos."""
    first = hazards[0]
    nodes = paths.to_widen(node for hazard in hazards for node in hazard.nodes)
    fix = None if first.no_fix else Fix(widening_summary(nodes, []), widening(nodes), unsafe=None)
    return Diagnostic(
        f"`{first.origin.name}` is {first.what}",
        first.origin.scope,
        first.origin.node,
        first.origin,
        fix=fix,
        no_fix=first.no_fix,
        notes=first.notes,
        cause=first.what,
    )
