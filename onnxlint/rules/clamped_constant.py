"""An fp16 factor, divisor or variance sits exactly on a converter's clamp, so its real value was probably larger.

A mask is no finding.

**Why:** onnxconverter-common cuts constants off at 10000, and ONNX Runtime's converter at 65504.

**Example:** 28898 encodes 10000.

```onnx
g (float16[2] x) => (float16[2] y) <float16 scale = {28898}> { y = Mul(x, scale) }
```

**Fix:** the value is restored from `--reference`. Otherwise convert again, or `allow` the finding if the number is
right.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.rounding import CONVERTER_CLAMP_LIMITS
from onnxlint.model.dtypes import FLOATS
from onnxlint.ops import traits
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.lost_constants import find_fix_restoring_constant

_CONVERTERS = dict(zip(CONVERTER_CLAMP_LIMITS, ("onnxconverter-common", "ONNX Runtime's fp16 converter"), strict=True))


def check(context: Context) -> Iterator[Diagnostic]:
    for node in context.program.nodes_with_op(*traits.SCALED):
        for slot, role in traits.op_record(node.op).scales.items():
            value = node.input(slot)
            known = (
                context.constants.small_constant_numbers(value)
                if value and context.types.intended(value) in FLOATS
                else None
            )
            if not known or known.sources[0].stored_type != "float16":
                continue
            number = next((number for number in known.numbers if abs(number) in CONVERTER_CLAMP_LIMITS), None)
            if number is None or (
                node.op == "Mul" and context.facts.idiom_finder.mask_analysis.makes_mask(node, number)
            ):
                continue
            constant, verb = known.sources[0], "is" if len(known.numbers) == 1 else "holds"
            message = f"the {role} `{constant.name}` {verb} exactly {number:g}, so it was probably clamped"
            no_fix = (
                f"{_CONVERTERS[abs(number)]} cuts larger constants off there; give the float32 source as --reference, "
                "convert again with this node in `node_block_list`, or list it under `allow` if the number is right"
            )
            is_original, fix = find_fix_restoring_constant(context, constant)
            if not is_original:
                yield Diagnostic(message, node.scope, node, constant, fix=fix, no_fix=None if fix else no_fix)
