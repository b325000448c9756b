"""A model before and after a change, as plain data and as the rows that every format shows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxlint.analysis.interface.breaks import pair_old_and_new_ports
from onnxlint.analysis.interface.ports import InterfacePort, ModelInterface, format_class_labels, read_interface
from onnxlint.analysis.interface.versions import (
    PreviousModelVersion,
    Status,
    file_size_with_external_data,
    short_revision_name,
)
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.report.overview import precision_overview
from onnxlint.report.text import escape_invalid_utf8, format_percent
from onnxlint.rules.lint import LintResult

_MAX_ROWS = 12  # for inputs, or for outputs; a decoder has dozens
_NEGLIGIBLE_DRIFT = 1e-5  # float32 arithmetic in another order moves outputs this far
_PRECISION_LABELS = ("heavy ops", "quantised", "weights")  # the lines of the overview that are compared
_CHANGE_KIND_BY_LABEL = dict.fromkeys(_PRECISION_LABELS, "precision") | {"opsets": "opset", "IR version": "IR version"}


class ModelVersionSummary(NamedTuple):
    """One version of a model as the report shows it: its inputs, outputs and opsets, precision and file size."""

    interface: ModelInterface
    precision: dict[str, str]
    size: int

    def to_json_dict(self) -> dict[str, Any]:
        """This version as a dict for the JSON report."""
        inputs = [_input_or_output_to_json(each) for each in self.interface.inputs]
        outputs = [_input_or_output_to_json(each) for each in self.interface.outputs]
        return {
            "inputs": inputs,
            "outputs": outputs,
            "opsets": {escape_invalid_utf8(domain): version for domain, version in self.interface.opsets.items()},
            "ir_version": self.interface.ir_version,
            "class_labels": [
                [escape_invalid_utf8(x) if isinstance(x, str) else x for x in each] for each in self.interface.labels
            ],
            "precision": {label.replace(" ", "_"): text for label, text in self.precision.items()},
            "size": self.size,
        }


class DifferenceRow(NamedTuple):
    """One property in which two versions of a model differ: its label, and its text before and after."""

    label: str
    before: str
    after: str


class OutputDrift(NamedTuple):
    """How much a model's outputs differ from its previous version's. The fields are the JSON report's `drift`."""

    error: float | None  # None if it could not be measured
    reason: str | None  # why not
    tolerance: float | None = None
    output: str | None = None  # the one that has moved most
    inputs: tuple[str, ...] = ()
    generated: bool = False

    @property
    def short_summary(self) -> str:
        """A short phrase, such as "outputs moved 3%", that compares the outputs with the previous version's."""
        if self.error is None:
            return "outputs not compared"
        if math.isinf(self.error):
            return "outputs of another shape, or not finite"
        return f"outputs moved {format_percent(self.error)}" if self.error >= _NEGLIGIBLE_DRIFT else "same results"


class ModelVersionChanges(NamedTuple):
    """How a model differs from its last version, as plain data."""

    against: str
    status: Status
    reason: str | None
    former_path: str | None
    before: ModelVersionSummary | None
    after: ModelVersionSummary | None  # None unless the model is new or changed
    drift: OutputDrift | None  # None unless it has changed, and `--measure` is given

    def to_json_dict(self) -> dict[str, Any]:
        """The `changes` object of the JSON report."""
        versions = {
            name: each and each.to_json_dict() for name, each in (("before", self.before), ("after", self.after))
        }
        return self._asdict() | versions | {"drift": self.drift and self.drift._asdict()}

    @property
    def is_worth_reporting(self) -> bool:
        """Whether a reviewer should be told of this model: it is new, changed or renamed, or was not compared."""
        return self.status != "unchanged" or self.former_path is not None

    @property
    def compared_version_label(self) -> str:
        """A short name for the revision or the file that the model is compared with."""
        return short_revision_name(self.against)

    @property
    def status_phrase(self) -> str:
        """What has happened to the model, such as "is new since HEAD", worded to follow its path."""
        renamed = f"was {self.former_path}, and " if self.former_path else ""
        words = {"new": "is new since", "unchanged": "is unchanged since", "changed": "has changed since"}
        if self.status == "not-compared":
            return f"{renamed}was not compared with {self.compared_version_label}: {self.reason}"
        return f"{renamed}{words[self.status]} {self.compared_version_label}"

    @property
    def short_summary(self) -> str:
        """A short phrase on how the model has changed, such as "new opset", for the table of models."""
        words = [f"was {self.former_path}"] if self.former_path else []
        if self.status != "changed":
            return ", ".join(words + [self.status.replace("-", " ")] * (self.status != "unchanged" or not words))
        kinds = list(dict.fromkeys(_CHANGE_KIND_BY_LABEL.get(row.label, "interface") for row in self.difference_rows()))
        words += [f"new {' and '.join(kinds)}"] if kinds else [] if self.drift else ["other weights, nodes or metadata"]
        return ", ".join(words + ([self.drift.short_summary] if self.drift else []))

    def difference_rows(self) -> list[DifferenceRow]:
        """Return a before-and-after row for each input, output, opset or precision that differs between versions.

        Class labels and the IR version are compared too. For a new model, the rows describe its interface.
        """
        if self.after is None:
            return []
        old, new = self.before.interface if self.before else None, self.after.interface
        before = _labels_and_version_numbers_as_text(old) if old else {}
        after = _labels_and_version_numbers_as_text(new)
        if self.before:
            before, after = before | self.before.precision, after | self.after.precision
        return [
            *_changed_input_output_rows("input", old.inputs if old else (), new.inputs),
            *_changed_input_output_rows("output", old.outputs if old else (), new.outputs),
            *(
                DifferenceRow(label, before.get(label, ""), text)
                for label, text in after.items()
                if before.get(label, "") != text
            ),
        ]


