"""The outputs differ from the reference's, and rounding is not the cause.

It needs a reference, and says where the two models first part, and whether their weights differ. If a 16-bit or
quantised model has other weights, a tenth of the tolerance is enough, provided that rounding does much less.

**Why:** a variant that was made from the wrong checkpoint, or was not made again when its source changed, loads
and runs like any other.

**Example:** with a reference whose `gain` is 3,

```onnx
g (float[8] x) => (float[8] y) <float gain = {2}> { y = Mul(x, gain) }
```

**Fix:** none. Convert or quantise the reference again. If the two are not meant to agree, name another reference.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.rules.base import Context, Diagnostic

if TYPE_CHECKING:
    from onnxlint.measure.result import Departure


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.rules.measured import effect_words

    measurement = context.measurement
    if measurement is None or (departure := measurement.departure) is None or (gap := measurement.gap) is None:
        return
    message = f"against the reference, {effect_words(gap)}"
    no_fix = "make this model from the reference again, or name the model that it was made from"
    if departure.is_swapped:
        no_fix = "it is the reference that computes in 16 bits, so the two may be swapped"
    else:
        message += " even in exact arithmetic"
    if departure.first:
        message += f"; the two first part at `{departure.first.name}`"
    yield Diagnostic(
        f"{message}; {_weights(departure)}",
        context.program.main,
        subject=measurement.difference.output,
        no_fix=no_fix,
        formerly="precision-loss" if computes_in_16_bits(context.program, context.types) else None,
    )


def _weights(departure: "Departure") -> str:
    if not departure.foreign:
        same = "the weights are the same wherever their shapes are"
        return same if departure.compared else "there are no weights of one shape to compare"
    first, count = departure.foreign[0].name, len(departure.foreign)
    return f"the weights differ in {count:,} of {departure.compared:,} tensors, such as `{first}`"
