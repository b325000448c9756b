"""A float tensor is cast up only to meet a scalar, so everything after it runs wide.

It is an error if that makes the model invalid. A deliberate `x.float() * s` looks the same, so the rule is quiet on
signs of intent, such as a Softmax after it.

**Why:** in PyTorch, `x * 0.5` keeps the type of `x`, but some exports compute it in float32, which is slower.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float s = {0.5}> {
  wide = Cast<to = 1>(x)
  scaled = Mul(wide, s)
  y = Cast<to = 10>(scaled)
}
```

**Fix:** the scalar takes the tensor's type. That is safe if the nodes after it lose nothing. A wide output stays so
without `--retype-outputs`.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts import producers
from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.ir.constraints import constraint_of_use, type_dependents
from onnxlint.ir.graph import TypeConstraint, Value
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change, RequirementReason, TypeRequirement
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.scalar_upcast.upcasts import ScalarUpcast, find_scalar_upcasts


def check(context: Context) -> Iterator[Diagnostic]:
    conflicts_at: dict[Value | TypeConstraint | None, list[TypeConflict]] = {}
    for conflict in context.conflicts:
        places: list[Value | TypeConstraint] = [*conflict.misdeclared, *conflict.constraints]
        for place in places if not conflict.obstacle else ():
            conflicts_at.setdefault(place, []).append(conflict)
    seen: set[Value] = set()
    reported: set[TypeConflict] = set()
    for upcast in find_scalar_upcasts(context.typing):
        region, types = _downstream_wide_values(context, upcast.wide, seen), {upcast.narrow, upcast.wide_type}
        reached = dict.fromkeys([*region, *(constraint_of_use(use) for value in region for use in value.uses)])
        met = dict.fromkeys(conflict for place in reached for conflict in conflicts_at.pop(place, ()))
        caused = [conflict for conflict in met if conflict.types == types and conflict not in reported]
        reported.update(caused)
        yield _upcast_diagnostic(
            context, upcast, caused, len({v.node for v in region if v.producer_op not in traits.CASTS})
        )


def _downstream_wide_values(context: Context, start: Value, seen: set[Value]) -> list[Value]:
    """Return the upcast value `start`, and the later values that inherit its wider float type.

    Later values that are in `seen` are left out, and the rest are added to it.
    """
    region = [start]
    for value in region:
        for later in type_dependents(value):
            if later not in seen and context.types.actual_type(later) == context.types.intended(start):
                seen.add(later)
                region.append(later)
    return region


def _upcast_diagnostic(
    context: Context, upcast: ScalarUpcast, conflicts: list[TypeConflict], wide_nodes: int
) -> Diagnostic:
    known, node = context.constants.known(upcast.scalar), upcast.constraint.node
    origin = known.sources[0] if known and len(known.sources) == 1 else upcast.scalar
    tensor = upcast.wide.node.inputs[0].name if upcast.wide.node else ""
    runs = "1 node then runs" if wide_nodes <= 1 else f"{wide_nodes} nodes then run"
    message = (
        f"`{tensor}` is cast from {upcast.narrow} to {upcast.wide_type} only to meet the scalar "
        f"`{origin.name}`; {runs} in {upcast.wide_type}"
    )
    notes = [_likely_cause_note(context, upcast)]
    if conflicts:
        refused = conflicts[0].site.node
        notes.insert(0, f"the wide type makes the model invalid{f' at {refused.display_name}' if refused else ''}")
    change = Change(conflicts, [TypeRequirement(upcast.wide, upcast.narrow, RequirementReason.NO_UPCAST)])
    fix = Fix(f"keep `{tensor}` in {upcast.narrow}, and convert the scalar", change, unsafe=None)
    affected = max(wide_nodes - 1, 0)
    return Diagnostic(
        message, node.scope, node, origin, fix=fix, notes=tuple(notes), conflicts=conflicts, affected=affected
    )


def _likely_cause_note(context: Context, upcast: ScalarUpcast) -> str:
    model = context.program.model.proto
    if producers.is_from_pytorch_before_2_2(model):
        return "PyTorch before 2.2 exports a tensor's product with a Python number this way; a newer one does not"
    if upcast.traced and producers.is_exported_by_pytorch(model):
        return "PyTorch's TorchScript exporter writes this scalar as a float32 tensor; `dynamo=True` does not"
    return "in PyTorch and NumPy a scalar does not widen a tensor; if this Cast is deliberate, list it under `allow`"