def summarize_version_changes(previous: PreviousModelVersion, lint: LintResult) -> ModelVersionChanges:
    """Compare a model with its last version, for the report."""
    typing, before, after = lint.typing, None, None
    if previous.typing:
        before = _summarize_model_version(previous.typing, previous.size)
    if previous.status in ("new", "changed"):
        after = _summarize_model_version(typing, file_size_with_external_data(typing.program.model))
    reason, former_path = (text and escape_invalid_utf8(text) for text in (previous.reason, previous.former_path))
    drift = _summarize_output_drift(lint) if before and lint.options.measure else None
    return ModelVersionChanges(
        escape_invalid_utf8(previous.label), previous.status, reason, former_path, before, after, drift
    )


def _summarize_output_drift(lint: LintResult) -> OutputDrift:
    if (drift := lint.evidence.drift) is None:
        return OutputDrift(None, "its errors have to be repaired first")
    if drift.failure:
        return OutputDrift(None, escape_invalid_utf8(drift.failure))
    error, output = drift.movement.error, drift.movement.output
    inputs = tuple(map(escape_invalid_utf8, drift.inputs))
    return OutputDrift(error, None, drift.tolerance, output and escape_invalid_utf8(output), inputs, drift.is_generated)


def _summarize_model_version(typing: TypeCheckResult, size: int) -> ModelVersionSummary:
    lines = precision_overview(typing)
    precision = {wanted: "; ".join(text for label, text in lines if label == wanted) for wanted in _PRECISION_LABELS}
    return ModelVersionSummary(read_interface(typing), precision, size)


def _input_or_output_to_json(parameter: InterfacePort) -> dict[str, Any]:
    shape = parameter.shape and [
        dim if isinstance(dim, int) else escape_invalid_utf8(dim) or None for dim in parameter.shape
    ]
    return parameter._asdict() | {
        "name": escape_invalid_utf8(parameter.name),
        "shape": None if shape is None else list(shape),
    }


def _labels_and_version_numbers_as_text(interface: ModelInterface) -> dict[str, str]:
    """Return a model's class labels, opsets and IR version as text, keyed by their row's title in the report."""
    opsets = ", ".join(f"{domain} {number}" for domain, number in interface.opsets.items()) or "none"
    labels = format_class_labels(interface.labels, _MAX_ROWS)
    return {"class labels": labels, "opsets": opsets, "IR version": str(interface.ir_version)}


def _changed_input_output_rows(
    side: str, old: Sequence[InterfacePort], new: Sequence[InterfacePort]
) -> Iterator[DifferenceRow]:
    paired = pair_old_and_new_ports(old, new)
    kept = [pair.new for pair in paired if pair.old and pair.new]
    is_shifted = side == "output" and len(kept) == len(old) and kept != list(new[: len(kept)])
    if is_shifted or kept != [each for each in new if each in kept]:
        yield DifferenceRow(f"order of {side}s", _join_input_output_names(old), _join_input_output_names(new))
    changed = [
        DifferenceRow(side, _format_input_or_output(before), _format_input_or_output(after))
        for before, after in paired
        if before != after
    ]
    yield from changed[:_MAX_ROWS]
    if rest := len(changed[_MAX_ROWS:]):
        yield DifferenceRow(f"{side}s", "", f"{rest:,} more" + (", changed" if old else ""))


def _join_input_output_names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(each.name for each in parameters)


def _format_input_or_output(parameter: InterfacePort | None) -> str:
    if parameter is None:
        return ""
    return f"{parameter.name}: {parameter.type_and_shape_text}{', with a default' if parameter.has_default else ''}"
