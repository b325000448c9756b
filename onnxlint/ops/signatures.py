"""Which types each operator takes and gives, at each opset."""

import json
import os
from functools import cache, cached_property
from typing import Any, NamedTuple

TABLE_PATH = os.path.join(os.path.dirname(__file__), "signatures.json")
TypeList = tuple[str | None, ...]
# Retired by the ONNX checker, but still run by ONNX Runtime.
_DEPRECATED_BUT_STILL_RUN = ("GroupNormalization",)


class Parameter(NamedTuple):
    """One input or output in an op's signature, with its type variable."""

    name: str
    variable: str
    arity: str  # one, optional, many (of one type) or mixed (many, of any types)


class AttributeSpec(NamedTuple):
    type: int  # an AttributeProto.AttributeType
    is_required: bool


class Signature:
    """The inputs, outputs, attributes and allowed types of one version of an op."""

    def __init__(self, domain: str, op: str, entry: list[Any], type_sets: list[str], *, exact: bool) -> None:
        since, inputs, outputs, allowed, min_inputs, flags, attributes = entry
        self.domain, self.op = domain, op
        self.since: int = since
        self.min_inputs: int = min_inputs
        self.inputs, self.outputs = _unpack_parameters(inputs), _unpack_parameters(outputs)
        self.allowed = {variable: _unpack_type_set(type_sets[index]) for variable, index in allowed.items()}
        self.standard = "standard" in flags
        self.deprecated = "deprecated" in flags and op not in _DEPRECATED_BUT_STILL_RUN
        self.nested = "nested" in flags  # may have graphs or tensors as attributes
        self._attributes: str | None = attributes
        self.exact = exact  # False at an opset newer than any known, which may accept more
        self.cache: dict[tuple[int, TypeList], tuple[bool, TypeList]] = {}

    @cached_property
    def attributes(self) -> dict[str, AttributeSpec] | None:
        """The op's attributes by name, or None if the op may accept attributes that are not listed."""
        if self._attributes is None or not self.exact:
            return None
        entries = (entry.split(":") for entry in self._attributes.split("|") if entry)
        return {name: AttributeSpec(int(type_.rstrip("!")), type_.endswith("!")) for name, type_ in entries}

    def input_parameter(self, slot: int) -> Parameter | None:
        """The parameter for this input slot. A variadic one covers all slots from its own on."""
        return _parameter_at_slot(self.inputs, slot)

    def output_parameter(self, slot: int) -> Parameter | None:
        """The parameter for this output slot. A variadic one covers all slots from its own on."""
        return _parameter_at_slot(self.outputs, slot)

    def must_match_type_variable(self, parameter: Parameter) -> bool:
        """Whether the parameter must have the same type as all others with its type variable."""
        return parameter.arity != "mixed" and len(self.allowed[parameter.variable]) > 1

    def input_slots_sharing_type(self, output: int, inputs: int) -> tuple[int, ...]:
        """The indices of the inputs that must have the same type as the output at index `output`.

        `inputs` is how many inputs the node has.
        """
        result = self.output_parameter(output)
        shared = (
            (slot, given)
            for slot in range(inputs)
            if (given := self.input_parameter(slot)) and self.must_match_type_variable(given)
        )
        return tuple(slot for slot, given in shared if result and given.variable == result.variable)

    def parameter_accepts_type(self, parameter: Parameter, type_: str) -> bool:
        return not self.exact or type_ in self.allowed[parameter.variable]

    def check_and_infer_types(self, outputs: int, inputs: TypeList) -> tuple[bool, TypeList]:
        """Return whether the input types `inputs` are legal, and the output types that follow from them.

        `outputs` is how many output types to return.
        """
        if (outputs, inputs) not in self.cache:
            legal, bound = True, dict[str, str]()
            for slot, type_ in enumerate(inputs):
                if type_ and (parameter := self.input_parameter(slot)):
                    legal &= self.parameter_accepts_type(parameter, type_)
                    if self.must_match_type_variable(parameter):
                        legal &= bound.setdefault(parameter.variable, type_) == type_
            self.cache[outputs, inputs] = legal, tuple(self._output_type(slot, bound) for slot in range(outputs))
        return self.cache[outputs, inputs]

    def _output_type(self, slot: int, bound: dict[str, str]) -> str | None:
        if (parameter := self.output_parameter(slot)) is None:
            return None
        allowed = self.allowed[parameter.variable]
        return next(iter(allowed)) if len(allowed) == 1 else bound.get(parameter.variable)


def _parameter_at_slot(parameters: tuple[Parameter, ...], slot: int) -> Parameter | None:
    if slot < len(parameters):
        return parameters[slot]
    return parameters[-1] if parameters and parameters[-1].arity in ("many", "mixed") else None


def _unpack_parameters(packed: str) -> tuple[Parameter, ...]:
    return tuple(Parameter(*entry.split(":")) for entry in packed.split("|") if entry)


@cache
def _unpack_type_set(packed: str) -> frozenset[str]:
    return frozenset(packed.split("|"))


@cache
def _bundled_signature_table() -> Any:
    with open(TABLE_PATH, encoding="utf-8") as file:
        return json.load(file)


@cache
def _installed_onnx_signature_table() -> Any:
    from onnxlint.ops.schemas import build_signature_table

    return build_signature_table(with_runtime=False)


def _choose_signature_table(domain: str, op: str, opset: int) -> Any:
    """The signature table in which to look up the op: normally the one that ships with onnxlint.

    If `opset` is newer than the shipped table, a table built from the installed onnx is used instead, provided that it
    is newer and has the op.
    """
    stored = _bundled_signature_table()
    if opset > stored["latest"].get(domain, opset):
        installed = _installed_onnx_signature_table()
        is_newer = installed["latest"].get(domain, 0) > stored["latest"][domain]
        if is_newer and f"{domain}::{op}" in installed["operators"]:
            return installed
    return stored


def is_known_opset(domain: str, opset: int) -> bool:
    """Whether the signature table that ships with onnxlint covers this version of this standard domain."""
    return bool(opset <= _bundled_signature_table()["latest"].get(domain, -(2**63)))


@cache
def find_signature(domain: str, op: str, opset: int) -> Signature | None:
    """The signature of an op at this opset, or None if the op is unknown there."""
    table = _choose_signature_table(domain, op, opset)
    entries = [entry for entry in table["operators"].get(f"{domain}::{op}", ()) if entry[0] <= opset]
    exact = opset <= table["latest"].get(domain, opset)
    return Signature(domain, op, entries[-1], table["type_sets"], exact=exact) if entries else None


def standard_op_signatures(domain: str, op: str) -> list[Signature]:
    """The `Signature` of each version of a standard operator, oldest first."""
    found = (
        find_signature(domain, op, entry[0])
        for entry in _bundled_signature_table()["operators"].get(f"{domain}::{op}", ())
    )
    return [signature for signature in found if signature and signature.standard]
