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
    """The diagnostics with one rule and origin, such as those from each call of a function."""

    def __init__(self, rule: Rule, diagnostic: Diagnostic) -> None:
        self.rule = rule.name
        self.diagnostic = diagnostic
        self.origin = diagnostic.origin.name if diagnostic.origin else diagnostic.subject
        scope = diagnostic.origin.scope if diagnostic.origin else diagnostic.scope
        # It survives edits elsewhere in the model, and baselines store its hash.
        self.key: ProblemKey = (rule.name, self.origin or "", diagnostic.aspect, *scope.definition_key)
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
        """The problems that make the model invalid. What a target refuses is still a valid model."""
        return [p for p in self.problems if p.severity == "error" and p.rule not in TARGET_RULES]

    def without_run_results(self) -> "LintResult":
        """A copy without the problems and the evidence that come of running the model."""
        problems = [problem for problem in self.problems if problem.rule not in RULES_NEEDING_RUNS]
        return self._replace(
            problems=problems,
            evidence=self.evidence._replace(
                was_loaded=False, refusal=None, run=None, measurement=None, provider=None, drift=None
            ),
        )

    @property
    def unchecked_node_count(self) -> int:
        """How many nodes the type checker, or a target's table, does not know."""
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
    """Apply the rules that need no run of the model.

    Default rules always apply, so that a conflict's rule and a repair's checks do not depend on the selection.
    """
    typing = typecheck(build_program(model))
    placements = [] if TARGET_RULES.isdisjoint(selected) else _place_nodes_on_targets(typing, options)
    start = LintResult(typing, [], options, evidence or Evidence(), placements, _why_not_editable(model))
    return apply_rules(start, DEFAULT_RULES.union(selected) - RULES_NEEDING_RUNS, is_waived)


def apply_rules(start: LintResult, names: Collection[str], is_waived: IsWaived) -> LintResult:
    """Apply the named rules, and return a copy of `start` with their problems added.

    Waiving a warning rule says that its pattern is meant, and not that the model may be invalid, so its conflicts go on
    to the next rule that fits.
    """
    unreported = dict.fromkeys(start.typing.conflicts)
    problems, uneditable = {problem.key: problem for problem in start.problems}, start.uneditable
    for rule in (rule for rule in RULES.values() if rule.name in names):
        context = Context(start.typing, list(unreported), start.options, start.evidence, start.placements)
        for diagnostic in rule.check(context):
            if rule.name in MEASURED_RULES and _is_origin_already_restored(start.problems, diagnostic, is_waived):
                continue
            if rule.name == "non-finite-output" and _reads_bad_weight(start.problems, diagnostic, is_waived):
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


def _place_nodes_on_targets(typing: TypeCheckResult, options: RuleOptions) -> "list[ModelPlacement]":
    from onnxlint.analysis.targets import placement, registry

    return [placement.place_model(typing, registry.load(name)) for name in dict.fromkeys(options.targets)]


def _is_origin_already_restored(problems: Iterable[Problem], diagnostic: Diagnostic, is_waived: IsWaived) -> bool:
    """Whether the fix of one of `problems` restores the constant that is the diagnostic's origin.

    The two then have one cause, seen once in the file and once in a run.
    """
    same = (problem for problem in problems if problem.diagnostic.origin is diagnostic.origin)
    return any(fix.change.restores and not is_waived(problem) for problem in same for fix in problem.fixes)


def _reads_bad_weight(problems: Iterable[Problem], diagnostic: Diagnostic, is_waived: IsWaived) -> bool:
    """Whether the diagnostic's node reads a weight or scale that is already reported as unusable, and so is the real
    cause.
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
