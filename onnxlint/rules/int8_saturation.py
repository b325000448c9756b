"""On x86 CPUs without VNNI, products of uint8 data and int8 weights are clipped to 16 bits.

The weights alone show that it *can* happen. `--measure` turns the rule on, and fires only for
measured harm, or
for a kernel that cannot be emulated.

**Why:** ONNX Runtime's quantisers give these types by default, so the model is wrong on many laptops and cloud
machines.

**Example:** 255 * 127 + 255 * 127 comes out as 32,767.

```onnx
g (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) }
```

**Fix:** the weights are stored as uint8. That is exact, and somewhat slower.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.rules.base import Context, Diagnostic, quantizer_rewrite_fix

_NOTE = "to avoid it, quantise with `weight_type=QuantType.QUInt8`, or with `reduce_range=True`"


def check(context: Context) -> Iterator[Diagnostic]:
    found = context.measurement.quantization if context.measurement else None
    may_harm = found is not None and (found.saturation_harms or found.is_saturation_unknown)
    if not is_quantized(context.program) or (context.options.measure and not may_harm):
        return
    from onnxlint.analysis.facts.quantized.saturation import ops_with_saturating_weights
    from onnxlint.quantization.unsigned import uint8_shift_rewrites

    if not (risky := ops_with_saturating_weights(context.program, context.quantization_parameters)):
        return
    first, rewrites = risky[0], uint8_shift_rewrites(context.program, context.quantization_parameters, risky)
    others = f" and {len(risky) - 1:,} more" if len(risky) > 1 else ""
    message = f"products with the int8 weights `{first.weight_source_value.name}`{others}"
    if found and found.saturated:
        errors = f"{found.verdict.error:.2g} to {found.saturated.error:.2g}"
        message += f" saturate on x86 CPUs without VNNI, which takes the error from {errors}"
        if worst := found.saturated.bad_slice:
            message += f", and to {worst.error:.2g} in `{worst.place}`"
    else:
        message += " can saturate on x86 CPUs without VNNI" + (", in a kernel that cannot be emulated" if found else "")
    yield Diagnostic(
        message,
        first.node.scope,
        first.node,
        first.weight_source_value,
        fix=quantizer_rewrite_fix("store them as uint8", *rewrites) if rewrites else None,
        no_fix=None if rewrites else "other nodes read these weights as signed numbers; quantise the model again",
        notes=(_NOTE,) if found else (_NOTE, "`--measure` shows whether it does harm"),
        affected=len(risky) - 1,
    )
