"""Apply the rules to a model, decide which of them reports each conflict, and make one problem of each origin."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.analysis.typecheck.checker import TypeCheckResult, typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import Model
from onnxlint.rules.base import Context, Diagnostic, Evidence, Fix, RuleOptions, Severity
from onnxlint.rules.registry import DEFAULT_RULES, MEASURED_RULES, RULES, RULES_NEEDING_RUNS, TARGET_RULES, Rule

if TYPE_CHECKING:
    from onnxlint.analysis.targets.placement import ModelPlacement
    from onnxlint.evaluate.result import Measurement

ProblemKey = tuple[str, ...]
_BAD_WEIGHT_RULES = ("non-finite-weights", "quantization-scale")


class Problem:
    """One fault, merged from all diagnostics with the same rule and origin (the value where the fault begins).

    A fault inside a function, for example, has a diagnostic for each call.
    """

    def __init__(self, rule: Rule, diagnostic: Diagnostic) -> None:
        self.rule = rule.name
        self.diagnostic = diagnostic
        self.origin = diagnostic.origin.name if diagnostic.origin else diagnostic.subject
        scope = diagnostic.origin.scope if diagnostic.origin else diagnostic.scope
        # It survives edits elsewhere in the model, and baselines store its hash.
        self.key: ProblemKey = (rule.name, self.origin or "", diagnostic.aspect, *scope.stable_location_key)
        self.severity: Severity = "error" if diagnostic.conflicts else diagnostic.severity or rule.severity
        self.fixes: list[Fix] = [diagnostic.fix] if diagnostic.fix else []
        self.affected = diagnostic.affected
        self.notes, self.no_fix = diagnostic.notes, diagnostic.no_fix

    def merge_duplicate(self, other: "Problem") -> None:
        """Take in another problem of the same rule and origin, so that the two are reported as one."""
        self.affected += other.affected + 1
        self.diagnostic = self.diagnostic._replace(cost=self.diagnostic.cost + other.diagnostic.cost)
        if other.severity == "error":
            self.severity = "error"
        if self.fixes and other.fixes:
            self.fixes += other.fixes
        elif self.fixes:
            self.fixes, self.notes, self.no_fix = [], other.notes, other.no_fix


IsWaived = Callable[[Problem], bool]  # whether the user has ignored or allowed it


class LintResult(NamedTuple):
    """The result of linting a model: its types, its problems, and the options and evidence that were used."""

    typing: TypeCheckResult
    problems: list[Problem]
    options: RuleOptions
    evidence: Evidence
    placements: "Sequence[ModelPlacement]"
    uneditable: str | None  # why no fix can be made

    @property
    def measurement(self) -> "Measurement | None":
        return self.evidence.measurement

    @property
    def errors(self) -> list[Problem]:
        """The errors that make the model invalid. Those that only say that a `--target` refuses it are left out."""
        return [p for p in self.problems if p.severity == "error" and p.rule not in TARGET_RULES]

    def without_run_results(self) -> "LintResult":
        """Return a copy without the problems and evidence that come from loading or running the model."""
        problems = [problem for problem in self.problems if problem.rule not in RULES_NEEDING_RUNS]
        return self._replace(
            problems=problems,
            evidence=self.evidence._replace(
                was_loaded=False, refusal=None, run=None, measurement=None, provider=None, drift=None
            ),
        )

    @property
    def unchecked_node_count(self) -> int:
        """How many nodes went unchecked, as their op is unknown to the type checker or to a target's kernel table."""
        if not self.placements:
            return self.typing.unchecked_nodes
        from onnxlint.analysis.targets.placement import count_unchecked_nodes

        return self.typing.unchecked_nodes + count_unchecked_nodes(self.placements)

    @property
    def model(self) -> Model:
        return self.typing.program.model


