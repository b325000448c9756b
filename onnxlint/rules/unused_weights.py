"""A weight is never read, or is stored twice.

**Why:** graph surgery and untied embeddings make the download larger.

**Example:**

```onnx
g (float[2] x) => (float[2] y) <float[2] old = {1, 2}> { y = Relu(x) }
```

**Fix:** unread weights and copies are removed. A data file keeps its size.
"""

import hashlib
from collections.abc import Iterator

from onnxlint.ir.graph import Scope, Value
from onnxlint.model import tensors
from onnxlint.model.model import Model
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

_LEAST_COPY = 1024  # bytes; exporters repeat small constants on purpose


def check(context: Context) -> Iterator[Diagnostic]:
    model = context.program.model
    for scope in context.program.scopes:
        weights = [v for v in scope.initializers if v.tensor is not None and not context.constants.is_overridable(v)]
        if unread := [value for value in weights if not value.uses]:
            yield _diagnostic(scope, unread, "never read", Change(removes=unread))
        if firsts := _copies(model, [value for value in weights if value.uses]):
            operands = {use: first for copy, first in firsts.items() for use in copy.uses}
            yield _diagnostic(scope, list(firsts), "stored twice", Change(operands=operands))


def _copies(model: Model, weights: list[Value]) -> dict[Value, Value]:
    """Each weight that repeats an earlier one, with that one."""
    by_form: dict[tuple[int, ...], list[Value]] = {}
    for value in weights:
        if (
            (tensor := value.tensor) is not None
            and tensors.byte_size(tensor) >= _LEAST_COPY
            and tensors.is_readable(model, tensor)
        ):
            by_form.setdefault((tensor.data_type, *tensor.dims), []).append(value)
    firsts: dict[tuple[tuple[int, ...], bytes], Value] = {}
    copies = {}
    for form, alike in by_form.items():
        for value in alike if len(alike) > 1 else ():
            first = firsts.setdefault((form, _checksum(model, value)), value)
            if first is not value and all(not node.is_exit and node.sees(first) for node, _ in value.uses):
                copies[value] = first
    return copies


def _checksum(model: Model, value: Value) -> bytes:
    assert value.tensor is not None
    checksum = hashlib.sha256()
    for chunk in tensors.raw_chunks(model, value.tensor):
        checksum.update(chunk)
    return checksum.digest()


def _diagnostic(scope: Scope, weights: list[Value], fault: str, change: Change) -> Diagnostic:
    size = sum(tensors.byte_size(value.tensor) for value in weights if value.tensor is not None)
    which = f"`{weights[0].name}` is" if len(weights) == 1 else f"`{weights[0].name}` and {len(weights) - 1:,} more are"
    fix = Fix("remove it" if len(weights) == 1 else "remove them", change, unsafe=None)
    return Diagnostic(
        f"the weight {which} {fault}, which takes {size:,} bytes", scope, subject="weights", aspect=fault, fix=fix
    )
