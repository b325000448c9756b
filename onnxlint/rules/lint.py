"""Run the rules on a model, decide which of them reports each conflict, and make one problem of each origin."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.facts.halves import computes_in_16_bits
from onnxlint.ir.build import build
from onnxlint.model.model import Model
from onnxlint.rules.base import Context, Diagnostic, Fix, Options, Severity
from onnxlint.rules.registry import DEFAULT, MEASURE, RULES, RUNTIME, TARGET_RULES, Rule
from onnxlint.typecheck.checker import Typing, typecheck

if TYPE_CHECKING:
    from onnxlint.measure.result import Measurement
    from onnxlint.targets.placement import Placement

Key = tuple[str, ...]


class Problem:
    """The diagnostics with one rule and origin, such as those from each call of a function."""

    def __init__(self, rule: Rule, diagnostic: Diagnostic) -> None:
        self.rule = rule.name
        self.diagnostic = diagnostic
        self.origin = diagnostic.origin.name if diagnostic.origin else diagnostic.subject
        scope = diagnostic.origin.scope if diagnostic.origin else diagnostic.scope
        # It survives edits elsewhere in the model, and baselines store its hash.
        self.key: Key = (rule.name, self.origin or "", diagnostic.aspect, *scope.definition)
        self.severity: Severity = "error" if diagnostic.conflicts else diagnostic.severity or rule.severity
        self.fixes: list[Fix] = [diagnostic.fix] if diagnostic.fix else []
        self.affected = diagnostic.affected
        self.notes, self.no_fix = diagnostic.notes, diagnostic.no_fix

    def absorb(self, other: "Problem") -> None:
        self.affected += other.affected + 1
        self.diagnostic = self.diagnostic._replace(cost=self.diagnostic.cost + other.diagnostic.cost)
        if other.severity == "error":
            self.severity = "error"
        if self.fixes and other.fixes:
            self.fixes += other.fixes
        elif self.fixes:
            self.fixes, self.notes, self.no_fix = [], other.notes, other.no_fix


class Lint(NamedTuple):
    typing: Typing
    problems: list[Problem]
    measurement: "Measurement | None" = None
    placements: "Sequence[Placement]" = ()
    options: Options = Options()

    @property
    def unchecked_nodes(self) -> int:
        """Those that the type checker, or a target's table, does not know."""
        if not self.placements:
            return self.typing.unchecked_nodes
        from onnxlint.targets.placement import count_unchecked

        return self.typing.unchecked_nodes + count_unchecked(self.placements)

    @property
    def model(self) -> Model:
        return self.typing.program.model


def lint(
    model: Model,
    selected: Collection[str],
    options: Options,
    is_waived: Callable[[Problem], bool],
    stops_measuring: Callable[[Problem], bool] = lambda error: True,
) -> Lint:
    """Default rules always run, so that a conflict's rule and a repair's checks do not depend on the selection.

    A waived problem is one that the user has ignored or allowed. Waiving a warning rule says that its pattern is
    meant, and not that the model may be invalid, so its conflicts go on to the next rule that fits. A model is not
    measured while it has an error for which `stops_measuring` holds.
    """
    typing = typecheck(build(model))
    unreported = dict.fromkeys(typing.conflicts)
    problems: dict[Key, Problem] = {}
    blocked = _why_not_editable(model)
    measurement = None
    placements = [] if TARGET_RULES.isdisjoint(selected) else _place(typing, options)
    for rule in RULES.values():
        if rule.enabled != DEFAULT and rule.name not in selected:
            continue
        if rule.enabled == RUNTIME and not all(map(is_waived, _invalidating(problems.values()))):
            continue  # the runtime would only repeat that error
        if rule.enabled == MEASURE and any(map(stops_measuring, _invalidating(problems.values()))):
            continue  # but with only hidden errors, silence would pass for a sound model
        if rule.enabled == MEASURE and (measurement := measurement or _measure(typing, options)) is None:
            continue
        for diagnostic in rule.check(Context(typing, list(unreported), options, measurement, placements)):
            if rule.enabled == MEASURE and _is_restored_by(problems.values(), diagnostic, is_waived):
                continue
            problem = Problem(rule, diagnostic)
            if diagnostic.conflicts and rule.severity == "warning" and is_waived(problem):
                problem = Problem(rule, diagnostic._replace(conflicts=()))
            for conflict in problem.diagnostic.conflicts:
                del unreported[conflict]
            if problems.setdefault(problem.key, problem) is not problem:
                problems[problem.key].absorb(problem)
            if diagnostic.blocks_fixes:
                blocked = "the graph has to be valid first"
    for problem in problems.values():
        if blocked and problem.fixes:
            problem.fixes, problem.no_fix = [], blocked
    return Lint(typing, sorted(problems.values(), key=_position), measurement, placements, options)


def _invalidating(problems: Collection[Problem]) -> list[Problem]:
    """What a target refuses is still a valid model."""
    return [problem for problem in problems if problem.severity == "error" and problem.rule not in TARGET_RULES]


def _place(typing: Typing, options: Options) -> "list[Placement]":
    from onnxlint.targets import placement, registry

    return [placement.place(typing, registry.load(name)) for name in dict.fromkeys(options.targets)]


def _measure(typing: Typing, options: Options) -> "Measurement | None":
    if options.measure is None:
        return None
    if not (options.measure.runs_any_model or computes_in_16_bits(typing.program, typing.types)):
        return None
    from onnxlint.runtime import checks

    checks.warm_up(with_checker=False)  # while this process imports NumPy
    from onnxlint.measure.measurement import measure

    return measure(typing, options.measure)


def _is_restored_by(problems: Iterable[Problem], diagnostic: Diagnostic, is_waived: Callable[[Problem], bool]) -> bool:
    """A lost constant is one cause, whether it shows in the file or in a run."""
    same = (problem for problem in problems if problem.diagnostic.origin is diagnostic.origin)
    return any(fix.change.restores and not is_waived(problem) for problem in same for fix in problem.fixes)


def _why_not_editable(model: Model) -> str | None:
    if model.proto.training_info or model.proto.configuration:
        return "the model's training or device sections refer to values by name, and an edit could break them"
    return None


def _position(problem: Problem) -> list[int]:
    node, scope = problem.diagnostic.node, problem.diagnostic.scope
    indices = [node.index if node else -1]
    while scope.owner:
        indices.append(scope.owner.index)
        scope = scope.owner.scope
    return indices[::-1]