def lint(
    model: Model, selected: Collection[str], options: RuleOptions, is_waived: IsWaived, evidence: Evidence | None = None
) -> LintResult:
    """Type-check a model, and apply the rules that do not need it to be run.

    The default rules are applied even if not selected, so that the selection changes neither which rule reports a type
    conflict nor how a repair is verified.
    """
    typing = typecheck(build_program(model))
    placements = [] if TARGET_RULES.isdisjoint(selected) else _predict_node_support_on_targets(typing, options)
    start = LintResult(typing, [], options, evidence or Evidence(), placements, _why_not_editable(model))
    return apply_rules(start, DEFAULT_RULES.union(selected) - RULES_NEEDING_RUNS, is_waived)


def apply_rules(start: LintResult, names: Collection[str], is_waived: IsWaived) -> LintResult:
    """Apply the named rules, and return a copy of `start` with their problems added.

    A type conflict is reported by the first rule that fits it. If that is a warning rule which the user has ignored or
    allowed, the conflict passes to the next rule, since the model is still invalid.
    """
    unreported = dict.fromkeys(start.typing.conflicts)
    problems, uneditable = {problem.key: problem for problem in start.problems}, start.uneditable
    for rule in (rule for rule in RULES.values() if rule.name in names):
        context = Context(start.typing, list(unreported), start.options, start.evidence, start.placements)
        for diagnostic in rule.check(context):
            if rule.name in MEASURED_RULES and _is_constant_restored_by_a_fix(start.problems, diagnostic, is_waived):
                continue
            is_non_finite_output = rule.name == "non-finite-output"
            if is_non_finite_output and _reads_already_reported_weight(start.problems, diagnostic, is_waived):
                continue
            problem = Problem(rule, diagnostic)
            if diagnostic.conflicts and rule.severity == "warning" and is_waived(problem):
                problem = Problem(rule, diagnostic._replace(conflicts=()))
            for conflict in problem.diagnostic.conflicts:
                del unreported[conflict]
            if problems.setdefault(problem.key, problem) is not problem:
                problems[problem.key].merge_duplicate(problem)
            if diagnostic.blocks_fixes:
                uneditable = "the graph has to be valid first"
    for problem in problems.values():
        if uneditable and problem.fixes:
            problem.fixes, problem.no_fix = [], uneditable
    return start._replace(problems=sorted(problems.values(), key=_graph_order_key), uneditable=uneditable)


def _predict_node_support_on_targets(typing: TypeCheckResult, options: RuleOptions) -> "list[ModelPlacement]":
    from onnxlint.analysis.targets import placement, registry

    return [placement.place_model(typing, registry.load(name)) for name in dict.fromkeys(options.targets)]


def _is_constant_restored_by_a_fix(problems: Iterable[Problem], diagnostic: Diagnostic, is_waived: IsWaived) -> bool:
    """Whether one of `problems` already has a fix that restores the constant which this diagnostic blames.

    The diagnostic is then a duplicate: a run has shown the same fault that was found in the file.
    """
    same = (problem for problem in problems if problem.diagnostic.origin is diagnostic.origin)
    return any(fix.change.restores and not is_waived(problem) for problem in same for fix in problem.fixes)


def _reads_already_reported_weight(problems: Iterable[Problem], diagnostic: Diagnostic, is_waived: IsWaived) -> bool:
    """Whether the diagnostic's node reads a weight or scale that one of `problems` reports as unusable.

    That weight is then the real cause.
    """
    operands = diagnostic.node.inputs if diagnostic.node else []
    weights = (problem for problem in problems if problem.rule in _BAD_WEIGHT_RULES and not is_waived(problem))
    return any(problem.diagnostic.origin in operands for problem in weights)


def _why_not_editable(model: Model) -> str | None:
    if model.proto.training_info or model.proto.configuration:
        return "the model's training or device sections refer to values by name, and an edit could break them"
    return None


def _graph_order_key(problem: Problem) -> list[int]:
    node, scope = problem.diagnostic.node, problem.diagnostic.scope
    indices = [node.index if node else -1]
    while scope.owner:
        indices.append(scope.owner.index)
        scope = scope.owner.scope
    return indices[::-1]
