"""Combine what the caller chose with a model's config and baseline. docs/configuration.md says which wins."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from onnxlint.analysis.targets.registry import distinct_runtime_names, targets_with_version_limits
from onnxlint.engine.options import Options, OptionSpeller
from onnxlint.engine.run import Job
from onnxlint.model.paths import same_file
from onnxlint.repository.baseline import DEFAULT_NAME, Baseline, baseline_path
from onnxlint.repository.config import Config
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.git import GitError, UntrackedFiles, find_commit
from onnxlint.repository.names import parse_precision_name, parse_rule_names, parse_target_names
from onnxlint.repository.paths import relative_to
from onnxlint.rules import registry
from onnxlint.rules.base import RuleOptions

if TYPE_CHECKING:
    from onnxlint.analysis.interface.versions import SourceOutputDrift
    from onnxlint.evaluate.request import MeasureRequest
    from onnxlint.repository.families import SourceAndVariantFinder
    from onnxlint.repository.previous import PreviousVersionLocation
    from onnxlint.repository.revision import RevisionResolver
    from onnxlint.repository.source import SourceModelInfo

IN_MEMORY_PATH = "<model>"  # stands for the path of a model that has none
_NO_RULES: frozenset[str] = frozenset()
_VARIANT_RULES = frozenset({"interface-changed"})  # it needs no last version to hold a variant against its source


class JobFactory:
    """Makes each model's job from the options and its config. It and its methods raise `SettingsError` for invalid
    options.
    """

    def __init__(self, options: Options, spell: OptionSpeller) -> None:
        options.validate(spell)
        self.options, self._spell = options, spell
        self.select = None if options.select is None else parse_rule_names(options.select)
        self._extend_select, self._ignore = parse_rule_names(options.extend_select), parse_rule_names(options.ignore)
        self._expect = None if options.expect is None else parse_precision_name(options.expect)
        self._targets = parse_target_names(options.target)
        self._against = None if options.against is None else _parse_against_option(options.against)
        self.is_against_file = self._against is not None and not isinstance(self._against, str)
        self._revisions: RevisionResolver | None = None
        self._baselines: dict[str, Baseline] = {}
        self._untracked = UntrackedFiles() if options.committing else None
        self._source_moves: dict[str, SourceOutputDrift | None] = {}
        if options.custom_ops or options.provider:
            from onnxlint.runtime.extensions import why_libraries_or_provider_fail

            if problem := why_libraries_or_provider_fail(options.custom_ops, options.provider):
                raise SettingsError(problem)
        if not options.runtime:
            self._reject_rules_needing_option(registry.RUNTIME_RULES, "loads the model", "runtime")
        if not options.needs_measuring:
            self._reject_rules_needing_option(
                registry.MEASURED_RULES | registry.DRIFT_RULES, "runs the model", "measure"
            )
        if not self._against:
            needs_history = (
                registry.AGAINST_RULES - _VARIANT_RULES if options.needs_measuring else registry.AGAINST_RULES
            )
            self._reject_rules_needing_option(needs_history | registry.DRIFT_RULES, "compares two versions", "against")

    @cached_property
    def variant_pairer(self) -> "SourceAndVariantFinder":
        """The helper that pairs each variant, such as an fp16 or int8 copy, with the model it was made from."""
        from onnxlint.repository.families import SourceAndVariantFinder

        return SourceAndVariantFinder(self._untracked)

    def validate_options_for_models(self, files: Sequence[str | None]) -> None:
        """Raise if the options do not suit these models, such as `--fix-to` with several. None stands for a model in
        memory.
        """
        options, spell = self.options, self._spell
        if options.fix_to and len(files) != 1:
            raise SettingsError(f"{spell('fix-to')} takes one model, but {len(files)} were found")
        if self.is_against_file and len(files) != 1:
            raise SettingsError(f"{spell('against')} with a file takes one model, but {len(files)} were found")
        if files and all(map(self._is_the_reference_file, files)):
            raise SettingsError(
                f"the reference {options.reference!s} is the model itself; name the source that it was made from"
            )

    def make_job(self, config: Config, path: str, file: str | None) -> Job:
        """Combine the options and the config into the settings for one model.

        `path` is the model's name in the config and in git. `file` is where it is on disk, or None.
        """
        options = self.options
        if not (self._targets or config.has_targets):
            self._reject_rules_needing_option(registry.TARGET_RULES, "checks for a target", "target")
        if not (self._expect or config.expect):
            self._reject_rules_needing_option(registry.EXPECT_RULES, "checks for a precision", "expect")
        skip_pointers = options.skip_pointers or config.skip_pointers
        variant = self._find_source_model_info(config, path, file) if options.needs_measuring or self._against else None
        request = self._make_measure_request(config, path, variant) if options.needs_measuring else None
        targets = self._targets or config.value_for_path(config.targets, path) or ()
        for_rules = RuleOptions(
            skip_pointers=skip_pointers,
            untracked=self._untracked or (),
            program=options.program,
            config_glob=f"/{relative_to(config.folder, path)}" if variant and config.path else None,
            measure=_request_without_unfetched_files(request, path) if request and skip_pointers else request,
            custom_ops=tuple(map(os.path.abspath, options.custom_ops)),
            targets=distinct_runtime_names(targets),
            versioned_targets=targets_with_version_limits(targets),
            expect=self._expect or config.value_for_path(config.expect, path),
        )
        entries = enumerate(config.allow)
        return Job(
            rules=self.selected_rules(config, path),
            allow={n: entry for n, entry in entries if entry.path is None or config.glob_matches(entry.path, path)},
            baseline=baseline.entries_for_model(path) if (baseline := self.load_baseline(config, path)) else (),
            options=for_rules,
            against=self.locate_previous_version(path),
            variant=variant,
            mode=options.mode,
            unsafe=options.unsafe,
            retype_outputs=options.retype_outputs,
            destination=options.fix_to,
            convert=options.convert,
            converts_io=options.convert_io,
            keep_float32=options.keep_float32,
            wants_overview=options.wants_overview,
            writes_baseline=options.writes_baseline,
            verbose=options.verbose,
            is_pre_commit_hook=options.committing,
        )

    def _is_the_reference_file(self, file: str | None) -> bool:
        return file is not None and isinstance(self.options.reference, str) and same_file(file, self.options.reference)

    def _find_source_model_info(self, config: Config, path: str, file: str | None) -> "SourceModelInfo | None":
        """Look up the model that this one was made from. If none is found, the result's `source` is None.

        The caller's `--reference` comes first, then the config, and then what the file's name implies. None is returned
        if no source file is to be looked for, as during a conversion.
        """
        from onnxlint.repository.families import MissingSourceError
        from onnxlint.repository.source import SourceModelInfo

        reference, moves = self.options.reference, self._source_moves
        if (
            self.options.convert or isinstance(reference, bytes) or self._is_the_reference_file(file)
        ):  # a folder may hold it too
            return None
        if reference is not None:  # one comparison by hand may well be of two models that name their outputs otherwise
            return SourceModelInfo(
                reference, False, moves, bool(self._against), self._locate_old_version_of_source(reference)
            )
        try:
            found = self.variant_pairer.find_source_model(config, path)
        except SettingsError as error:
            if isinstance(error, MissingSourceError) and self._existed_at_revision(error.path):
                return SourceModelInfo(None, is_by_name=False, moves=moves, missing=error.path)
            if self.options.needs_measuring:
                raise
            return None
        if found is None:
            return (
                None
                if config.glob_and_value_for_path(config.references, path)
                else SourceModelInfo(None, is_by_name=True, moves=moves)
            )
        return SourceModelInfo(
            *found, moves, self.options.needs_measuring, self._locate_old_version_of_source(found.path)
        )

    def _make_measure_request(self, config: Config, path: str, variant: "SourceModelInfo | None") -> "MeasureRequest":
        """Build the settings for measuring one model, with the config's tolerance if the caller gave none."""
        from onnxlint.evaluate.request import MeasureRequest

        options = self.options
        return MeasureRequest(
            inputs=options.inputs,
            reference=options.reference if isinstance(options.reference, bytes) else variant and variant.source,
            tolerance=options.tolerance or config.value_for_path(config.tolerances, path),
            provider=options.provider,
            retype_outputs=options.retype_outputs,
            is_for_repair=options.mode != "check",
            untracked=() if options.inputs else self._untracked_samples(path, variant and variant.source),
        )

    def _untracked_samples(self, *models: str | None) -> tuple[str, ...]:
        """The sample input files next to these models that git does not track. Empty outside a pre-commit hook."""
        if (untracked := self._untracked) is None:
            return ()
        from onnxlint.model.sample_names import sample_paths_of_model
        from onnxlint.model.sniff import DVC_SUFFIX

        samples = (sample for model in models if model for sample in sample_paths_of_model(model))
        return tuple(sample for sample in samples if sample in untracked or sample + DVC_SUFFIX in untracked)

    def selected_rules(self, config: Config, path: str) -> frozenset[str]:
        """The rules that the flags and the config select for a model."""
        options = self.options
        by_keys = _rules_for_expect_and_targets(
            config.value_for_path(config.expect, path), config.value_for_path(config.targets, path) or ()
        )
        configured = registry.DEFAULT_RULES if config.select is None else config.select
        configured = (configured | config.extend_select | by_keys) - config.ignore
        named = (configured if self.select is None else self.select) | self._extend_select
        ignore = self._ignore | (config.ignore - named)
        ignore = ignore.union(*(names for glob, names in config.per_file_ignores if config.glob_matches(glob, path)))
        # Only the caller turns on the rules that load or run the model, so that no config file can.
        rules = named - registry.RUNTIME_RULES - registry.MEASURED_RULES - registry.EXPECT_RULES - registry.TARGET_RULES
        rules |= (named & by_keys) | _rules_for_expect_and_targets(self._expect, self._targets)
        rules |= registry.RUNTIME_RULES if options.runtime else _NO_RULES
        rules |= registry.RULES_ENABLED_BY_MEASURE if options.needs_measuring else _NO_RULES
        rules = rules | registry.AGAINST_RULES if self._against else rules - registry.AGAINST_RULES
        rules |= _VARIANT_RULES if options.needs_measuring else _NO_RULES
        rules -= _NO_RULES if self._against and options.needs_measuring else registry.DRIFT_RULES
        return rules - ignore

    def locate_previous_version(self, path: str) -> "PreviousVersionLocation | None":
        """Where a model's last version is to be found, if `--against` is given."""
        if not isinstance(against := self._against, str):
            return against
        if path == IN_MEMORY_PATH:
            raise SettingsError(f"`{against}` is no file; to compare a model in memory with a revision, give its path=")
        from onnxlint.repository.previous import PreviousVersionLocation
        from onnxlint.repository.revision import RevisionResolver

        self._revisions = self._revisions or RevisionResolver(against, may_fetch=self.options.may_fetch)
        try:
            revision = self._revisions.resolve_for_folder(os.path.dirname(path) or os.curdir)
        except GitError as error:
            subject = path if os.path.basename(path) else "this folder"
            raise SettingsError(f"{subject} cannot be compared with `{against}`: {error}") from error
        return PreviousVersionLocation(against, revision, revision.path_in_repository(path))

    def _locate_old_version_of_source(self, source: str) -> "PreviousVersionLocation | None":
        """Locate the source model as it was at the git revision that `--against` names.

        None without a revision, or if the source is outside the repository, as one that `--reference` names may be.
        """
        try:
            return self.locate_previous_version(source) if isinstance(self._against, str) else None
        except SettingsError:
            return None

    def _commit_to_compare_with(self, model: str) -> str | None:
        """The git commit that `--against` names for this model; None if it names no commit."""
        if (against := self._locate_old_version_of_source(model)) is None:
            return None
        from onnxlint.repository.revision import Revision

        return against.source.commit if isinstance(against.source, Revision) else None

    def _existed_at_revision(self, source: str) -> bool:
        from onnxlint.repository.revision import Revision
        from onnxlint.repository.stored import exists_at_revision

        against = self._locate_old_version_of_source(source)
        return (
            against is not None
            and isinstance(against.source, Revision)
            and exists_at_revision(against.source, against.name)
        )

    def _reject_rules_needing_option(self, rules: frozenset[str], does: str, option: str) -> None:
        """Raise if the user has named one of these rules, which cannot run without `option`.

        A rule that did not run must not pass for a clean check.
        """
        named = (self.select or _NO_RULES) | self._extend_select
        if len(named) < len(registry.RULES) and (idle := named & rules):
            raise SettingsError(f"{min(idle)} {does}, so it needs {self._spell(option)}")

    def load_baseline(self, config: Config, model: str) -> Baseline | None:
        """Load the baseline file of accepted findings that applies to a model, if any. Each file is read once."""
        options = self.options
        named = config.baseline if options.baseline is None else options.baseline
        if options.writes_baseline or named == "" or not (named or options.reads_default_baseline):
            return None
        path = named or baseline_path(config, model)
        if (key := os.path.abspath(path)) not in self._baselines:
            if not named and self._untracked and os.path.exists(path) and path in self._untracked:
                raise SettingsError(f"the commit would leave {DEFAULT_NAME} behind; run `git add` on it")
            self._baselines[key] = Baseline.read(path, may_be_missing=options.accepts or not named)
            if options.accepts:  # before the run, so that a change which is made again is recorded again
                self._baselines[key].drop_change_entries_already_on_main()
            self._baselines[key].follow_renames(self._commit_to_compare_with(model))
        return self._baselines[key]


