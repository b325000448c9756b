"""Find why a target does not run a node natively, by trying the same op with other types, attributes or opsets."""

from collections.abc import Collection
from functools import cache
from itertools import combinations, product

from onnxlint.analysis.targets.decisions import NodePlacement, NonNativeCause, PlacementDecision, UnsupportedType
from onnxlint.analysis.targets.instances import TypedOpInstance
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
def explain_why_not_native(target: Target, instance: TypedOpInstance) -> PlacementDecision:
    """Find the type, attribute, opset or operator that keeps a target from running this op natively."""
    where, opset = target.place(instance), nearest_working_opset(target, [instance])
    condition = _find_condition_at_fault(target, instance)
    searches = (_find_types_at_fault(target, instance, goal) for goal in _placement_goals_best_first(where))
    culprits = (
        next(filter(None, searches), ())
        or _control_flow_types_at_fault(target, instance)
        or _generally_unsupported_types(target, instance)
    )
    if culprits and _are_types_to_blame(target, instance, culprits, opset):
        return PlacementDecision(
            where, NonNativeCause.TYPE, culprits, opset, condition, target.type_after_silent_narrowing(instance)
        )
    if condition:
        return PlacementDecision(where, NonNativeCause.ATTRIBUTE, (), opset, condition)
    return PlacementDecision(where, NonNativeCause.OPSET if opset else NonNativeCause.OPERATOR, (), opset, condition)


def _placement_goals_best_first(where: NodePlacement) -> list[Goal]:
    """The outcomes to aim for when seeking a fix for an op, best first, each as a tuple of placements.

    The best is to run on the target's own device. For a refused op, falling back to the CPU is a gain too.
    """
    return [_ON_DEVICE, _ANYWHERE] if where.is_refusal else [_ON_DEVICE]


def _has_acceptable_placement(target: Target, instance: TypedOpInstance, goal: Goal) -> bool:
    return target.place(instance) in goal


def _are_types_to_blame(
    target: Target, instance: TypedOpInstance, culprits: tuple[UnsupportedType, ...], opset: int | None
) -> bool:
    """Whether the unsupported types in `culprits` are the real reason why the op does not run natively.

    float32 is not blamed if another opset would work, or if the target has no kernel for this version of the op.
    """
    if any(culprit.type != "float32" for culprit in culprits):
        return True
    return opset is None and target.has_kernel_for_op_version(instance)


def _find_condition_at_fault(target: Target, instance: TypedOpInstance) -> str | None:
    """The name of the condition, such as an attribute's value, that makes the op fall back or be refused.

    None if the op fares the same without its conditions, or would be refused anyway.
    """
    plain = target.place(instance._replace(conditions=()))
    if plain is target.place(instance) or plain.is_refusal:
        return None
    alone = (name for name in instance.conditions if target.place(instance._replace(conditions=(name,))) is not plain)
    return next(alone, None)


def _find_types_at_fault(target: Target, instance: TypedOpInstance, goal: Goal) -> tuple[UnsupportedType, ...]:
    """Find the fewest of the op's types that must change for it to get one of the placements in `goal`.

    Each is returned with its type variable, and the types that would work in its place. Empty if no change of up to
    three types helps.
    """
    binding = instance.types_by_variable()
    choices = {name: _allowed_alternative_types(instance, name, type_) for name, type_ in binding.items()}
    variables = [name for name in binding if choices[name]]
    # The search takes the first that works, and an odd type is likelier to be at fault than float32.
    variables.sort(key=lambda name: binding[name] == "float32")
    for count in range(1, _MOST_CULPRITS + 1):
        for names in combinations(variables, count):
            working = [
                types
                for types in product(*(choices[name] for name in names))
                if _has_acceptable_placement(
                    target, instance.with_type_variables_set(dict(zip(names, types, strict=True))), goal
                )
            ]
            if working:
                columns = zip(names, zip(*working, strict=True), strict=True)
                return tuple(
                    UnsupportedType(name, binding[name], tuple(dict.fromkeys(types))) for name, types in columns
                )
    return ()


def _allowed_alternative_types(instance: TypedOpInstance, variable: str, type_: str) -> list[str]:
    """The other types that the op's signature allows for this type variable.

    Only the element type varies, so the alternatives to a sequence are sequences.
    """
    outside, parenthesis, inside = type_.rpartition("(")
    closing = inside[len(inside.rstrip(")")) :]
    others = (f"{outside}{parenthesis}{element}{closing}" for element in CODES)
    return [other for other in others if other != type_ and other in instance.signature.allowed[variable]]


def _control_flow_types_at_fault(target: Target, instance: TypedOpInstance) -> tuple[UnsupportedType, ...]:
    """Find the type that keeps an If or a Loop from running natively. Returns it in a tuple, or ().

    These ops need their own search, as one type variable covers values of several types.
    """
    for parameter, old in instance.parameters_with_types():
        others = _allowed_alternative_types(instance, parameter.variable, old) if parameter.arity == "mixed" else []
        working = tuple(
            new
            for new in others
            if _has_acceptable_placement(target, instance.with_type_replaced(old, new), _ON_DEVICE)
        )
        if working:
            return (UnsupportedType(parameter.variable, old, working),)
    return ()


def _generally_unsupported_types(target: Target, instance: TypedOpInstance) -> tuple[UnsupportedType, ...]:
    """Those of the op's types that the target refuses or narrows in general, whatever the operator.

    They are reported as the cause even though no replacement is known to work. Empty if the target would refuse the op
    in any type.
    """
    if target.advice_for_refused_op(instance):
        return ()
    return tuple(
        UnsupportedType(name, type_, ())
        for name, type_ in instance.types_by_variable().items()
        if target.never_supports_type(type_)
    )


def nearest_working_opset(target: Target, instances: Collection[TypedOpInstance]) -> int | None:
    """The opset closest to the current one at which the target runs all these ops on its own device.

    If there is none and an op is refused now, it is the closest at which none is refused. Otherwise None.
    """
    return _cached_nearest_working_opset(target, frozenset(instances))


@cache
def _cached_nearest_working_opset(target: Target, instances: frozenset[TypedOpInstance]) -> int | None:
    imports = {(instance.signature.domain, instance.opset) for instance in instances}
    if len(imports) != 1:
        return None
    ((domain, current),) = imports
    oldest = 1 if domain else _OLDEST_OPSET
    opsets = sorted(range(oldest, target.newest_opsets.get(domain, 0) + 1), key=lambda opset: abs(opset - current))
    for goal in _placement_goals_best_first(
        max((target.place(each) for each in instances), key=lambda where: where.severity)
    ):
        for opset in opsets:
            moved = (_instance_at_opset(instance, opset) for instance in instances)
            if all(other and _has_acceptable_placement(target, other, goal) for other in moved):
                return opset
    return None


def _instance_at_opset(instance: TypedOpInstance, opset: int) -> TypedOpInstance | None:
    signature = signatures.find_signature(instance.signature.domain, instance.signature.op, opset)
    return instance._replace(signature=signature, opset=opset) if signature and not signature.deprecated else None
