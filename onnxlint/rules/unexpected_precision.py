"""Heavy ops compute in a wider type than `--expect` names.

Heavy ops are MatMul, Conv, attention and their kin. What onnxlint itself has widened is no finding. A narrower
model passes, unless `--against` shows that it has lost all its 16-bit arithmetic.

**Why:** one float32 weight can send every later layer to float32. The model is right, but slow.

**Example:** with `--expect float16`,

```onnx
g (float16[2, 2] x, float16[2, 2] w) => (float[2, 2] y) <float[2, 2] v = {1, 2, 3, 4}> {
  h = MatMul(x, w)
  wide = Cast<to = 1>(h)
  y = MatMul(wide, v)
}
```

**Fix:** unsafe. The region is narrowed; add `--measure` to check the result. A model that is wide throughout needs
`--convert`.
"""

from collections.abc import Callable, Iterator

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.narrowing import narrowing_to
from onnxlint.analysis.facts.precision import Precision, WideRegion, is_kept_wide
from onnxlint.analysis.facts.quantized.storage import weights_by_type
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.ir.constraints import cast_source, constraint_at, constraints_of, ignores_type, type_sources
from onnxlint.ir.flow import is_self_product
from onnxlint.ir.graph import Constraint, Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import BITS, FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change, Reason, require
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix


def check(context: Context) -> Iterator[Diagnostic]:
    if (expected := context.options.expect) is None:
        return
    precision = Precision(context.program, context.facts)
    if expected not in FLOATS:
        yield from _wide_weights(context, precision, expected)
        return
    wide = [node for node in precision.wider_than(expected) if not is_kept_wide(node)]
    if not wide and expected in HALVES:
        yield from _replaced_by_integers(context, precision, expected)
    in_floats = sum(type_ in FLOATS for type_ in precision.layers.values())
    if wide and len(wide) == in_floats:
        types = " or ".join(sorted({precision.layers[node] for node in wide}))
        message = f"{_heavy_ops(len(wide), len(precision.layers))} in {types}, and none in {expected}"
        no_fix = f"convert it with `onnxlint --convert {expected} --fix-to PATH`, or change what is expected"
        no_fix = no_fix if expected in HALVES else f"export the model in {expected}, or change what is expected"
        yield Diagnostic(message, context.program.main, no_fix=no_fix)
        return
    for region in precision.regions([node for node in wide if not context.facts.idioms.needs_float32(node)]):
        yield _diagnose(context, precision, region, expected)


def _wide_weights(context: Context, precision: Precision, expected: str) -> Iterator[Diagnostic]:
    """Report a model whose weights are mostly stored wider than expected. Quantisers spare some layers on purpose."""
    counts = weights_by_type(precision, context.facts)
    wide = {type_: count for type_, count in counts.most_common() if BITS.get(type_, 0) > BITS[expected]}
    if (share := sum(wide.values()) / max(counts.total(), 1)) > 0.5:
        message = f"{share:.0%} of the heavy ops' weights are stored in {' or '.join(wide)}, not {expected}"
        no_fix = f"quantise the model to {expected}, or change what is expected"
        yield Diagnostic(message, context.program.main, no_fix=no_fix)


def _replaced_by_integers(context: Context, precision: Precision, expected: str) -> Iterator[Diagnostic]:
    """Report an int8 file that has been committed over the 16-bit one, which only the last version shows."""
    previous, types = context.evidence.previous, set(precision.layers.values())
    if not (previous and (old := previous.typing) and types and types.isdisjoint(FLOATS)):
        return
    was_as_expected = expected in Precision(old.program, old.facts).counts()
    if was_as_expected and not computes_in_16_bits(context.program, context.types):
        count = len(precision.layers)
        yield Diagnostic(
            f"{_heavy_ops(count, count)} in {' or '.join(sorted(types))}, and nothing in {expected}",
            context.program.main,
            aspect="integers",
            notes=(f"{previous.place} computes in {expected}",),
            no_fix=f"put the {expected} model back, or change what is expected",
        )


