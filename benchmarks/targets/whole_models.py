"""Agreement on whole models: `python -m benchmarks.targets.whole_models TARGET PATH ... [--oracles FOLDER]`.

A model agrees if it loads exactly when no node is said to be refused, and each node is on the provider that is said.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx

from benchmarks.targets.operators import LEAST_AGREEMENT, placement_of, worst
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.placement import ModelPlacement
from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes
from onnxlint.model.walk import subgraphs
from scripts.targets.oracle import Answer, Oracle

_ON_CPU = (NodePlacement.SHAPE, NodePlacement.FOLDED, NodePlacement.FALLBACK)
_NAME = re.compile(r"<\d+>")  # inlining adds to a name at both ends


def _nodes(nodes: list[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in (graph for attribute in node.attribute for graph in subgraphs(attribute)):
            yield from _nodes(graph.node)


def numbered(path: Path) -> onnx.ModelProto:
    """The model with a name for each node that can be found again in the runtime's answer."""
    model = onnx.load(path)
    for number, node in enumerate(_nodes([*model.graph.node, *(n for f in model.functions for n in f.node)])):
        node.name = f"<{number}>"
    return model


def real_places(answer: Answer) -> set[tuple[str, str, bool]]:
    """Name, op, and whether it is on the CPU, for the nodes that the runtime has not replaced."""
    named = ((_NAME.search(name), op, is_taken) for name, op, is_taken in answer.nodes)
    return {(match[0], op, not is_taken) for match, op, is_taken in named if match}


def misplaced(model: onnx.ModelProto, placement: ModelPlacement, answer: Answer) -> tuple[int, list[str]]:
    """How many nodes were compared, and a line for each that is elsewhere than said."""
    said = {(node.name, node.op): decision.where for node, decision in placement.decisions.items()}
    own = {(node.name, node.op) for node in build_program(model_from_bytes(model.SerializeToString())).nodes()}
    compared = sorted(place for place in real_places(answer) if place[:2] in own)
    node_placements = ((name, op, on_cpu, said.get((name, op), NodePlacement.NATIVE)) for name, op, on_cpu in compared)
    wrong = [
        f"{op} {name} is not {where.value}"
        for name, op, on_cpu, where in node_placements
        if on_cpu != (where in _ON_CPU)
    ]
    return len(compared), wrong


def false_alarms(placement: ModelPlacement, optimized: Answer) -> list[str]:
    """The errors and fallbacks that default optimisation, which is what users run, proves wrong."""
    if worst(placement) is NodePlacement.REFUSED_AT_LOAD:
        return [] if optimized.load_error else ["loads once optimised"]
    on_device = {(name, op) for name, op, on_cpu in real_places(optimized) if not on_cpu}
    fallen = (node for node, decision in placement.decisions.items() if decision.where is NodePlacement.FALLBACK)
    return [f"{node.op} {node.name} stays once optimised" for node in fallen if (node.name, node.op) in on_device]


def check(path: Path, oracle: Oracle) -> tuple[int, list[str]]:
    model = numbered(path)
    placement, answer = placement_of(model, oracle.target), oracle.load(model)
    compared, problems = misplaced(model, placement, answer)
    if answer.crashed or bool(answer.load_error) != (worst(placement) is NodePlacement.REFUSED_AT_LOAD):
        problems.append(f"does not load: {answer.load_error[-200:]}" if answer.load_error else "loads, or crashes")
    problems += false_alarms(placement, oracle.load(model, optimize=True))
    counts = Counter(decision.where.value for decision in placement.decisions.values())
    told = ", ".join(f"{count} {where}" for where, count in sorted(counts.items())) or "all native"
    print(f"{path.name}: {told}: {f'{len(problems)} DISAGREE' if problems else 'agrees'}", *problems[:5], sep="\n  ")
    return compared, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=LEAST_AGREEMENT)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a model, or a folder of them")
    parser.add_argument("--oracles", type=Path, help="the folder that scripts/targets/setup.sh filled")
    arguments = parser.parse_args()
    paths = [found for path in arguments.paths for found in (sorted(path.rglob("*.onnx")) if path.is_dir() else [path])]
    if ill_typed := [path for path in paths if typecheck(build_program(model_from_bytes(path.read_bytes()))).conflicts]:
        print(f"Left out, since their types conflict: {', '.join(path.name for path in ill_typed)}")
    paths = [path for path in paths if path not in ill_typed]
    with Oracle(arguments.target, arguments.oracles) as oracle:
        results = [check(path, oracle) for path in paths]
    agreeing, nodes = sum(not problems for _, problems in results), sum(compared for compared, _ in results)
    print(f"{arguments.target}: {agreeing} of {len(paths)} models agree, with {nodes:,} nodes compared.")
    return int(agreeing < len(paths))


if __name__ == "__main__":
    sys.exit(main())
