"""A Dropout or a BatchNormalization is fixed in training mode.

`--measure` turns it on too.

**Why:** a model that is exported without `model.eval()` gives random or batch-dependent results.

**Example:**

```onnx
g (float[2] x) => (float[2] y) <float ratio = {0.5}, bool training = {1}> { y = Dropout(x, ratio, training) }
```

**Fix:** the node is put in inference mode. Unsafe, since Monte Carlo dropout may be meant.
"""

from collections.abc import Iterator
from functools import partial

from onnxlint.ir.graph import Node, Use
from onnxlint.model.proto import ModelProto, TensorProto, field_as_str
from onnxlint.model.walk import all_graphs
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import CHANGES_RESULTS, Context, Diagnostic, Fix

_NOTE = "call `model.eval()` before the export"


def check(context: Context) -> Iterator[Diagnostic]:
    if context.program.model.proto.training_info:
        return
    for node in context.program.nodes_with_op("Dropout"):
        if _is_active_dropout(context, node):
            false = TensorProto(data_type=TensorProto.BOOL, raw_data=b"\0")
            yield _training_mode_diagnostic(
                node, "drops random numbers at each run", Change(operands={Use(node, 2): false})
            )
    for node in context.program.nodes_with_op("BatchNormalization"):
        # Before opset 14, it is the further outputs that ask for training.
        if node.outputs and (node.int_attribute("training_mode") or any(value.name for value in node.outputs[1:])):
            is_free = not node.scope.root.is_function and not any(
                value.uses for value in node.outputs[1:] if value.name
            )
            change = Change(amend=partial(_set_batch_norm_to_inference, node.outputs[0].name)) if is_free else None
            yield _training_mode_diagnostic(
                node, "uses the statistics of each batch, and not those that it has learnt", change
            )


def _is_active_dropout(context: Context, node: Node) -> bool:
    ratio, mode = node.input(1), node.input(2)
    is_training = mode is not None and bool(context.constants.uniform_number(mode))
    return bool(node.outputs) and is_training and (ratio is None or context.constants.uniform_number(ratio) != 0)


def _training_mode_diagnostic(node: Node, effect: str, change: Change | None) -> Diagnostic:
    return Diagnostic(
        f"{node.op} is in training mode, so it {effect}",
        node.scope,
        node,
        node.outputs[0],
        fix=Fix("put it in inference mode", change, unsafe=CHANGES_RESULTS) if change else None,
        no_fix=None if change else "its running statistics are read, or it lies in a function",
        notes=(_NOTE,),
        cause=f"{node.op} is in training mode",
    )


def _set_batch_norm_to_inference(output: str, model: ModelProto) -> None:
    for node in (node for graph in all_graphs(model.graph) for node in graph.node):
        if node.op_type == "BatchNormalization" and node.output and field_as_str(node.output[0]) == output:
            del node.output[1:]
            for attribute in node.attribute:
                if attribute.name == "training_mode":
                    attribute.i = 0
