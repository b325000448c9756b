"""An assignment: the type that each value will have, and the type that each input wants.

Wherever the two differ, the value is converted. So an assignment is always valid, and the solver's steps only move the
places where that happens. The editor writes it into the model, and the emulator runs it as if that had been done.
"""

from collections.abc import Iterable
from enum import IntEnum

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.narrowing import NarrowingRisk
from onnxlint.analysis.facts.retypable import can_change_cast_target
from onnxlint.analysis.facts.rounding import CONVERTER_CLAMP_LIMITS
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import accepts_any_type, cast_source
from onnxlint.ir.graph import Node, Program, TypeConstraint, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits


class WideningLevel(IntEnum):
    """How far downstream a value that a fix has cast to a wider type stays in that type.

    Each level is tried if the one before is not accurate enough.
    """

    LATE = 0  # until narrowing it is shown to be harmless, or a heavy op reads it
    UNTIL_HEAVY = 1  # until a heavy op reads it
    AROUND_HEAVY = 2  # everywhere downstream, but for the heavy ops themselves
    WIDEST = 3  # the narrower side is cast up wherever types clash


class Assignment:
    """A plan of the model's types after a fix: the type of each value, and the type that each node input needs.

    Wherever the two differ, the value is converted, usually by a Cast.
    """

    def __init__(
        self, typing: TypeCheckResult, frozen: Iterable[TypeConstraint | Value] = (), *, casts_only: bool = False
    ) -> None:
        """Start from the model's present types.

        The values and constraints in `frozen` must keep their types, since findings that stay unfixed refer to them.
        """
        self.typing, self.program, self.facts, self.before = typing, typing.program, typing.facts, typing.types
        self.frozen = set(frozen)
        self.types: dict[Value, str] = {}
        self.wants: dict[Use, str] = {}
        self.sources: dict[Value, str] = {}  # the constants, Casts and attributes that change
        self.required: set[TypeConstraint | Value] = set()  # a fix has named their types, so no later step undoes them
        # The ops that are wider than intended, with the reason if it is their own.
        self.kept_wide: dict[TypeConstraint, NarrowingRisk | None] = {}
        self.wraps: dict[Use, str] = {}  # these read a widened integer by way of its former type
        self.relabels: set[Value] = set()
        self.restores: dict[Value, TensorProto] = {}
        self.widened: list[Node] = []  # the 16-bit nodes that were required in float32, and what moves their values
        self.casts_only = casts_only  # it only adds Casts, where they will do
        self._named_elsewhere = _names_in_quantization_annotations(typing.program)

    def type_of(self, value: Value) -> str | None:
        """The type that the value will have after the repair."""
        return self.types.get(value) or self.before.actual_type(value)

    def source_value_for_new_cast(self, use: Use) -> Value:
        """The value that a new Cast for this node input should read.

        That is normally the input's own value. If that comes from a Cast that can be bypassed, it is that Cast's input.
        """
        value, wanted = operand(use), self.wants[use]
        source = cast_source(value)
        if (
            source is None
            or self.casts_only
            or self.before.intended_differs_from_actual(source)
            or self.frozen & {value, source}
        ):
            return value
        is_skippable = can_change_cast_target(self.type_of(source), self.type_of(value), wanted)
        is_skippable = is_skippable and self.facts.is_retypable.can_retype_producer_directly(value, wanted)
        return source if is_skippable and use.node.can_refer_to_by_name(source) else value

    def must_constant_stay_unchanged(self, value: Value) -> bool:
        """Whether a constant must not be edited: a caller can override it, or a quantisation annotation names it."""
        overridable = value.is_input and (not value.is_model_input or self.program.model.allows_overriding_initializers)
        return overridable or value.name in self._named_elsewhere

    def can_store_constant_as(self, value: Value, type_: str) -> bool:
        """Whether the constant's stored data can be rewritten in this type. If not, it needs a Cast instead."""
        if (
            value.stored_tensor is None
            or self.casts_only
            or value in self.frozen
            or self.must_constant_stay_unchanged(value)
        ):
            return False
        if value in self.restores or tensors.is_large_external(value.stored_tensor):
            return False
        # Runtimes fold the Cast of a weight when they load it, so the file need not grow.
        is_large = tensors.element_count(value.stored_tensor) > tensors.SMALL
        if is_large and BITS.get(type_, 0) > BITS.get(value.stored_type or "", 0):
            return False
        return self.facts.is_retypable.can_be_stored_as(value, type_) and not self.would_look_clamped_by_converter(
            value, type_
        )

    def would_look_clamped_by_converter(self, value: Value, type_: str) -> bool:
        """Whether storing the constant as `type_` gives a number that fp16 converters use as a clamping limit.

        It would then be mistaken for a constant that a converter has damaged. False for any type but float16, and for a
        constant whose readers all accept infinity.
        """
        known = self.facts.constants.known(value)
        numbers = known.numbers if known and type_ == "float16" else ()
        on_clamp = any(abs(rounding.cast_number(number, type_) or 0) in CONVERTER_CLAMP_LIMITS for number in numbers)
        return on_clamp and not all(node.op in traits.TAKES_INFINITY for node, _ in value.uses)

    def retype_at_producer(self, value: Value, type_: str) -> None:
        """Change a value's type by editing its producer: a constant, a Cast, or an op with a type attribute."""
        self.retype_value(value, type_)
        self.sources[value] = type_

    def retype_constraint(self, constraint: TypeConstraint, type_: str) -> None:
        """Give this type to all the inputs and outputs that a constraint ties together."""
        if not accepts_any_type(constraint.uses[0]):
            self.wants |= dict.fromkeys(constraint.uses, type_)
        for value in constraint.outputs:
            if self.type_of(value) != type_:
                self.retype_value(value, type_)

    def retype_value(self, value: Value, type_: str) -> None:
        """Plan another type for a value.

        Its readers still need the old type, so they get Casts unless their types are changed too.
        """
        for use in value.uses:
            if accepts_any_type(use):
                self.wants[use] = type_
            elif current := self.type_of(value):
                self.wants.setdefault(use, current)
        self.types[value] = type_


def _names_in_quantization_annotations(program: Program) -> set[str]:
    annotations = program.model.proto.graph.quantization_annotation
    return {entry.value for annotation in annotations for entry in annotation.quant_parameter_tensor_names}
