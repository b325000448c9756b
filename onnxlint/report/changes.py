"""A model before and after a change, as plain data and as the rows that every format shows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxlint.analysis.interface.breaks import pairs
from onnxlint.analysis.interface.ports import Interface, InterfacePort, interface_of, labels_text
from onnxlint.analysis.interface.versions import Previous, Status, short_label, size_of
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.report.overview import overview
from onnxlint.report.text import percent, unicode
from onnxlint.rules.lint import Lint

_MOST_ROWS = 12  # for inputs, or for outputs; a decoder has dozens
_SAME_WITHIN = 1e-5  # float32 arithmetic in another order moves outputs this far
_PRECISION = ("heavy ops", "quantised", "weights")  # the lines of the overview that are compared
_KINDS = dict.fromkeys(_PRECISION, "precision") | {"opsets": "opset", "IR version": "IR version"}


class Version(NamedTuple):
    """What the report shows of one version of a model."""

    interface: Interface
    precision: dict[str, str]
    size: int

    def public(self) -> dict[str, Any]:
        """The keys of the JSON report."""
        inputs, outputs = ([_public(each) for each in side] for side in (self.interface.inputs, self.interface.outputs))
        return {
            "inputs": inputs,
            "outputs": outputs,
            "opsets": {unicode(domain): version for domain, version in self.interface.opsets.items()},
            "ir_version": self.interface.ir_version,
            "class_labels": [[unicode(x) if isinstance(x, str) else x for x in each] for each in self.interface.labels],
            "precision": {label.replace(" ", "_"): text for label, text in self.precision.items()},
            "size": self.size,
        }


class Row(NamedTuple):
    """One line in which two versions of a model differ."""

    label: str
    before: str
    after: str


class Movement(NamedTuple):
    """How far the outputs have moved. The fields are the keys of `drift` in the JSON report."""

    error: float | None  # None if it could not be measured
    reason: str | None  # why not
    tolerance: float | None = None
    output: str | None = None  # the one that has moved most
    inputs: tuple[str, ...] = ()
    generated: bool = False

    @property
    def gist(self) -> str:
        """A few words for the table of models."""
        if self.error is None:
            return "outputs not compared"
        if math.isinf(self.error):
            return "outputs of another shape, or not finite"
        return f"outputs moved {percent(self.error)}" if self.error >= _SAME_WITHIN else "same results"


class Changes(NamedTuple):
    """How a model differs from its last version, as plain data."""

    against: str
    status: Status
    reason: str | None
    former_path: str | None
    before: Version | None
    after: Version | None  # None unless the model is new or changed
    drift: Movement | None  # None unless it has changed, and `--measure` is given

    def public(self) -> dict[str, Any]:
        """The keys of `changes` in the JSON report."""
        versions = {name: each and each.public() for name, each in (("before", self.before), ("after", self.after))}
        return self._asdict() | versions | {"drift": self.drift and self.drift._asdict()}

    @property
    def is_news(self) -> bool:
        """Whether there is anything to tell a reviewer."""
        return self.status != "unchanged" or self.former_path is not None

    @property
    def label(self) -> str:
        """A short name for the revision or the file that the model is compared with."""
        return short_label(self.against)

    @property
    def headline(self) -> str:
        """What has happened to the model, in words that follow its path."""
        renamed = f"was {self.former_path}, and " if self.former_path else ""
        words = {"new": "is new since", "unchanged": "is unchanged since", "changed": "has changed since"}
        if self.status == "not-compared":
            return f"{renamed}was not compared with {self.label}: {self.reason}"
        return f"{renamed}{words[self.status]} {self.label}"

    @property
    def gist(self) -> str:
        """A few words for the table of models."""
        words = [f"was {self.former_path}"] if self.former_path else []
        if self.status != "changed":
            return ", ".join(words + [self.status.replace("-", " ")] * (self.status != "unchanged" or not words))
        kinds = list(dict.fromkeys(_KINDS.get(row.label, "interface") for row in self.rows()))
        words += [f"new {' and '.join(kinds)}"] if kinds else [] if self.drift else ["other weights, nodes or metadata"]
        return ", ".join(words + ([self.drift.gist] if self.drift else []))

    def rows(self) -> list[Row]:
        """The lines in which the two versions differ. Of a new model, those of its interface."""
        if self.after is None:
            return []
        old, new = self.before.interface if self.before else None, self.after.interface
        before, after = _facts(old) if old else {}, _facts(new)
        if self.before:
            before, after = before | self.before.precision, after | self.after.precision
        return [
            *_parameter_rows("input", old.inputs if old else (), new.inputs),
            *_parameter_rows("output", old.outputs if old else (), new.outputs),
            *(
                Row(label, before.get(label, ""), text)
                for label, text in after.items()
                if before.get(label, "") != text
            ),
        ]


def changes(previous: Previous, lint: Lint) -> Changes:
    """Compare a model with its last version, for the report."""
    typing, before, after = lint.typing, None, None
    if previous.typing:
        before = _version(previous.typing, previous.size)
    if previous.status in ("new", "changed"):
        after = _version(typing, size_of(typing.program.model))
    reason, former_path = (text and unicode(text) for text in (previous.reason, previous.former_path))
    drift = _movement(lint) if before and lint.options.measure else None
    return Changes(unicode(previous.label), previous.status, reason, former_path, before, after, drift)


def _movement(lint: Lint) -> Movement:
    if (drift := lint.evidence.drift) is None:
        return Movement(None, "its errors have to be repaired first")
    if drift.failure:
        return Movement(None, unicode(drift.failure))
    error, output = drift.movement.error, drift.movement.output
    inputs = tuple(map(unicode, drift.inputs))
    return Movement(error, None, drift.tolerance, output and unicode(output), inputs, drift.is_generated)


def _version(typing: Typing, size: int) -> Version:
    lines = overview(typing)
    precision = {wanted: "; ".join(text for label, text in lines if label == wanted) for wanted in _PRECISION}
    return Version(interface_of(typing), precision, size)


def _public(parameter: InterfacePort) -> dict[str, Any]:
    shape = parameter.shape and [dim if isinstance(dim, int) else unicode(dim) or None for dim in parameter.shape]
    return parameter._asdict() | {"name": unicode(parameter.name), "shape": None if shape is None else list(shape)}


def _facts(interface: Interface) -> dict[str, str]:
    opsets = ", ".join(f"{domain} {number}" for domain, number in interface.opsets.items()) or "none"
    labels = labels_text(interface.labels, _MOST_ROWS)
    return {"class labels": labels, "opsets": opsets, "IR version": str(interface.ir_version)}


def _parameter_rows(side: str, old: Sequence[InterfacePort], new: Sequence[InterfacePort]) -> Iterator[Row]:
    paired = pairs(old, new)
    kept = [pair.new for pair in paired if pair.old and pair.new]
    is_shifted = side == "output" and len(kept) == len(old) and kept != list(new[: len(kept)])
    if is_shifted or kept != [each for each in new if each in kept]:
        yield Row(f"order of {side}s", _names(old), _names(new))
    changed = [Row(side, _declaration(before), _declaration(after)) for before, after in paired if before != after]
    yield from changed[:_MOST_ROWS]
    if rest := len(changed[_MOST_ROWS:]):
        yield Row(f"{side}s", "", f"{rest:,} more" + (", changed" if old else ""))


def _names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(each.name for each in parameters)


def _declaration(parameter: InterfacePort | None) -> str:
    if parameter is None:
        return ""
    return f"{parameter.name}: {parameter.form}{', with a default' if parameter.has_default else ''}"
