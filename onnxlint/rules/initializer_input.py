"""Weights are listed as inputs.

**Why:** ONNX Runtime folds and fuses nothing that reads them.

**Example:**

```onnx
g (float[1, 2] x, float[2, 1] w = {1, 2}) => (float[1, 1] y) { y = MatMul(x, w) }
```

**Fix:** unsafe, since a caller may feed one. They are taken off the list of inputs.
"""

from collections.abc import Iterator
from functools import partial

from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.proto import ModelProto, field_as_str
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix


def check(context: Context) -> Iterator[Diagnostic]:
    main = context.program.main
    listed = [value for value in main.inputs if value.stored_tensor is not None]
    if not context.program.model.allows_overriding_initializers or not any(map(_is_multidimensional_weight, listed)):
        return
    # An exporter that lists every initializer meant none of them as a setting.
    weights = [value for value in listed if len(listed) == len(main.initializers) or _element_count(value) > 1]
    others = f" and {len(weights) - 1:,} more are listed as inputs" if len(weights) > 1 else " is listed as an input"
    change = Change(amend=partial(_remove_graph_inputs, {value.name for value in weights}))
    yield Diagnostic(
        f"the weight `{weights[0].name}`{others}, which keeps a runtime from optimising",
        main,
        subject="inputs",
        fix=Fix("take the weights off the list of inputs", change, unsafe="a caller may feed one of them"),
        notes=("export with `keep_initializers_as_inputs=False`",),
    )


def _element_count(value: Value) -> int:
    return 0 if value.stored_tensor is None else tensors.element_count(value.stored_tensor)


def _is_multidimensional_weight(value: Value) -> bool:
    return value.stored_tensor is not None and len(value.stored_tensor.dims) > 1 and _element_count(value) > 1


def _remove_graph_inputs(names: set[str], model: ModelProto) -> None:
    for index in reversed(range(len(model.graph.input))):
        if field_as_str(model.graph.input[index].name) in names:
            del model.graph.input[index]
