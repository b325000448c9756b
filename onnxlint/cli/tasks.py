"""Choose the models of a run: those that are named, those that `--changed` adds, and the variants of them all."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onnxlint.cli import console
from onnxlint.cli.settings import Settings
from onnxlint.engine.run import Task
from onnxlint.model.paths import same_file
from onnxlint.report.results import FileReport, GitIgnoredCount
from onnxlint.repository.config import is_config_file
from onnxlint.repository.discovery import find_models
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import is_inside

_CURRENT_FOLDER = os.path.join(os.curdir, "")  # stands for a model in the current folder


class ModelsToCheck(NamedTuple):
    """The models chosen for a run, each paired with its settings.

    `tasks` holds those to check, and `validated` those whose settings were built only to validate a config. `ignored`
    counts the models left out because git ignores them.
    """

    tasks: list[Task]
    validated: list[Task]  # those under a config that was named or has changed; they are not run
    ignored: GitIgnoredCount


def select_models_to_check(settings: Settings) -> ModelsToCheck:
    """Find the models that the paths and `--changed` select, and pair each with its settings.

    When measuring, the models derived from them, such as fp16 copies, are added, to be checked but never fixed.
    """
    arguments = settings.arguments
    paths, affected = settings.paths, []
    configs = list(filter(is_config_file, paths))
    if arguments.changed and (revision := settings.against_revision_for_model(_CURRENT_FOLDER)):
        from onnxlint.repository.change import RepositoryChange

        change = RepositoryChange(
            revision,
            settings.configs,
            settings.jobs.variant_pairer,
            is_staged=settings.is_staged,
            commits=settings.commits,
        )
        paths = [path for path in paths if not change.is_staged_during_merge(path)]
        configs, affected = list(dict.fromkeys(configs + change.changed_configs())), change.affected_models()
    validated = [task for config in configs for task in _validate_config_for_its_models(config, settings)]
    named, ignored = find_models((path for path in paths if path not in configs), console.print_notice)
    seen = set(map(os.path.abspath, named))
    found = named + [path for path in affected if os.path.abspath(path) not in seen]
    models = [path for path in found if not settings.is_excluded(path)]
    settings.jobs.validate_options_for_models(models)
    if arguments.against and not models:
        settings.against_revision_for_model(_CURRENT_FOLDER)  # a wrong revision is an error even so
    tasks = [(path, settings.job_for_model(path)) for path in models]
    if settings.should_check_variants and found:
        variants = settings.jobs.variant_pairer.find_variants(
            found + _deleted_models_maybe_renamed(named, settings), settings.configs
        )
        # These are only checked: neither a name nor a config key may choose files to write.
        tasks += [
            (path, settings.job_for_model(path)._replace(mode="check"))
            for path in variants
            if not settings.is_excluded(path)
        ]
    for sample in dict.fromkeys(s for _, job in tasks if job.options.measure for s in job.options.measure.untracked):
        console.print_warning(
            f"the sample {sample} is not used, as the commit would leave it behind; run `git add` on it"
        )
    for config in () if tasks or arguments.quiet or arguments.changed else configs:
        console.print_notice(f"{config} was only validated; name its folder to check the models")
    return ModelsToCheck(tasks, validated, ignored)


def _validate_config_for_its_models(config: str, settings: Settings) -> list[Task]:
    """Validate a config file by building the settings of each model that it applies to.

    Returns the (model path, settings) pairs. Building them raises the same `SettingsError` as checking the model would,
    as for a wrong key or a missing reference.
    """
    is_in_use = same_file(settings.config_for_model(config).path, config)
    if not is_in_use:  # such as a `pyproject.toml` that is only for other tools
        return []
    return [
        (model, settings.job_for_model(model))
        for model in _models_using_config(config, settings)
        if not settings.is_excluded(model)
    ]


def _models_using_config(config: str, settings: Settings) -> Iterator[str]:
    for model in find_models([os.path.dirname(config) or os.curdir], lambda _: None).models:
        with suppress(SettingsError):  # it has a config of its own, which was not named
            uses_config = same_file(settings.config_for_model(model).path, config)
            if uses_config and not settings.jobs.variant_pairer.is_left_out_of_commit(model):
                yield model


def _deleted_models_maybe_renamed(named: list[str], settings: Settings) -> list[str]:
    """Return the models deleted since `--against`, if one of the `named` models may be a rename of one.

    Models derived from the old name, such as its fp16 copy, can then be checked too.
    """
    if not settings.against or settings.arguments.changed:
        return []
    from onnxlint.repository.change import deleted_models

    revisions = ((path, settings.against_revision_for_model(path)) for path in named if not settings.is_excluded(path))
    doubted = (
        at
        for path, at in revisions
        if at and (settings.committing or at.path_in_repository(path) not in at.tree_entries)
    )
    return [path for revision in dict.fromkeys(doubted) for path in deleted_models(revision)]


def deleted_model_names(files: list[FileReport], settings: Settings) -> tuple[str, ...]:
    """Return the models deleted since `--against`, as paths from their repository's root.

    It looks in the named folders, or with `--changed` in the whole repository. Renamed and excluded models are left
    out.
    """
    from onnxlint.repository.change import deleted_models

    renamed, names = {file.changes.former_path for file in files if file.changes}, list[str]()
    for folder in [os.curdir] if settings.arguments.changed else filter(os.path.isdir, settings.paths):
        with suppress(SettingsError):  # a folder of repositories may itself be in none
            if revision := settings.against_revision_for_model(os.path.join(folder, "")):
                top = revision.root if settings.arguments.changed else os.path.realpath(folder)
                paths = (path for path in deleted_models(revision) if is_inside(top, path))
                names += (revision.path_in_repository(path) for path in paths if not settings.is_excluded(path))
    return tuple(name for name in dict.fromkeys(names) if name not in renamed)
