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

_MIN_DUPLICATE_BYTES = 1024  # bytes; exporters repeat small constants on purpose


def check(context: Context) -> Iterator[Diagnostic]:
    model = context.program.model
    for scope in context.program.scopes:
        weights = [
            v for v in scope.initializers if v.stored_tensor is not None and not context.constants.is_overridable(v)
        ]
        if unread := [value for value in weights if not value.uses]:
            yield _wasted_weights_diagnostic(scope, unread, "never read", Change(removes=unread))
        if firsts := _find_duplicate_weights(model, [value for value in weights if value.uses]):
            operands = {use: first for copy, first in firsts.items() for use in copy.uses}
            yield _wasted_weights_diagnostic(scope, list(firsts), "stored twice", Change(operands=operands))


def _find_duplicate_weights(model: Model, weights: list[Value]) -> dict[Value, Value]:
    """Map each weight that duplicates an earlier one to that earlier weight."""
    by_form: dict[tuple[int, ...], list[Value]] = {}
    for value in weights:
        if (
            (tensor := value.stored_tensor) is not None
            and tensors.declared_byte_size(tensor) >= _MIN_DUPLICATE_BYTES
            and tensors.is_readable(model, tensor)
        ):
            by_form.setdefault((tensor.data_type, *tensor.dims), []).append(value)
    firsts: dict[tuple[tuple[int, ...], bytes], Value] = {}
    copies = {}
    for form, alike in by_form.items():
        for value in alike if len(alike) > 1 else ():
            first = firsts.setdefault((form, _weight_checksum(model, value)), value)
            if first is value:
                continue
            if all(not node.is_scope_output_node and node.can_refer_to_by_name(first) for node, _ in value.uses):
                copies[value] = first
    return copies


def _weight_checksum(model: Model, value: Value) -> bytes:
    assert value.stored_tensor is not None
    checksum = hashlib.sha256()
    for chunk in tensors.raw_data_chunks(model, value.stored_tensor):
        checksum.update(chunk)
    return checksum.digest()


def _wasted_weights_diagnostic(scope: Scope, weights: list[Value], fault: str, change: Change) -> Diagnostic:
    size = sum(tensors.declared_byte_size(value.stored_tensor) for value in weights if value.stored_tensor is not None)
    which = f"`{weights[0].name}` is" if len(weights) == 1 else f"`{weights[0].name}` and {len(weights) - 1:,} more are"
    fix = Fix("remove it" if len(weights) == 1 else "remove them", change, unsafe=None)
    return Diagnostic(
        f"the weight {which} {fault}, which takes {size:,} bytes", scope, subject="weights", aspect=fault, fix=fix
    )
