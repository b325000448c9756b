"""Measure the branches that the inputs do not take, by overruling their conditions."""

import logging
from collections.abc import Sequence

import numpy as np

from onnxlint.analysis.facts.chains import Chains
from onnxlint.analysis.typecheck.checker import Typing, typecheck
from onnxlint.engine.conversion.survey import ForcedBranch, forcing
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import Case
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.headroom import Headroom
from onnxlint.evaluate.reference import Reference
from onnxlint.evaluate.request import Request
from onnxlint.evaluate.run import RunCounter, Version
from onnxlint.evaluate.twin import Twin
from onnxlint.ir.build import build
from onnxlint.ir.graph import Scope
from onnxlint.model.dtypes import HALVES
from onnxlint.model.model import Model
from onnxlint.runtime.emulation.cuts import whole, with_nested
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.emulation.inner_sums import sums_in_16_bits
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)


def doubtful_branches(
    source: Typing, draft: Model, forced: Sequence[ForcedBranch], request: Request, targets: Sequence[str]
) -> list[Scope]:
    """The source's branches that, in the draft, go wrong or come near the limit of 16 bits."""
    if not forced:
        return []
    typing = typecheck(build(draft))
    cut = whole(typing.program)._replace(inputs=tuple(forced[0].case.feeds))
    kernels = sums_in_16_bits(targets) | request.sums_in_16_bits
    evaluator = Evaluator(typing, cut, policies.for_floats(typing, request), RunCounter(request.progress), kernels)
    evaluator.begin("measuring the other branches", is_search=False)
    return [branch.scope for branch in forced if not _holds(evaluator, source, branch)]


def _holds(evaluator: Evaluator, source: Typing, branch: ForcedBranch) -> bool:
    typing = evaluator.typing
    copies = dict(
        zip(source.program.with_op("If"), typing.program.with_op("If"), strict=True)
    )  # an edit keeps their order
    overrides = forcing({copies[node]: value for node, value in branch.conditions.items()})
    case, chains, twin = _as_fed(typing, branch.case), Chains(typing.program, typing.types), Twin(evaluator, overrides)
    assert branch.scope.owner
    inside = set(with_nested(copies[branch.scope.owner].bodies[branch.scope.role].nodes))
    try:
        twin.on([case])
        baseline = Reference(source, "the source").baseline(evaluator, [case], Version((), forcing(branch.conditions)))
        twin.demand_numbers(baseline, is_own=False)
        verdict = evaluator.verdict(baseline, Version(chains.rounding, overrides))
    except RunError as error:
        log.debug("%s cannot be measured: %s", branch.scope.role, error)
        return False
    headroom = Headroom(twin, chains)
    return not verdict.failed and inside.isdisjoint(headroom.near.keys() - headroom.masked)


def _as_fed(typing: Typing, case: Case) -> Case:
    """The case, rounded where the draft's inputs have 16 bits."""
    types = {name: typing.types.actual(typing.program.main.values[name]) or "" for name in case.feeds}
    narrow = {name: rounded(np.asarray(case.feeds[name]), type_) for name, type_ in types.items() if type_ in HALVES}
    return case._replace(feeds={**case.feeds, **narrow})
