"""Apply the fixes that measuring found, and keep a repair only if the model measures no worse for it."""

from onnxlint.repair.attempt import Repair
from onnxlint.repair.planner import Style
from onnxlint.repair.rounds import Policy, apply_fixes
from onnxlint.repair.safety import Safety
from onnxlint.repair.verify import Verdict, Verifier
from onnxlint.rules.lint import Key, Lint
from onnxlint.rules.registry import MEASURED_RULES

CHECK = "measured"


def mend_numbers(lint: Lint, policy: Policy) -> tuple[Repair | None, dict[Key, str]]:
    """The fixes are made for each other, so they pass or fail together. Each round measures what the last one left."""
    only_measured = policy.only(lambda rule: rule in MEASURED_RULES)
    candidate = apply_fixes(lint, Safety(lint), only_measured, set(), Style(retype_outputs=policy.retype_outputs))
    if not candidate.applied:
        return None, {}
    verdict = Verifier(lint, retype_outputs=policy.retype_outputs).verify(candidate.lint, candidate.applied)
    if failure := verdict.failure or why_worse(lint, candidate.lint):
        return None, dict.fromkeys(candidate.applied, failure)
    return Repair(candidate.lint, verdict), {}


def why_worse(before: Lint, after: Lint) -> str | None:
    old, new = before.measurement, after.measurement
    if old is None or old.failure or new is None:  # without a new one, no 16-bit arithmetic is left
        return None
    if new.failure:
        return f"the result cannot be measured, as {new.failure}"
    if new.is_wrong and new.error > old.error + new.tolerance:
        return f"measured again, the error grows from {old.error:.2g} to {new.error:.2g}"
    return None


def with_measurement(verdict: Verdict, lint: Lint) -> Verdict:
    if (measurement := lint.measurement) is None:
        return verdict
    if measurement.failure:
        return verdict.with_check(CHECK, str(measurement.failure))
    return verdict.with_check(CHECK, "the outputs are still wrong" if measurement.is_wrong else None)
