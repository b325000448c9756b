"""Find why a target does not run a node natively, by trying the same op with other types, attributes or opsets."""

from collections.abc import Collection
from functools import cache
from itertools import combinations, product

from onnxlint.analysis.targets.decisions import NodePlacement, PlacementCause, PlacementDecision, UnsupportedType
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
def explain_placement(target: Target, instance: TypedOpInstance) -> PlacementDecision:
    """Find the type, attribute, opset or operator that keeps a target from running this op natively."""
    where, opset = target.place(instance), nearest_working_opset(target, [instance])
    condition = _condition_worsening_placement(target, instance)
    searches = (_find_types_at_fault(target, instance, goal) for goal in _acceptable_placements(where))
    culprits = (
        next(filter(None, searches), ())
        or _control_flow_types_at_fault(target, instance)
        or _types_target_never_supports(target, instance)
    )
    if culprits and _are_types_to_blame(target, instance, culprits, opset):
        return PlacementDecision(
            where, PlacementCause.TYPE, culprits, opset, condition, target.silently_narrowed_type(instance)
        )
    if condition:
        return PlacementDecision(where, PlacementCause.ATTRIBUTE, (), opset, condition)
    return PlacementDecision(where, PlacementCause.OPSET if opset else PlacementCause.OPERATOR, (), opset, condition)


def _acceptable_placements(where: NodePlacement) -> list[Goal]:
    """The sets of placements to aim for, best first. For a refused op, running on the CPU is a gain too."""
    return [_ON_DEVICE, _ANYWHERE] if where.is_refusal else [_ON_DEVICE]


def _has_acceptable_placement(target: Target, instance: TypedOpInstance, goal: Goal) -> bool:
    return target.place(instance) in goal


def _are_types_to_blame(
    target: Target, instance: TypedOpInstance, culprits: tuple[UnsupportedType, ...], opset: int | None
) -> bool:
    """Whether the types in `culprits` are the real cause of the op's placement.

    float32 is not, if another opset would work or the target has no kernel for this version of the op.
    """
    if any(culprit.type != "float32" for culprit in culprits):
        return True
    return opset is None and target.has_kernel_for_op_version(instance)


def _condition_worsening_placement(target: Target, instance: TypedOpInstance) -> str | None:
    """The condition, such as an attribute's value, that makes the op's placement worse than it would be."""
    plain = target.place(instance._replace(conditions=()))
    if plain is target.place(instance) or plain.is_refusal:
        return None
    alone = (name for name in instance.conditions if target.place(instance._replace(conditions=(name,))) is not plain)
    return next(alone, None)


def _find_types_at_fault(target: Target, instance: TypedOpInstance, goal: Goal) -> tuple[UnsupportedType, ...]:
    """The fewest type variables that must change for the op to get a placement in `goal`, with the types that work."""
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
                    target, instance.with_variable_types(dict(zip(names, types, strict=True))), goal
                )
            ]
            if working:
                columns = zip(names, zip(*working, strict=True), strict=True)
                return tuple(
                    UnsupportedType(name, binding[name], tuple(dict.fromkeys(types))) for name, types in columns
                )
    return ()


def _allowed_alternative_types(instance: TypedOpInstance, variable: str, type_: str) -> list[str]:
    """The types that the signature allows in place of this one, in the same container: a sequence stays one."""
    outside, parenthesis, inside = type_.rpartition("(")
    closing = inside[len(inside.rstrip(")")) :]
    others = (f"{outside}{parenthesis}{element}{closing}" for element in CODES)
    return [other for other in others if other != type_ and other in instance.signature.allowed[variable]]


def _control_flow_types_at_fault(target: Target, instance: TypedOpInstance) -> tuple[UnsupportedType, ...]:
    """The type at fault in an If or a Loop, whose one type variable covers values of several types. May be empty."""
    for parameter, old in instance.parameters_with_types():
        others = _allowed_alternative_types(instance, parameter.variable, old) if parameter.arity == "mixed" else []
        if working := tuple(
            new
            for new in others
            if _has_acceptable_placement(target, instance.with_type_replaced(old, new), _ON_DEVICE)
        ):
            return (UnsupportedType(parameter.variable, old, working),)
    return ()


def _types_target_never_supports(target: Target, instance: TypedOpInstance) -> tuple[UnsupportedType, ...]:
    """The op's types that the target supports for no op, which are blamed although no other type is known to work."""
    if target.advice_for_refused_op(instance):
        return ()
    return tuple(
        UnsupportedType(name, type_, ())
        for name, type_ in instance.types_by_variable().items()
        if target.never_supports_type(type_)
    )


def nearest_working_opset(target: Target, instances: Collection[TypedOpInstance]) -> int | None:
    """The nearest opset at which all these ops are native, or failing that, at which none is refused."""
    return _cached_nearest_working_opset(target, frozenset(instances))


@cache
def _cached_nearest_working_opset(target: Target, instances: frozenset[TypedOpInstance]) -> int | None:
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
            moved = (_instance_at_opset(instance, opset) for instance in instances)
            if all(other and _has_acceptable_placement(target, other, goal) for other in moved):
                return opset
    return None


def _instance_at_opset(instance: TypedOpInstance, opset: int) -> TypedOpInstance | None:
    signature = signatures.find(instance.signature.domain, instance.signature.op, opset)
    return instance._replace(signature=signature, opset=opset) if signature and not signature.deprecated else None
