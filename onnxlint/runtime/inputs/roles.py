"""Guess what each input means to the model, and so which numbers it may hold, from the graph or else from its name."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.idioms.paths import uses_up_to_heavy_ops
from onnxlint.ir.declarations import declared_dims
from onnxlint.ir.graph import Node, Use, Value
from onnxlint.model.dtypes import ALL_FLOATS
from onnxlint.ops import traits
from onnxlint.ops.record import Setting
from onnxlint.runtime.emulation.cuts import is_stored_tensor
from onnxlint.runtime.inputs.ports import InputSpec


class InputMeaning(Enum):
    """What a model input is for: plain data, indices, a mask and so on.

    The comment on each member says how it uses `InputRole.number`.
    """

    DATA = auto()  # any number will do, or those just above `number`
    INDEX = auto()  # below `number`
    POSITION = auto()  # 0, 1, 2 and so on, below `number` if there is one
    MASK = auto()  # zeros and ones, of which `number` marks padding; by default 0 does
    FLAG = auto()  # one bool
    COUNT = auto()  # of a Loop's trips or a Range's elements
    LENGTH = auto()  # of the sequence, plus `number`
    TOTAL_LENGTH = auto()  # the same with the cached past
    SHAPE = auto()  # that Reshape gives a tensor
    SETTINGS = auto()  # a few floats that scale a duration, and so are positive
    FIXED = auto()  # always `number`


class InputRole(NamedTuple):
    """What a model input is for, with a number that goes with that, such as the vocabulary size for token ids."""

    meaning: InputMeaning
    number: int | None = None


SAMPLE_RATE = 16_000  # what speech models are trained on
_SMALLEST_EPOCH = 65_504  # with ordinary inputs, the difference would overflow float16
_MOST_SETTINGS = 4
_SMALLEST_TABLE = 2  # assumed where the size is unknown: token types have two rows, and little has fewer
_ZERO = InputRole(InputMeaning.FIXED, 0)
_ONE = InputRole(InputMeaning.FIXED, 1)
_LENGTH = InputRole(InputMeaning.LENGTH, 0)
_COUNT, _MASK = InputRole(InputMeaning.COUNT), InputRole(InputMeaning.MASK)
_ROLES: dict[Setting, InputRole] = {
    "zero": _ZERO, "one": _ONE, "count": _COUNT, "length": _LENGTH, "mask": _MASK,
    "shape": InputRole(InputMeaning.SHAPE), "index": InputRole(InputMeaning.INDEX, _SMALLEST_TABLE),
    "total length": InputRole(InputMeaning.TOTAL_LENGTH, 0), "last position": InputRole(InputMeaning.TOTAL_LENGTH, -1),
}  # fmt: skip
_KEEP_NUMBERS = traits.COMMUTES_WITH_ROUNDING | traits.CASTS
# An index or a size is often computed from an integer. Mod is not here: it makes any number a valid index.
_COMPUTE_INDICES = traits.SUMS | {"Mul", "Div", "Neg", "CumSum"}


def guess_input_role(facts: ProgramFacts, port: InputSpec) -> InputRole:
    """Guess what an input means, from the ops that read it and from its name."""
    role = _role_from_uses_and_name(facts, port)
    if (
        role.meaning is InputMeaning.MASK
        and facts.idiom_finder.mask_analysis.number_that_marks_padding(port.value) == 1
    ):
        return InputRole(InputMeaning.MASK, 1)
    return role


def _role_from_uses_and_name(facts: ProgramFacts, port: InputSpec) -> InputRole:
    words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", port.value.name).lower()))
    if not port.value.is_input:  # an exporter names what is computed after the layer that it lies in
        words = set()
    is_single = port.dims is not None and all(dim == 1 for dim in port.dims)
    if port.type == "bool":
        return InputRole(InputMeaning.FLAG) if is_single else _MASK
    if not is_single and any(word.endswith(("mask", "masks")) for word in words):
        return _MASK
    is_float = port.type in ALL_FLOATS
    uses = list(_uses_through_pass_through_ops(port.value, computes=not is_float))
    roles = [role for use, is_direct in uses if (role := _role_implied_by_use(use, is_direct, is_float=is_float))]
    limit = min((role.number or 1 for role in roles if role.meaning is InputMeaning.INDEX), default=None)
    if not is_float and words & {"position", "positions", "pos"}:
        return InputRole(InputMeaning.POSITION, limit)
    if limit is not None:
        return InputRole(InputMeaning.INDEX, limit)
    if roles:
        return roles[0]
    direct = [use for use, is_direct in uses if is_direct]
    if is_single and ("sr" in words or (words & {"sample", "sampling"} and "rate" in words)):
        return InputRole(
            InputMeaning.FIXED, next(filter(None, _integers_tested_for_equality(facts, direct)), SAMPLE_RATE)
        )
    if not is_float and is_single and any(map(_is_in_loop_condition, direct)):
        return _COUNT
    if not is_float and not is_single and facts.idiom_finder.mask_analysis.is_used_as_binary_mask(port.value):
        return _MASK
    if not is_float and words & {"length", "lengths", "len", "lens"}:
        return _LENGTH
    if is_float and _holds_speed_or_duration_factors(facts, port):
        return InputRole(InputMeaning.SETTINGS)
    can_count_time = not is_float or port.type == "float64"
    return InputRole(
        InputMeaning.DATA, min(_large_subtracted_constants(facts, direct), default=None) if can_count_time else None
    )


def _holds_speed_or_duration_factors(facts: ProgramFacts, port: InputSpec) -> bool:
    """Whether the input is 2 to 4 floats that scale an output's length, such as a speech model's speed.

    Such numbers have to be positive.
    """
    is_short_list = port.dims is not None and len(port.dims) == 1 and port.dims[0] in range(2, _MOST_SETTINGS + 1)
    if not is_short_list or not port.value.is_input:
        return False
    results = (value for node, _ in uses_up_to_heavy_ops(port.value) for value in node.outputs)
    return not set(steering.rounded_floats_setting_shapes(facts)).isdisjoint(results)


def underlying_constant(value: Value | None) -> Value | None:
    """The stored constant that a value is, or is a cast or dequantised copy of; None if there is none."""
    while value and value.node and value.producer_op in (*traits.CASTS, "Identity", "DequantizeLinear"):
        value = value.node.input(0)
    if value and value.is_input and value.scope.is_function and value.scope.owner:
        return underlying_constant(value.scope.owner.input(value.scope.inputs.index(value)))
    return value if value and is_stored_tensor(value) else None


def values_across_call_or_subgraph(use: Use) -> list[Value]:
    """The values that receive this node input when it is passed into or out of a function or subgraph.

    For example, a call's argument becomes the function's parameter. The list is empty for an ordinary input.
    """
    node, slot = use
    if node.is_call or (node.op == "Loop" and slot > 1) or node.op == "Scan":
        return [value for body in node.bodies.values() for value in body.inputs[slot : slot + 1]]
    if node.is_scope_output_node and (owner := node.scope.owner) and (owner.is_call or owner.op == "If"):
        return owner.outputs[slot : slot + 1]
    return []


def _uses_through_pass_through_ops(start: Value, *, computes: bool) -> Iterator[tuple[Use, bool]]:
    """Yield (node input, is_direct) for each place that a value's numbers flow to, nearest first.

    It follows ops that only move, pick or cast numbers, and with `computes` also simple arithmetic. `is_direct` is
    False once the path has passed through such arithmetic.
    """
    pending, seen = [(start, True)], {start}
    for value, is_direct in pending:
        for use in value.uses:
            yield use, is_direct
            node = use.node
            computed = computes and node.op in _COMPUTE_INDICES
            is_data = use.slot == 0 or node.op in ("Concat", "Min", "Max")
            kept = node.op in _KEEP_NUMBERS and (use.slot > 0 if node.op == "Where" else is_data)
            for later in node.outputs if computed or kept else values_across_call_or_subgraph(use):
                if later not in seen:
                    seen.add(later)
                    pending.append((later, is_direct and not computed))


def _role_implied_by_use(use: Use, is_direct: bool, *, is_float: bool) -> InputRole | None:
    node, slot = use
    record = traits.op_record(node.op)
    if is_float and node.op in ("RotaryEmbedding", "Attention"):  # two ops share each name, with other slots
        return None
    if slot in record.tables:
        return InputRole(
            InputMeaning.INDEX, _lookup_table_size(node, record.tables[slot]) if is_direct else _SMALLEST_TABLE
        )
    role = _ROLES[record.settings[slot]] if slot in record.settings else None
    return role if is_direct or role is not _MASK else None


def _lookup_table_size(node: Node, slot: int) -> int:
    table = node.input(slot)
    if (stored := underlying_constant(table)) and stored.stored_tensor is not None:
        dims: tuple[int | str, ...] = tuple(stored.stored_tensor.dims)
    else:
        dims = (table and declared_dims(table.declaration)) or ()
    axis = node.int_attribute("gather_axis" if node.op == "GatherBlockQuantized" else "axis")
    size = dims[axis] if -len(dims) <= axis < len(dims) else ""
    return size if isinstance(size, int) else _SMALLEST_TABLE


def _integers_tested_for_equality(facts: ProgramFacts, uses: list[Use]) -> Iterator[int]:
    for node, slot in uses:
        other = node.input(1 - slot) if node.op == "Equal" and slot < 2 else None
        if other and isinstance(number := facts.constants.uniform_number(other), int):
            yield number


def _large_subtracted_constants(facts: ProgramFacts, uses: list[Use]) -> Iterator[int]:
    """The large constants that are subtracted from a model input at these uses, such as a timestamp's epoch.

    Real values of that input lie close to such a constant.
    """
    for node, slot in uses:
        number = facts.constants.uniform_number(node.inputs[-1]) if node.op == "Sub" and slot == 0 else None
        if number is not None and _SMALLEST_EPOCH < number < 2**62:
            yield int(number)


def _is_in_loop_condition(use: Use) -> bool:
    """Whether the input is compared to decide if a Loop goes on, as `n` is in `while i < n`."""
    node = use.node
    is_in_loop = node.scope.owner is not None and node.scope.owner.op == "Loop"
    return is_in_loop and node.op in traits.COMPARISONS and any((node.scope.exit, 0) in v.uses for v in node.outputs)
