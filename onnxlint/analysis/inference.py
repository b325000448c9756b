"""Give every value its type, in one pass that goes on past each fault."""

from onnxlint.analysis import ops, outputs
from onnxlint.analysis.faults import Blame, Fault, Kind, Range, Symptom
from onnxlint.analysis.graph import UNDEFINED, Node, Program, Scope, Value
from onnxlint.analysis.judge import Judge
from onnxlint.analysis.promotion import Ruling
from onnxlint.analysis.recovery import is_back_in_range
from onnxlint.analysis.signatures import Signature, Types
from onnxlint.analysis.ties import STATE, Tie, feeders, has_standard_bodies, maker_of, ties_of
from onnxlint.model.dtypes import BITS, FLOATS, contents, element

_ALWAYS_LEGAL = ("float32", "int64", "float16")  # for a Constant, which is every third node of an export
Verdict = tuple[Ruling, Blame | None]


class Inference:
    def __init__(self, program: Program, judge: Judge) -> None:
        self.program = program
        self.judge = judge
        self.unchecked = 0
        self._rules: dict[Signature, outputs.Rule | None] = {}

    def run(self) -> None:
        for value in self.program.main.inputs:
            if not value.given:
                self._assign(value, None)
        self._scope(self.program.main)

    def _scope(self, scope: Scope) -> None:
        for value in scope.initializers:
            self._assign(value, value.given)
        faults, rules = self.judge.faults, self._rules
        for node in scope.nodes:
            if node.bodies:
                if node.is_call or node.op in ops.CONTROL_FLOW:
                    self._nested(node)
                    continue
                self._own_bodies(node)
            if node.op == "Constant" and len(node.outputs) == 1 and node.outputs[0].given in _ALWAYS_LEGAL:
                self._assign(node.outputs[0], node.outputs[0].given)
            elif (signature := node.signature) is None:
                self.unchecked += 1
                for value in node.outputs:
                    self._assign(value, None)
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
                        self._assign(value, type_)

    def _assign(self, value: Value, type_: str | None, kind: Kind = Kind.STALE, excused: bool = False) -> None:
        declared = value.declared
        value.type = type_ = type_ or (declared if declared != UNDEFINED else None)
        if type_ and ((declared and declared != type_) or any(t != type_ for t in value.also_declared)):
            self.judge.annotation(value, kind, excused=excused)
        elif declared and value.blame and not value.blame.range:
            value.blame = Blame(value.blame.fault, explains_annotations=False)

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
            self._check_choice(node, signature, types, chosen)
        if self.judge.faults and node.outputs:
            self._pass_blame(node, results, verdicts)
        for value, type_ in zip(node.outputs, results, strict=True):
            verdict = verdicts.get(value.tie) if verdicts else None
            if verdict and verdict[1] and (back := verdict[0].cast_back):
                value.type = type_
                self.judge.cast_back(verdict[1].fault, value, back)
                type_ = back
            self._assign(value, type_, excused=verdict is not None)

    def _pass_blame(self, node: Node, results: Types, verdicts: dict[Tie | None, Verdict]) -> None:
        if not verdicts and not any(value.blame for value in node.inputs):
            return
        for value, type_ in zip(node.outputs, results, strict=True):
            tie = maker_of(value)
            if tie:
                self._inherit(value, tie.operands, verdicts.get(tie))
            elif type_ and element(type_) in FLOATS and node.op not in ops.CASTS:
                # A result that is fixed or wrapped, such as DequantizeLinear's, still goes with its operands.
                verdict = next((v for v in verdicts.values() if v[0].type == element(type_)), None)
                if verdict or outputs.reads_input_types(node):
                    self._inherit(value, node.inputs, verdict)
        if not verdicts and (blame := node.outputs[0].blame):
            blame.fault.affected += 1

    def _inherit(self, value: Value, operands: list[Value], verdict: Verdict | None = None) -> None:
        blames = [operand.blame for operand in operands if operand.blame]
        if verdict and verdict[1]:
            # Whatever a clash was settled as, a range that is still needed stays needed.
            blames = [*(blame for blame in blames if blame.stays_wide(value.op)), verdict[1]]
        if not blames:
            return
        blame = max(blames, key=lambda blame: (blame.range, blame.displaced, blame.explains_annotations))
        if blame.range and is_back_in_range(value, blame, self.judge.facts.constants):
            blame = blame._replace(range=Range.FINE)
        if blame.range or self.judge.demands:  # the first pass only drafts types, which only a range affects
            value.blame = blame

    def _check_choice(self, node: Node, signature: Signature, types: Types, chosen: Types) -> None:
        """Check the types that attributes chose, and the ops whose signatures say too little."""

        def reject(value: Value, found: str, detail: str | None = None) -> None:
            fault = self.judge.fault(value, Symptom(Kind.UNSUPPORTED, node, value, found, None, None, detail))
            fault.no_fix = "the op has to be exported with another type"

        for slot, type_ in enumerate(chosen):
            value, parameter = node.outputs[slot], signature.output(slot)
            if not type_ or not value.name or not parameter or signature.accepts(parameter, type_):
                continue
            # Runtimes take integer Constants at every opset, and exporters have always written them.
            if not (node.op == "Constant" and signature.since < 9) and not self._is_rejected(node):
                reject(value, type_)
        if node.op == "SequenceInsert" and len(types) > 1 and types[1]:
            self._insert(node, types[1], contents(types[0], "seq"))
        elif node.op == "QuantizeLinear" and node.input(2) and types[2] and node.outputs:
            if (named := outputs.named_type(node, "output_dtype")) not in (None, types[2]):
                reject(node.outputs[0], types[2], f"`output_dtype` is {named}, but the zero point is {types[2]}")
        elif node.op == "BitCast" and types and chosen:
            source, result = types[0], chosen[0]
            if source in BITS and result in BITS and BITS[source] != BITS[result]:
                reject(node.outputs[0], result, f"BitCast cannot turn {source} into {result}")

    def _is_rejected(self, node: Node) -> bool:
        return any(value.type and not tie.accepts(value.type) for tie in ties_of(node) for value in tie.operands)

    def _insert(self, node: Node, found: str, held: str | None) -> None:
        value = node.inputs[1]
        if held and found != held:
            symptom = Symptom(Kind.MIXED, node, value, found, held, 1)
            fault = self.judge.cause(node.inputs, (found, held)) or self.judge.fault(self.judge.origin(value), symptom)
            fault.target = fault.target or held
            self.judge.need(fault, (node, 1), held)

    def _own_bodies(self, node: Node) -> None:
        """Subgraphs that an op calls in a way of its own, so that mostly their declarations are all there is."""
        for body in node.bodies.values():
            for slot, value in enumerate(body.inputs):
                if not value.given:
                    self._assign(value, _body_input(node, slot))
            self._scope(body)

    def _nested(self, node: Node) -> None:
        standard = has_standard_bodies(node)
        self.unchecked += not standard
        entered: dict[Tie, Verdict | None] = {}
        for tie in ties_of(node):
            if tie.kind == STATE:
                entered[tie] = self._enter_state(tie)
            elif tie.allowed:
                self.judge.settle(tie)
        for body in node.bodies.values():
            for slot, value in enumerate(body.inputs):
                if value.tie:
                    verdict = entered.get(value.tie)
                    self._inherit(value, feeders(value), verdict)
                    type_ = verdict[0].type if verdict else value.tie.operands[0].type
                    self._assign(value, type_, Kind.BRANCH if value.tie.kind == STATE else Kind.STALE)
                elif not value.given:
                    self._assign(value, _body_input(node, slot) if standard else None)
            self._scope(body)
        for slot, value in enumerate(node.outputs):
            type_, verdict = None, None
            if value.tie:
                if value.tie.kind == STATE:
                    verdict = self._leave_state(value.tie, entered[value.tie])
                else:
                    verdict = self.judge.settle(value.tie)
                self._inherit(value, value.tie.operands, verdict)
                type_ = verdict[0].type if verdict else None
            elif standard and node.op == "SequenceMap":
                returned = node.bodies["body"].exit.inputs[slot].type
                type_ = returned and f"seq({returned})"
            self._check_passage(node, slot, value, type_)
            self._assign(value, type_, excused=bool(verdict and verdict[1]))

    def _check_passage(self, node: Node, slot: int, value: Value, type_: str | None) -> None:
        parameter = node.signature.output(slot) if node.signature else None
        if type_ and parameter and node.signature and not node.signature.accepts(parameter, type_):
            fault = self.judge.fault(value, Symptom(Kind.UNSUPPORTED, node, value, type_, None))
            fault.no_fix = "the model has to be exported at a newer opset"

    def _enter_state(self, tie: Tie) -> Verdict | None:
        """Choose a loop state's type before its body is read, going by what an earlier pass found there."""
        start, end = tie.operands
        if not start.type:
            return None
        demands = self.judge.demands
        if demands is None or not end.type or _plain(start.type) == _plain(end.type):
            return Ruling(start.type), None
        # If no tensor is behind the other type, this pass will mend it inside the body.
        if {start.type, end.type} <= FLOATS and demands.firm_type(end) == start.type:
            return Ruling(start.type), None
        return self.judge.settle(tie, tie.uses[:1])

    def _leave_state(self, tie: Tie, verdict: Verdict | None) -> Verdict | None:
        state, end = tie.outputs[0].type, tie.operands[1]
        if not state or not end.type:
            return verdict
        if _plain(state) == _plain(end.type):
            return Ruling(end.type), verdict and verdict[1]
        fault: Fault | None = verdict[1].fault if verdict and verdict[1] else None
        symptom = Symptom(Kind.BRANCH, tie.node, end, end.type, state, tie.uses[1][1])
        fault = fault or self.judge.cause([end], (state, end.type))
        fault = fault or self.judge.fault(self.judge.origin(end), symptom)
        fault.ties.append(tie)
        fault.target = fault.target or state
        self.judge.need(fault, tie.uses[1], state)
        return Ruling(state), Blame(fault)


def _plain(type_: str) -> str:
    """A loop may take an optional and return its content."""
    return contents(type_, "optional") or type_


def _body_input(node: Node, slot: int) -> str | None:
    if node.op == "Loop" and slot < 2:
        return ("int64", "bool")[slot]
    if node.op == "FlexAttention" and node.inputs and (query := node.inputs[0].type):
        return outputs.named_type(node, "softmax_precision") or ("float64" if query == "float64" else "float32")
    if node.op == "SequenceMap" and slot < len(node.inputs):
        return contents(node.inputs[slot].type, "seq") or node.inputs[slot].type
    return None
