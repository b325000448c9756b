"""Combine what the caller chose with a model's config and baseline. docs/configuration.md says which wins."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from onnxlint.config.baseline import Baseline, Known
from onnxlint.config.errors import SettingsError
from onnxlint.config.file import Config
from onnxlint.model.git import GitError
from onnxlint.rules import registry
from onnxlint.rules.base import Options
from onnxlint.run import Job

if TYPE_CHECKING:
    from onnxlint.history.previous import Against
    from onnxlint.history.revision import Revisions
    from onnxlint.measure.request import Request

_NO_RULES: frozenset[str] = frozenset()


class Choices(NamedTuple):
    """The flags of the command, or the arguments of `check` and `fix`."""

    select: frozenset[str] | None = None
    extend_select: frozenset[str] = _NO_RULES
    ignore: frozenset[str] = _NO_RULES
    runtime: bool = False
    measure: "Request | None" = None
    against: "Against | str | None" = None  # a file or a model in memory, or a revision
    expect: str | None = None
    targets: tuple[str, ...] = ()
    baseline: str | None = None  # empty for none, whatever the config says
    skip_pointers: bool = False
    committing: bool = False
    may_fetch: bool = False  # what the checkout lacks of the revision


class Jobs:
    """`spell` turns an option's name into what the caller would have to write."""

    def __init__(self, choices: Choices, spell: Callable[[str], str]) -> None:
        self._choices, self._spell = choices, spell
        self._revisions: Revisions | None = None
        self._baselines: dict[str, Baseline] = {}
        if not choices.runtime:
            self._refuse_named(registry.RUNTIME_RULES, "loads the model", "runtime")
        if not choices.measure:
            self._refuse_named(registry.MEASURED_RULES | registry.DRIFT_RULES, "runs the model", "measure")
        if not choices.against:
            self._refuse_named(registry.AGAINST_RULES | registry.DRIFT_RULES, "compares two versions", "against")

    def job(self, config: Config, path: str) -> Job:
        choices = self._choices
        if not (choices.targets or config.has_targets):
            self._refuse_named(registry.TARGET_RULES, "checks for a target", "target")
        if not (choices.expect or config.expect):
            self._refuse_named(registry.EXPECT_RULES, "checks for a precision", "expect")
        skip_pointers = choices.skip_pointers or config.skip_pointers
        request = choices.measure and _request(choices.measure, config, path)
        options = Options(
            skip_pointers=skip_pointers,
            committing=choices.committing,
            measure=_without_pointers(request, path) if request and skip_pointers else request,
            targets=choices.targets or config.value(config.targets, path) or (),
            expect=choices.expect or config.value(config.expect, path),
        )
        entries = enumerate(config.allow)
        allow = {n: entry for n, entry in entries if entry.path is None or config.matches(entry.path, path)}
        rules, known = self.rules(config, path), self._known(config, path)
        return Job(rules, allow, known, options, self.against(path), self._source_against(options.measure))

    def rules(self, config: Config, path: str) -> frozenset[str]:
        choices = self._choices
        by_keys = _rules_for(config.value(config.expect, path), config.value(config.targets, path) or ())
        configured = registry.DEFAULT_RULES if config.select is None else config.select
        configured = (configured | config.extend_select | by_keys) - config.ignore
        named = (configured if choices.select is None else choices.select) | choices.extend_select
        ignore = choices.ignore | (config.ignore - named)
        ignore = ignore.union(*(names for glob, names in config.per_file_ignores if config.matches(glob, path)))
        # Only the caller turns on the rules that load or run the model, so that no config file can.
        rules = named - registry.RUNTIME_RULES - registry.MEASURED_RULES - registry.EXPECT_RULES - registry.TARGET_RULES
        rules |= (named & by_keys) | _rules_for(choices.expect, choices.targets)
        rules |= registry.RUNTIME_RULES if choices.runtime else _NO_RULES
        rules |= registry.WITH_MEASURE if choices.measure else _NO_RULES
        rules = rules | registry.AGAINST_RULES if choices.against else rules - registry.AGAINST_RULES
        rules -= _NO_RULES if choices.against and choices.measure else registry.DRIFT_RULES
        return rules - ignore

    def against(self, path: str) -> "Against | None":
        if not isinstance(against := self._choices.against, str):
            return against
        from onnxlint.history.previous import Against
        from onnxlint.history.revision import Revisions

        self._revisions = self._revisions or Revisions(against, may_fetch=self._choices.may_fetch)
        try:
            revision = self._revisions.of_folder(os.path.dirname(path) or os.curdir)
        except GitError as error:
            raise SettingsError(f"{path} cannot be compared with `{against}`: {error}") from error
        return Against(against, revision, revision.name_of(path))

    def _source_against(self, request: "Request | None") -> "tuple[str, Against] | None":
        if not (request and isinstance(request.reference, str) and isinstance(self._choices.against, str)):
            return None
        try:
            against = self.against(request.reference)
        except SettingsError:  # `--reference` may name a file outside the repository
            return None
        return against and (request.reference, against)

    def _refuse_named(self, rules: frozenset[str], does: str, option: str) -> None:
        """Naming a rule that would not run must not pass for a clean check. `all` names none."""
        named = (self._choices.select or _NO_RULES) | self._choices.extend_select
        if len(named) < len(registry.RULES) and (idle := named & rules):
            raise SettingsError(f"{min(idle)} {does}, so it needs {self._spell(option)}")

    def _known(self, config: Config, path: str) -> dict[str, Known]:
        baseline = config.baseline if self._choices.baseline is None else self._choices.baseline
        if not baseline:
            return {}
        if baseline not in self._baselines:
            self._baselines[baseline] = Baseline(baseline)
        return self._baselines[baseline].known(path)


def file_or_revision(against: str) -> "Against | str":
    """What `Choices.against` is for a word. A file named `HEAD`, which a pull request could add, is no model."""
    from onnxlint.history.previous import Against
    from onnxlint.history.revision import find_commit
    from onnxlint.model import textforms

    is_named_as_model = against.lower().endswith(".onnx") or textforms.form_of(against)
    if not against:  # an unset shell variable must not mean "compare with nothing"
        raise SettingsError("there is no revision or file to compare against")
    if (is_named_as_model or os.path.isfile(against)) and not find_commit(os.curdir, against):
        return Against(against, against)
    return against


def _request(asked: "Request", config: Config, path: str) -> "Request":
    """What the caller asked to have measured, with the config's reference and tolerance where it gave none."""
    from onnxlint.config.references import reference_of

    return asked._replace(
        reference=reference_of(config, path) if asked.reference is None else asked.reference,
        tolerance=asked.tolerance or config.value(config.tolerances, path),
    )


def _without_pointers(request: "Request", path: str) -> "Request":
    from onnxlint.model.sample_names import samples_beside
    from onnxlint.model.sniff import unfetched_as

    references = [request.reference] if isinstance(request.reference, str) else []
    samples = request.inputs or samples_beside(path) or [s for other in references for s in samples_beside(other)]
    unfetched = tuple(file for file in (*references, *samples) if isinstance(file, str) and unfetched_as(file))
    return request._replace(
        unfetched=unfetched, reference=None if request.reference in unfetched else request.reference
    )


def _rules_for(expect: str | None, targets: tuple[str, ...]) -> frozenset[str]:
    return (registry.EXPECT_RULES if expect else _NO_RULES) | (registry.TARGET_RULES if targets else _NO_RULES)
