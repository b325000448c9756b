"""Run the rules on a model, and merge their diagnoses into one problem for each origin."""

from collections.abc import Collection
from typing import NamedTuple

from onnxlint.analysis.analysis import Analysis, analyze
from onnxlint.model.model import Model
from onnxlint.rules.base import Context, Diagnosis, Fix, Options, Severity
from onnxlint.rules.registry import DEFAULT, RULES


class Problem:
    """The diagnoses with one rule and origin, such as those from each call of a function."""

    def __init__(self, rule: str, key: tuple[str, ...], diagnosis: Diagnosis) -> None:
        self.rule = rule
        self.key = key  # survives edits elsewhere in the model
        self.diagnosis = diagnosis
        self.severity: Severity = diagnosis.severity or RULES[rule].severity
        self.origin = origin_name(diagnosis)
        self.fixes: list[Fix] = [diagnosis.fix] if diagnosis.fix else []
        self.affected = diagnosis.affected
        self.notes = diagnosis.notes

    def absorb(self, diagnosis: Diagnosis) -> None:
        self.affected += diagnosis.affected + 1
        if diagnosis.severity == "error":
            self.severity = "error"
        if diagnosis.fix and self.fixes:
            self.fixes.append(diagnosis.fix)
        elif self.fixes:
            self.fixes, self.notes = [], diagnosis.notes

    @property
    def unsafe(self) -> str | None:
        return next((fix.unsafe for fix in self.fixes if fix.unsafe), None)


class Lint(NamedTuple):
    analysis: Analysis
    problems: list[Problem]


def origin_name(diagnosis: Diagnosis) -> str | None:
    return diagnosis.origin.name if diagnosis.origin else diagnosis.subject


def lint(model: Model, selected: Collection[str], options: Options) -> Lint:
    """Default rules always run, so that a fault's rule and a repair's checks do not depend on the selection."""
    context = Context(analyze(model), options)
    problems: dict[tuple[str, ...], Problem] = {}
    blocked = _why_not_editable(model)
    for rule in RULES.values():
        for diagnosis in rule.check(context) if rule.enabled == DEFAULT or rule.name in selected else ():
            scope = diagnosis.origin.scope if diagnosis.origin else diagnosis.scope
            key = (rule.name, origin_name(diagnosis) or "", diagnosis.aspect, *scope.definition)
            if key in problems:
                problems[key].absorb(diagnosis)
            else:
                problems[key] = Problem(rule.name, key, diagnosis)
            context.has_errors |= problems[key].severity == "error"
            if diagnosis.blocks_fixes:
                blocked = "the graph has to be valid first"
    for problem in problems.values():
        if blocked and problem.fixes:
            problem.fixes, problem.notes = [], (*problem.notes, f"no fix: {blocked}")
    return Lint(context.analysis, sorted(problems.values(), key=_position))


def _why_not_editable(model: Model) -> str | None:
    if model.proto.training_info or model.proto.configuration:
        return "the model's training or device sections refer to values by name, and an edit could break them"
    return None


def _position(problem: Problem) -> list[int]:
    node, scope = problem.diagnosis.node, problem.diagnosis.scope
    indices = [node.index if node else -1]
    while scope.owner:
        indices.append(scope.owner.index)
        scope = scope.owner.scope
    return indices[::-1]
