"""Measure the If branches that the inputs do not take, by forcing their conditions."""

import logging
from collections.abc import Sequence

import numpy as np

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.typecheck.checker import TypeCheckResult, typecheck
from onnxlint.engine.conversion.survey import ForcedBranch, overrides_forcing_branches
from onnxlint.evaluate import policies
from onnxlint.evaluate.cases import InputCase
from onnxlint.evaluate.evaluator import Evaluator
from onnxlint.evaluate.explain.headroom import OverflowHeadroom
from onnxlint.evaluate.reference import ReferenceModel
from onnxlint.evaluate.request import MeasureRequest
from onnxlint.evaluate.run import RunConfiguration, RunCounter
from onnxlint.evaluate.twin import UnroundedModelRunner
from onnxlint.ir.build import build_program
from onnxlint.ir.graph import Scope
from onnxlint.model.dtypes import HALVES
from onnxlint.model.model import Model
from onnxlint.runtime.emulation.cuts import whole_model_slice, with_nested_nodes
from onnxlint.runtime.emulation.halves import round_to_half
from onnxlint.runtime.emulation.inner_sums import ops_summing_in_16_bits
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)


def branches_unsafe_in_16_bits(
    source: TypeCheckResult,
    draft: Model,
    forced: Sequence[ForcedBranch],
    request: MeasureRequest,
    targets: Sequence[str],
) -> list[Scope]:
    """Those of the source's `forced` If branches that go wrong, or nearly overflow, in the converted `draft`.

    Each `forced` branch is run by overriding its If's condition. One that cannot be run counts as unsafe.
    """
    if not forced:
        return []
    typing = typecheck(build_program(draft))
    cut = whole_model_slice(typing.program)._replace(inputs=tuple(forced[0].case.feeds))
    kernels = ops_summing_in_16_bits(targets) | request.sums_in_16_bits
    evaluator = Evaluator(
        typing, cut, policies.float_rounding_policy(typing, request), RunCounter(request.progress), kernels
    )
    evaluator.begin_step("measuring the other branches", is_search=False)
    return [branch.scope for branch in forced if not _is_branch_safe_in_16_bits(evaluator, source, branch)]


def _is_branch_safe_in_16_bits(evaluator: Evaluator, source: TypeCheckResult, branch: ForcedBranch) -> bool:
    typing = evaluator.typing
    # An edit keeps their order.
    copies = dict(zip(source.program.nodes_with_op("If"), typing.program.nodes_with_op("If"), strict=True))
    overrides = overrides_forcing_branches({copies[node]: value for node, value in branch.conditions.items()})
    case = _round_to_input_types(typing, branch.case)
    chains = HalfArithmeticGraph(typing.program, typing.types)
    twin = UnroundedModelRunner(evaluator, overrides)
    assert branch.scope.owner
    inside = set(with_nested_nodes(copies[branch.scope.owner].bodies[branch.scope.role].nodes))
    try:
        twin.run_cases([case])
        baseline = ReferenceModel(source, "the source").run_as_baseline(
            evaluator, [case], RunConfiguration((), overrides_forcing_branches(branch.conditions))
        )
        twin.require_comparable_outputs(baseline, is_own=False)
        verdict = evaluator.run_and_judge(baseline, RunConfiguration(chains.rounding, overrides))
    except RunError as error:
        log.debug("%s cannot be measured: %s", branch.scope.role, error)
        return False
    headroom = OverflowHeadroom(twin, chains)
    return not verdict.failed and inside.isdisjoint(headroom.near.keys() - headroom.masked)


def _round_to_input_types(typing: TypeCheckResult, case: InputCase) -> InputCase:
    """A copy of the case in which each array for a 16-bit model input is rounded to that type."""
    types = {name: typing.types.actual_type(typing.program.main.values[name]) or "" for name in case.feeds}
    narrow = {
        name: round_to_half(np.asarray(case.feeds[name]), type_) for name, type_ in types.items() if type_ in HALVES
    }
    return case._replace(feeds={**case.feeds, **narrow})
