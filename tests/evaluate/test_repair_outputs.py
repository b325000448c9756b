"""A comparison tells a wrong repair from a right one, and says what it ran."""

import os

import numpy as np
import onnx
import pytest

from onnxlint.evaluate import regions, repair_outputs
from onnxlint.evaluate.repair_outputs import ComparedModelPart, RepairComparer
from onnxlint.model.model import open_model
from onnxlint.runtime.failures import FailureCause
from onnxlint.runtime.inputs.ports import UNBOUNDED, ValueBounds
from onnxlint.runtime.worker.sandbox import sandbox
from tests.runtime.support import INF, typed, with_weights

# Both compute t * t / t, as u.
WIDE = "w = Cast<to = 1>(t) s = Mul(w, w) d = Div(s, w) u = Cast<to = 10>(d)"
NARROW = "s = Mul(t, t) u = Div(s, t)"
PLAIN = "g (float16[64] t) => (float16[64] u) {{ {} }}"
ENDLESS = 'Loop("", go, t) <body = b (int64 i, bool c, float16[64] a) => (bool e, float16[64] r) { e = Identity(c) r = Neg(a) }>'


def compare(old, new, bounds=UNBOUNDED, **options):
    return RepairComparer(typed(old), None, lambda value: ValueBounds(*bounds), **options).compare_with_original(
        typed(new)
    )


def errors(comparison):
    kinds = {trial.kind for trial in comparison.outcomes}
    return {kind: max(trial.verdict.raw_error for trial in comparison.outcomes if trial.kind == kind) for kind in kinds}


def shows_overflow(comparison):
    return errors(comparison)["ordinary"] < 0.01 and errors(comparison)["large"] == INF


def test_an_overflow_shows_on_large_inputs():
    comparison = compare(PLAIN.format(WIDE), PLAIN.format(NARROW))
    assert (comparison.extent, comparison.obstacle, comparison.repaired_model_run_failure) == (
        ComparedModelPart.MODEL,
        None,
        None,
    )
    assert shows_overflow(comparison) and all(trial.is_conclusive for trial in comparison.outcomes)


def test_an_original_that_overflows_says_so_and_blames_no_candidate():
    _, large = compare(PLAIN.format(NARROW), PLAIN.format(WIDE)).outcomes
    assert not large.verdict.failed and large.is_conclusive and not large.is_less_finite


def test_an_output_that_is_rightly_infinite_is_no_difference():
    wide = PLAIN.format("w = Cast<to = 1>(t) s = Mul(w, w) u = Cast<to = 10>(s)")
    _, large = compare(wide, PLAIN.format("u = Mul(t, t)")).outcomes
    assert large.verdict.error == 0 and large.is_conclusive


def test_a_narrowed_count_shows_on_long_inputs():
    text = "g (float16[n] x) => (float16[n] y) {{ n = Size(x) c = Cast<to = {0}>(n) r = Sqrt(c) h = Cast<to = 10>(r) y = Mul(x, h) }}"
    found = errors(compare(text.format(1), text.format(10)))
    assert found["large"] < 0.01 and found["long"] == INF


def test_a_narrowed_timestamp_shows_on_large_ids():
    text = "g (double[8] a, double[8] b) => (float[8] y) {{ {} }}"
    wide, narrow = "d = Sub(a, b) y = Cast<to = 1>(d)", "p = Cast<to = 1>(a) q = Cast<to = 1>(b) y = Sub(p, q)"
    found = errors(compare(text.format(wide), text.format(narrow)))
    assert found["large"] < 1e-6 and found["large-id"] > 0.5


def test_the_original_is_run_once(monkeypatch):
    known = RepairComparer(typed(PLAIN.format(WIDE)), None, lambda value: UNBOUNDED)
    first = known.compare_with_original(typed(PLAIN.format(NARROW)))
    monkeypatch.setattr(repair_outputs, "InputPlanner", None)
    assert known.compare_with_original(typed(PLAIN.format(NARROW))) == first


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("i = Cast<to = 7>(t) u = Gather(t, i)", FailureCause.RUN_FAILED),
        ("u = Neg<nonsense = 1>(t)", FailureCause.REFUSED),
    ],
)
def test_a_candidate_that_does_not_run_is_reported(body, cause):
    comparison = compare(PLAIN.format(WIDE), PLAIN.format(body))
    assert comparison.repaired_model_run_failure.cause is cause and errors(comparison)["large"] == INF


BEHIND_CUSTOM_OP = "g (float16[64] x) => (float16[64] y) <float16[64] t> {{ t = custom.Op(x) {} y = custom.Op(u) }}"


def test_a_custom_op_leaves_the_region():
    comparison = compare(BEHIND_CUSTOM_OP.format(WIDE), BEHIND_CUSTOM_OP.format(NARROW))
    assert (comparison.extent, comparison.obstacle.cause) == (ComparedModelPart.REGION, FailureCause.UNKNOWN_OP)
    assert shows_overflow(comparison)


@pytest.mark.parametrize(
    ("bounds", "overflows"), [((1, 200, True), False), ((0.5, 1, False), False), ((1000, INF, False), True)]
)
def test_the_border_gets_only_what_its_producer_can_give(bounds, overflows):
    found = errors(compare(BEHIND_CUSTOM_OP.format(WIDE), BEHIND_CUSTOM_OP.format(NARROW), bounds))
    assert all((error > 0.01) == overflows for error in found.values())


