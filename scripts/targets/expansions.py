"""Ask a runtime what becomes of the operators that it can replace by a function body.

A body depends on the opset, the types and the runtime's own copy of ONNX, so each combination that has no kernel is
loaded. Where it depends on attributes too, the best placement among a few nodes counts: a miss, not a false alarm.
"""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import onnx

from onnxlint.analysis.targets.conditions import SECOND_BODY_CONDITIONS
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.instances import ABSENT, Binding, TypedOpInstance
from onnxlint.analysis.targets.kernels import KernelTable, function_body_key
from onnxlint.analysis.targets.target import Target
from onnxlint.ir.build import build_program
from onnxlint.model.model import model_from_bytes
from onnxlint.ops import signatures
from onnxlint.ops.signatures import Signature
from scripts.targets import samples
from scripts.targets.layout import Entry, Section
from scripts.targets.oracle import Oracle

_BEST_FIRST = (NodePlacement.NATIVE, NodePlacement.FALLBACK, NodePlacement.REFUSED_AT_LOAD)
_OLDEST_OPSET = 7
_SEEDS_PER_FORM = 3
# ONNX Runtime does not say which of its own operators have a body. Those that do have few type variables.
_MOST_CONTRIB_BINDINGS = 16


class _Form(NamedTuple):
    """What tells apart the nodes of one operator that get entries of their own."""

    variables: tuple[str, ...]  # of the inputs that are present
    conditions: tuple[str, ...] = ()


class Expansions:
    def __init__(self, oracle: Oracle, target: Target, providers: list[KernelTable]) -> None:
        """`target` is what the kernels alone give; only what differs from that is recorded."""
        self._oracle, self._target, self._providers = oracle, target, providers

    def of(self, keys: list[str]) -> Section:
        section: Section = {}
        for key in keys:
            for signature, opset in self._versions(*key.split("::")):
                for name, entry in self._entries(signature, opset):
                    section.setdefault(name, []).append(entry)
        return section

    def _versions(self, domain: str, op: str) -> Iterator[tuple[Signature, int]]:
        for opset in range(1 if domain else _OLDEST_OPSET, self._target.newest_opsets[domain] + 1):
            signature = signatures.find_signature(domain, op, opset)
            if signature and _may_have_body(signature):
                yield signature, opset

    def _entries(self, signature: Signature, opset: int) -> Iterator[tuple[str, Entry]]:
        forms = _seeds_by_form(signature, opset) or {_Form(_required_variables(signature)): []}
        for form, seeds in forms.items():
            # An entry for nodes that omit an input must not match those that have it.
            omitted = {name: frozenset() for other in forms for name in other.variables if name not in form.variables}
            for binding in _bindings(signature, form.variables):
                inputs = tuple(binding.get(parameter.variable, ABSENT) for parameter in signature.inputs)
                instance = TypedOpInstance(signature, opset, inputs, (), form.conditions)
                if where := self._surprise(instance, seeds):
                    types = {name: frozenset([type_]) for name, type_ in binding.items()}
                    yield function_body_key(instance), Entry(opset, opset, omitted | types, where.value)

    def _surprise(self, instance: TypedOpInstance, seeds: list[onnx.ModelProto]) -> NodePlacement | None:
        signature, opset, binding = instance.signature, instance.opset, instance.types_by_variable()
        if any(provider.has_matching_kernel(instance) for provider in self._providers):
            return None
        models = [model for seed in seeds if samples.is_valid(model := _bound(seed, signature, opset, binding))]
        where = self._best(models or [samples.bare_node(signature, opset, binding)])
        may_be_models_fault = where is NodePlacement.REFUSED_AT_LOAD and not models
        return None if may_be_models_fault or where is self._target.place(instance) else where

    def _best(self, models: list[onnx.ModelProto]) -> NodePlacement:
        node_placements = []
        for model in models:
            answer = self._oracle.load(model)
            if answer.is_interface_refused:  # which says nothing against the node
                answer = answer._replace(load_error="")
            node_placements.append(
                NodePlacement.REFUSED_AT_LOAD if answer.crashed else self._oracle.placement_of(model, answer)
            )
            if node_placements[-1] is NodePlacement.NATIVE:
                break
        return min(node_placements, key=_BEST_FIRST.index)


def _may_have_body(signature: Signature) -> bool:
    if not signature.standard:
        return prod(len(signature.allowed[name]) for name in _required_variables(signature)) <= _MOST_CONTRIB_BINDINGS
    schema = onnx.defs.get_schema(signature.op, signature.since, signature.domain)
    return schema.has_function or schema.has_context_dependent_function


def _required_variables(signature: Signature) -> tuple[str, ...]:
    return tuple(dict.fromkeys(p.variable for p in signature.inputs if p.arity != "optional"))


def _seeds_by_form(signature: Signature, opset: int) -> dict[_Form, list[onnx.ModelProto]]:
    """The plainest of ONNX's tests that are valid at this opset."""
    tests = (case.model for case in samples.operator_tests())
    own = [m for m in tests if (m.graph.node[0].domain, m.graph.node[0].op_type) == (signature.domain, signature.op)]
    forms: dict[_Form, list[onnx.ModelProto]] = {}
    for model in sorted(own, key=lambda model: (len(model.graph.input), len(model.graph.node[0].attribute))):
        seeds = forms.setdefault(_form(model, signature), [])
        is_new = all(seed.graph.node[0].attribute != model.graph.node[0].attribute for seed in seeds)
        if is_new and len(seeds) < _SEEDS_PER_FORM and samples.is_valid(samples.retyped(model, {}, opset)):
            seeds.append(model)
    return {form: seeds for form, seeds in forms.items() if seeds}


def _form(model: onnx.ModelProto, signature: Signature) -> _Form:
    variables = tuple(dict.fromkeys(samples.input_variables(model, signature).values()))
    other = SECOND_BODY_CONDITIONS.get(signature.op)
    has_other_body = other and other.holds(build_program(model_from_bytes(model.SerializeToString())).main.nodes[0])
    return _Form(variables, (other.name,) if has_other_body else ())


def _bindings(signature: Signature, variables: tuple[str, ...]) -> Iterator[Binding]:
    choices = [sorted(signature.allowed[name]) for name in variables]
    return (dict(zip(variables, types, strict=True)) for types in product(*choices))


def _bound(seed: onnx.ModelProto, signature: Signature, opset: int, binding: Binding) -> onnx.ModelProto:
    variables = samples.input_variables(seed, signature)
    return samples.retyped(seed, {name: binding[variable] for name, variable in variables.items()}, opset)
