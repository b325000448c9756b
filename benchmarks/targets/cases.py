"""ONNX's one-node operator tests, as they are and in other types."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxlint.model.dtypes import NUMBERS, type_proto_to_string
from onnxlint.ops import signatures
from scripts.targets import samples


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list[Any]  # in the test's own types


def cases(tests: list[Any], newest_opsets: dict[str, int]) -> Iterator[Case]:
    """Each distinct model that onnx accepts. A test that is too new for the runtime moves to its newest opset."""
    seen = set()
    for test in tests:
        node = test.model.graph.node[0]
        opset = next(entry.version for entry in test.model.opset_import if entry.domain == node.domain)
        opset = min(opset, newest_opsets.get(node.domain, 0))
        if (signature := signatures.find_signature(node.domain, node.op_type, opset)) is None:
            continue
        for label, types in _retypings(test.model, signature):
            model = samples.retyped(test.model, types, opset)
            model.graph.name = model.graph.node[0].name = "n"
            if _is_complete(model) and (content := model.SerializeToString()) not in seen:
                seen.add(content)
                yield Case(f"{test.name} {label}", model, test.data_sets[0][0])


def _retypings(model: onnx.ModelProto, signature: signatures.Signature) -> Iterator[tuple[str, dict[str, str]]]:
    """The inputs that have the first one's type change with it, where the signature lets them."""
    yield "as it is", {}
    declared = {value.name: type_proto_to_string(value.type) for value in model.graph.input}
    variables = samples.input_variables(model, signature)
    first = declared[next(iter(variables))] if variables else None
    for type_ in sorted(NUMBERS) if first in NUMBERS else ():
        alike = (name for name in variables if declared[name] == first)
        yield f"in {type_}", {name: type_ for name in alike if type_ in signature.allowed[variables[name]]}


def _is_complete(model: onnx.ModelProto) -> bool:
    return samples.is_valid(model) and all(type_proto_to_string(value.type) for value in model.graph.output)


def with_defaults(case: Case) -> onnx.ModelProto | None:
    """The model with the test's data as the defaults of its inputs. None if they are not all tensors."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for value, data in zip(model.graph.input, case.inputs, strict=True):
        if not value.type.HasField("tensor_type"):
            return None
        array = numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NaN as an integer
            array = array.astype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    return model
