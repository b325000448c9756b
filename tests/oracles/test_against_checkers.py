"""onnxlint reports an error exactly where the ONNX checker or ONNX Runtime rejects a type."""

import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import onnxlint
from tests.oracles import graphs
from tests.support import session

CODES = (
    *graphs.FLOATS,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.BOOL,
    TensorProto.UINT8,
    TensorProto.BFLOAT16,
)
ABOUT_TYPES = re.compile(
    r"TypeInferenceError|Type Error|(inconsistent|unsupported) type|[Ee]lem(ent)?[ _]type|type mismatch|Invalid tensor data"
)
# ONNX Runtime runs these by expanding their function body, and so refuses mixes that ONNX allows.
EXPANDED = re.compile(r"_inlfunc_|Type parameter \(\w+\) of Optype|Type Error: Type '.*' of input parameter")


@pytest.fixture(scope="module")
def operator_models():
    from onnx.backend.test.case.node import collect_testcases

    if np.__version__.startswith("1."):
        pytest.skip("onnx needs NumPy 2 to build its operator models")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case.model for case in collect_testcases(None)}


def errors(proto):
    return [finding.message for finding in onnxlint.check(proto).findings if finding.severity == "error"]


def refusal(load, proto):
    try:
        load(proto)
    except Exception as error:
        return str(error)
    return None


def mutate(proto, chance):
    """Retype one input, constant, attribute or annotation."""
    mutant = onnx.ModelProto.FromString(proto.SerializeToString())
    numeric = [tensor for tensor in graphs.constants(mutant) if tensor.data_type in CODES]
    kinds = [
        found
        for found in (numeric, graphs.type_attributes(mutant), graphs.annotations(mutant, interface=True))
        if found
    ]
    if kinds:
        target, code = chance.choice(chance.choice(kinds)), chance.choice(CODES)
        if isinstance(target, TensorProto):
            graphs.retype(target, code)
        else:
            setattr(target, "i" if isinstance(target, onnx.AttributeProto) else "elem_type", code)
    return mutant


def disagreement(proto):
    """Also says which way the two references judged, if they judged the types at all."""
    checker = refusal(lambda model: onnx.checker.check_model(model, full_check=True), proto)
    found = errors(proto)
    # The checker cannot read Pad's axes as int32, though the operator allows them.
    if checker and ABOUT_TYPES.search(checker) and "(op_type:Pad): [ShapeInferenceError] ParseData" not in checker:
        return "rejected", None if found else f"missed: {checker}"
    runtime = refusal(session, proto)
    if runtime and ABOUT_TYPES.search(runtime):
        is_expanded = len(proto.graph.node) == 1 and not checker and EXPANDED.search(runtime)
        return "rejected", None if found or is_expanded else f"missed: {runtime}"
    if not checker and not runtime:
        return "accepted", f"false alarm: {found}" if found else None
    return "undecided", None


def assert_agreement(mutants):
    verdicts = [(name, *disagreement(mutant)) for name, mutant in mutants]
    assert [(name, problem) for name, _, problem in verdicts if problem] == []
    for side in ("accepted", "rejected"):
        assert sum(verdict == side for _, verdict, _ in verdicts) > len(verdicts) // 20


def test_operator_models_and_their_mutants(operator_models):
    # One test, as collecting the models takes ten seconds in each process that needs them.
    assert len(operator_models) > 1500
    assert {name: found for name, proto in operator_models.items() if (found := errors(proto))} == {}
    chance = random.Random(0)
    assert_agreement((name, mutate(proto, chance)) for name, proto in operator_models.items())


@pytest.mark.parametrize("name", graphs.TEMPLATES)
def test_mutants_of_graphs_with_subgraphs_and_functions(name):
    chance = random.Random(name)
    valid = [graphs.build(name, code, annotated=flag) for code in graphs.FLOATS[:2] for flag in (False, True)]
    assert [onnxlint.check(proto).findings for proto in valid] == [()] * 4
    assert_agreement((f"{name} {turn}", mutate(chance.choice(valid), chance)) for turn in range(150))
