"""Find why a node is not native, by asking the target about nodes that differ from it in one respect."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, product

from onnxlint.model.dtypes import CODES
from onnxlint.ops import signatures
from onnxlint.targets.instances import Instance
from onnxlint.targets.target import Target
from onnxlint.targets.verdicts import Cause, Culprit, Landing, Verdict

# The search is exponential in this. BatchNormalization and Attention have three float variables.
_MOST_CULPRITS = 3


@cache
def explain(target: Target, instance: Instance) -> Verdict:
    """The full verdict on a node whose landing is a problem."""
    landing, opset = target.landing(instance), _working_opset(target, instance)
    condition = _deciding_condition(target, instance)
    culprits = _culprits(target, instance)
    if culprits and _is_matter_of_type(target, instance, culprits, opset):
        return Verdict(landing, Cause.TYPE, culprits, opset, condition, target.narrowed_to(instance))
    cause = Cause.ATTRIBUTE if condition else Cause.OPSET if opset else Cause.OPERATOR
    return Verdict(landing, cause, (), opset, condition)


def _is_native(target: Target, instance: Instance) -> bool:
    return target.landing(instance) is Landing.NATIVE


def _is_matter_of_type(target: Target, instance: Instance, culprits: tuple[Culprit, ...], opset: int | None) -> bool:
    """float32 is not to blame where only another type's function body or newer kernel happens to work."""
    if any(culprit.type != "float32" for culprit in culprits):
        return True
    return opset is None and target.has_kernels(instance)


def _deciding_condition(target: Target, instance: Instance) -> str | None:
    """The condition that makes the landing worse than it would be without any."""
    plain = target.landing(instance._replace(conditions=()))
    if plain is target.landing(instance) or plain.is_refusal:
        return None
    alone = (name for name in instance.conditions if target.landing(instance._replace(conditions=(name,))) is not plain)
    return next(alone, None)


def _culprits(target: Target, instance: Instance) -> tuple[Culprit, ...]:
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
                if _is_native(target, instance.rebound(dict(zip(names, types, strict=True))))
            ]
            if working:
                columns = zip(names, zip(*working, strict=True), strict=True)
                return tuple(Culprit(name, binding[name], tuple(dict.fromkeys(types))) for name, types in columns)
    return ()


def _other_types(instance: Instance, variable: str, type_: str) -> list[str]:
    """Those that the signature allows, and that differ only in their elements: a sequence stays a sequence."""
    outside, parenthesis, inside = type_.rpartition("(")
    closing = inside[len(inside.rstrip(")")) :]
    others = (f"{outside}{parenthesis}{element}{closing}" for element in CODES)
    return [other for other in others if other != type_ and other in instance.signature.allowed[variable]]


def _working_opset(target: Target, instance: Instance) -> int | None:
    return next((other.opset for other in _at_other_opsets(target, instance) if _is_native(target, other)), None)


def _at_other_opsets(target: Target, instance: Instance) -> Iterator[Instance]:
    """Nearest first, and of two that are as near, the older."""
    domain, op = instance.signature.domain, instance.signature.op
    opsets = range(_oldest_opset(instance), target.newest_opsets.get(domain, 0) + 1)
    for opset in sorted(opsets, key=lambda opset: abs(opset - instance.opset)):
        signature = signatures.find(domain, op, opset)
        if signature and not signature.deprecated:
            yield instance._replace(signature=signature, opset=opset)


def _oldest_opset(instance: Instance) -> int:
    return 1 if instance.signature.domain else 7  # ONNX Runtime promises nothing for older ones
