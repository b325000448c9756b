"""Build the diagnostics of `target-unsupported` and `target-fallback`. It is imported only if a target has trouble."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlint.analysis.targets.causes import nearest_working_opset
from onnxlint.analysis.targets.decisions import NodePlacement, NonNativeCause, PlacementDecision
from onnxlint.analysis.targets.groups import ProblemNodeGroup, group_problem_nodes, nodes_awaiting_type_repair
from onnxlint.analysis.targets.placement import ModelPlacement
from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import ALL_FLOATS, holds_all_values_of, innermost_type
from onnxlint.ops import traits
from onnxlint.precision.moves import RetypingObstacle, best_retyping_plan
from onnxlint.precision.numbers import TypeChangeSafety
from onnxlint.precision.requirements import Change, RequirementReason, TypeRequirement
from onnxlint.rules.base import Context, Diagnostic, Fix

# What one node costs, only to rank causes. A refusal stops the model; then come its layers, its activations, and
# last its masks and indices, which are small.
_REFUSED_COST, _HEAVY_COST, _FLOAT_COST, _OTHER_COST = 100_000, 1_000, 50, 1
_OPS_WIDTH = 30  # characters for the ops in a message, which leaves it within a line
_MAX_LISTED = 8  # ops or types in a note
_PHRASES = {
    NodePlacement.REFUSED_AT_LOAD: "refuses {}",
    NodePlacement.REFUSED_AT_RUN: "fails to run {}",
    NodePlacement.FALLBACK: "leaves {} to the CPU",
    NodePlacement.NARROWED: "silently narrows {}",
}


def target_diagnostics(context: Context, *, refusals: bool) -> Iterator[Diagnostic]:
    """Yield diagnostics for the nodes, inputs and outputs that a `--target` runtime does not run as written.

    With `refusals`, for those that it refuses (`target-unsupported`). Otherwise for those that it leaves to the CPU or
    computes in a narrower type (`target-fallback`).
    """
    numbers, unsettled = TypeChangeSafety(context.typing), nodes_awaiting_type_repair(context.typing)
    for placement in context.placements:
        by_cause: dict[object, list[ProblemNodeGroup]] = {}
        for group in group_problem_nodes(placement, unsettled):
            if group.representative_decision.where.is_refusal == refusals:
                by_cause.setdefault(_key_for_grouping_by_cause(group), []).append(group)
        for groups in by_cause.values():
            cause = _describe_how_target_treats_nodes(groups[0], [node for group in groups for node in group.worst])
            yield from (
                _unsupported_nodes_diagnostic(context, group, numbers)._replace(cause=cause) for group in groups
            )
        for value, decision in placement.interface.items():
            if decision.where.is_problem and decision.where.is_refusal == refusals:
                yield _unsupported_io_type_diagnostic(placement, value, decision)


def _key_for_grouping_by_cause(group: ProblemNodeGroup) -> object:
    decision = group.representative_decision
    if decision.culprits:
        return decision.where, decision.culprits[0].type, decision.condition
    return decision, None if decision.cause is NonNativeCause.OPSET or decision.condition else group.worst[0].op


def _unsupported_nodes_diagnostic(context: Context, group: ProblemNodeGroup, numbers: TypeChangeSafety) -> Diagnostic:
    first, fix, no_fix = group.worst[0], None, _why_retyping_cannot_help(group)
    if group.representative_decision.culprits:
        move = best_retyping_plan(group, context.placements, numbers)
        if isinstance(move, RetypingObstacle):
            no_fix = move.reason
        else:
            type_names = _join_names(dict.fromkeys(move.types.values()))
            summary = f"compute {'it' if len(group.nodes) == 1 else 'them'} in {type_names}"
            required = [
                TypeRequirement(subject, type_, RequirementReason.TARGET) for subject, type_ in move.types.items()
            ]
            fix = Fix(summary, Change(requires=required), unsafe=move.unsafe)
    return Diagnostic(
        _describe_how_target_treats_nodes(group, group.worst),
        first.scope,
        first,
        next((value for value in first.outputs if value.name), None),
        fix=fix,
        no_fix=no_fix,
        notes=tuple(_unsupported_nodes_notes(group)),
        affected=len(group.nodes) + len(group.followers) - 1,
        aspect=f"{group.placement.target.name} {first.op}",
        cost=sum(_cost_of_unsupported_node(group.placement, node) for node in (*group.nodes, *group.followers)),
    )


def _unsupported_io_type_diagnostic(placement: ModelPlacement, value: Value, decision: PlacementDecision) -> Diagnostic:
    port, (culprit,) = "input" if value.is_model_input else "output", decision.culprits
    does = f"{_target_name_and_version(placement)} {_PHRASES[decision.where]}"
    instead = (
        f"it becomes {decision.narrowed_to}"
        if decision.narrowed_to
        else _alternative_types_note(culprit.type, culprit.alternatives)
    )
    return Diagnostic(
        does.format(f"the {culprit.type} {port} `{value.name}`"),
        value.scope,
        origin=value,
        no_fix="a fix keeps the model's inputs and outputs; export it in another type",
        notes=(instead,),
        aspect=f"{placement.target.name} {port}",
        cause=does.format(f"{culprit.type} inputs and outputs"),
        cost=_REFUSED_COST if decision.where.is_refusal else _FLOAT_COST,
    )


def _target_name_and_version(placement: ModelPlacement) -> str:
    return f"{placement.target.name} ({placement.target.version.partition(' with ')[0]})"  # without its plugins


def _describe_how_target_treats_nodes(group: ProblemNodeGroup, nodes: list[Node]) -> str:
    decision, what = group.representative_decision, _short_op_list(_op_counts(nodes))
    if decision.culprits:
        what += f" {_describe_unsupported_type(group, nodes)}"
    elif decision.cause is NonNativeCause.OPSET and (instance := group.placement.op_instance_of(nodes[0])):
        what += f" at opset {instance.opset}"
    elif decision.condition and _advice_for_refused_op(group):  # one op may have several such limits
        what += f" if {decision.condition}"
    return f"{_target_name_and_version(group.placement)} {_PHRASES[decision.where].format(what)}"


def _describe_unsupported_type(group: ProblemNodeGroup, nodes: list[Node]) -> str:
    """Return a phrase for the type that the target does not support, such as "in float16".

    If only a secondary input has that type, the phrase names the input, as in "with int64 `indices`".
    """
    culprit, signature = group.representative_decision.culprits[0], group.worst[0].signature
    if signature and len(_op_counts(nodes)) == 1:
        of_data = {parameter.variable for parameter in (*signature.inputs[:1], *signature.outputs)}
        names = [each.name for each in signature.inputs if each.variable == culprit.variable]
        if names and culprit.variable not in of_data:
            return f"with {culprit.type} `{names[0]}`"
    return f"in {culprit.type}"


def _unsupported_nodes_notes(group: ProblemNodeGroup) -> Iterator[str]:
    placement, decision, ops = group.placement, group.representative_decision, _op_counts(group.worst)
    if decision.condition and not _advice_for_refused_op(group):
        yield f"{group.worst[0].op} has this limit because {decision.condition}"
    if len(group.worst) > len(ops) or _short_op_list(ops) != _join_names(ops):
        yield f"the nodes: {_join_names([f'{count:,} {op}' for op, count in ops.items()], _MAX_LISTED)}"
    if others := len(group.nodes) - len(group.worst) + len(group.followers):
        yield f"{others:,} {'node' if others == 1 else 'nodes'} next to them would not run as written either"
    if decision.narrowed_to:
        yield f"it computes in {decision.narrowed_to} instead"
    if decision.culprits:
        old = decision.culprits[0].type
        culprits = (
            each for node in group.worst for each in placement.decision_for_node(node).culprits if each.type == old
        )
        choices = {culprit.alternatives for culprit in culprits}
        if common := [new for new in decision.culprits[0].alternatives if all(new in choice for choice in choices)]:
            yield _alternative_types_note(old, common)
    instances = {instance for node in group.worst if (instance := placement.op_instance_of(node))}
    if opset := nearest_working_opset(placement.target, instances):
        yield f"opset {opset} would work{' as it is' if decision.culprits else ''}; export at that one"


def _alternative_types_note(old: str, alternatives: Iterable[str]) -> str:
    """Return a note that lists the types which would work in place of `old`.

    It lists the lossless ones; failing that, floats for a float and integers for an integer; failing that, all.
    """
    alike = [new for new in alternatives if (innermost_type(new) in ALL_FLOATS) == (innermost_type(old) in ALL_FLOATS)]
    numbers = [new for new in alike if innermost_type(new) not in ("bool", "string")]
    holders = [new for new in numbers if holds_all_values_of(innermost_type(new), innermost_type(old))]
    return f"{_join_names(holders or numbers or alternatives, _MAX_LISTED, 'or')} would work"


def _why_retyping_cannot_help(group: ProblemNodeGroup) -> str | None:
    cause, instance = group.representative_decision.cause, group.placement.op_instance_of(group.worst[0])
    if advice := _advice_for_refused_op(group):
        return advice
    if cause is not NonNativeCause.OPERATOR:
        return None if cause is NonNativeCause.TYPE else "it is no matter of type"
    if instance and group.placement.target.implements_op(instance):
        return "neither another type nor another opset would be enough by itself"
    lack = "the target has no kernel for this op in any type or opset"
    if way_out := traits.op_record(group.worst[0].op).way_out:
        return f"{lack}. {way_out}"
    if group.representative_decision.where.is_refusal:
        return f"{lack}; rewrite the layer that it comes from with other ops"
    return f"{lack}; the model works, and if the copies to the CPU cost too little to matter, list it under `allow`"


def _advice_for_refused_op(group: ProblemNodeGroup) -> str | None:
    instance = group.placement.op_instance_of(group.worst[0])
    return group.placement.target.advice_for_refused_op(instance) if instance else None


def _cost_of_unsupported_node(placement: ModelPlacement, node: Node) -> int:
    if placement.decision_for_node(node).where.is_refusal:
        return _REFUSED_COST
    if node.op in traits.HEAVY:
        return _HEAVY_COST
    reads_floats = any(placement.typing.types.intended(value) in ALL_FLOATS for value in node.inputs)
    return _FLOAT_COST if reads_floats else _OTHER_COST


def _op_counts(nodes: list[Node]) -> dict[str, int]:
    """Count the nodes by op. MatMul, Conv and the like come first, and then the most frequent ops."""
    counts = Counter(node.op for node in nodes)
    return dict(sorted(counts.items(), key=lambda item: (item[0] not in traits.HEAVY, -item[1])))


def _short_op_list(ops: dict[str, int]) -> str:
    wordings = (_join_names(ops, most) for most in (3, 2))
    return next((words for words in wordings if len(words) <= _OPS_WIDTH), _join_names(ops, 1))


def _join_names(names: Iterable[str], most: int = _MAX_LISTED, last: str = "and") -> str:
    names = list(names)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return f" {last} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
