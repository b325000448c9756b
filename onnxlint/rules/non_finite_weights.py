"""A weight holds NaN or infinity.

`--measure` turns it on too. A mask's -inf is no finding.

**Why:** diverged training or a cast to float16 leaves such a weight, and one NaN spreads everywhere.

**Example:** 31744 encodes infinity.

```onnx
g (float16[1, 2] x) => (float16[1, 1] y) <float16[2, 1] w = {15360, 31744}> { y = MatMul(x, w) }
```

**Fix:** a small weight is restored from `--reference`. Otherwise export again.
"""

import math
from collections.abc import Iterator

from onnxlint.analysis.facts.idioms.infinities import first_node_corrupted_by_non_finite
from onnxlint.analysis.facts.quantized.quantizers import all_quantizers
from onnxlint.ir.graph import Node, Program, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import FLOATS, NAMES
from onnxlint.model.non_finite import NonFiniteCounts, count_non_finite
from onnxlint.model.proto import TensorProto
from onnxlint.rules.base import Context, Diagnostic
from onnxlint.rules.lost_constants import find_fix_restoring_constant


def check(context: Context) -> Iterator[Diagnostic]:
    counted: dict[bytes, NonFiniteCounts] = {}  # a function's weights come up at each call
    scales = (quantizer.scale for quantizer in all_quantizers(context.program))
    judged = {
        context.quantization_parameters.stored(scale)
        for scale in scales
        if scale and context.quantization_parameters.read_numbers(scale)
    }
    for tensor, weight in _float_weights_to_scan(context.program, judged):  # `quantization-scale` answers for those
        if (key := tensor.SerializeToString()) not in counted:
            counted[key] = count_non_finite(context.program.model, tensor)
        if counted[key].total_non_finite and (
            reader := _first_node_corrupted_by_weight(context, weight, tensor, counted[key])
        ):
            diagnostic = _non_finite_weight_diagnostic(weight, tensor, counted[key], reader)
            fix = find_fix_restoring_constant(context, weight).fix
            yield diagnostic._replace(fix=fix, no_fix=None) if fix else diagnostic


def _float_weights_to_scan(program: Program, scales: set[Value | None]) -> Iterator[tuple[TensorProto, Value]]:
    """The readable float weights that are in use, except for `scales`.

    Attributes of ops other than Constant do not count, since NaN there may mean "missing".
    """
    for tensor, value, node in program.stored_tensors:
        is_sparse_constant = value is None and node is not None and node.op == "Constant" and node.outputs
        weight = node.outputs[0] if node and is_sparse_constant else value
        is_float = NAMES.get(tensor.data_type) in FLOATS
        if weight and weight.uses and weight not in scales and is_float and tensors.is_readable(program.model, tensor):
            yield tensor, weight


def _first_node_corrupted_by_weight(
    context: Context, weight: Value, tensor: TensorProto, found: NonFiniteCounts
) -> Node | None:
    """Return the first node whose result the weight's NaNs or infinities corrupt.

    None if they are harmless, as in a mask, or if the rule `constant-range` reports them.
    """
    size = tensors.element_count(tensor)
    is_filler = found.total_non_finite + found.zeros == size
    for number, count in ((math.nan, found.nans), (math.inf, found.positive), (-math.inf, found.negative)):
        if count and (
            reader := first_node_corrupted_by_non_finite(context.constants, weight, number, is_filler=is_filler)
        ):
            # A single infinite factor is a mask's constant that overflowed, which `constant-range` explains.
            return None if size == 1 and not found.nans and reader.op == "Mul" else reader
    return None


def _non_finite_weight_diagnostic(
    weight: Value, tensor: TensorProto, found: NonFiniteCounts, reader: Node
) -> Diagnostic:
    infinities, size = found.positive + found.negative, tensors.element_count(tensor)
    kinds = [f"{found.nans:,} NaN{'s' * (found.nans > 1)}"] if found.nans else []
    kinds += [f"{infinities:,} infinit{'ies' if infinities > 1 else 'y'}"] if infinities else []
    among = f" among its {size:,} numbers" if size > found.total_non_finite else ""
    no_fix = "the real numbers are lost; export again from finite weights"
    if infinities and NAMES[tensor.data_type] == "float16":
        no_fix += ", and keep this one in float32 if it passes 65,504"
    return Diagnostic(
        f"the weight `{weight.name}` holds {' and '.join(kinds)}{among}",
        reader.scope,
        None if reader.is_scope_output_node else reader,
        weight,
        no_fix=no_fix,
        cause="a weight holds NaN or infinity",
    )
