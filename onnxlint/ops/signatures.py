"""Which types each operator takes and gives, at each opset."""

import json
import os
from functools import cache, cached_property
from typing import Any, NamedTuple

TABLE_PATH = os.path.join(os.path.dirname(__file__), "signatures.json")
TypeList = tuple[str | None, ...]
# Retired by the ONNX checker, but still run by ONNX Runtime.
_STILL_RUN = ("GroupNormalization",)


class Parameter(NamedTuple):
    """One input or output in an op's signature, with its type variable."""

    name: str
    variable: str
    arity: str  # one, optional, many (of one type) or mixed (many, of any types)


class Attribute(NamedTuple):
    type: int  # an AttributeProto.AttributeType
    is_required: bool


class Signature:
    """The inputs, outputs, attributes and allowed types of one version of an op."""

    def __init__(self, domain: str, op: str, entry: list[Any], type_sets: list[str], *, exact: bool) -> None:
        since, inputs, outputs, allowed, min_inputs, flags, attributes = entry
        self.domain, self.op = domain, op
        self.since: int = since
        self.min_inputs: int = min_inputs
        self.inputs, self.outputs = _parameters(inputs), _parameters(outputs)
        self.allowed = {variable: _type_set(type_sets[index]) for variable, index in allowed.items()}
        self.standard = "standard" in flags
        self.deprecated = "deprecated" in flags and op not in _STILL_RUN
        self.nested = "nested" in flags  # may have graphs or tensors as attributes
        self._attributes: str | None = attributes
        self.exact = exact  # False at an opset newer than any known, which may accept more
        self.cache: dict[tuple[int, TypeList], tuple[bool, TypeList]] = {}

    @cached_property
    def attributes(self) -> dict[str, Attribute] | None:
        """The op's attributes by name, or None if it may have others than are known."""
        if self._attributes is None or not self.exact:
            return None
        entries = (entry.split(":") for entry in self._attributes.split("|") if entry)
        return {name: Attribute(int(type_.rstrip("!")), type_.endswith("!")) for name, type_ in entries}

    def input(self, slot: int) -> Parameter | None:
        """The parameter for this input slot. A variadic one covers all slots from its own on."""
        return _at(self.inputs, slot)

    def output(self, slot: int) -> Parameter | None:
        """The parameter for this output slot. A variadic one covers all slots from its own on."""
        return _at(self.outputs, slot)

    def is_shared(self, parameter: Parameter) -> bool:
        """Whether the parameter must have the same type as all others with its type variable."""
        return parameter.arity != "mixed" and len(self.allowed[parameter.variable]) > 1

    def sources(self, output: int, inputs: int) -> tuple[int, ...]:
        """The slots of the inputs that share their type with this output, in a node with so many `inputs`."""
        result = self.output(output)
        shared = ((slot, given) for slot in range(inputs) if (given := self.input(slot)) and self.is_shared(given))
        return tuple(slot for slot, given in shared if result and given.variable == result.variable)

    def accepts(self, parameter: Parameter, type_: str) -> bool:
        return not self.exact or type_ in self.allowed[parameter.variable]

    def apply(self, outputs: int, inputs: TypeList) -> tuple[bool, TypeList]:
        """Whether these input types are legal, and the output types that follow from them."""
        if (outputs, inputs) not in self.cache:
            legal, bound = True, dict[str, str]()
            for slot, type_ in enumerate(inputs):
                if type_ and (parameter := self.input(slot)):
                    legal &= self.accepts(parameter, type_)
                    if self.is_shared(parameter):
                        legal &= bound.setdefault(parameter.variable, type_) == type_
            self.cache[outputs, inputs] = legal, tuple(self._result(slot, bound) for slot in range(outputs))
        return self.cache[outputs, inputs]

    def _result(self, slot: int, bound: dict[str, str]) -> str | None:
        if (parameter := self.output(slot)) is None:
            return None
        allowed = self.allowed[parameter.variable]
        return next(iter(allowed)) if len(allowed) == 1 else bound.get(parameter.variable)


def _at(parameters: tuple[Parameter, ...], slot: int) -> Parameter | None:
    if slot < len(parameters):
        return parameters[slot]
    return parameters[-1] if parameters and parameters[-1].arity in ("many", "mixed") else None


def _parameters(packed: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(*entry.split(":")) for entry in packed.split("|") if entry)


@cache
def _type_set(packed: str) -> frozenset[str]:
    return frozenset(packed.split("|"))


@cache
def _stored_table() -> Any:
    with open(TABLE_PATH, encoding="utf-8") as file:
        return json.load(file)


@cache
def _installed_table() -> Any:
    from onnxlint.ops.schemas import build_table

    return build_table(with_runtime=False)


def _table(domain: str, op: str, opset: int) -> Any:
    """The stored signature table, or that of the installed onnx if the opset is newer and it knows the op."""
    stored = _stored_table()
    if opset > stored["latest"].get(domain, opset):
        installed = _installed_table()
        is_newer = installed["latest"].get(domain, 0) > stored["latest"][domain]
        if is_newer and f"{domain}::{op}" in installed["operators"]:
            return installed
    return stored


def is_known_opset(domain: str, opset: int) -> bool:
    """Whether this is a standard opset all of whose operators onnxlint knows."""
    return bool(opset <= _stored_table()["latest"].get(domain, -(2**63)))


@cache
def find(domain: str, op: str, opset: int) -> Signature | None:
    """The signature of an op at this opset, or None if the op is unknown there."""
    table = _table(domain, op, opset)
    entries = [entry for entry in table["operators"].get(f"{domain}::{op}", ()) if entry[0] <= opset]
    exact = opset <= table["latest"].get(domain, opset)
    return Signature(domain, op, entries[-1], table["type_sets"], exact=exact) if entries else None


def versions(domain: str, op: str) -> list[Signature]:
    """Every version of a standard operator, oldest first."""
    found = (find(domain, op, entry[0]) for entry in _stored_table()["operators"].get(f"{domain}::{op}", ()))
    return [signature for signature in found if signature and signature.standard]
