"""A 16-bit model, or one with a reference or a sample, could not be compared in full, so its numbers may be wrong.

**Why:** a model that was not run must not pass for one that was found sound.

**Example:**

```onnx
g (float16[2] x) => (float16[2] y) { y = custom.Op(x) }
```

**Fix:** none. Save real inputs beside `m.onnx` as `m.inputs.npz`, or `allow` the rule for a model that cannot be
run here.
"""

from collections.abc import Iterator

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.rules.base import Context, Diagnostic, Evidence


def _is_measurement_required(typing: TypeCheckResult, evidence: Evidence) -> bool:
    """Whether it is a finding, and not just a note, that a model could not be measured.

    It is, unless the model is quantised, has no 16-bit arithmetic, and has neither a sample nor a reference.
    """
    has_samples = evidence.measurement is not None and not evidence.measurement.is_generated
    is_only_quantized = is_quantized(typing.program) and not computes_in_16_bits(typing.program, typing.types)
    return has_samples or evidence.reference is not None or not is_only_quantized


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.rules.measured_findings import not_measured_diagnostic, run_failure_advice

    measurement, run = context.measurement, context.evidence.run
    if run and (run.crash or run.nan):  # which is why, and has a finding of its own
        return
    if measurement and measurement.why_skipped and _is_measurement_required(context.typing, context.evidence):
        yield not_measured_diagnostic(context, measurement)
    elif run and run.not_run and run.has_samples:
        message = f"the model has a sample and was not run on it, as {run.not_run}"
        yield Diagnostic(message, context.program.main, no_fix=run_failure_advice(run.not_run))
