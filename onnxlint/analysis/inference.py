"""Give every value its type, in one pass that goes on past each fault."""

from onnxlint.analysis import ops, outputs
from onnxlint.analysis.assignment import assign, pass_blame
from onnxlint.analysis.choices import check_choice
from onnxlint.analysis.graph import Node, Program, Scope
from onnxlint.analysis.judge import Judge, Verdict
from onnxlint.analysis.nesting import infer_nested, infer_own_bodies
from onnxlint.analysis.signatures import Signature, Types
from onnxlint.analysis.ties import Tie, has_standard_bodies, ties_of

_ALWAYS_LEGAL = ("float32", "int64", "float16")  # for a Constant, which is every third node of an export


class Inference:
    def __init__(self, program: Program, judge: Judge) -> None:
        self.program = program
        self.judge = judge
        self.unchecked = 0
        self._rules: dict[Signature, outputs.Rule | None] = {}

    def run(self) -> None:
        for value in self.program.main.inputs:
            if not value.given:
                assign(self.judge, value, None)
        self._scope(self.program.main)

    def _scope(self, scope: Scope) -> None:
        for value in scope.initializers:
            assign(self.judge, value, value.given)
        faults, rules = self.judge.faults, self._rules
        for node in scope.nodes:
            if node.bodies:
                if node.is_call or node.op in ops.CONTROL_FLOW:
                    self.unchecked += not has_standard_bodies(node)
                    infer_nested(self.judge, node, self._scope)
                    continue
                infer_own_bodies(self.judge, node, self._scope)
            if node.op == "Constant" and len(node.outputs) == 1 and node.outputs[0].given in _ALWAYS_LEGAL:
                assign(self.judge, node.outputs[0], node.outputs[0].given)
            elif (signature := node.signature) is None:
                self.unchecked += 1
                for value in node.outputs:
                    assign(self.judge, value, None)
            else:
                if signature not in rules:
                    rules[signature] = outputs.rule_for(signature)
                types = tuple([value.type for value in node.inputs])
                legal, results = signature.apply(len(node.outputs), types)
                if None in types and any(value.name and not value.type for value in node.inputs):
                    self.unchecked += 1
                if not legal or rules[signature] or (faults and any(value.blame for value in node.inputs)):
                    self._operator(node, signature, types)
                    continue
                for value, type_ in zip(node.outputs, results, strict=True):
                    if type_ and value.declared in (None, type_) and not value.also_declared:
                        value.type = type_
                    else:
                        assign(self.judge, value, type_)

    def _operator(self, node: Node, signature: Signature, types: Types) -> None:
        verdicts: dict[Tie | None, Verdict] = {}
        legal, results = signature.apply(len(node.outputs), types)
        if not legal:
            settled = list(types)
            for tie in ties_of(node):
                if (verdict := self.judge.settle(tie)) and verdict[1]:
                    verdicts[tie] = verdict
                    for _, slot in tie.uses:
                        settled[slot] = verdict[0].type
            types = tuple(settled)
            results = signature.apply(len(node.outputs), types)[1]
        if rule := self._rules[signature]:
            chosen = rule(node, types)[: len(results)]
            results = (*(a or b for a, b in zip(chosen, results, strict=False)), *results[len(chosen) :])
            check_choice(self.judge, node, signature, types, chosen)
        if self.judge.faults and node.outputs:
            pass_blame(self.judge, node, results, verdicts)
        for value, type_ in zip(node.outputs, results, strict=True):
            verdict = verdicts.get(value.tie) if verdicts else None
            if verdict and verdict[1] and (back := verdict[0].cast_back):
                value.type = type_
                self.judge.cast_back(verdict[1].fault, value, back)
                type_ = back
            assign(self.judge, value, type_, excused=verdict is not None)