def _parse_against_option(against: "str | os.PathLike[str] | bytes") -> "PreviousVersionLocation | str":
    """Interpret the value of `--against` as a model to compare with, or else as a git revision.

    A revision wins over a file of the same name, since a pull request could add a file `HEAD`.
    """
    from onnxlint.model import textforms
    from onnxlint.repository.previous import PreviousVersionLocation

    if isinstance(against, bytes):
        return PreviousVersionLocation(IN_MEMORY_PATH, against)
    if not isinstance(against, str):
        return PreviousVersionLocation(os.fsdecode(against), os.fsdecode(against))
    is_named_as_model = against.lower().endswith(".onnx") or textforms.text_form_for_path(against)
    if (is_named_as_model or os.path.isfile(against)) and not find_commit(os.curdir, against):
        return PreviousVersionLocation(against, against)
    return against


def _request_without_unfetched_files(request: "MeasureRequest", path: str) -> "MeasureRequest":
    """A copy of the request that skips files which are only pointers, such as Git LFS's, and not data.

    Such samples and such a reference are listed in `unfetched`, and the reference is dropped.
    """
    from onnxlint.model.sample_names import first_model_sample_paths_found
    from onnxlint.model.sniff import why_unfetched

    references = [request.reference] if isinstance(request.reference, str) else []
    samples = request.inputs or first_model_sample_paths_found([path, *references], request.untracked)
    unfetched = tuple(file for file in (*references, *samples) if isinstance(file, str) and why_unfetched(file))
    return request._replace(
        unfetched=unfetched, reference=None if request.reference in unfetched else request.reference
    )


def _rules_for_expect_and_targets(expect: str | None, targets: tuple[str, ...]) -> frozenset[str]:
    return (registry.EXPECT_RULES if expect else _NO_RULES) | (registry.TARGET_RULES if targets else _NO_RULES)
