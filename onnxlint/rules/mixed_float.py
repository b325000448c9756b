"""Inputs that must share a type are different floats.

This covers every operator with a shared type variable: Add, MatMul, Conv, Concat, Where,
LayerNormalization and so on. Legal mixes, such as Pow's base and exponent, are no finding.

**Why:** frameworks promote silently and ONNX never does, so runtimes refuse the model.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) <float s = {0.125}> { y = Mul(x, s) }
```

**Fix:** a scalar, or a constant that is exact in the narrower type, takes the tensor's type. Two tensors
meet in the wider type. A value that would overflow or flush to zero keeps the computation wide.
"""

from collections.abc import Iterator

from onnxlint.analysis.faults import Fault, Kind
from onnxlint.model.dtypes import ALL_FLOATS, element
from onnxlint.rules.base import Context, Diagnosis
from onnxlint.rules.wording import clash_message, diagnose, producer_note


def check(context: Context) -> Iterator[Diagnosis]:
    for fault in context.claim(Kind.MIXED, _is_between_floats):
        yield diagnose(context, fault, clash_message(fault), producer_note(context, fault))


def _is_between_floats(fault: Fault) -> bool:
    return {element(fault.symptom.found), element(fault.symptom.against or "")} <= ALL_FLOATS
