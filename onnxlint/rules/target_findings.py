"""Make the findings of the two target rules. Only a model that a target has trouble with needs this module."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnxlint.ir.graph import Node, Value
from onnxlint.model.dtypes import ALL_FLOATS, element, holds
from onnxlint.ops import traits
from onnxlint.precision.moves import Obstacle, best_move
from onnxlint.precision.numbers import Numbers
from onnxlint.precision.requirements import Change, Reason, Requirement
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.targets.causes import working_opset
from onnxlint.targets.groups import Group, groups_of, unsettled_nodes
from onnxlint.targets.placement import Placement
from onnxlint.targets.verdicts import Blame, Landing, Verdict

# What one node costs, only to rank causes. A refusal stops the model; then come its layers, its activations, and
# last its masks and indices, which are small.
_REFUSED_COST, _HEAVY_COST, _FLOAT_COST, _OTHER_COST = 100_000, 1_000, 50, 1
_OPS_WIDTH = 30  # characters for the ops in a message, which leaves it within a line
_MOST_LISTED = 8  # ops or types in a note
_WORDS = {
    Landing.REFUSED_AT_LOAD: "refuses {}",
    Landing.REFUSED_AT_RUN: "fails to run {}",
    Landing.FALLBACK: "leaves {} to the CPU",
    Landing.NARROWED: "silently narrows {}",
}


def diagnose(context: Context, *, refusals: bool) -> Iterator[Diagnostic]:
    """Those of `target-unsupported`, or else those of `target-fallback`."""
    numbers, unsettled = Numbers(context.typing), unsettled_nodes(context.typing)
    for placement in context.placements:
        by_cause: dict[object, list[Group]] = {}
        for group in groups_of(placement, unsettled):
            if group.verdict.landing.is_refusal == refusals:
                by_cause.setdefault(_cause_of(group), []).append(group)
        for groups in by_cause.values():
            cause = _sentence(groups[0], [node for group in groups for node in group.worst])
            yield from (_of_group(context, group, numbers)._replace(cause=cause) for group in groups)
        for value, verdict in placement.interface.items():
            if verdict.landing.is_problem and verdict.landing.is_refusal == refusals:
                yield _of_port(placement, value, verdict)


def _cause_of(group: Group) -> object:
    verdict = group.verdict
    if verdict.culprits:
        return verdict.landing, verdict.culprits[0].type, verdict.condition
    return verdict, None if verdict.cause is Blame.OPSET or verdict.condition else group.worst[0].op


def _of_group(context: Context, group: Group, numbers: Numbers) -> Diagnostic:
    first, fix, no_fix = group.worst[0], None, _why_no_type_helps(group)
    if group.verdict.culprits:
        move = best_move(group, context.placements, numbers)
        if isinstance(move, Obstacle):
            no_fix = move.reason
        else:
            summary = (
                f"compute {'it' if len(group.nodes) == 1 else 'them'} in {_listed(dict.fromkeys(move.types.values()))}"
            )
            required = [Requirement(subject, type_, Reason.TARGET) for subject, type_ in move.types.items()]
            fix = Fix(summary, Change(requires=required), unsafe=move.unsafe)
    return Diagnostic(
        _sentence(group, group.worst),
        first.scope,
        first,
        next((value for value in first.outputs if value.name), None),
        fix=fix,
        no_fix=no_fix,
        notes=tuple(_notes(group)),
        affected=len(group.nodes) + len(group.followers) - 1,
        aspect=f"{group.placement.target.name} {first.op}",
        cost=sum(_cost(group.placement, node) for node in (*group.nodes, *group.followers)),
    )


def _of_port(placement: Placement, value: Value, verdict: Verdict) -> Diagnostic:
    port, (culprit,) = "input" if value.is_model_input else "output", verdict.culprits
    does = f"{_subject(placement)} {_WORDS[verdict.landing]}"
    instead = (
        f"it becomes {verdict.narrowed_to}" if verdict.narrowed_to else _would_work(culprit.type, culprit.alternatives)
    )
    return Diagnostic(
        does.format(f"the {culprit.type} {port} `{value.name}`"),
        value.scope,
        origin=value,
        no_fix="a fix keeps the model's inputs and outputs; export it in another type",
        notes=(instead,),
        aspect=f"{placement.target.name} {port}",
        cause=does.format(f"{culprit.type} inputs and outputs"),
        cost=_REFUSED_COST if verdict.landing.is_refusal else _FLOAT_COST,
    )


def _subject(placement: Placement) -> str:
    return f"{placement.target.name} ({placement.target.version.partition(' with ')[0]})"  # without its plugins


def _sentence(group: Group, nodes: list[Node]) -> str:
    verdict, what = group.verdict, _briefly(_ops(nodes))
    if verdict.culprits:
        what += f" {_in_type(group, nodes)}"
    elif verdict.cause is Blame.OPSET and (instance := group.placement.instance(nodes[0])):
        what += f" at opset {instance.opset}"
    elif verdict.condition and _advice(group):  # one op may have several such limits
        what += f" if {verdict.condition}"
    return f"{_subject(group.placement)} {_WORDS[verdict.landing].format(what)}"


def _in_type(group: Group, nodes: list[Node]) -> str:
    """An op whose data is fine, and only its mask or its indices are not, does not compute in their type."""
    culprit, signature = group.verdict.culprits[0], group.worst[0].signature
    if signature and len(_ops(nodes)) == 1:
        of_data = {parameter.variable for parameter in (*signature.inputs[:1], *signature.outputs)}
        names = [each.name for each in signature.inputs if each.variable == culprit.variable not in of_data]
        if names:
            return f"with {culprit.type} `{names[0]}`"
    return f"in {culprit.type}"


def _notes(group: Group) -> Iterator[str]:
    placement, verdict, ops = group.placement, group.verdict, _ops(group.worst)
    if verdict.condition and not _advice(group):
        yield f"{group.worst[0].op} has this limit because {verdict.condition}"
    if len(group.worst) > len(ops) or _briefly(ops) != _listed(ops):
        yield f"the nodes: {_listed([f'{count:,} {op}' for op, count in ops.items()], _MOST_LISTED)}"
    if others := len(group.nodes) - len(group.worst) + len(group.followers):
        yield f"{others:,} {'node' if others == 1 else 'nodes'} next to them would not run as written either"
    if verdict.narrowed_to:
        yield f"it computes in {verdict.narrowed_to} instead"
    if verdict.culprits:
        old = verdict.culprits[0].type
        culprits = (each for node in group.worst for each in placement.verdict(node).culprits if each.type == old)
        choices = {culprit.alternatives for culprit in culprits}
        if common := [new for new in verdict.culprits[0].alternatives if all(new in choice for choice in choices)]:
            yield _would_work(old, common)
    instances = {instance for node in group.worst if (instance := placement.instance(node))}
    if opset := working_opset(placement.target, instances):
        yield f"opset {opset} would work{' as it is' if verdict.culprits else ''}; export at that one"


def _would_work(old: str, alternatives: Iterable[str]) -> str:
    """Those that hold every number, or else those of the same kind, or else any."""
    alike = [new for new in alternatives if (element(new) in ALL_FLOATS) == (element(old) in ALL_FLOATS)]
    numbers = [new for new in alike if element(new) not in ("bool", "string")]
    holders = [new for new in numbers if holds(element(new), element(old))]
    return f"{_listed(holders or numbers or alternatives, _MOST_LISTED, 'or')} would work"


def _why_no_type_helps(group: Group) -> str | None:
    cause, instance = group.verdict.cause, group.placement.instance(group.worst[0])
    if advice := _advice(group):
        return advice
    if cause is not Blame.OPERATOR:
        return None if cause is Blame.TYPE else "it is no matter of type"
    if instance and group.placement.target.implements(instance):
        return "neither another type nor another opset would be enough by itself"
    lack = "the target has no kernel for this op in any type or opset"
    if way_out := traits.record(group.worst[0].op).way_out:
        return f"{lack}. {way_out}"
    if group.verdict.landing.is_refusal:
        return f"{lack}; rewrite the layer that it comes from with other ops"
    return f"{lack}; the model works, and if the copies to the CPU cost too little to matter, list it under `allow`"


def _advice(group: Group) -> str | None:
    instance = group.placement.instance(group.worst[0])
    return group.placement.target.advice(instance) if instance else None


def _cost(placement: Placement, node: Node) -> int:
    if placement.verdict(node).landing.is_refusal:
        return _REFUSED_COST
    if node.op in traits.HEAVY:
        return _HEAVY_COST
    reads_floats = any(placement.typing.types.intended(value) in ALL_FLOATS for value in node.inputs)
    return _FLOAT_COST if reads_floats else _OTHER_COST


def _ops(nodes: list[Node]) -> dict[str, int]:
    """With their counts. Heavy ops come first, and then the most frequent."""
    counts = Counter(node.op for node in nodes)
    return dict(sorted(counts.items(), key=lambda item: (item[0] not in traits.HEAVY, -item[1])))


def _briefly(ops: dict[str, int]) -> str:
    wordings = (_listed(ops, most) for most in (3, 2))
    return next((words for words in wordings if len(words) <= _OPS_WIDTH), _listed(ops, 1))


def _listed(names: Iterable[str], most: int = _MOST_LISTED, last: str = "and") -> str:
    names = list(names)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return f" {last} ".join(filter(None, (", ".join(names[:-1]), names[-1])))
