import pytest

from onnxlint.evaluate.cases import InputCase, InputTrustLevel
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.result import (
    ErrorOrigin,
    Float32Remedy,
    Measurement,
    PrecisionLossKind,
    QuantizationResult,
    ReferenceMismatch,
    node_names_for_fp16_block_list,
)
from onnxlint.precision.requirements import Change, RequirementReason, make_type_requirements
from onnxlint.runtime.failures import FailureCause, RunFailure
from tests.evaluate.support import generated, graph, names, sample, value

FAILED, UNJUDGED = Verdict(failed=True), Verdict(unjudged=("y",))


@pytest.mark.parametrize(
    ("found", "is_wrong", "has_failed", "why_skipped"),
    [
        ({}, False, False, None),
        ({"verdict": FAILED}, True, True, None),
        (
            {"verdict": UNJUDGED, "origins": (ErrorOrigin(None, PrecisionLossKind.POSITIONS, Verdict()),)},
            True,
            True,
            None,
        ),
        ({"mismatch": ReferenceMismatch(FAILED, None, (), 0)}, False, True, None),
        ({"quantization": QuantizationResult(0.5, Verdict())}, False, False, None),
        ({"quantization": QuantizationResult(0.5, FAILED, judges_activations=False)}, False, True, None),
        ({"failure": RunFailure(FailureCause.LARGE)}, False, False, "the model is large"),
        ({"verdict": UNJUDGED}, False, False, "`y` changes its length"),
        ({"quantization": QuantizationResult(0.5, UNJUDGED)}, False, False, "`y` changes its length"),
        (
            {"quantization": QuantizationResult(0.5, Verdict(), judges_activations=False)},
            False,
            False,
            "its static quantisers",
        ),
    ],
)
def test_a_measurement_passes_fails_or_says_why_it_was_skipped(found, is_wrong, has_failed, why_skipped):
    result = Measurement(0.05, **found)
    assert (result.is_float_arithmetic_wrong, result.has_failed) == (is_wrong, has_failed)
    assert result.why_skipped.startswith(why_skipped) if why_skipped else result.why_skipped is None


def test_a_measurement_names_its_samples_and_the_uses_that_were_run_beside_them():
    result = Measurement(0.05).with_input_cases(
        [sample(x=[1])._replace(completed=("past",)), generated(x=[1]), InputCase({}, label="a step")]
    )
    assert (result.inputs, result.is_generated, result.completed, result.uses) == (
        ("sample",),
        False,
        ("past",),
        ("a step",),
    )


@pytest.mark.parametrize("trust", [InputTrustLevel.PLAUSIBLE, InputTrustLevel.DOUBTFUL])
def test_generated_inputs_are_described_by_their_shapes(trust):
    result = Measurement(0.05).with_input_cases([generated(x=[1, 2])._replace(trust=trust)])
    assert (result.inputs, result.is_generated) == (("x[2]",), True)


def test_a_block_list_has_the_named_nodes_but_for_casts_between_floats():
    typing = graph("""g (float[1] x, int64[1] i) => (float16[1] y) { [narrow] h = Cast<to = 10>(x)  [count] n = Cast<to = 10>(i)
        [add] s = Add(h, n)  y = Neg(s) }""")
    assert node_names_for_fp16_block_list(typing.program.main.nodes, typing.types) == ["count", "add"]


@pytest.mark.parametrize(
    ("origin", "subjects", "heavy", "restores"),
    [
        ("a", {"a", "shared", "y"}, 0, ["c"]),
        ("b", {"b", "shared", "y"}, 1, []),
        ("c", {"a", "shared", "y"}, 0, ["c"]),
        ("far", {"shared", "y"}, 0, ["far"]),
    ],
)
def test_an_origins_part_of_a_remedy_is_its_own_region_and_those_that_no_origin_has(origin, subjects, heavy, restores):
    text = "g (float16[1] x) => (float16[1] y) { a = Add(x, c)  b = MatMul(x, x)  shared = Neg(x)  moved = Identity(shared)  y = Add(x, far) }"
    typing = graph(text, c=1.0, far=1.0)
    a, b, c, shared, moved, far, y = (value(typing, name) for name in ("a", "b", "c", "shared", "moved", "far", "y"))
    change = Change(
        requires=make_type_requirements([a.node, b.node, shared.node, y], "float32", RequirementReason.RANGE),
        restores={c: c.stored_tensor, far: far.stored_tensor},
    )
    origins = {each.name: ErrorOrigin(each, PrecisionLossKind.ROUNDING, Verdict()) for each in (a, b, c, far)}
    part = Float32Remedy(
        origins.values(), [[a.node], [b.node], [shared.node, moved.node]], change, [y]
    ).part_for_origin(origins[origin])
    required = {
        each.subject.name if each.subject is y else each.subject.outputs[0].name for each in part.change.requires
    }
    assert (required, part.nodes, part.heavy_nodes, names(part.change.restores)) == (
        subjects,
        len(subjects),
        heavy,
        restores,
    )
