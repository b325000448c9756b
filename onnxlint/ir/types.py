"""A table of each value's type. The type checker fills it, and later stages only read it."""

from onnxlint.ir.graph import Value


class Types:
    """A type of None is unknown.

    The *actual* type is what a value's producer gives, once its operands agree. The *intended* type is the one
    that its readers are checked against. They differ where the producer is the one at fault.
    """

    def __init__(self, draft: "Types | None" = None) -> None:
        """Values that are not assigned yet have the types of the `draft`."""
        self.table: dict[Value, str | None] = dict(draft.table) if draft else {}
        self.intended = self.table.get
        self._overruled: dict[Value, str] = {}

    def actual(self, value: Value) -> str | None:
        return self._overruled.get(value) or self.table.get(value)

    def is_overruled(self, value: Value) -> bool:
        return value in self._overruled

    def overrule(self, value: Value, intended: str) -> None:
        actual = self.actual(value)
        self.table[value] = intended
        if actual and actual != intended:
            self._overruled[value] = actual
        else:
            self._overruled.pop(value, None)

    def produced_as(self, changes: dict[Value, str]) -> "Types":
        """A new table in which each value has its actual type, or the one in `changes`."""
        types = Types(self)
        types.table.update(self._overruled)
        types.table.update(changes)
        return types
