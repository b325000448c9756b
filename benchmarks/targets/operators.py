"""Agreement on one-node models: `python -m benchmarks.targets.operators TARGET [--oracles FOLDER] [--run]`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import onnx

from benchmarks.targets.cases import Case, cases, with_defaults
from onnxlint.analysis.targets import registry
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.placement import ModelPlacement, place_model
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes
from scripts.targets.oracle import Oracle
from scripts.targets.samples import operator_tests

LEAST_AGREEMENT = {"ort-cpu": 0.995, "ort-cuda": 0.97, "ort-webgpu": 0.97, "ort-web": 0.97}
MOST_FALSE_ERRORS = 0.002
_WORST_FIRST = (
    NodePlacement.REFUSED_AT_LOAD,
    NodePlacement.REFUSED_AT_RUN,
    NodePlacement.UNCHECKED,
    NodePlacement.FALLBACK,
)


class Comparison(NamedTuple):
    case: Case
    said: NodePlacement
    real: NodePlacement
    error: str

    @property
    def is_false_error(self) -> bool:
        return self.said.is_refusal and not self.real.is_refusal

    @property
    def is_false_warning(self) -> bool:
        return self.said is NodePlacement.FALLBACK and self.real is NodePlacement.NATIVE


def placement_of(model: onnx.ModelProto, target: str) -> ModelPlacement:
    return place_model(typecheck(build_program(model_from_bytes(model.SerializeToString()))), registry.load(target))


def worst(placement: ModelPlacement) -> NodePlacement:
    node_placements = {decision.where for decision in (*placement.decisions.values(), *placement.interface.values())}
    return next((where for where in _WORST_FIRST if where in node_placements), NodePlacement.NATIVE)


def compare(case: Case, oracle: Oracle, *, run_all: bool = False) -> Comparison:
    """A model is run only if it is said to fail then, or with `run_all`."""
    placement = placement_of(case.model, oracle.target)
    said = worst(placement)
    if said is NodePlacement.NATIVE and placement.decisions:
        said = NodePlacement.FALLBACK  # a runtime tells only that a node is on the CPU, not whether that is by design
    answer = oracle.load(case.model)
    real = NodePlacement.REFUSED_AT_LOAD if answer.crashed else oracle.placement_of(case.model, answer)
    # Nothing can be computed on the stand-ins for CUDA, but a node that falls back needs none of them.
    can_run = real is NodePlacement.FALLBACK or (real is NodePlacement.NATIVE and oracle.target != "ort-cuda")
    if can_run and (run_all or said is NodePlacement.REFUSED_AT_RUN) and (runnable := with_defaults(case)):
        answer = oracle.load(runnable, run=True)
        real = NodePlacement.REFUSED_AT_RUN if answer.run_error or answer.crashed else real
    return Comparison(case, said, real, "a crash" if answer.crashed else answer.load_error or answer.run_error)


def holds(target: str, comparisons: list[Comparison]) -> bool:
    """An unchecked node counts as a disagreement."""
    agreeing = sum(comparison.said is comparison.real for comparison in comparisons)
    false_errors = sum(comparison.is_false_error for comparison in comparisons)
    total = len(comparisons)
    return agreeing >= LEAST_AGREEMENT[target] * total and false_errors <= MOST_FALSE_ERRORS * total


def disagreements(comparisons: Iterable[Comparison]) -> list[str]:
    """A line for each operator and pair of placements."""
    groups: dict[tuple[str, str, str], list[Comparison]] = {}
    for each in (each for each in comparisons if each.said is not each.real):
        groups.setdefault((each.case.model.graph.node[0].op_type, each.said.value, each.real.value), []).append(each)
    return [
        f"{op}: {len(group)} said {said}, really {real}, as {group[0].case.name}. {group[0].error[-160:]}".strip()
        for (op, said, real), group in sorted(groups.items())
    ]


def summary(target: str, comparisons: list[Comparison]) -> str:
    total, agreeing = len(comparisons), sum(each.said is each.real for each in comparisons)
    really = ", ".join(f"{n:,} {real.value}" for real, n in Counter(each.real for each in comparisons).most_common())
    return (
        f"{target}: {agreeing:,} of {total:,} agree ({agreeing / total:.2%}), "
        f"{sum(each.is_false_error for each in comparisons)} false errors, "
        f"{sum(each.is_false_warning for each in comparisons)} false warnings. Really {really}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=LEAST_AGREEMENT)
    parser.add_argument("--oracles", type=Path, help="the folder that scripts/targets/setup.sh filled")
    parser.add_argument("--run", action="store_true", help="run every model that loads, too")
    arguments = parser.parse_args()
    with Oracle(arguments.target, arguments.oracles) as oracle:
        print(oracle.describe()["version"])
        models = cases(operator_tests(), registry.load(arguments.target).newest_opsets)
        comparisons = [compare(case, oracle, run_all=arguments.run) for case in models]
    print(*disagreements(comparisons), summary(arguments.target, comparisons), sep="\n")
    return int(not holds(arguments.target, comparisons))


if __name__ == "__main__":
    sys.exit(main())
