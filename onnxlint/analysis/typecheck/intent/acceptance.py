"""Choose a type that an operator accepts, in place of one that it rejects."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.rounding import CastEffect
from onnxlint.analysis.typecheck.conflicts import TypeDoubtReason, TypeGuess, TypeResolution
from onnxlint.ir.graph import TypeConstraint
from onnxlint.model.dtypes import FLOATS, INTS, NUMBERS, holds_all_values_of
from onnxlint.ops import traits

_REPLACEMENTS_FOR_FLOATS = ("float32", "float64", "int64", "int32")
_REPLACEMENTS_FOR_INTEGERS = ("int32", "int64", "uint32", "uint64", "float32", "float64")
_REPLACEMENTS_FOR_BOOL_COUNTS = ("int64", *_REPLACEMENTS_FOR_INTEGERS)


def choose_type_that_op_accepts(
    constraint: TypeConstraint, resolution: TypeResolution, facts: ProgramFacts, wanted: str | None
) -> TypeResolution:
    """A copy of `resolution` whose type, which the op rejects, is replaced by the best type that it accepts.

    `wanted` is the type that the nodes downstream expect. If no accepted type is suitable, the copy's `obstacle` says
    why.
    """
    op, rejected, allowed = constraint.op, resolution.type, constraint.allowed or frozenset()

    def are_exact_constants(type_: str) -> bool:
        return all(facts.constants.constant_fits_type(value, type_, CastEffect.EXACT) for value in constraint.operands)

    if rejected not in NUMBERS or not allowed & NUMBERS or resolution.obstacle:
        return resolution._replace(obstacle=resolution.obstacle or "no Cast leads to a type that the op accepts")
    if len(allowed) == 1 or (allowed <= INTS and not constraint.outputs):
        target = "int64" if "int64" in allowed else min(allowed)
        fits = (
            facts.constants.worst_cast_effect(value, target)
            for value in constraint.operands
            if not facts.constants.is_overridable(value)
        )
        if target in INTS and not constraint.outputs and CastEffect.TRUNCATED in fits:
            return resolution._replace(obstacle="a fraction is no count or index; the inputs may be in the wrong order")
        return _resolve_to_required_input_type(op, resolution, target)
    if wanted in allowed & INTS and are_exact_constants(wanted):
        return resolution._replace(type=wanted)
    counts = rejected == "bool" and op not in traits.SELECTS
    preferred = (
        _REPLACEMENTS_FOR_FLOATS
        if rejected in FLOATS
        else _REPLACEMENTS_FOR_BOOL_COUNTS
        if counts
        else _REPLACEMENTS_FOR_INTEGERS
    )
    choices = [type_ for type_ in preferred if type_ in allowed]
    keeps_values = rejected in FLOATS or op in traits.SELECTS
    has_fraction = not keeps_values and constraint.outputs and op not in traits.KEEPS_INTEGERS
    if has_fraction and "float32" in choices and (choices[0] == "float32" or counts or wanted in FLOATS):
        return resolution._replace(type="float32")  # such as a root or a mean: the result is a rounded float anyway
    back = rejected if keeps_values else None
    for type_ in choices:
        if holds_all_values_of(type_, rejected) or are_exact_constants(type_):
            lacks_kernel = type_ == "float64" and op in traits.LACKS_FLOAT64
            guess = TypeGuess(TypeDoubtReason.NO_FLOAT64_KERNEL) if lacks_kernel else resolution.guess
            return resolution._replace(type=type_, returns_to=back, guess=guess)
    if guess := _least_lossy_type_guess(rejected, choices):
        return resolution._replace(type=guess.chosen, returns_to=back, guess=guess)
    return resolution._replace(obstacle=f"no type that the op accepts holds {rejected} values")


def _least_lossy_type_guess(rejected: str, choices: list[str]) -> TypeGuess | None:
    """Guess which type in `choices` should replace the `rejected` type, when none can hold all its values.

    A float is preferred for a float, and a wide integer for an integer. None if no choice is suitable.
    """
    same_kind = [type_ for type_ in choices if (type_ in FLOATS) == (rejected in FLOATS)]
    if rejected in INTS and (widest := same_kind[1:2] or same_kind or choices[-1:]):
        return TypeGuess(TypeDoubtReason.FEWER_INTEGERS, rejected, widest[0])
    return TypeGuess(TypeDoubtReason.FEWER_DIGITS, rejected, same_kind[0]) if same_kind else None


def _resolve_to_required_input_type(op: str, resolution: TypeResolution, target: str) -> TypeResolution:
    """A copy of `resolution` with the type `target`, which the op's input requires, as int64 for indices.

    It is marked as a guess if a Cast may not be what the author meant, as for a uint8 mask used as indices. For a bool
    mask used as indices, the copy gets an obstacle instead of the type.
    """
    doubt = None
    if target in INTS and traits.has_trait(op, "indexes"):
        if resolution.type == "bool":
            return resolution._replace(obstacle="a mask is no list of indices; export the selection as Compress")
        doubt = TypeDoubtReason.INDICES_OR_MASK if resolution.type == "uint8" else None
    elif op == "Resize" and resolution.type in INTS and target in FLOATS:
        doubt = TypeDoubtReason.SIZES_OR_SCALES
    elif target == "bool" and op in traits.LOGIC:
        doubt = TypeDoubtReason.BITWISE_OR_LOGIC
    return resolution._replace(type=target, guess=TypeGuess(doubt) if doubt else resolution.guess)
