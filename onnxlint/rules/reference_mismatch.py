"""The outputs differ from the reference's, and rounding is not the cause.

It needs a reference, and says where the two models first part, and whether their weights differ. Weights that are
much like the reference's, but no rounding of them, are a mismatch whatever the tolerance. So are those of GPTQ or of
quantisation-aware training, which move weights on purpose: allow the rule for such a model.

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

from onnxlint.rules.base import Context, Diagnostic

if TYPE_CHECKING:
    from onnxlint.evaluate.result import Mismatch


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.rules.measured import effect_words

    if context.measurement is None or (mismatch := context.measurement.mismatch) is None:
        return
    no_fix = "make this model from the reference again, or name the model that it was made from"
    if mismatch.is_swapped:
        no_fix = "it is the reference that computes in 16 bits, so the two may be swapped"
    message = "it was made from other weights than its reference has"
    if mismatch.gap.failed:
        message = f"against the reference, {effect_words(mismatch.gap)}"
        message += "" if mismatch.is_swapped else " even in exact arithmetic"
    if mismatch.first:
        message += f"; the two first part at `{mismatch.first.name}`"
    subject = context.measurement.verdict.output
    yield Diagnostic(f"{message}; {_weights(mismatch)}", context.program.main, subject=subject, no_fix=no_fix)


def _weights(mismatch: "Mismatch") -> str:
    if not mismatch.other_weights:
        same = "the weights are the same wherever their shapes are"
        return same if mismatch.compared else "there are no weights of one shape to compare"
    first, count = mismatch.other_weights[0].name, len(mismatch.other_weights)
    return f"the weights differ in {count:,} of {mismatch.compared:,} tensors, such as `{first}`"
