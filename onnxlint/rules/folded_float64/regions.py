"""Group float64 values into connected regions, and tell whether anything but constants needs them to be float64."""

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.producers import OWN_CAST_PREFIX
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import constraint_of_use, is_cast_input, is_model_output, producing_constraint
from onnxlint.ir.graph import TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import INTS, SIGNIFICANT_BITS


class LinkedFloat64Values:
    """A group of float64 values that ops force to have one type, so they can only become float32 together."""

    def __init__(self) -> None:
        self.constants: list[Value] = []
        self.constraints: list[TypeConstraint] = []
        self.values: list[Value] = []
        self.needs_float64 = False  # by an input, an output, a Cast, or an op that needs float64


class LinkedFloat64Finder:
    """Finds, and caches, the groups of float64 values that ops force to have one type."""

    def __init__(self, typing: TypeCheckResult) -> None:
        self._regions: dict[Value, LinkedFloat64Values] = {}
        self._types, self._constants = typing.types, typing.facts.constants
        self._overridable = typing.program.model.allows_overriding_initializers
        self._converted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended != "float64"}
        self._promoted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended == "float64"}

    def values_linked_to(self, start: Value) -> LinkedFloat64Values:
        """Return the group of all float64 values that must have the same type as `start`."""
        if start not in self._regions:
            region = self._regions[start] = LinkedFloat64Values()
            region.values.append(start)
            seen: set[TypeConstraint] = set()
            for value in region.values:  # grows as it is read
                for constraint in self._record_value_and_find_links(value, region):
                    if constraint not in seen:
                        seen.add(constraint)
                        self._add_constraint_and_its_values(constraint, region)
        return self._regions[start]

    def _record_value_and_find_links(self, value: Value, region: LinkedFloat64Values) -> list[TypeConstraint]:
        """Record in `region` whether a value is a constant or must stay float64, and return its type constraints.

        Those are the constraints of its producer and its readers, which link it to further values.
        """
        producer = producing_constraint(value)
        if value.stored_type:
            region.constants.append(value)
        if (value.is_model_input and self._overridable) or not (producer or value.stored_type):
            region.needs_float64 = True
        constraints = [producer] if producer else []
        for use in value.uses:
            if use in self._converted:
                continue
            constraint = constraint_of_use(use)
            if constraint is None or is_model_output(use) or self._is_cast_needing_float64_input(use):
                region.needs_float64 = True
            else:
                constraints.append(constraint)
        return constraints

    def _is_cast_needing_float64_input(self, use: Use) -> bool:
        """Whether `use` is the input of a Cast, and has to stay float64.

        That is so if an earlier repair inserted the Cast, or if it casts a constant to an integer, and the constant is
        too large for float32 to hold exactly.
        """
        if not is_cast_input(use):
            return False
        known = self._constants.known(operand(use)) if self._types.actual_type(use.node.outputs[0]) in INTS else None
        is_large = known is not None and any(
            rounding.classify_cast_effect(n, "float32") and abs(n) > 2 ** SIGNIFICANT_BITS["float32"]
            for n in known.numbers
        )
        return is_large or use.node.name.startswith(OWN_CAST_PREFIX)

    def _add_constraint_and_its_values(self, constraint: TypeConstraint, region: LinkedFloat64Values) -> None:
        region.constraints.append(constraint)
        if (
            not constraint.retyping_spares_other_outputs
            or not constraint.accepts_type("float32")
            or any(use in self._promoted for use in constraint.uses)
        ):
            region.needs_float64 = True
        for value in (*constraint.operands, *constraint.outputs):
            if self._types.actual_type(value) == "float64" and value not in self._regions:
                self._regions[value] = region
                region.values.append(value)
