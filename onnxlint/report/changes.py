"""A model before and after a change, as plain data and as the rows that every format shows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from onnxlint.history.breaks import pairs
from onnxlint.history.interface import Interface, InterfacePort, interface_of
from onnxlint.history.previous import Previous, Status, short_label, size_of
from onnxlint.report.overview import overview, size_text
from onnxlint.report.summary import inputs_text
from onnxlint.report.text import unicode
from onnxlint.rules.lint import Lint
from onnxlint.typecheck.checker import Typing

_MOST_SAME, _MOST_CHANGED = 4, 12  # inputs or outputs that get a row; a decoder has dozens
_PRECISION = ("heavy ops", "quantised", "weights")  # the lines of the overview that are compared


class Version(NamedTuple):
    interface: Interface
    precision: dict[str, str]
    size: int

    def public(self) -> dict[str, Any]:
        inputs, outputs = ([_public(each) for each in side] for side in (self.interface.inputs, self.interface.outputs))
        return {
            "inputs": inputs,
            "outputs": outputs,
            "opsets": {unicode(domain): version for domain, version in self.interface.opsets.items()},
            "ir_version": self.interface.ir_version,
            "precision": {label.replace(" ", "_"): text for label, text in self.precision.items()},
            "size": self.size,
        }


class Row(NamedTuple):
    label: str
    before: str
    after: str
    is_changed: bool


class Movement(NamedTuple):
    """How far the outputs have moved. The fields are the keys of `drift` in the JSON report."""

    error: float | None  # None if it could not be measured
    reason: str | None  # why not
    tolerance: float | None = None
    output: str | None = None  # the one that has moved most
    inputs: tuple[str, ...] = ()
    generated: bool = False

    @property
    def sentence(self) -> str:
        if self.error is None:
            return f"Its outputs were not compared: {self.reason}."
        inputs = inputs_text(self.inputs, generated=self.generated)
        if not self.error:
            return f"Its outputs are the same, on {inputs}."
        if math.isinf(self.error):
            return f"Its output `{self.output}` has another shape, or new NaNs or infinities, on {inputs}."
        share = f"{self.error:,.0%}" if self.error >= 0.1 else f"{100 * self.error:.2g}%"
        return f"Its outputs have moved by {share} (`{self.output}`), on {inputs}."


class Changes(NamedTuple):
    against: str
    status: Status
    reason: str | None
    former_path: str | None
    before: Version | None
    after: Version | None  # None unless the model is new or changed
    drift: Movement | None  # None unless it has changed, and `--measure` is given

    def public(self) -> dict[str, Any]:
        versions = {name: each and each.public() for name, each in (("before", self.before), ("after", self.after))}
        return self._asdict() | versions | {"drift": self.drift and self.drift._asdict()}

    @property
    def is_news(self) -> bool:
        return self.status != "unchanged" or self.former_path is not None

    @property
    def label(self) -> str:
        return short_label(self.against)

    @property
    def headline(self) -> str:
        """Completes a sentence that starts with the model's path."""
        renamed = f"was {self.former_path}, and " if self.former_path else ""
        words = {"new": "is new since", "unchanged": "is unchanged since", "changed": "has changed since"}
        if self.status == "not-compared":
            return f"{renamed}was not compared with {self.label}: {self.reason}"
        return f"{renamed}{words[self.status]} {self.label}"

    def rows(self) -> list[Row]:
        if self.after is None:
            return []
        old, new = self.before.interface if self.before else None, self.after.interface
        rows = [
            *_parameter_rows("input", old.inputs if old else (), new.inputs),
            *_parameter_rows("output", old.outputs if old else (), new.outputs),
        ]
        before, after = _facts(self.before) if self.before else {}, _facts(self.after)
        facts = (Row(label, before.get(label, ""), text, before.get(label) != text) for label, text in after.items())
        return rows + [row for row in facts if row.before or row.after]

    @property
    def remarks(self) -> list[str]:
        """The sentences under the rows."""
        is_inside = self.status == "changed" and not any(row.is_changed for row in self.rows())
        remarks = ["Only its weights, nodes or metadata differ."] if is_inside else []
        return remarks + ([self.drift.sentence] if self.drift else [])


def changes(previous: Previous, lint: Lint) -> Changes:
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


def _facts(version: Version) -> dict[str, str]:
    opsets = [f"{domain} {number}" for domain, number in version.interface.opsets.items()]
    versions = {"opsets": ", ".join(opsets) or "none", "IR version": str(version.interface.ir_version)}
    return versions | version.precision | {"size": size_text(version.size)}


def _parameter_rows(side: str, old: Sequence[InterfacePort], new: Sequence[InterfacePort]) -> Iterator[Row]:
    paired = pairs(old, new)
    kept = [pair.new for pair in paired if pair.old and pair.new]
    is_shifted = side == "output" and len(kept) == len(old) and kept != list(new[: len(kept)])
    if is_shifted or kept != [each for each in new if each in kept]:
        yield Row(f"order of {side}s", _names(old), _names(new), True)
    left = {False: _MOST_SAME, True: _MOST_CHANGED}
    for before, after in paired:
        left[before != after] -= 1
        if left[before != after] >= 0:
            yield Row(side, _declaration(before), _declaration(after), before != after)
    for is_changed, count in left.items():
        if count < 0:
            text = f"{-count:,} more" + (", changed" if old and is_changed else "")
            yield Row(f"{side}s", "" if is_changed else text, text, is_changed)


def _names(parameters: Sequence[InterfacePort]) -> str:
    return ", ".join(each.name for each in parameters)


def _declaration(parameter: InterfacePort | None) -> str:
    if parameter is None:
        return ""
    return f"{parameter.name}: {parameter.form}{', with a default' if parameter.has_default else ''}"
