"""A table of each value's type. The type checker fills it, and later stages only read it."""

from onnxlint.ir.graph import Value


class TypeTable:
    """Maps each value to the type that it has and the type that it should have. An unknown type is None.

    The *actual* type is what the value's producer gives, once its operands agree. The *intended* type is the one that
    its readers are checked against. They differ where the producer gives the wrong type.
    """

    def __init__(self, draft: "TypeTable | None" = None) -> None:
        """Make an empty table or, if `draft` is given, one that starts with the intended types of `draft`."""
        self.table: dict[Value, str | None] = dict(draft.table) if draft else {}
        self.intended = self.table.get
        self._overruled: dict[Value, str] = {}

    def actual_type(self, value: Value) -> str | None:
        """The type that the value's producer gives it."""
        return self._overruled.get(value) or self.table.get(value)

    def intended_differs_from_actual(self, value: Value) -> bool:
        """Whether the type that the value should have differs from the one that its producer gives."""
        return value in self._overruled

    def set_intended_type(self, value: Value, intended: str) -> None:
        """Set the type that the value should have. `actual` still returns the type that it had until now."""
        actual = self.actual_type(value)
        self.table[value] = intended
        if actual and actual != intended:
            self._overruled[value] = actual
        else:
            self._overruled.pop(value, None)

    def copy_with_actual_types(self, changes: dict[Value, str]) -> "TypeTable":
        """A copy in which each value's intended type equals its actual type, and `changes` overrides both."""
        types = TypeTable(self)
        types.table.update(self._overruled)
        types.table.update(changes)
        return types
