"""An fp16 factor, divisor or variance sits exactly on a converter's clamp, so its real value was probably larger.

The clamps are 10000 and 65504, with either sign. A mask is no finding: a product on its way to a Softmax,
or a negative factor of `1 - m` or of a bool.

**Why:** onnxconverter-common cuts constants off at 10000, and ONNX Runtime's converter at 65504. A scale
of 32768 becomes 10000; the model loads, and is wrong.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float16 scale = {28898}> { y = Mul(x, scale) }
```

As a bit pattern, 28898 is 10000.

**Fix:** with `--reference`, the real value is restored from the float32 source, and its readers compute
in float32; a number that is the same there is no finding. Without it the value is lost: convert again
with a larger `max_finite_val`, or with the node in `node_block_list`. If the number is right, list it
under `allow`.
"""

from collections.abc import Iterator

from onnxlint.facts.rounding import CLAMPS
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.lost_constants import restoration

_CONVERTERS = dict(zip(CLAMPS, ("onnxconverter-common", "ONNX Runtime's fp16 converter"), strict=True))


def check(context: Context) -> Iterator[Diagnostic]:
    for node in context.program.with_op(*traits.SCALED):
        for slot, role in traits.record(node.op).scales.items():
            value = node.input(slot)
            known = context.constants.literal(value) if value and context.types.intended(value) in FLOATS else None
            if not known or known.sources[0].stored_type != "float16":
                continue
            number = next((number for number in known.numbers if abs(number) in CLAMPS), None)
            if number is None or (node.op == "Mul" and context.facts.idioms.masks.makes_mask(node, number)):
                continue
            constant, verb = known.sources[0], "is" if len(known.numbers) == 1 else "holds"
            message = f"the {role} `{constant.name}` {verb} exactly {number:g}, so it was probably clamped"
            no_fix = (
                f"{_CONVERTERS[abs(number)]} cuts larger constants off there; give the float32 source as --reference, "
                "convert again with this node in `node_block_list`, or list it under `allow` if the number is right"
            )
            is_original, fix = restoration(context, constant)
            if not is_original:
                yield Diagnostic(message, node.scope, node, constant, fix=fix, no_fix=None if fix else no_fix)
