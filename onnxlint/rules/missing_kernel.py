"""ONNX Runtime refuses the model, for a reason that no other rule gives.

The message says whether a kernel, a custom op, a version, an attribute or a shape is the cause.

**Why:** a valid model may need a kernel that the runtime lacks, such as a float64 Conv.

**Example:**

```onnx
g (double[1, 1, 3] x, double[1, 1, 2] w) => (double[1, 1, 2] y) { y = Conv(x, w) }
```

**Fix:** none. Mend the export, name a library with `--custom-ops`, or see what `--target ort-cpu` offers.
"""

import re
from collections.abc import Iterator

from onnxlint.ir.graph import Node, Program
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import CUSTOM_OPS_ADVICE

_OPTIMIZER_NOTE = "it loads with graph optimisation off, so one of the default optimisations is at fault"
# ONNX Runtime has few types of error, so its words have to tell what it refused. The first that fits counts.
_REEXPORT_ADVICE = "mend the layer that this comes from, and export again"
_REFUSAL_PATTERNS = (
    (r"not a registered function/op|No Op registered", "lacks an operator", CUSTOM_OPS_ADVICE),
    (
        r"Unsupported model IR version|official released onnx opset",
        "does not know the model's version",
        "upgrade it, or export at a lower opset; `--target ort-cpu@VERSION --fix` lowers an IR version that is too new",
    ),
    (r"(?i)attribute|'axis' must be", "refuses an attribute", "export without that setting, or at another opset"),
    (r"ShapeInferenceError|(?i:\b(shapes?|dimensions?|rank)\b)", "refuses a shape", _REEXPORT_ADVICE),
    (r"Exception during initialization", "refuses a node's settings", "export without that setting"),
)
_NO_KERNEL = ("lacks a kernel", "export that part in another type or opset; `--target ort-cpu` says which would work")
_ERROR_PREFIX_PATTERN = (
    r"^[A-Z_]+ : (void |Fatal error: |This is an invalid model\. )?|Exception during initialization: "
)


def _should_report_cpu_kernel(context: Context) -> bool:
    """Whether to report a missing CPU kernel: the model is meant for the CPU, and no target rule reports it.

    `--target ort-cpu` reports it already if it finds nodes that the CPU refuses.
    """
    is_reported = any(each.target.name == "ort-cpu" and each.troubles.refused for each in context.placements)
    return context.options.needs_cpu_kernels and not is_reported


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.runtime.failures import FailureCause

    if context.evidence.refusal is None:
        return
    failure, only_when_optimized = context.evidence.refusal
    lacks_kernel = failure.cause is FailureCause.NO_KERNEL
    if lacks_kernel and not _should_report_cpu_kernel(context):
        return
    node = _node_without_kernel(context.program, failure.detail)
    detail = re.sub(_ERROR_PREFIX_PATTERN, "", failure.detail).strip()
    reason = re.sub(r'Node \(.*?\) Op |".*?"', "", failure.detail)  # without the names from the model
    kinds = ((words, way_out) for pattern, words, way_out in _REFUSAL_PATTERNS if re.search(pattern, reason))
    what, way_out = _NO_KERNEL if lacks_kernel else next(kinds, ("cannot load the model", _REEXPORT_ADVICE))
    types = sorted(set(filter(None, map(context.types.intended, node.inputs)))) if node else []
    notes: tuple[str, ...] = (f"its inputs are {', '.join(types)}",) if types else ()
    if node is None and (suspect := _guess_node_from_error(context.program, failure.detail)):
        notes += (f"the node is `{suspect.display_name}`",)
    notes += (_OPTIMIZER_NOTE,) if only_when_optimized else ()
    yield Diagnostic(
        f"ONNX Runtime {what}: {detail}",
        node.scope if node else context.program.main,
        node,
        notes=notes,
        no_fix=way_out,
    )


def _node_without_kernel(program: Program, detail: str) -> Node | None:
    """Return the node for which ONNX Runtime's error says it lacks a kernel; None unless exactly one fits.

    Other kinds of error give None even if they name a node, so that existing baseline entries for them keep matching.
    """
    if named := re.search(r"implementation for (\w+)\(\d+\) node with name '(.*?)'", detail):
        candidates = [node for node in program.nodes_with_op(named[1]) if node.name == named[2]]
        return candidates[0] if len(candidates) == 1 else None
    return None


def _guess_node_from_error(program: Program, detail: str) -> Node | None:
    """The only node whose op, name or attribute is mentioned in ONNX Runtime's error; None if none or several fit."""
    words = set(re.findall(r"\w+", detail))
    of_op = [node for node in program.nodes() if node.proto.op_type in words or node.name in words]
    with_attribute = [node for node in of_op or program.nodes() if any(a.name in words for a in node.proto.attribute)]
    candidates = with_attribute or of_op
    return candidates[0] if len(candidates) == 1 else None
