"""Keep a run from writing over what it reads: models, references, samples, settings and earlier versions."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import combinations

from onnxlint.cli.settings import Settings
from onnxlint.engine.run import Job, Task
from onnxlint.model.model import data_file_paths
from onnxlint.model.paths import same_file
from onnxlint.model.sample_names import sample_paths_of_model
from onnxlint.report.results import FileReport
from onnxlint.repository.baseline import baseline_path
from onnxlint.repository.errors import SettingsError
from onnxlint.repository.paths import is_inside

_MODEL_OR_DATA = r"(?i)\.onnx([._]data(_\d+)?)?$"


def refuse_report_overwriting_model(flag: str, path: str | None, models: Sequence[str]) -> None:
    """Raise `SettingsError` if a report would be written over a model."""
    if path and (re.search(_MODEL_OR_DATA, path) or any(_is_model_or_its_data(model, path) for model in models)):
        raise SettingsError(f"{flag} would overwrite {path}, which is a model or its data; --fix-to writes a model")


def refuse_overwriting_files_in_use(arguments: Namespace, tasks: Sequence[Task], settings: Settings) -> None:
    """Raise `SettingsError` if an output flag names a file that the run reads, or that another flag writes."""
    reports = {"--output-file": arguments.output_file, "--write-baseline": arguments.write_baseline}
    reports["the input `sarif-file`"] = arguments.sarif_file
    written = {"--fix-to": arguments.fix_to, **reports}
    for (flag, path), (other_flag, other) in combinations(written.items(), 2):
        if path and other and _paths_name_same_file(path, other):
            raise SettingsError(f"{flag} and {other_flag} both name {other}; give each a file of its own")
    for flag, path in reports.items():
        refuse_report_overwriting_model(flag, path, [model for model, _ in tasks])
    for flag, path in written.items():
        roles = (
            (role for task in tasks for role in _roles_in_which_file_is_read(path, task, settings))
            if _is_existing_file(path)
            else ()
        )
        for role in roles:
            if (flag, role) != ("--write-baseline", "the baseline"):
                raise SettingsError(f"{flag} would overwrite {path}, which this run reads as {role}; name another file")


def _paths_name_same_file(first: str, second: str) -> bool:
    """Whether two paths lead to the same file, which need not exist yet. False for streams like /dev/stdout."""
    is_stream = os.path.exists(first) and not os.path.isfile(first)
    return not is_stream and (same_file(first, second) or os.path.realpath(first) == os.path.realpath(second))


def _is_existing_file(path: str | None) -> bool:
    return path is not None and os.path.isfile(path)


def _roles_in_which_file_is_read(path: str, task: Task, settings: Settings) -> Iterator[str]:
    """Yield each role, such as "a sample" or "the config", in which checking one model reads this file."""
    model, job = task
    config, request = settings.config_for_model(model), job.options.measure
    if job.convert and _is_model_or_its_data(model, path):
        yield "the source"
    for other, role in compared_models_with_roles(job):
        if _is_model_or_its_data(other, path):
            yield role
    if request:
        owners = [model, *(other for other, _ in compared_models_with_roles(job))]
        samples = [source for source in request.inputs if isinstance(source, str)]
        if any(
            _sample_includes_file(sample, path)
            for sample in samples or [s for owner in owners for s in sample_paths_of_model(owner)]
        ):
            yield "a sample"
    if same_file(config.path, path):
        yield "the config"
    if same_file(settings.arguments.baseline or baseline_path(config, model), path):
        yield "the baseline"


def compared_models_with_roles(job: Job) -> Iterator[tuple[str, str]]:
    """The path of each model that a job's model is compared with, and its role, such as "a reference"."""
    if job.options.measure and isinstance(reference := job.options.measure.reference, str):
        yield reference, "a reference"
    if job.against and isinstance(job.against.source, str):
        yield job.against.source, "the earlier version"


def _is_model_or_its_data(model: str, path: str) -> bool:
    if not os.path.isfile(path):
        return False
    # Data lies in or below its model's folder, so most models need not be opened.
    may_be_data = is_inside(os.path.realpath(os.path.dirname(model)), os.path.realpath(path))
    return any(same_file(part, path) for part in (model, *(data_file_paths(model) if may_be_data else ())))


def _sample_includes_file(sample: str, path: str) -> bool:
    """Whether `path` is the sample (saved model inputs) itself, or a tensor file inside the sample's folder."""
    inner = (os.path.join(folder, name) for folder, _, names in os.walk(sample) for name in names)
    return any(same_file(file, path) for file in (sample, *inner) if file == sample or _has_sample_extension(file))


def _has_sample_extension(path: str) -> bool:
    return path.lower().endswith((".npz", ".npy", ".pb"))


def models_protected_from_fix(tasks: Sequence[Task]) -> dict[str, str]:
    """The models that `--fix` must not replace, as the run compares with them, and the reason for each."""
    # A name alone keeps no source from being fixed.
    asked = ((model, job) for model, job in tasks if not job.is_source_found_by_name)
    compared = {
        os.path.realpath(other): (model, role)
        for model, job in asked
        for other, role in compared_models_with_roles(job)
    }
    reasons = {}
    for path, job in tasks:
        if job.mode == "fix" and not job.destination and (use := compared.get(os.path.realpath(path))):
            reasons[path] = (
                f"was not fixed, since this run reads it as {use[1]} of {use[0]}; "
                "repair it in a run that does not compare with it"
            )
    return reasons


def with_fix_refused_error(file: FileReport, reason: str | None, *, unsafe: bool) -> FileReport:
    """Return the file's report with `reason` as its error, if it has a fix that `--fix` would have applied.

    `reason` says why the model must not be replaced. If it is None, the report is returned unchanged.
    """
    has_fix = any(finding.fix == "safe" or (unsafe and finding.fix) for finding in file.findings)
    return file._replace(error=reason) if reason and has_fix else file
