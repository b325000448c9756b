"""Judge a repair's outputs against an oracle, both in true 16-bit arithmetic."""

from onnxlint.compare.oracle import SECONDS, Comparison, Extent, Oracle, Trial
from onnxlint.compare.regions import ports_of
from onnxlint.ir.graph import Value
from onnxlint.measure.fitting import fitted
from onnxlint.measure.request import Request
from onnxlint.measure.sample_files import read_samples
from onnxlint.repair.verify import Verification
from onnxlint.runtime.checks import NoAnswerError
from onnxlint.runtime.emulation.cuts import whole
from onnxlint.runtime.emulation.runner import Feeds
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.inputs.draws import DrawKind, Inputs
from onnxlint.runtime.inputs.ports import UNBOUNDED, Bounds
from onnxlint.typecheck.checker import Typing

# The error that rounding alone stays within, by the narrowest float in the repaired model.
ROUNDING_ERRORS = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-4}
# A heavy op is only widened for an error of this many tolerances: every 16-bit layer adds a little.
WRONG_FACTOR = 5
# A wider repair costs speed, so it has to take away this share of the damage.
_LEAST_GAIN = 0.2
_TOO_COSTLY = (Cause.LARGE, Cause.TIMEOUT, Cause.OUT_OF_MEMORY)
_BROKEN_MACHINE = (Cause.UNAVAILABLE, Cause.CRASHED)


def _rounding_error(typing: Typing) -> float:
    return max(ROUNDING_ERRORS[name] for name in ROUNDING_ERRORS.keys() & {*typing.types.table.values(), "float32"})


class Accuracy:
    """How one candidate fares."""

    def __init__(self, comparison: Comparison, candidate: Typing) -> None:
        self.comparison = comparison
        self.tolerance = _rounding_error(candidate)
        # Where the oracle is far from its exact twin, the inputs are too much for the model, repaired or not.
        limit = WRONG_FACTOR * self.tolerance
        self.conclusive = [t for t in comparison.trials if t.finite_share and t.oracle_error <= limit]

    @property
    def failing(self) -> list[Trial]:
        """The trials whose error is more than rounding."""
        unlike = (trial for trial in self.conclusive if trial.error > self.tolerance + 2 * trial.oracle_error)
        return [trial for trial in unlike if not self._is_exact(trial)]

    def _is_exact(self, trial: Trial) -> bool:
        """Whether the candidate is right, however the oracle fares. That is how a widening fix shows."""
        return trial.exact_error <= self.tolerance

    @property
    def needs_wide_layers(self) -> bool:
        """Whether the error is worth widening heavy ops. Overflow on large inputs and near ties are a layer's own."""
        counted = (trial for trial in self.failing if trial.kind is not DrawKind.LARGE and not trial.is_near_tie)
        return any(trial.error > WRONG_FACTOR * self.tolerance for trial in counted)

    @property
    def _damage(self) -> float:
        """For ranking candidates. A NaN is no worse than any other output that is all wrong."""
        return sum(min(trial.error, 1.0) for trial in self.failing)

    def improves_on(self, other: "Accuracy") -> bool:
        return self._damage < (1 - _LEAST_GAIN) * other._damage

    def why_broken(self) -> str | None:
        """What no fix may do, not even an unsafe one."""
        ordinary = [trial for trial in self.comparison.trials if trial.kind is DrawKind.ORDINARY]
        if failure := next((trial.failure for trial in ordinary if trial.failure), None):
            return f"the repaired model does not run as the original does: {failure}"
        if any(trial.is_less_finite for trial in ordinary):
            return "the repaired model gives NaN or infinity where the original does not"
        return None

    def why_different(self) -> str | None:
        if not self.failing:
            return None
        worst = max(self.failing, key=lambda trial: trial.error)
        amount = "are NaN or infinite" if worst.is_less_finite else f"differ by up to {worst.largest_difference:.3g}"
        return f"outputs {amount} on {worst.kind.value} inputs" + (
            f", most in `{worst.output}`" if worst.output else ""
        )

    def recorded_in(self, verification: Verification, *, may_differ: bool = False) -> Verification:
        comparison = self.comparison
        if comparison.extent is Extent.NOTHING:
            return verification.with_check("outputs", str(comparison.obstacle))
        name = "outputs" if comparison.extent is Extent.MODEL else "region-outputs"
        failing = [] if may_differ else self.failing
        agreeing = [t for t in comparison.trials if self._is_exact(t) or (t in self.conclusive and t not in failing)]
        if kinds := " and ".join(dict.fromkeys(trial.kind.value for trial in failing)):
            verification = verification.with_check(
                f"{name} on {kinds} inputs", "they are off, and casting everything up is not"
            )
        if any(trial.kind is DrawKind.ORDINARY for trial in failing):
            return verification
        if not agreeing:
            return verification.with_check(name, "on generated inputs the model is far from its exact result")
        if untried := [kind.value for kind, failure in comparison.skipped if failure.cause in _TOO_COSTLY]:
            verification = verification.with_check(
                f"{name} on {' and '.join(untried)} inputs", "they would take too long"
            )
        ordinary = [trial for trial in agreeing if trial.kind is DrawKind.ORDINARY] or agreeing
        return verification.with_check(name)._replace(difference=max(trial.largest_difference for trial in ordinary))


class Judge:
    """Compares candidates with one oracle."""

    def __init__(self, oracle: Typing, request: Request | None) -> None:
        """`request` has the user's samples, if the model is to be measured too."""

        def bounds(value: Value) -> Bounds:
            range_ = oracle.ranges.of(value)
            return Bounds(range_.low, range_.high, range_.integral)

        self._oracle = Oracle(oracle, bounds, SECONDS, _samples(oracle, request) if request else ())

    def __call__(self, candidate: Typing) -> Accuracy:
        comparison = self._oracle.compare(candidate, _rounding_error(candidate))
        failure = comparison.obstacle if comparison.extent is Extent.NOTHING else comparison.candidate_failure
        if failure and failure.cause in _BROKEN_MACHINE:
            raise NoAnswerError(failure)
        return Accuracy(comparison, candidate)


def _samples(typing: Typing, request: Request) -> list[Feeds]:
    try:
        inputs = Inputs(typing.facts, ports_of(typing, whole(typing.program), lambda value: UNBOUNDED))
        return [fitted(sample, inputs).feeds for sample in read_samples(request, typing.program)]
    except RunError:  # measuring says why
        return []
