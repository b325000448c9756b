"""Tell where a Cast would not give what was meant: strings, quantised integers, bit patterns, truncated powers."""

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.loss import are_same_width_int_and_float, looks_like_float_bit_patterns
from onnxlint.analysis.facts.quantized import quantizers
from onnxlint.analysis.typecheck.conflicts import InputTypeMismatch, TypeDoubtReason, TypeGuess
from onnxlint.ir.graph import Value, operand
from onnxlint.model.dtypes import BITS, FLOATS, INTS, NUMBERS
from onnxlint.ops import traits


def why_not_convertible(facts: ProgramFacts, mismatch: InputTypeMismatch) -> str | None:
    """The reason why a mistyped node input cannot be converted to its intended type, or None if it can."""
    value, found, intended = operand(mismatch.use), mismatch.found, mismatch.intended
    if not {found, intended} <= NUMBERS and not facts.is_retypable(value, intended):
        return f"no Cast turns {found} into {intended} and keeps its meaning"
    if {found, intended} <= INTS and found != intended and quantizers.is_quantized_data(mismatch.use):
        source = quantizers.upstream_quantized_output(value)
        if not (source and quantizers.is_unsigned_by_default(source) and facts.is_retypable(value, intended)):
            return f"`{value.name}` is quantised as {found}, so a Cast would change what it stands for; quantise again"
    return float_bit_pattern_warning(facts, value, found, intended)


def float_bit_pattern_warning(facts: ProgramFacts, value: Value, found: str, intended: str) -> str | None:
    """A message that warns that an integer constant may hold the raw bits of floats; None if it seems not to.

    Casting such a constant would give the wrong numbers.
    """
    if looks_like_float_bit_patterns(facts, value, found, intended):
        return f"`{value.name}` may hold {intended} bit patterns"
    return None


def doubt_about_conversion(facts: ProgramFacts, mismatch: InputTypeMismatch) -> TypeGuess | None:
    """The reason to doubt that casting a mismatched input gives what the author meant, or None."""
    found, intended = mismatch.found, mismatch.intended
    if quantizers.is_zero_point_input(mismatch.use) and {found, intended} <= INTS and BITS[found] == BITS[intended]:
        return TypeGuess(TypeDoubtReason.QUANTIZED_SIGN, found, intended)
    if intended in FLOATS and found in INTS and path_to_truncating_pow(facts, operand(mismatch.use)):
        return TypeGuess(TypeDoubtReason.TRUNCATING_POWER)
    return None


def may_hold_float_bits(facts: ProgramFacts, value: Value, found: str, declared: str) -> bool:
    """Whether an integer tensor that is declared as a float of the same width may hold raw float bits.

    That is suspected only of a non-constant tensor that comes from a data-movement op, such as Reshape.
    """
    is_buffer = not facts.constants.known(value) and not facts.scalars.is_python_number(value)
    return are_same_width_int_and_float(found, declared) and value.producer_op in traits.MOVES and is_buffer


def path_to_truncating_pow(facts: ProgramFacts, value: Value) -> list[Value]:
    """The values from this one back to an integer Pow that may drop a fraction. Empty if there is no such Pow."""
    path = {value: None}
    while value.node and value.producer_op in traits.MOVES and value.node.inputs and value.node.inputs[0] not in path:
        path[value := value.node.inputs[0]] = None
    if (
        value.node is None
        or value.producer_op != "Pow"
        or not value.node.inputs
        or facts.types.actual_type(value) not in INTS
    ):
        return []
    exponent = value.node.inputs[-1]
    known = facts.constants.known(exponent)
    if known and not known.unread_tensors:
        return list(path) if any(number < 0 or number % 1 for number in known.numbers) else []
    return list(path) if facts.types.actual_type(exponent) in FLOATS else []
