"""The Sin or Cos of an angle that is made of positions or timesteps, and of constants."""

from collections.abc import Iterator
from functools import partial

from onnxlint.ir.constraints import cast_source, constraint_of
from onnxlint.ir.flow import closure
from onnxlint.ir.graph import Value
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import FLOATS, HALVES, SIGNIFICANT_BITS
from onnxlint.ops import traits
from onnxlint.rules.float16_hazard.paths import HazardSite, Paths, producers, skips_integers

HARMLESS_ERROR = 2**-6  # of an angle, in radians; its sine is then off by less than 2%
_ARITHMETIC = (traits.MAKES_ANGLES | traits.ELEMENTWISE | traits.COUNTS | {"Range"}) - traits.BOUNDS_RESULT
_NOTE = "frequencies that were rounded as they were stored stay so; --reference restores them"


def phases(paths: Paths) -> Iterator[HazardSite]:
    ingredients = partial(_ingredients, paths)

    def derive(value: Value) -> bool:
        return any(map(has_data, parts)) if (parts := ingredients(value)) else _is_data(paths, value)

    has_data: Memo[bool] = Memo(ingredients, derive, False)
    for phase in paths.program.with_op(*traits.PHASES):
        if (angle := phase.input(0)) is None or has_data(angle):
            continue
        path = closure([angle], ingredients)
        origin = paths.first_rounded(_from_positions(paths, path), HALVES)
        if origin and not _is_small(paths, angle, dtype := paths.type_of(origin) or ""):
            what = f"a position or timestep on its way to a sine, in {skips_integers(dtype)}"
            yield HazardSite(origin, what, [*producers(filter(ingredients, path)), phase], (_NOTE,))


def _ingredients(paths: Paths, value: Value) -> list[Value]:
    """The path begins at an integer, so nothing lies before one."""
    if paths.type_of(value) not in FLOATS:
        return []
    if source := cast_source(value):
        return [source]
    constraint = constraint_of(value)
    return constraint.operands if constraint and constraint.op in traits.MOVES | _ARITHMETIC else []


def _is_data(paths: Paths, start: Value) -> bool:
    """An activation or a layer's weights. The sine of those, as in Snake or SIREN, is no phase."""
    if _is_position(paths, start) or _may_be_timestep(paths, start):
        return False
    known = paths.constants.known(start)
    return known is None or bool(known.unread)


def _is_position(paths: Paths, value: Value) -> bool:
    return value.op == "Range" or paths.type_of(value) not in (*FLOATS, None)


def _may_be_timestep(paths: Paths, value: Value) -> bool:
    """An input with one float for each sample."""
    return value.is_model_input and not value.stored_type and paths.facts.scalars.rank(value) in (0, 1)


def _from_positions(paths: Paths, path: list[Value]) -> list[Value]:
    """The values of the path that depend on a position."""
    results: dict[Value, list[Value]] = {}
    for value in path:
        for ingredient in _ingredients(paths, value):
            results.setdefault(ingredient, []).append(value)

    def after(starts: list[Value]) -> list[Value]:
        return closure(starts, lambda value: results.get(value, ()))

    timesteps = [value for value in path if _may_be_timestep(paths, value) and _is_spread(paths, after([value]))]
    return after([*(value for value in path if _is_position(paths, value)), *timesteps])


def _is_spread(paths: Paths, values: list[Value]) -> bool:
    """Whether the first value gets an axis for its frequencies, which tells a timestep from a row of data."""
    is_single = paths.facts.is_scalar(values[0]) or _declared_sizes(values[0]) == [1]
    has_axis = is_single or any(value.op in ("Unsqueeze", "Reshape", "Einsum") for value in values)
    products = (node for node in producers(values) if node.op in traits.MAKES_ANGLES)
    tables = (operand for node in products for operand in node.inputs if operand not in values)
    return has_axis and not all(map(paths.facts.is_scalar, tables))


def _declared_sizes(value: Value) -> list[int]:
    return [dim.dim_value for dim in value.declaration.type.tensor_type.shape.dim] if value.declaration else []


def _is_small(paths: Paths, angle: Value, dtype: str) -> bool:
    return bool(paths.range_of(angle).peak * 2.0 ** -SIGNIFICANT_BITS[dtype] <= HARMLESS_ERROR)
