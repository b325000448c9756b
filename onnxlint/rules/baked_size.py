"""An axis is declared open, but the graph holds the size that it was traced with.

**Why:** a tracer records `len(x)` or a Python loop as constants. The model works at the traced size only.

**Example:**

```onnx
g (float[batch, 2, 2] x) => (float[batch, 4] y) <int64[2] flat = {1, 4}> { y = Reshape(x, flat) }
```

**Fix:** unsafe. Each such Reshape outside a subgraph takes the size from its input. Along an attention axis,
another constant may still hold the size, so test the result.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.model.proto import TensorProto
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

if TYPE_CHECKING:
    from onnxlint.evaluate.running.baked import HardCodedAxisSize

_HOW_TO_EXPORT = (
    "export with `dynamic_shapes` (or `dynamic_axes`) and an example size above 1, and take no `len(x)` or `int()` "
    "of a size; if only one size is meant, declare that one"
)


def check(context: Context) -> Iterator[Diagnostic]:
    run = context.evidence.run
    for found in run.baked.sizes if run else ():
        node = found.node
        yield Diagnostic(
            f"{found.axis.description} is declared open, but {_describe_fixed_size_effect(found)}",
            context.program.main,
            node,
            subject=found.axis.places[0][0],
            aspect=f"axis {found.axis.places[0][1]}",
            fix=dynamic_reshape_fix(context) if found.is_repaired else None,
            no_fix=None if found.is_repaired else "no change to its Reshapes could be verified at other sizes",
            notes=(_HOW_TO_EXPORT,),
        )


def _describe_fixed_size_effect(found: "HardCodedAxisSize") -> str:
    from onnxlint.evaluate.running.baked import HardCodedSizeSymptom

    output = found.output.name if found.output else ""
    if found.symptom is HardCodedSizeSymptom.FAILS:
        op = found.node.op if found.node else "Reshape"
        cause = "a Reshape has a constant target" if op == "Reshape" else f"{op} has a stored operand"
        return f"{cause}, so the model runs only if that size is {found.size}"
    if found.symptom is HardCodedSizeSymptom.SPILLS:
        return f"a larger size spills into another axis of `{output}`"
    return f"`{output}` keeps its size, and all that is added along the axis is ignored"


def dynamic_reshape_fix(context: Context) -> Fix:
    """Build the unsafe fix that makes Reshapes take a size from their input, not a constant fixed at export."""
    from onnxlint.evaluate.running.stale import DeclaredShapeCorrection

    assert context.evidence.run
    baked = context.evidence.run.baked
    operands = {
        use: TensorProto(data_type=TensorProto.INT64, dims=[len(sizes)], int64_data=sizes)
        for use, sizes in baked.operands.items()
    }
    which = "the Reshape takes" if len(baked.opened) == 1 else f"{len(baked.opened):,} Reshapes take"
    # The inner shapes are those of the trace too.
    change = Change(operands=operands, amend=DeclaredShapeCorrection(inner=None).apply_to)
    return Fix(f"{which} the size from the data", change, unsafe="another constant may hold the size too")
