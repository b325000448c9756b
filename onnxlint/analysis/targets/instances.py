"""Describe a node by all that a target's support depends on, so that equal nodes share one cached answer."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from onnxlint.ops.signatures import Parameter, Signature, TypeList

ABSENT = ""  # in place of the type of an omitted input or output
Binding = dict[str, str]  # a type for each type variable


class TypedOpInstance(NamedTuple):
    """An operator at one opset, with the types of its inputs and outputs."""

    signature: Signature
    opset: int
    inputs: TypeList
    outputs: TypeList
    conditions: tuple[str, ...] = ()  # see `Target.matching_condition_names`

    @property
    def qualified_op_name(self) -> str:
        """The operator's name as `domain::op`, which is its key in a target's table of kernels."""
        return f"{self.signature.domain}::{self.signature.op}"

    def parameters_with_types(self) -> Iterator[tuple[Parameter, str]]:
        """Yield (signature parameter, type) for each input, then each output, that is present and has a known type."""
        for parameter_at, types in (
            (self.signature.input_parameter, self.inputs),
            (self.signature.output_parameter, self.outputs),
        ):
            for slot, type_ in enumerate(types):
                if type_ and (parameter := parameter_at(slot)):
                    yield parameter, type_

    def types_by_variable(self) -> Binding:
        """Map each type variable, such as `T`, to its type at the first input or output that uses it.

        ONNX Runtime looks only at that first type, even if later ones differ.
        """
        binding: Binding = {}
        for parameter, type_ in self.parameters_with_types():
            binding.setdefault(parameter.variable, type_)
        return binding

    def is_well_typed(self) -> bool:
        """Whether the signature allows these types, and the type variable of every input has a known type."""
        signature, binding = self.signature, self.types_by_variable()
        unknown = (signature.input_parameter(slot) for slot, type_ in enumerate(self.inputs) if type_ is None)
        if not all(parameter and parameter.variable in binding for parameter in unknown):
            return False
        return all(
            signature.parameter_accepts_type(parameter, type_)
            and (parameter.arity == "mixed" or binding[parameter.variable] == type_)
            for parameter, type_ in self.parameters_with_types()
        )

    def with_type_replaced(self, old: str, new: str) -> "TypedOpInstance":
        """A copy with type `new` wherever this has `old`."""
        inputs = tuple(new if each == old else each for each in self.inputs)
        outputs = tuple(new if each == old else each for each in self.outputs)
        return self._replace(inputs=inputs, outputs=outputs)

    def with_type_variables_set(self, changes: Mapping[str, str]) -> "TypedOpInstance":
        """A copy in which the type variables named in `changes` have the types given there.

        If one variable covers several types, as in a Loop, only the first of those types is replaced.
        """
        binding = self.types_by_variable()

        def new_type_of_parameter(parameter: Parameter | None, type_: str | None) -> str | None:
            if parameter and type_ and type_ == binding[parameter.variable]:
                return changes.get(parameter.variable, type_)
            return type_

        return self._replace(
            inputs=tuple(
                new_type_of_parameter(self.signature.input_parameter(slot), type_)
                for slot, type_ in enumerate(self.inputs)
            ),
            outputs=tuple(
                new_type_of_parameter(self.signature.output_parameter(slot), type_)
                for slot, type_ in enumerate(self.outputs)
            ),
        )
