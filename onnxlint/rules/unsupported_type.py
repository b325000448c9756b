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

from onnxlint.analysis import signatures
from onnxlint.analysis.faults import Kind, Symptom
from onnxlint.analysis.graph import Node
from onnxlint.analysis.signatures import Parameter, Signature
from onnxlint.model.dtypes import HALVES
from onnxlint.rules.base import Context, Diagnosis
from onnxlint.rules.wording import diagnose


def check(context: Context) -> Iterator[Diagnosis]:
    for fault in context.claim(Kind.UNSUPPORTED):
        symptom, node = fault.symptom, fault.symptom.node
        parameter = _parameter(symptom, node, node.signature) if node and node.signature else None
        if symptom.detail or not node or not node.signature or not parameter:
            yield diagnose(context, fault, symptom.detail or f"`{symptom.value.name}` cannot be {symptom.found}")
            continue
        verb = "give" if symptom.slot is None else "accept"
        message = (
            f"{node.op} does not {verb} {symptom.found} as `{parameter.name}` "
            f"at opset {node.scope.opsets.get(node.signature.domain, 1)}"
        )
        if first := _first_opset(symptom, node, node.signature):
            message += f"; opset {first} is the first that does"
        allowed = sorted(node.signature.allowed[parameter.variable])
        takes = f"`{parameter.name}` can be {', '.join(allowed[:12])}{', ...' if len(allowed) > 12 else ''}"
        converter = "fp16 converters change this input too, unless the op is in their `op_block_list`"
        yield diagnose(context, fault, message, takes, converter if symptom.found in HALVES else None)


def _parameter(symptom: Symptom, node: Node, signature: Signature) -> Parameter | None:
    if symptom.slot is not None:
        return signature.input(symptom.slot)
    return signature.output(node.outputs.index(symptom.value))


def _first_opset(symptom: Symptom, node: Node, current: Signature) -> int | None:
    for signature in signatures.versions(current.domain, current.op):
        parameter = _parameter(symptom, node, signature)
        if signature.since > current.since and parameter and signature.accepts(parameter, symptom.found):
            return signature.since
    return None
