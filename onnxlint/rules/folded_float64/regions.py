"""Group float64 values into connected regions, and tell whether anything but constants needs them to be float64."""

from onnxlint.analysis.facts import rounding
from onnxlint.analysis.facts.producers import OWN_CAST_PREFIX
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import constraint_of_use, is_cast_input, is_model_output, producing_constraint
from onnxlint.ir.graph import TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import INTS, SIGNIFICANT_BITS


class Float64Region:
    """Float64 values that are linked by their types, and so can only become float32 together."""

    def __init__(self) -> None:
        self.constants: list[Value] = []
        self.constraints: list[TypeConstraint] = []
        self.values: list[Value] = []
        self.needs_float64 = False  # by an input, an output, a Cast, or an op that needs float64


class Float64RegionFinder:
    """Finds the region of each float64 constant."""

    def __init__(self, typing: TypeCheckResult) -> None:
        self._regions: dict[Value, Float64Region] = {}
        self._types, self._constants = typing.types, typing.facts.constants
        self._overridable = typing.program.model.has_overridable_inputs
        self._converted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended != "float64"}
        self._promoted = {mismatch.use for mismatch in typing.mismatches if mismatch.intended == "float64"}

    def region_containing(self, start: Value) -> Float64Region:
        """The region that a value lies in."""
        if start not in self._regions:
            region = self._regions[start] = Float64Region()
            region.values.append(start)
            seen: set[TypeConstraint] = set()
            for value in region.values:  # grows as it is read
                for constraint in self._visit_value(value, region):
                    if constraint not in seen:
                        seen.add(constraint)
                        self._add_constraint_to_region(constraint, region)
        return self._regions[start]

    def _visit_value(self, value: Value, region: Float64Region) -> list[TypeConstraint]:
        """Record what a value means for its region, and return the constraints that link it to other values."""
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
            if constraint is None or is_model_output(use) or self._is_cast_on_purpose(use):
                region.needs_float64 = True
            else:
                constraints.append(constraint)
        return constraints

    def _is_cast_on_purpose(self, use: Use) -> bool:
        """Whether a use is a Cast whose float64 input is meant: an earlier repair made it, or a large integer needs the
        digits.
        """
        if not is_cast_input(use):
            return False
        known = self._constants.known(operand(use)) if self._types.actual(use.node.outputs[0]) in INTS else None
        is_large = known is not None and any(
            rounding.classify_cast_effect(n, "float32") and abs(n) > 2 ** SIGNIFICANT_BITS["float32"]
            for n in known.numbers
        )
        return is_large or use.node.name.startswith(OWN_CAST_PREFIX)

    def _add_constraint_to_region(self, constraint: TypeConstraint, region: Float64Region) -> None:
        region.constraints.append(constraint)
        if (
            not constraint.is_safe_to_retype
            or not constraint.accepts("float32")
            or any(use in self._promoted for use in constraint.uses)
        ):
            region.needs_float64 = True
        for value in (*constraint.operands, *constraint.outputs):
            if self._types.actual(value) == "float64" and value not in self._regions:
                self._regions[value] = region
                region.values.append(value)
