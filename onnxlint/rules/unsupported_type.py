"""An operator does not accept this type in this slot at the model's opset.

**Why:** each opset fixes the types of every input, and some slots have one type only: Resize's scales are
float32 even in an fp16 model. Converters and exporters do not always check.

**Example:**

```onnx
g (float[6] x) => (float[2, 3] y) <int32[2] shape = {2, 3}> { y = Reshape(x, shape) }
```

**Fix:** the input is converted to an accepted type that holds its values, and the result is cast back if
it fits. The message names the first opset that accepts the type; exporting at it is often better.
"""

from collections.abc import Iterator

from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import HALVES
from onnxlint.ops import signatures
from onnxlint.ops.signatures import Parameter, Signature
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.wording import diagnose
from onnxlint.typecheck.conflicts import Kind, Site


def check(context: Context) -> Iterator[Diagnostic]:
    for conflict in context.conflicts_of(Kind.UNSUPPORTED):
        site, node = conflict.site, conflict.site.node
        parameter = _parameter(site, node, node.signature) if node and node.signature else None
        if site.detail or not node or not node.signature or not parameter:
            yield diagnose(conflict, site.detail or f"`{site.value.name}` cannot be {site.found}")
            continue
        verb = "give" if site.slot is None else "accept"
        message = (
            f"{node.op} does not {verb} {site.found} as `{parameter.name}` "
            f"at opset {node.scope.opsets.get(node.signature.domain, 1)}"
        )
        if first := _first_opset(site, node, node.signature):
            message += f"; opset {first} is the first that does"
        allowed = sorted(node.signature.allowed[parameter.variable])
        takes = f"`{parameter.name}` can be {', '.join(allowed[:12])}{', ...' if len(allowed) > 12 else ''}"
        converter = "fp16 converters change this input too, unless the op is in their `op_block_list`"
        yield diagnose(conflict, message, takes, converter if site.found in HALVES else None)


def _parameter(site: Site, node: Node, signature: Signature) -> Parameter | None:
    if site.slot is not None:
        return signature.input(site.slot)
    return signature.output(node.outputs.index(site.value))


def _first_opset(site: Site, node: Node, current: Signature) -> int | None:
    for signature in signatures.versions(current.domain, current.op):
        parameter = _parameter(site, node, signature)
        if signature.since > current.since and parameter and signature.accepts(parameter, site.found):
            return signature.since
    return None
