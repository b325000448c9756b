"""Find why a target does not run a node natively, by asking about nodes that differ from it in one respect."""

from collections.abc import Collection
from functools import cache
from itertools import combinations, product

from onnxlint.analysis.targets.decisions import Blame, Culprit, NodePlacement, PlacementDecision
from onnxlint.analysis.targets.instances import OpInstance
from onnxlint.analysis.targets.target import Target
from onnxlint.model.dtypes import CODES
from onnxlint.ops import signatures

# The search is exponential in this. BatchNormalization and Attention have three float variables.
_MOST_CULPRITS = 3
_OLDEST_OPSET = 7  # ONNX Runtime promises nothing for older ones
Goal = tuple[NodePlacement, ...]
_ON_DEVICE: Goal = (NodePlacement.NATIVE,)
_ANYWHERE: Goal = (NodePlacement.NATIVE, NodePlacement.FALLBACK)


@cache
def explain(target: Target, instance: OpInstance) -> PlacementDecision:
    """Find the type, attribute, opset or operator that keeps a target from running this op natively."""
    where, opset = target.place(instance), working_opset(target, [instance])
    condition = _deciding_condition(target, instance)
    searches = (_culprits(target, instance, goal) for goal in _acceptable_placements(where))
    culprits = next(filter(None, searches), ()) or _mixed_culprits(target, instance) or _banned_types(target, instance)
    if culprits and _is_matter_of_type(target, instance, culprits, opset):
        return PlacementDecision(where, Blame.TYPE, culprits, opset, condition, target.narrowed_to(instance))
    if condition:
        return PlacementDecision(where, Blame.ATTRIBUTE, (), opset, condition)
    return PlacementDecision(where, Blame.OPSET if opset else Blame.OPERATOR, (), opset, condition)


def _acceptable_placements(where: NodePlacement) -> list[Goal]:
    """The sets of placements to aim for, best first. For a refused op, running on the CPU is a gain too."""
    return [_ON_DEVICE, _ANYWHERE] if where.is_refusal else [_ON_DEVICE]


def _is_placed_within(target: Target, instance: OpInstance, goal: Goal) -> bool:
    return target.place(instance) in goal


def _is_matter_of_type(target: Target, instance: OpInstance, culprits: tuple[Culprit, ...], opset: int | None) -> bool:
    """Whether the types are really to blame. float32 is not if only another type's body or newer kernel works."""
    if any(culprit.type != "float32" for culprit in culprits):
        return True
    return opset is None and target.has_kernels(instance)


def _deciding_condition(target: Target, instance: OpInstance) -> str | None:
    """The condition, such as an attribute's value, that makes the op's placement worse than it would be."""
    plain = target.place(instance._replace(conditions=()))
    if plain is target.place(instance) or plain.is_refusal:
        return None
    alone = (name for name in instance.conditions if target.place(instance._replace(conditions=(name,))) is not plain)
    return next(alone, None)


def _culprits(target: Target, instance: OpInstance, goal: Goal) -> tuple[Culprit, ...]:
    binding = instance.binding()
    choices = {name: _other_types(instance, name, type_) for name, type_ in binding.items()}
    variables = [name for name in binding if choices[name]]
    # The search takes the first that works, and an odd type is likelier to be at fault than float32.
    variables.sort(key=lambda name: binding[name] == "float32")
    for count in range(1, _MOST_CULPRITS + 1):
        for names in combinations(variables, count):
            working = [
                types
                for types in product(*(choices[name] for name in names))
                if _is_placed_within(target, instance.rebound(dict(zip(names, types, strict=True))), goal)
            ]
            if working:
                columns = zip(names, zip(*working, strict=True), strict=True)
                return tuple(Culprit(name, binding[name], tuple(dict.fromkeys(types))) for name, types in columns)
    return ()


def _other_types(instance: OpInstance, variable: str, type_: str) -> list[str]:
    """The types that the signature allows in place of this one, in the same container: a sequence stays one."""
    outside, parenthesis, inside = type_.rpartition("(")
    closing = inside[len(inside.rstrip(")")) :]
    others = (f"{outside}{parenthesis}{element}{closing}" for element in CODES)
    return [other for other in others if other != type_ and other in instance.signature.allowed[variable]]


def _mixed_culprits(target: Target, instance: OpInstance) -> tuple[Culprit, ...]:
    """The type at fault in an If or a Loop, which pass on values of several types under one variable."""
    for parameter, old in instance.ports():
        others = _other_types(instance, parameter.variable, old) if parameter.arity == "mixed" else []
        if working := tuple(
            new for new in others if _is_placed_within(target, instance.replaced(old, new), _ON_DEVICE)
        ):
            return (Culprit(parameter.variable, old, working),)
    return ()


def _banned_types(target: Target, instance: OpInstance) -> tuple[Culprit, ...]:
    """The types that are at fault although no other is known to work."""
    if target.advice(instance):
        return ()
    return tuple(Culprit(name, type_, ()) for name, type_ in instance.binding().items() if target.objects_to(type_))


def working_opset(target: Target, instances: Collection[OpInstance]) -> int | None:
    """The nearest opset at which all these ops are native, or failing that, at which none is refused."""
    return _working_opset(target, frozenset(instances))


@cache
def _working_opset(target: Target, instances: frozenset[OpInstance]) -> int | None:
    imports = {(instance.signature.domain, instance.opset) for instance in instances}
    if len(imports) != 1:
        return None
    ((domain, current),) = imports
    oldest = 1 if domain else _OLDEST_OPSET
    opsets = sorted(range(oldest, target.newest_opsets.get(domain, 0) + 1), key=lambda opset: abs(opset - current))
    for goal in _acceptable_placements(
        max((target.place(each) for each in instances), key=lambda where: where.severity)
    ):
        for opset in opsets:
            moved = (_at_opset(instance, opset) for instance in instances)
            if all(other and _is_placed_within(target, other, goal) for other in moved):
                return opset
    return None


def _at_opset(instance: OpInstance, opset: int) -> OpInstance | None:
    signature = signatures.find(instance.signature.domain, instance.signature.op, opset)
    return instance._replace(signature=signature, opset=opset) if signature and not signature.deprecated else None
