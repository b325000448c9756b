"""Whether a model that works gives the same results without an upcast."""

from collections.abc import Mapping

from onnxlint.facts.narrowing import narrowing_to
from onnxlint.ir.constraints import constraint_at, ignores_type, is_converted, type_dependents
from onnxlint.ir.graph import Use, Value, operand
from onnxlint.ir.memo import Memo
from onnxlint.model.dtypes import holds
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.spread import spread
from onnxlint.typecheck.checker import Typing

_ESCAPES = "the wide result is not cast back, so what the model returns changes"


class Upcasts:
    def __init__(self, typing: Typing, casts: Mapping[Value, str]) -> None:
        self._types = typing.types
        self._narrowed = spread(Assignment(typing), casts)
        self._narrow = dict(casts) | {value: type_ for c, type_ in self._narrowed.items() for value in c.outputs}
        self._narrowings = {type_: narrowing_to(type_, typing.ranges) for type_ in set(casts.values())}
        self._escapes = Memo(self._later, self._derive_escapes, False)
        self._harm: Memo[str | None] = Memo(self._later, self._derive_harm, None)

    def why_unsafe(self, cast: Value) -> str | None:
        return _ESCAPES if self._escapes(cast) else self._harm(cast)

    def _later(self, value: Value) -> list[Value]:
        return [later for later in type_dependents(value) if later in self._narrow]

    def _derive_escapes(self, value: Value) -> bool:
        return any(map(self._is_read_wide, value.uses)) or any(map(self._escapes, self._later(value)))

    def _is_read_wide(self, use: Use) -> bool:
        narrow = self._narrow[operand(use)]
        if is_converted(use):
            return not holds(narrow, self._types.actual(use.node.outputs[0]) or "")
        return not ignores_type(use) and constraint_at(use) not in self._narrowed

    def _derive_harm(self, value: Value) -> str | None:
        narrowing = self._narrowings[self._narrow[value]]
        readers = (reader for use in value.uses if (reader := constraint_at(use)) and reader in self._narrowed)
        harm = next(filter(None, map(narrowing.own_harm, readers)), None)
        return str(harm) if harm else next(filter(None, map(self._harm, self._later(value))), None)
