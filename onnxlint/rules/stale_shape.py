"""A run contradicts a declared shape.

**Why:** ONNX Runtime believes declared shapes, and may fail or return other numbers.

**Example:**

```onnx
g (float[batch, 3] x) => (float[8, 3] y) { y = Relu(x) }
```

**Fix:** an output declares what it really gives, and a wrong inner shape is dropped.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

if TYPE_CHECKING:
    from onnxlint.evaluate.running.stale import StaleDeclaredShape

_OUTPUT_SHAPE_NOTE = (
    "ONNX Runtime warns at each run, and refuses a bound buffer; with `dynamic_axes`, list the outputs too"
)
_INNER_SHAPE_NOTE = "after editing a graph or its inputs, drop its `value_info` and infer the shapes again"


def check(context: Context) -> Iterator[Diagnostic]:
    if (run := context.evidence.run) is None or not run.declarations.stale:
        return
    correction = run.declarations.correction
    corrected = [f"declare `{name}` as {_format_shape(dims)}" for name, dims in correction.outputs.items()]
    summary = "; ".join(corrected[:2] + ["and so on"] * (len(corrected) > 2)) or "drop the inner shapes that are wrong"
    fix = Fix(summary, Change(amend=correction.apply_to), unsafe=None)
    for found in run.declarations.stale:
        yield Diagnostic(
            _describe_stale_shape(found),
            context.program.main,
            found.value.node if found.value else None,
            origin=found.value,
            fix=fix,
            notes=(_INNER_SHAPE_NOTE if found.harm else _OUTPUT_SHAPE_NOTE,),
            severity="error" if found.breaks_sample else None,
        )


def _describe_stale_shape(found: "StaleDeclaredShape") -> str:
    from onnxlint.evaluate.plan.planner import describe_feed_shapes

    inputs = describe_feed_shapes(found.seen.case.feeds) if found.seen else ""
    on = f" on {inputs}" if inputs else ""
    if found.value is None:
        return f"the shapes that are declared inside the model are wrong{on}, so ONNX Runtime {found.harm}"
    message = (
        f"`{found.value.name}` is declared as {_format_shape(found.declared)}, but is {_format_shape(found.actual)}{on}"
    )
    return f"{message}, so ONNX Runtime {found.harm}" if found.harm else f"the output {message}"


def _format_shape(dims: Iterable[int | str]) -> str:
    return f"[{', '.join(str(dim) or '?' for dim in dims)}]"
