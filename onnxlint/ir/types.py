"""A table of each value's type. The type checker fills it, and later stages only read it."""

from onnxlint.ir.graph import Value


class TypeTable:
    """The actual and the intended type of each value. None stands for an unknown type.

    The *actual* type is what a value's producer gives, once its operands agree. The *intended* type is the one
    that its readers are checked against. They differ where the producer is the one at fault.
    """

    def __init__(self, draft: "TypeTable | None" = None) -> None:
        """Start empty, or as a copy of the intended types of an earlier table."""
        self.table: dict[Value, str | None] = dict(draft.table) if draft else {}
        self.intended = self.table.get
        self._overruled: dict[Value, str] = {}

    def actual(self, value: Value) -> str | None:
        """The type that the value's producer gives it."""
        return self._overruled.get(value) or self.table.get(value)

    def has_other_intended_type(self, value: Value) -> bool:
        """Whether the value's intended type differs from its actual one."""
        return value in self._overruled

    def set_intended_type(self, value: Value, intended: str) -> None:
        """Set the value's intended type. The type that it had until now is kept as its actual type."""
        actual = self.actual(value)
        self.table[value] = intended
        if actual and actual != intended:
            self._overruled[value] = actual
        else:
            self._overruled.pop(value, None)

    def copy_with_actual_types(self, changes: dict[Value, str]) -> "TypeTable":
        """A copy of the table in which each value has only its actual type, or the type that `changes` gives it."""
        types = TypeTable(self)
        types.table.update(self._overruled)
        types.table.update(changes)
        return types
