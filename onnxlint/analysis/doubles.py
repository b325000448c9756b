"""Connected regions of float64 values, and whether anything but constants calls for them."""

from onnxlint.analysis.analysis import Analysis
from onnxlint.analysis.graph import Value
from onnxlint.analysis.producers import OWN_CAST_PREFIX
from onnxlint.analysis.ties import Tie, is_converted, is_model_output, maker_of, reader_of


class Region:
    def __init__(self) -> None:
        self.constants: list[Value] = []
        self.ties: list[Tie] = []
        self.values: list[Value] = []
        self.called_for = False  # by an input, an output, a Cast, or an op that needs float64


class Regions:
    def __init__(self, analysis: Analysis) -> None:
        self._regions: dict[Value, Region] = {}
        self._overridable = analysis.program.model.has_overridable_inputs
        self._converted = {need.use for fault in analysis.faults for need in fault.needs if need.type != "float64"}
        self._promoted = {need.use for fault in analysis.faults for need in fault.needs if need.type == "float64"}

    def of(self, start: Value) -> Region:
        if start not in self._regions:
            region = self._regions[start] = Region()
            region.values.append(start)
            seen: set[Tie] = set()
            for value in region.values:  # grows as it is read
                for tie in self._ties(value, region):
                    if tie not in seen:
                        seen.add(tie)
                        self._add(tie, region)
        return self._regions[start]

    def _ties(self, value: Value, region: Region) -> list[Tie]:
        maker = maker_of(value)
        if value.given:
            region.constants.append(value)
        if (value.is_model_input and self._overridable) or not (maker or value.given):
            region.called_for = True
        ties = [maker] if maker else []
        for use in value.uses:
            if use in self._converted:
                continue
            tie = reader_of(use)
            # A repair casts the constants that it cannot store anew.
            if tie is None or is_model_output(use) or (is_converted(use) and use[0].name.startswith(OWN_CAST_PREFIX)):
                region.called_for = True
            else:
                ties.append(tie)
        return ties

    def _add(self, tie: Tie, region: Region) -> None:
        region.ties.append(tie)
        if not tie.is_open or not tie.accepts("float32") or any(use in self._promoted for use in tie.uses):
            region.called_for = True
        for value in (*tie.operands, *tie.outputs):
            if value.produced == "float64" and value not in self._regions:
                self._regions[value] = region
                region.values.append(value)
