"""Measure the If branches that the inputs do not take, by forcing their conditions."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.typecheck.checker import TypeCheckResult, typecheck
from onnxlint.engine.conversion.account import arithmetic_nodes_by_place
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
from onnxlint.ir.graph import Node
from onnxlint.model.dtypes import HALVES
from onnxlint.model.model import Model
from onnxlint.runtime.emulation.cuts import whole_model_slice, with_nested_nodes
from onnxlint.runtime.emulation.halves import round_to_half
from onnxlint.runtime.emulation.inner_sums import ops_summing_in_16_bits
from onnxlint.runtime.failures import RunError

log = logging.getLogger(__name__)


class UnsafeBranch(NamedTuple):
    """A forced If branch that goes wrong or nearly overflows in 16 bits, or that cannot be run."""

    forced: ForcedBranch
    near_overflow: Sequence[Node] = ()  # the source's nodes in it that give or read numbers near the type's limit


def branches_unsafe_in_16_bits(
    source: TypeCheckResult,
    draft: Model,
    forced: Sequence[ForcedBranch],
    request: MeasureRequest,
    targets: Sequence[str],
) -> list[UnsafeBranch]:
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
    return [unsafe for branch in forced if (unsafe := _measure_branch(evaluator, source, branch))]


def _measure_branch(evaluator: Evaluator, source: TypeCheckResult, branch: ForcedBranch) -> UnsafeBranch | None:
    """Run the draft through one forced branch, and compare it with the source. None if the branch is safe."""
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
        return UnsafeBranch(branch)
    headroom = OverflowHeadroom(twin, chains)
    near = [node for node in headroom.near if node in inside and node not in headroom.masked]
    if not near and not verdict.failed:
        return None
    with_readers = inside.intersection(chains.nodes_and_downstream_in_chains(*near))
    return UnsafeBranch(branch, _same_nodes_in_source(with_readers, typing, source))


def _same_nodes_in_source(nodes: set[Node], draft: TypeCheckResult, source: TypeCheckResult) -> list[Node]:
    """The source's arithmetic nodes of which these nodes of the draft are copies."""
    places = {place for place, node in arithmetic_nodes_by_place(draft).items() if node in nodes}
    return [node for place, node in arithmetic_nodes_by_place(source).items() if place in places]


def _round_to_input_types(typing: TypeCheckResult, case: InputCase) -> InputCase:
    """A copy of the case in which each array for a 16-bit model input is rounded to that type."""
    types = {name: typing.types.actual_type(typing.program.main.values[name]) or "" for name in case.feeds}
    narrow = {
        name: round_to_half(np.asarray(case.feeds[name]), type_) for name, type_ in types.items() if type_ in HALVES
    }
    return case._replace(feeds={**case.feeds, **narrow})
