"""Everything that the rules may ask about a model."""

from typing import NamedTuple

from onnxlint.analysis.build import build
from onnxlint.analysis.demand import Demands
from onnxlint.analysis.facts import Facts
from onnxlint.analysis.faults import Fault
from onnxlint.analysis.graph import Program
from onnxlint.analysis.inference import Inference
from onnxlint.analysis.judge import Judge
from onnxlint.model.model import Model


class Analysis(NamedTuple):
    program: Program
    facts: Facts
    faults: list[Fault]
    unchecked_nodes: int


def analyze(model: Model) -> Analysis:
    program = build(model)
    facts = Facts(program)
    inference = _infer(program, facts, None)
    if inference.judge.faults:
        # Which side of a clash is wrong shows downstream, so go again now that those types are drafted.
        for value in program.order:
            value.written = value.blame = None
        facts = Facts(program, facts)
        inference = _infer(program, facts, Demands(Facts(program, facts)))
    return Analysis(program, Facts(program, facts), list(inference.judge.faults.values()), inference.unchecked)


def _infer(program: Program, facts: Facts, demands: Demands | None) -> Inference:
    inference = Inference(program, Judge(facts, demands, inputs_are_overridable=program.model.has_overridable_inputs))
    inference.run()
    return inference
