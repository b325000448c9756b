"""Measure how far a model's outputs have moved since its last version, with both run as a GPU would run them."""

from typing import NamedTuple

from onnxlint.compare.comparator import Comparator
from onnxlint.compare.differences import Difference
from onnxlint.compare.reference import Reference
from onnxlint.compare.regions import ports_of
from onnxlint.compare.trials import Trials
from onnxlint.facts.chains import Chains
from onnxlint.measure.measurement import cut_for, tolerance_for
from onnxlint.measure.request import Request
from onnxlint.measure.result import described
from onnxlint.measure.sample_files import read_samples
from onnxlint.measure.twin import Twin
from onnxlint.model.errors import MisfitError
from onnxlint.runtime.emulation.cuts import Cut, whole
from onnxlint.runtime.failures import RunError
from onnxlint.runtime.inputs.draws import Inputs
from onnxlint.runtime.inputs.ports import UNBOUNDED
from onnxlint.typecheck.checker import Typing


class Drift(NamedTuple):
    tolerance: float
    difference: Difference = Difference()
    inputs: tuple[str, ...] = ()  # where the samples came from, or the shapes of the generated ones
    is_generated: bool = False
    failure: str | None = None  # why nothing was measured


def drift(typing: Typing, old: Reference, request: Request) -> Drift:
    """A failure is no error, since the change may be the one that mends the old version."""
    chains = Chains(typing.program, typing.types)
    tolerance = tolerance_for(typing, chains, request)
    try:
        samples = list(read_samples(request, typing.program))
        cut = _with_common_outputs(cut_for(typing, samples), old)
        trials = Trials(Comparator(typing, cut, tolerance), request.progress)
        trials.begin("comparing with the last version")
        twin = Twin(trials, Inputs(typing.facts, ports_of(typing, cut, lambda value: UNBOUNDED)))
        exact = twin.on_samples(samples, has_angles=False)
        truth = old.truth(trials, exact.cases, as_deployed=old.is_16_bit)
        twin.demand_numbers(truth, is_own=False)
        difference = trials.compare(truth, exact.outputs)
        if chains.nodes or difference.harm > tolerance:  # to round, or to see through near ties
            difference = trials.difference(truth, chains.rounding)
    except MisfitError as error:
        return Drift(tolerance, failure=error.problem)
    except RunError as error:
        return Drift(tolerance, failure=str(error))
    return Drift(tolerance, difference, described(exact.cases), is_generated=not samples)


def _with_common_outputs(cut: Cut, old: Reference) -> Cut:
    """With no name in common, the outputs are paired by their place."""
    known = whole(old.typing.program).outputs
    return cut._replace(outputs=tuple(name for name in cut.outputs if name in known) or cut.outputs)
