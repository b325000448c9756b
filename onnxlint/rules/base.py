"""What a rule is given, and what it returns."""

from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxlint.analysis.facts import producers
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.analysis.typecheck.conflicts import ConflictKind, TypeConflict
from onnxlint.ir.graph import Node, Scope, Use, Value
from onnxlint.precision.requirements import Change

if TYPE_CHECKING:  # a plain check imports nothing of the runtime
    from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader
    from onnxlint.analysis.interface.versions import FormerVariantSource, PreviousModelVersion, VariantSourceModel
    from onnxlint.analysis.targets.placement import ModelPlacement
    from onnxlint.evaluate.last_version import OutputDriftResult
    from onnxlint.evaluate.mismatch import StaleVariantEvidence
    from onnxlint.evaluate.provider import ProviderRunResult
    from onnxlint.evaluate.reference import ReferenceModel
    from onnxlint.evaluate.request import MeasureRequest
    from onnxlint.evaluate.result import Measurement
    from onnxlint.evaluate.running.check import RunCheckResult
    from onnxlint.precision.rewrites import Rewrite
    from onnxlint.runtime.checks import LoadRefusal

Severity = Literal["error", "warning"]


class Fix:
    """A repair that a rule offers: the change, its summary, and why it is unsafe if it is."""

    def __init__(self, summary: str | None, change: Change, *, unsafe: str | None) -> None:
        """Create a fix. `unsafe` says why it is unsafe, or is None; it has no default, so each rule must decide.

        The repair step may add its own reasons, when it resolves type conflicts or narrows types.
        """
        self.summary, self.change, self.unsafe = summary, change, unsafe


CHANGES_RESULTS = "it changes what the model returns"  # as the reason why a fix is unsafe


def quantizer_rewrite_fix(summary: str, *rewrites: "Rewrite", unsafe: str | None = None) -> Fix:
    """Make a fix from edits to quantisation nodes, such as setting an axis or dropping a Q/DQ pair."""
    return Fix(summary, Change(rewrites=rewrites), unsafe=unsafe)


class Diagnostic(NamedTuple):
    """One fault as a rule reports it, with references into the graph."""

    message: str
    scope: Scope
    node: Node | None = None  # where it shows
    origin: Value | None = None  # where it began
    subject: str | None = None  # stands in for the origin's name
    fix: Fix | None = None
    no_fix: str | None = None  # why there is none
    notes: tuple[str, ...] = ()
    severity: Severity | None = None  # if it is not the rule's own
    conflicts: Sequence[TypeConflict] = ()  # those that it reports, which make it an error
    affected: int = 0
    remark: str = ""  # on the origin
    aspect: str = ""  # tells apart diagnostics of one rule and origin
    blocks_fixes: bool = False  # the graph is too broken to edit
    cause: str = ""  # a headline that names no place; a rule's findings with the same one are shown once
    cost: int = 0  # causes that cost more, in the sum of their findings, are shown first
    change: tuple[str, str] | None = None  # from what to what; a baseline hides only that one change
    error: float | None = None  # its size; a baseline hides it only at about that size
    former_keys: Sequence[tuple[str, str]] = ()  # the origins and aspects under which an earlier release reported it


class RuleOptions(NamedTuple):
    """The user's settings that rules can see."""

    skip_pointers: bool = False
    untracked: Container[str] = ()  # in a hook, the files that the commit would leave behind
    program: str = "onnxlint"  # how an advised command starts
    config_glob: str | None = None  # what an advised `allow` entry calls the model
    measure: "MeasureRequest | None" = None
    custom_ops: tuple[str, ...] = ()  # the libraries that ONNX Runtime is given
    targets: tuple[str, ...] = ()  # the runtimes, without their versions
    versioned_targets: tuple[str, ...] = ()  # those that bound the opset, such as `ort-cpu@1.17` and `opset@15`
    expect: str | None = None  # the type that heavy ops should compute in

    @property
    def needs_cpu_kernels(self) -> bool:
        """Whether a missing ONNX Runtime CPU kernel is a fault: true if no target is named, or `ort-cpu` is one."""
        return not self.targets or "ort-cpu" in self.targets


class Evidence(NamedTuple):
    """What is known of a model from outside its file: the results of runs, and the models it is compared with.

    It is gathered for the rules, which never run a model.
    """

    reference: "ReferenceModel | None" = None  # the model that it was made from
    previous: "PreviousModelVersion | None" = None  # its version at `--against`
    was_loaded: bool = False  # whether ONNX Runtime was asked to load it
    refusal: "LoadRefusal | None" = None  # why ONNX Runtime does not load it
    run: "RunCheckResult | None" = None
    measurement: "Measurement | None" = None
    provider: "ProviderRunResult | None" = None
    drift: "OutputDriftResult | None" = None  # of its outputs, since that version
    source: "VariantSourceModel | None" = None  # the file that it is a variant of
    staleness: "StaleVariantEvidence | None" = None  # what shows that it was made from another version of that
    lost_source: "FormerVariantSource | None" = None  # since `--against`


class Context:
    """Everything that a rule is given: the typed graph, the options, and the results of runs and comparisons.

    `conflicts` holds only the type conflicts that no earlier rule has reported.
    """

    def __init__(
        self,
        typing: TypeCheckResult,
        conflicts: Sequence[TypeConflict],
        options: RuleOptions,
        evidence: Evidence,
        placements: "Sequence[ModelPlacement]",
    ) -> None:
        self.evidence, self.measurement = evidence, evidence.measurement
        self.placements = placements  # one for each target, if a target rule is selected
        self.typing, self.conflicts, self.options = typing, conflicts, options
        self.program, self.types = typing.program, typing.types
        self.facts, self.constants = typing.facts, typing.facts.constants

    @cached_property
    def shows_signs_of_fp16_converter(self) -> bool:
        """Whether the model seems to have been through an fp16 converter.

        The signs are such a converter's Casts, or float32 values that are declared as float16.
        """
        origins = (conflict.origin for conflict in self.typing.conflicts)
        is_relabelled = any(
            value.declared == "float16" and self.types.actual_type(value) == "float32" for value in origins
        )
        return is_relabelled or any(
            map(producers.is_named_like_fp16_converter_cast, self.program.nodes_with_op("Cast"))
        )

    @cached_property
    def quantization_parameters(self) -> "QuantParameterReader":
        """A reader of quantisation scales and zero points. It reads large tensors only with `--measure`."""
        from onnxlint.analysis.facts.quantized.parameters import QuantParameterReader

        return (
            QuantParameterReader(self.constants, reads_large=True)
            if self.options.measure
            else self.facts.quant_parameter_reader
        )

    def conflicts_of_kind(self, kind: ConflictKind) -> list[TypeConflict]:
        """Return the type conflicts of one kind that no earlier rule has reported."""
        return [conflict for conflict in self.conflicts if conflict.site.kind == kind]


def make_cast_bypass_change(cast: Node, uses: Iterable[Use]) -> Change:
    """The change that makes these uses skip a Cast, and read the Cast's input instead."""
    return Change(bypasses=dict.fromkeys(uses, cast))