@pytest.mark.parametrize("bounds", [(INF, INF, False), (-INF, -INF, False), (1e6, 2e6, True)])
def test_bounds_that_leave_no_finite_number_of_the_type_are_ignored(bounds):
    assert shows_overflow(compare(BEHIND_CUSTOM_OP.format(WIDE), BEHIND_CUSTOM_OP.format(NARROW), bounds))


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        (f"z = {ENDLESS}", FailureCause.TIMEOUT),
        ("z = Reshape(t, odd)", FailureCause.REFUSED),
        ("n = Cast<to = 7>(t) k = Abs(n) i = Add(k, far) z = Gather(t, i)", FailureCause.NO_INPUTS),
        ("c = ConstantOfShape<value = float16[1] {1}>(huge) z = ReduceMax(c)", FailureCause.OUT_OF_MEMORY),
    ],
)
def test_trouble_elsewhere_leaves_the_region(trouble, cause):
    text = """g (float16[64] t) => (float16[64] u, float16[N] z)
        <bool go = {{1}}, int64[2] odd = {{-1, -1}}, int64 far = {{999}}, int64[2] huge = {{9000000, 9000000}}> {{ {} {} }}"""
    comparison = compare(text.format(WIDE, trouble), text.format(NARROW, trouble), seconds=1)
    assert (comparison.extent, comparison.obstacle.cause) == (ComparedModelPart.REGION, cause) and shows_overflow(
        comparison
    )


def layers(middle):
    """The change lies between two layers, and reads a shape."""
    text = f"""g (float16[b, 80] x) => (float16[b, 80] y) {{ a = Identity(x) b = Identity(a) c = Identity(b) p = MatMul(c, first)
        n = Shape(x) t = Reshape(p, n) {middle} y = MatMul(u, second) }}"""
    return with_weights(text, first=np.eye(80, dtype=np.float16), second=np.eye(80, dtype=np.float16))


@pytest.mark.parametrize("producer_bytes", [0, 1 << 20])
@pytest.mark.parametrize("limit", ["MOST_WEIGHT_BYTES", "MOST_NODES"])
def test_a_large_model_is_compared_where_it_changed(monkeypatch, limit, producer_bytes):
    monkeypatch.setattr(repair_outputs, limit, 5)
    monkeypatch.setattr(regions, "PRODUCER_BYTES", producer_bytes)
    asked = []
    known = RepairComparer(typed(layers(WIDE)), None, lambda value: asked.append(value.name) or UNBOUNDED)
    comparison = known.compare_with_original(typed(layers(NARROW)))
    assert (comparison.extent, comparison.obstacle.cause) == (
        ComparedModelPart.REGION,
        FailureCause.LARGE,
    ) and shows_overflow(comparison)
    assert asked == ([] if producer_bytes else ["p"]) and comparison.outcomes[1].verdict.output == "u"


def test_a_large_model_that_changed_nearly_everywhere_is_run_whole(monkeypatch):
    monkeypatch.setattr(repair_outputs, "MOST_NODES", 0)
    assert compare(PLAIN.format(WIDE), PLAIN.format(NARROW)).extent is ComparedModelPart.MODEL


def test_a_large_model_that_did_not_change_is_not_run(monkeypatch):
    monkeypatch.setattr(repair_outputs, "MOST_NODES", 0)
    comparison = compare(layers(WIDE), layers(WIDE))
    assert (comparison.extent, comparison.obstacle.cause, comparison.outcomes) == (
        ComparedModelPart.NOTHING,
        FailureCause.UNCHANGED,
        (),
    )


@pytest.mark.parametrize(
    "text",
    [
        "g (float[4] x) => (float[4] y) <float k = {{{}}}> {{ a = Neg(x) b = Neg(a) y = Mul(b, k) }}",
        """g (float[4] x) => (float[4] y) {{ a = Neg(x) b = Neg(a) y = local.F(b) }}
        <domain: "local", opset_import: ["": 18]> F (p) => (q) {{ k = Constant<value_float = {}.0>() q = Mul(p, k) }}""",
        """g (float[4] x) => (float[4] y) <bool c = {{1}}, float k = {{{}}}> {{ a = Neg(x) b = Neg(a) y = If(c) <
            then_branch = t () => (float[4] r) {{ r = Mul(b, k) }}, else_branch = e () => (float[4] r) {{ r = Neg(b) }}> }}""",
    ],
    ids=["a constant", "a function", "a constant that a branch reads"],
)
def test_a_change_outside_the_node_itself_is_found(monkeypatch, text):
    monkeypatch.setattr(repair_outputs, "MOST_NODES", 0)
    comparison = compare(text.format(2), text.format(3))
    assert errors(comparison)["ordinary"] == pytest.approx(0.5)


def test_missing_weights_leave_the_region():
    for name, middle in (("old", WIDE), ("new", NARROW)):
        onnx.save(layers(middle), f"{name}.onnx", save_as_external_data=True, location="gone")
        os.remove("gone")
    with open_model("old.onnx") as old, open_model("new.onnx") as new:
        comparison = compare(old, new)
    assert (comparison.extent, comparison.obstacle.cause) == (ComparedModelPart.REGION, FailureCause.MISSING_DATA)
    assert shows_overflow(comparison)


def test_a_broken_installation_is_not_taken_for_a_refusal(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libfoo.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    sandbox.stop()
    try:
        comparison = compare(PLAIN.format(WIDE), PLAIN.format(NARROW))
    finally:
        sandbox.stop()
    assert (comparison.extent, comparison.obstacle.cause) == (ComparedModelPart.NOTHING, FailureCause.UNAVAILABLE)
    assert comparison.obstacle.is_machine_dependent and "libfoo.so" in comparison.obstacle.detail
