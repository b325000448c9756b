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

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.narrowing import make_narrowing_judge
from onnxlint.analysis.facts.precision import LayerPrecisions, TooWideLayerGroup, is_marked_as_widened_on_purpose
from onnxlint.analysis.facts.quantized.storage import count_weights_by_type
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.ir.constraints import accepts_any_type, cast_source, constraint_of_use, node_constraints, type_sources
from onnxlint.ir.flow import is_x_times_x
from onnxlint.ir.graph import TypeConstraint, Value
from onnxlint.ir.memo import MemoizedValueFunction
from onnxlint.model.dtypes import BITS, FLOATS, HALVES
from onnxlint.ops import traits
from onnxlint.precision.requirements import Change, RequirementReason, make_type_requirements
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix


def check(context: Context) -> Iterator[Diagnostic]:
    if (expected := context.options.expect) is None:
        return
    precision = LayerPrecisions(context.program, context.facts)
    if expected not in FLOATS:
        yield from _check_weight_storage_types(context, precision, expected)
        return
    wide = [
        node for node in precision.float_layers_not_fitting_in(expected) if not is_marked_as_widened_on_purpose(node)
    ]
    if not wide and expected in HALVES:
        yield from _check_16_bit_became_quantized(context, precision, expected)
    in_floats = sum(type_ in FLOATS for type_ in precision.layers.values())
    if wide and len(wide) == in_floats:
        types = " or ".join(sorted({precision.layers[node] for node in wide}))
        message = f"{_heavy_op_count_phrase(len(wide), len(precision.layers))} in {types}, and none in {expected}"
        no_fix = f"convert it with `onnxlint --convert {expected} --fix-to PATH`, or change what is expected"
        no_fix = no_fix if expected in HALVES else f"export the model in {expected}, or change what is expected"
        yield Diagnostic(message, context.program.main, no_fix=no_fix)
        return
    for region in precision.group_layers_by_type_origin(
        [node for node in wide if not context.facts.idiom_finder.needs_float32(node)]
    ):
        yield _too_wide_layers_diagnostic(context, precision, region, expected)


def _check_weight_storage_types(context: Context, precision: LayerPrecisions, expected: str) -> Iterator[Diagnostic]:
    """Report a model if over half of its heavy ops' weights have more bits than the expected integer type.

    Heavy ops are MatMul, Conv and the like.

    A smaller share passes, since quantisation tools leave some layers in float on purpose.
    """
    counts = count_weights_by_type(precision, context.facts)
    wide = {type_: count for type_, count in counts.most_common() if BITS.get(type_, 0) > BITS[expected]}
    if (share := sum(wide.values()) / max(counts.total(), 1)) > 0.5:
        message = f"{share:.0%} of the heavy ops' weights are stored in {' or '.join(wide)}, not {expected}"
        no_fix = f"quantise the model to {expected}, or change what is expected"
        yield Diagnostic(message, context.program.main, no_fix=no_fix)


def _check_16_bit_became_quantized(context: Context, precision: LayerPrecisions, expected: str) -> Iterator[Diagnostic]:
    """Report a quantised model whose previous version computed in the expected 16-bit type.

    A type narrower than expected normally passes, so only the previous version shows that the model was replaced.
    """
    previous, types = context.evidence.previous, set(precision.layers.values())
    if not (previous and (old := previous.typing) and types and types.isdisjoint(FLOATS)):
        return
    was_as_expected = expected in LayerPrecisions(old.program, old.facts).layer_counts_by_type()
    if was_as_expected and not computes_in_16_bits(context.program, context.types):
        count = len(precision.layers)
        yield Diagnostic(
            f"{_heavy_op_count_phrase(count, count)} in {' or '.join(sorted(types))}, and nothing in {expected}",
            context.program.main,
            aspect="integers",
            notes=(f"{previous.description} computes in {expected}",),
            no_fix=f"put the {expected} model back, or change what is expected",
        )


def _heavy_op_count_phrase(count: int, total: int) -> str:
    if count == total:
        return "the one heavy op computes" if count == 1 else f"all {count:,} heavy ops compute"
    return f"{count:,} of {total:,} heavy ops {'computes' if count == 1 else 'compute'}"


