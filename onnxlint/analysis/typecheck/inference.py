"""Infer every value's type in one pass over the program, continuing after each conflict."""

from typing import NamedTuple

from onnxlint.analysis.typecheck.annotations import assign_and_check_type
from onnxlint.analysis.typecheck.attributes import check_attribute_output_types
from onnxlint.analysis.typecheck.nesting import infer_control_flow_or_call_types, infer_non_control_flow_body_types
from onnxlint.analysis.typecheck.recorder import (
    ConflictRecorder,
    OperandTypeOutcome,
    copy_conflict_marker_to_output,
    mark_outputs_affected_by_conflict,
)
from onnxlint.ir.constraints import has_bodies_with_matching_arity, node_constraints
from onnxlint.ir.graph import Node, Program, Scope, TypeConstraint
from onnxlint.ops import results, traits
from onnxlint.ops.signatures import Signature, TypeList

_ALWAYS_LEGAL = ("float32", "int64", "float16")  # for a Constant, which is every third node of an export


class _CachedOutputType(NamedTuple):
    """The cached result type for all nodes that have the same signature and input types."""

    type: str | None = None  # of the first result; None if each node needs a look of its own
    sources: tuple[int, ...] = ()  # the slots of the inputs that it takes this type from


def _cacheable_output_type(node: Node, types: TypeList) -> _CachedOutputType:
    """Infer the type of a node's first output, to be cached for all nodes with its signature and input types.

    The result's `type` is None if such nodes have to be checked one by one, as when the input types are illegal.
    """
    signature = node.signature
    if signature is None or signature.nested or results.first_output_has_custom_type_rule(signature) or None in types:
        return _CachedOutputType()
    legal, (result,) = signature.check_and_infer_types(1, types)
    return (
        _CachedOutputType(result, signature.input_slots_sharing_type(0, len(types))) if legal else _CachedOutputType()
    )


class TypeInference:
    """One pass over a model that infers every value's type, and reports type errors to a `ConflictRecorder`."""

    def __init__(self, program: Program, recorder: ConflictRecorder) -> None:
        self.program = program
        self.recorder = recorder
        self._unchecked = 0
        self._shortcuts: dict[tuple[object, ...], _CachedOutputType] = {}

    def infer_all_types(self) -> int:
        """Type the whole program, and return how many nodes could not be checked."""
        for value in self.program.main.inputs:
            if not value.stored_type:
                assign_and_check_type(self.recorder, value, None)
        self._infer_scope(self.program.main)
        return self._unchecked

    def _infer_scope(self, scope: Scope) -> None:
        recorder, shortcuts = self.recorder, self._shortcuts
        table, type_of = recorder.types.table, recorder.types.intended
        taints = recorder.taints if recorder.draft else {}  # the first pass only drafts types
        for value in scope.initializers:
            if value.stored_type and value.declared in (None, value.stored_type) and not value.also_declared:
                table[value] = value.stored_type
            else:
                assign_and_check_type(recorder, value, value.stored_type)
        # The hot loop of a check: a sound node with one result that is annotated rightly, or not at all.
        for node in scope.nodes:
            outputs = node.outputs
            key = (node.signature, *map(type_of, node.inputs))
            if (shortcut := shortcuts.get(key)) is None:
                shortcut = shortcuts[key] = _cacheable_output_type(node, tuple(map(type_of, node.inputs)))
            type_, sources = shortcut
            if type_ and len(outputs) == 1:
                value = outputs[0]
                declared = value.declared
                if (declared is None or declared == type_) and not value.also_declared:
                    table[value] = type_
                    if taints:
                        copy_conflict_marker_to_output(taints, node, sources)
                    continue
            self._infer_node(node)

    def _infer_node(self, node: Node) -> None:
        recorder = self.recorder
        if node.bodies:
            if node.is_call or node.op in traits.CONTROL_FLOW:
                self._unchecked += not has_bodies_with_matching_arity(node)
                infer_control_flow_or_call_types(recorder, node, self._infer_scope)
                return
            infer_non_control_flow_body_types(recorder, node, self._infer_scope)
        if node.op == "Constant" and len(node.outputs) == 1 and node.outputs[0].stored_type in _ALWAYS_LEGAL:
            assign_and_check_type(recorder, node.outputs[0], node.outputs[0].stored_type)
        elif node.signature is None:
            self._unchecked += 1
            for value in node.outputs:
                assign_and_check_type(recorder, value, None)
        else:
            types = tuple(map(recorder.types.intended, node.inputs))
            if None in types and any(value.name and not type_ for value, type_ in zip(node.inputs, types, strict=True)):
                self._unchecked += 1
            self._infer_from_signature(node, node.signature, types)

    def _infer_from_signature(self, node: Node, signature: Signature, types: TypeList) -> None:
        recorder = self.recorder
        legal, outputs = signature.check_and_infer_types(len(node.outputs), types)
        clashes: dict[TypeConstraint | None, OperandTypeOutcome] = {}
        if not legal:
            clashes, types = self._resolve_operand_type_clashes(node, types)
            outputs = signature.check_and_infer_types(len(node.outputs), types)[1]
        if rule := results.output_type_rule_for(signature):
            chosen = rule(node, types)[: len(outputs)]
            outputs = (*(a or b for a, b in zip(chosen, outputs, strict=False)), *outputs[len(chosen) :])
            check_attribute_output_types(recorder, node, signature, types, chosen)
        if recorder.conflicts and node.outputs:
            mark_outputs_affected_by_conflict(recorder, node, outputs, clashes)
        for value, type_ in zip(node.outputs, outputs, strict=True):
            clash = clashes.get(value.constraint)
            if clash and clash.taint and (back := clash.resolution.returns_to):
                recorder.types.table[value] = type_
                recorder.set_type_and_record_mismatches(clash.taint.conflict, value, back, is_round_trip=True)
                clash.taint.conflict.misdeclared.append(value)
                type_ = back
            assign_and_check_type(recorder, value, type_, after_clash=clash is not None)

    def _resolve_operand_type_clashes(
        self, node: Node, types: TypeList
    ) -> tuple[dict[TypeConstraint | None, OperandTypeOutcome], TypeList]:
        """Choose one type wherever the node's operands disagree or are not allowed, and record the conflicts.

        Returns the outcome for each constraint that had such an error, and the node's input types after the choices.
        """
        clashes: dict[TypeConstraint | None, OperandTypeOutcome] = {}
        settled = list(types)
        for constraint in node_constraints(node):
            if (outcome := self.recorder.choose_type_and_record_conflicts(constraint)) and outcome.taint:
                clashes[constraint] = outcome
                for _, slot in constraint.uses:
                    settled[slot] = outcome.resolution.type
        return clashes, tuple(settled)
