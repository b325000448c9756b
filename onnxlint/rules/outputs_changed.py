"""The outputs have moved by more than the tolerance since the last version.

Select it where a change should keep the outputs, as a new exporter or optimiser should.

**Why:** an export that has lost a mask or a scale has the same inputs and outputs as a sound one.

**Fix:** none. Export it again, raise `tolerance`, or [accept the change](review.md#accept-a-change).
"""

from collections.abc import Iterator

from onnxlint.analysis.interface.versions import hash_model_and_data
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    from onnxlint.rules.measured_findings import describe_output_error

    previous, drift = context.evidence.previous, context.evidence.drift
    if previous and previous.typing and drift and drift.verdict.failed:
        difference = describe_output_error(drift.verdict)
        yield Diagnostic(
            f"against {previous.description}, {difference}; the tolerance is {drift.tolerance:g}",
            context.program.main,
            subject=drift.verdict.output,
            change=(hash_model_and_data(previous.typing.program.model), hash_model_and_data(context.program.model)),
        )
