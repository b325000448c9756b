"""Connected regions of float64 values, and whether anything but constants calls for them."""

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.producers import OWN_CAST_PREFIX
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.constraints import constraint_at, constraint_of, is_converted, is_model_output
from onnxlint.ir.graph import Constraint, Use, Value, operand
from onnxlint.model.dtypes import INTS, SIGNIFICANT_BITS


class Region:
    """Float64 values that are linked by their types, and so can only become float32 together."""

    def __init__(self) -> None:
        self.constants: list[Value] = []
        self.constraints: list[Constraint] = []
        self.values: list[Value] = []
        self.called_for = False  # by an input, an output, a Cast, or an op that needs float64


class Regions:
    """Finds the region of each float64 constant."""

    def __init__(self, typing: Typing) -> None:
        self._regions: dict[Value, Region] = {}
        self._types, self._constants = typing.types, typing.facts.constants
        self._overridable = typing.program.model.has_overridable_inputs
        self._converted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended != "float64"}
        self._promoted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended == "float64"}

    def of(self, start: Value) -> Region:
        """The region that a value lies in."""
        if start not in self._regions:
            region = self._regions[start] = Region()
            region.values.append(start)
            seen: set[Constraint] = set()
            for value in region.values:  # grows as it is read
                for constraint in self._constraints(value, region):
                    if constraint not in seen:
                        seen.add(constraint)
                        self._add(constraint, region)
        return self._regions[start]

    def _constraints(self, value: Value, region: Region) -> list[Constraint]:
        producer = constraint_of(value)
        if value.stored_type:
            region.constants.append(value)
        if (value.is_model_input and self._overridable) or not (producer or value.stored_type):
            region.called_for = True
        constraints = [producer] if producer else []
        for use in value.uses:
            if use in self._converted:
                continue
            constraint = constraint_at(use)
            if constraint is None or is_model_output(use) or self._is_cast_on_purpose(use):
                region.called_for = True
            else:
                constraints.append(constraint)
        return constraints

    def _is_cast_on_purpose(self, use: Use) -> bool:
        """Whether a Cast to float64 was meant: by an earlier repair, or for a large integer's digits."""
        if not is_converted(use):
            return False
        known = self._constants.known(operand(use)) if self._types.actual(use.node.outputs[0]) in INTS else None
        is_large = known is not None and any(
            rounding.fit(n, "float32") and abs(n) > 2 ** SIGNIFICANT_BITS["float32"] for n in known.numbers
        )
        return is_large or use.node.name.startswith(OWN_CAST_PREFIX)

    def _add(self, constraint: Constraint, region: Region) -> None:
        region.constraints.append(constraint)
        if (
            not constraint.can_change_type
            or not constraint.accepts("float32")
            or any(use in self._promoted for use in constraint.uses)
        ):
            region.called_for = True
        for value in (*constraint.operands, *constraint.outputs):
            if self._types.actual(value) == "float64" and value not in self._regions:
                self._regions[value] = region
                region.values.append(value)