def _heavy_ops(count: int, total: int) -> str:
    if count == total:
        return "the one heavy op computes" if count == 1 else f"all {count:,} heavy ops compute"
    return f"{count:,} of {total:,} heavy ops {'computes' if count == 1 else 'compute'}"


def _diagnose(context: Context, precision: Precision, region: WideRegion, expected: str) -> Diagnostic:
    origin, first = region.origin, region.layers[0]
    how = "is cast to" if cast_source(origin) else "is"
    subject = cast_source(origin) or origin
    heavy_ops = _heavy_ops(len(region.layers), len(precision.layers))
    fix, no_fix = _fix(context, precision, region, expected)
    return Diagnostic(
        f"`{subject.name}` {how} {region.type}, and behind it {heavy_ops} in {region.type}, not {expected}",
        first.scope,
        first,
        origin,
        fix=fix,
        no_fix=no_fix,
        notes=tuple(_why_cast(origin)),
        cost=len(region.layers),
    )


def _why_cast(origin: Value) -> Iterator[str]:
    readers = (reader for use in origin.uses if cast_source(origin) and (reader := constraint_at(use)))
    stored = (value for reader in readers for value in reader.operands if value.stored_type)
    if weights := next(stored, None):
        yield f"it is cast to meet `{weights.name}`, which is stored as {weights.stored_type}"


def _fix(context: Context, precision: Precision, region: WideRegion, expected: str) -> tuple[Fix | None, str | None]:
    """A fix, or why there is none."""
    narrowing = narrowing_to(expected, context.facts.ranges)

    def can_narrow(constraint: Constraint) -> bool:
        values = (*constraint.operands, *constraint.outputs)
        is_legal = constraint.can_change_type and constraint.accepts(expected)
        return is_legal and not any(map(narrowing.cannot_fit, values))

    layers = [c for node in region.layers for c in constraints_of(node) if _type_of(context, c) == region.type]
    if stuck := next((constraint for constraint in layers if not can_narrow(constraint)), None):
        if stuck.accepts(expected):
            return None, f"the values at {stuck.node.label} do not fit {expected}"
        return None, f"{stuck.op} does not take {expected} at this opset"
    retypes: dict[Value | Constraint, str] = dict.fromkeys(layers, expected)
    stays_wide = _kept_wide(context.facts)
    for light in _light_constraints(precision, region.origin):
        is_kept = context.facts.idioms.needs_float32(light.node) or any(map(stays_wide, light.outputs))
        if can_narrow(light) and not is_kept:
            retypes[light] = expected
    summary = f"compute in {expected} from `{region.origin.name}` on"
    return Fix(summary, Change(requires=require(retypes, expected, Reason.MEANT)), unsafe=CHANGES_RESULTS), None


def _type_of(context: Context, constraint: Constraint) -> str | None:
    return context.types.intended(constraint.operands[0])


def _light_constraints(precision: Precision, origin: Value) -> Iterator[Constraint]:
    """The constraints of light ops that take their type from the origin."""
    values, seen = [origin], set[Constraint]()
    for value in values:  # grows as it is read
        for use in value.uses:
            if (reader := constraint_at(use)) and reader not in seen:
                seen.add(reader)
                later = reader.outputs or reader.node.outputs
                values += [other for other in later if other is not origin and precision.origin_of(other) is origin]
                if not ignores_type(use) and reader.node not in precision.layers:
                    yield reader


def _kept_wide(facts: Facts) -> Callable[[Value], bool]:
    """A test for the results that may be large: squares, those that people upcast for, and what is made of them."""

    def data(value: Value) -> list[Value]:
        return [source for source in type_sources(value) if not facts.is_constant(source)]

    def derive(value: Value) -> bool:
        if value.op in traits.BOUNDS_RESULT or value.op in traits.HEAVY or not data(value):
            return False
        return is_self_product(value) or traits.has(value.op, "upcast for") or all(map(is_kept, data(value)))

    is_kept: Memo[bool] = Memo(data, derive, False)
    return is_kept
