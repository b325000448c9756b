"""The outputs differ from the reference's, and rounding is not the cause.

Weights that are no rounding of the reference's fail whatever the tolerance. GPTQ and quantisation-aware training
move weights on purpose: [accept](review.md#accept-a-change) the finding for such a model. A damaged constant is
named if the reference gives this model's outputs once that constant is put into it.

**Why:** a variant that is stale, or from the wrong checkpoint, runs like any other.

**Example:** with a reference whose `gain` is 3,

```onnx
g (float[8] x) => (float[8] y) <float gain = {2}> { y = Mul(x, gain) }
```

**Fix:** none. Convert or quantise the reference again.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.ir.graph import Value
from onnxlint.model.dtypes import HALVES
from onnxlint.rules.base import Context, Diagnostic

if TYPE_CHECKING:
    from onnxlint.evaluate.result import ReferenceMismatch

_OTHER_WEIGHTS = "it was made from other weights than its reference has"
_LARGEST_ERROR = 1e9  # stands for infinity, which JSON lacks


def check(context: Context) -> Iterator[Diagnostic]:
    measurement, staleness = context.measurement, context.evidence.staleness
    mismatch, move = measurement and measurement.mismatch, staleness and staleness.move
    diagnostic = Diagnostic("", context.program.main, no_fix=_how_to_rebuild_from_source(context))
    if measurement and mismatch:
        diagnostic = diagnostic._replace(
            message=_describe_reference_mismatch(mismatch),
            subject=measurement.verdict.output,
            error=min(mismatch.gap.error, _LARGEST_ERROR),
        )
        if mismatch.is_swapped:
            swapped = "it is the reference that computes in 16 bits, so the two may be swapped"
            diagnostic = diagnostic._replace(no_fix=swapped)
    elif staleness and staleness.other_weights:
        message = f"{_OTHER_WEIGHTS}; {_describe_weight_differences(staleness.other_weights, staleness.compared)}"
        diagnostic = diagnostic._replace(message=message, error=len(staleness.other_weights) / staleness.compared)
    if move:
        moved = f"have moved by {move.error:,.1%}" if move.error < _LARGEST_ERROR else "have another shape"
        lead = f"it stayed as it was, while the outputs of its source {moved}"
        notes = (diagnostic.message,) if diagnostic.message else ()
        diagnostic = diagnostic._replace(message=lead, notes=notes, change=move.digests)
    if diagnostic.message:
        yield diagnostic


def _describe_reference_mismatch(mismatch: "ReferenceMismatch") -> str:
    from onnxlint.rules.measured_findings import describe_output_error

    message = _OTHER_WEIGHTS
    if mismatch.gap.failed:
        message = f"against the reference, {describe_output_error(mismatch.gap)}"
        message += "" if mismatch.is_swapped else " even in exact arithmetic"
    if mismatch.first:
        message += f"; the two first part at `{mismatch.first.name}`"
    message += f"; {_describe_weight_differences(mismatch.other_weights, mismatch.compared)}"
    if culprits := len(mismatch.culprits):
        message += f", which{f' with {culprits - 1:,} more' if culprits > 1 else ''} accounts for the gap"
    return message


def _describe_weight_differences(others: Sequence[Value], compared: int) -> str:
    if not others:
        same = "the weights are the same wherever their shapes are"
        return same if compared else "there are no weights of one shape to compare"
    return f"the weights differ in {len(others):,} of {compared:,} tensors, such as `{others[0].name}`"


def _how_to_rebuild_from_source(context: Context) -> str:
    """Return advice to rebuild the model from the one that it was made from.

    For a 16-bit model that is not quantised, it includes the `--convert` command that does so.
    """
    source, program = context.evidence.source, context.program
    if source is None:
        return "make this model from the reference again, or name the model that it was made from"
    if program.model.path is None or is_quantized(program) or not computes_in_16_bits(program, context.types):
        return f"make it from {source.path} again"
    half = "bfloat16" if "bfloat16" in context.types.table.values() else "float16"
    has_half_ports = any(
        context.types.actual_type(value) in HALVES
        for value in (*program.main.inputs, *program.main.exit.inputs)
        if not value.stored_type
    )
    variant, original = (f"./{path}" if path.startswith("-") else path for path in (program.model.path, source.path))
    flags = ["--convert", half, *["--convert-io"] * has_half_ports, "--fix-to", variant, original]
    return f"make it again, as with `{context.options.program} {shlex.join(flags)}`"