def _too_wide_layers_diagnostic(
    context: Context, precision: LayerPrecisions, region: TooWideLayerGroup, expected: str
) -> Diagnostic:
    origin, first = region.origin, region.layers[0]
    how = "is cast to" if cast_source(origin) else "is"
    subject = cast_source(origin) or origin
    heavy_ops = _heavy_op_count_phrase(len(region.layers), len(precision.layers))
    fix, no_fix = _narrowing_fix_or_why_not(context, precision, region, expected)
    return Diagnostic(
        f"`{subject.name}` {how} {region.type}, and behind it {heavy_ops} in {region.type}, not {expected}",
        first.scope,
        first,
        origin,
        fix=fix,
        no_fix=no_fix,
        notes=tuple(_notes_on_weight_that_forced_cast(origin)),
        cost=len(region.layers),
    )


def _notes_on_weight_that_forced_cast(origin: Value) -> Iterator[str]:
    readers = (reader for use in origin.uses if cast_source(origin) and (reader := constraint_of_use(use)))
    stored = (value for reader in readers for value in reader.operands if value.stored_type)
    if weights := next(stored, None):
        yield f"it is cast to meet `{weights.name}`, which is stored as {weights.stored_type}"


def _narrowing_fix_or_why_not(
    context: Context, precision: LayerPrecisions, region: TooWideLayerGroup, expected: str
) -> tuple[Fix | None, str | None]:
    """Build the fix that makes a group of too-wide layers compute in the `expected` type.

    Returns `(fix, None)`, or `(None, reason)` if there is no fix.
    """
    narrowing = make_narrowing_judge(expected, context.facts.ranges)

    def can_narrow(constraint: TypeConstraint) -> bool:
        values = (*constraint.operands, *constraint.outputs)
        is_legal = constraint.retyping_spares_other_outputs and constraint.accepts_type(expected)
        return is_legal and not any(map(narrowing.is_provably_out_of_range, values))

    layers = [
        c
        for node in region.layers
        for c in node_constraints(node)
        if _intended_type_of_constraint(context, c) == region.type
    ]
    if stuck := next((constraint for constraint in layers if not can_narrow(constraint)), None):
        if stuck.accepts_type(expected):
            return None, f"the values at {stuck.node.display_name} do not fit {expected}"
        return None, f"{stuck.op} does not take {expected} at this opset"
    retypes: dict[Value | TypeConstraint, str] = dict.fromkeys(layers, expected)
    stays_wide = _make_overflow_risk_predicate(context.facts)
    for light in _downstream_light_op_constraints(precision, region.origin):
        is_kept = context.facts.idiom_finder.needs_float32(light.node) or any(map(stays_wide, light.outputs))
        if can_narrow(light) and not is_kept:
            retypes[light] = expected
    summary = f"compute in {expected} from `{region.origin.name}` on"
    return Fix(
        summary,
        Change(requires=make_type_requirements(retypes, expected, RequirementReason.MEANT)),
        unsafe=CHANGES_RESULTS,
    ), None


def _intended_type_of_constraint(context: Context, constraint: TypeConstraint) -> str | None:
    return context.types.intended(constraint.operands[0])


def _downstream_light_op_constraints(precision: LayerPrecisions, origin: Value) -> Iterator[TypeConstraint]:
    """Yield the type constraints of the ops that inherit their type from `origin`, such as Add or Relu.

    The layers' main ops, such as MatMul and Conv, are left out.
    """
    values, seen = [origin], set[TypeConstraint]()
    for value in values:  # grows as it is read
        for use in value.uses:
            if (reader := constraint_of_use(use)) and reader not in seen:
                seen.add(reader)
                later = reader.outputs or reader.node.outputs
                values += [other for other in later if other is not origin and precision.origin_of(other) is origin]
                if not accepts_any_type(use) and reader.node not in precision.layers:
                    yield reader


def _make_overflow_risk_predicate(facts: ProgramFacts) -> Callable[[Value], bool]:
    """Return a function that tells whether a value may be too large for a narrower float type.

    Such values are squares, results of ops that people upcast for (such as Pow or a reduction), and values computed
    only from those.
    """

    def non_constant_sources(value: Value) -> list[Value]:
        return [source for source in type_sources(value) if not facts.is_constant(source)]

    def may_be_large(value: Value) -> bool:
        if (
            value.producer_op in traits.BOUNDS_RESULT
            or value.producer_op in traits.HEAVY
            or not non_constant_sources(value)
        ):
            return False
        return (
            is_x_times_x(value)
            or traits.has_trait(value.producer_op, "upcast for")
            or all(map(is_kept, non_constant_sources(value)))
        )

    is_kept: MemoizedValueFunction[bool] = MemoizedValueFunction(non_constant_sources, may_be_large, False)
    return is_kept
