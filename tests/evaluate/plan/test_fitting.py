import re

import numpy as np
import pytest

from onnxlint.evaluate.plan.fitting import case_from_sample, describe_expected_inputs, raise_if_sample_at_fault
from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.failures import FailureCause, RunFailure
from tests.evaluate.support import INF, NAN, graph, inputs_of, raw


def taking(ports):
    return inputs_of(graph(f"g ({ports}) => (float y) {{ y = Constant<value_float = 1.0>() }}"))


@pytest.mark.parametrize(
    ("port", "given", "dtype"),
    [
        ("float[n, 2]", [[1, 2]], "float32"),
        ("float[]", [[[1]]], "float32"),
        ("float[1]", [0.1], "float32"),
        ("int32[2]", [1.0, 2.0], "int32"),
        ("string[1]", ["a"], "object"),
        ("optional(float[1])", [1], "float32"),
    ],
)
def test_an_array_is_cast_to_its_inputs_type(port, given, dtype):
    case = case_from_sample(raw(x=given), taking(f"{port} x"))
    assert (case.feeds["x"].dtype, case.is_generated, dict(case.unrounded)) == (dtype, False, {})
    assert np.array_equal(case.feeds["x"], np.array(given, dtype))


@pytest.mark.parametrize("given", [[[2049], [1, 2]], np.array([[2049], [1]])])
def test_a_sequence_is_a_list_or_the_rows_of_an_array(given):
    case = case_from_sample(raw(x=given), taking("seq(float16[n]) x"))
    assert (len(case.feeds["x"]), case.feeds["x"][0].tolist(), dict(case.unrounded)) == (2, [2048], {})


@pytest.mark.parametrize(
    ("port", "given", "words"),
    [
        ("float[n, 2]", [1, 2], "has the shape [2]; the model wants `x` as float32[n, 2]"),
        ("float[?, 2]", [[1, 2, 3]], "has the shape [1, 3]; the model wants `x` as float32[?, 2]"),
        ("float[]", [[1], [1, 2]], "is no array"),
        ("string[1]", [1], "holds int64"),
        ("float[1]", ["1"], "which is no plain number"),
        ("int64[1]", [1.5], "holds numbers that are no int64"),
        ("uint8[1]", [256], "holds numbers that are no uint8"),
        ("float16[2]", [1, 70000], "holds 70000, which is past the limit of float16"),
        ("seq(float[1])", 1.0, "cannot stand for this type"),
        ("map(int64, float)", [1.0], "cannot stand for this type"),
    ],
)
def test_an_array_that_does_not_fit_is_refused_with_the_reason(port, given, words):
    with pytest.raises(MeasurementInputError, match=re.escape(words)):
        case_from_sample(raw(x=given), taking(f"{port} x"))


@pytest.mark.parametrize(
    ("given", "held", "is_rounded"),
    [(2049, 2048, True), (2048, 2048, False), (NAN, NAN, False), (INF, INF, False), (-1e9, -INF, True)],
)
def test_a_number_that_16_bits_round_is_kept_beside_the_rounded_one(given, held, is_rounded):
    case = case_from_sample(raw(x=[given]), taking("float16[1] x"))
    np.testing.assert_equal(case.feeds["x"], [held])
    assert {name: feed.tolist() for name, feed in case.unrounded.items()} == ({"x": [given]} if is_rounded else {})


TOKENS = "int64[1, n] input_ids, int64[1, n] position_ids"


@pytest.mark.parametrize("extra", [{}, {"token_type_ids": None}])
def test_what_a_sample_lacks_is_generated_to_fit_and_what_it_has_too_much_is_left_out(extra):
    case = case_from_sample(raw(input_ids=[[5, 6, 7]], **extra), taking(TOKENS))
    assert {name: feed.tolist() for name, feed in case.feeds.items()} == {
        "input_ids": [[5, 6, 7]],
        "position_ids": [[0, 1, 2]],
    }
    assert case.completed == ("position_ids",)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({}, "lacks `input_ids`, `position_ids`; the"),
        ({"other": 1}, "lacks `input_ids`, `position_ids` (it holds `other`)"),
        ({"position_ids": [[0]], "inputs_ids": 1, "other": 1}, "lacks `input_ids` (it"),
        ({"position_ids": [[0]], "INPUT_IDS_of_the_prompt": 1}, "lacks `input_ids` (it"),
    ],
)
def test_a_sample_with_no_input_or_a_misspelt_one_is_not_completed(arrays, words):
    with pytest.raises(MeasurementInputError, match=re.escape(words)):
        case_from_sample(raw(**arrays), taking(TOKENS))


def test_an_input_that_is_given_is_no_misspelling_of_another():
    assert case_from_sample(raw(key_1=[1]), taking("float[1] key, float[1] key_1")).completed == ("key",)


@pytest.mark.parametrize(
    ("ports", "arrays", "flaw"),
    [
        ("float[n] a, float[n] b", {"a": [1], "b": [1]}, None),
        ("float[n] a, float[n] b", {"a": [1], "b": [1, 2]}, "the axis `n` has several sizes"),
        ("float[n] a, float[n] b", {"a": [1]}, "1 generated inputs were added"),
        ('float["?"] a, float["?"] b', {"a": [1], "b": [1, 2]}, None),
        ("float[1] a, float[] b, seq(float[n]) c", {"a": [1], "b": [1, 2], "c": [[1]]}, None),
    ],
)
def test_a_failure_is_the_samples_fault_if_it_is_incomplete_or_contradicts_itself(ports, arrays, flaw):
    inputs = taking(ports)
    arguments = case_from_sample(raw(**arrays), inputs), inputs.ports, RunFailure(FailureCause.RUN_FAILED)
    if flaw:
        with pytest.raises(MeasurementInputError, match=flaw):
            raise_if_sample_at_fault(*arguments)
    else:
        raise_if_sample_at_fault(*arguments)


@pytest.mark.parametrize(
    ("count", "ending"), [(0, "no inputs"), (8, "`x7` as float32"), (10, "`x7` as float32 and 2 more")]
)
def test_a_long_list_of_inputs_is_cut_short(count, ending):
    assert describe_expected_inputs(taking(", ".join(f"float[] x{n}" for n in range(count))).ports).endswith(ending)
