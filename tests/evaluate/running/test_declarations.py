import numpy as np
import pytest

from onnxlint.runtime.failures import FailureCause
from tests.evaluate.support import graph, noise, ran

FOLDED = "h = Relu(x) s = Shape<end = 1>(h) rows = Cast<to = 1>(s) y = Div(x, rows)"
REUSED = """g (float[n] x) => (float[m] y) <float[n] a, float[n] b, float[n] c, float[n] d> {
    a = Relu(x) b = Neg(a) c = Concat<axis = 0>(b, b) d = Neg(c) y = Abs(d) }"""


def stale(found):
    return [
        (each.value and each.value.name, each.harm.split(":")[0], each.breaks_sample)
        for each in found.declarations.stale
    ]


@pytest.mark.parametrize(("type_", "was_shipped"), [("float", True), ("float16", False)])
def test_a_sound_model_is_run_as_it_is_shipped_unless_it_is_meant_for_a_gpu(type_, was_shipped):
    found = ran(f"g ({type_}[n] x) => ({type_}[n] y) {{ y = Mul(x, x) }}")
    assert (found.has_faults, found.not_run, found.declarations.was_shipped) == (False, None, was_shipped)


@pytest.mark.parametrize(
    ("ports", "body", "samples", "dims"),
    [
        ("float[3] x", "y = Neg(x)", [], (3,)),
        ("float[3] x, float[n] z", "y = Neg(x)", [], (3,)),
        ("float[n] x", "y = Add(x, three)", [{"x": noise(3), "z": 1}], ("n",)),
        ("float[n] x", "y = MatMul(x, square)", [{"x": noise(3)}], ("",)),
        ("float[3] x", "n = NonZero(x) f = Cast<to = 1>(n) y = Squeeze(f)", [], None),
        ("float[3] x", "n = NonZero(x) f = Cast<to = 1>(n) y = Squeeze(f)", [{"x": noise(3)}], ("",)),
        ("float[3] x, float[] z", "y = Neg(x)", [], None),
        ("float[3] x, seq(float[1]) z", "y = Neg(x)", [], None),
    ],
)
def test_an_output_gets_a_fixed_size_only_if_nothing_could_change_it(ports, body, samples, dims):
    typing = graph(f"g ({ports}) => (float[7] y) {{ {body} }}", three=[1.0], square=noise(3, 3))
    assert ran(typing, *samples).declarations.correction.outputs.get("y") == dims


def test_an_inner_size_that_would_bring_the_old_one_back_is_dropped_with_it():
    found = ran("g (float[n] x) => (float[7] y) <float[7] a, float[n] b> { a = Neg(x) b = Neg(a) y = Neg(b) }")
    assert found.declarations.correction == ({"y": ("n",)}, {"a"}) and found.has_faults


@pytest.mark.parametrize("type_", ["float", "float16"])
def test_an_inner_size_that_changes_the_numbers_at_another_size_is_blamed(type_):
    body = FOLDED.replace("to = 1", "to = 10") if type_ == "float16" else FOLDED
    found = ran(f"g ({type_}[n, 2] x) => ({type_}[n, 2] y) <{type_}[1, 2] h> {{ {body} }}")
    assert stale(found) == [("h", "returns other numbers than the graph computes", False)]
    assert found.declarations.correction.inner == {"h"}


@pytest.mark.parametrize("samples", [[], [{"x": noise(3)}]])
def test_an_inner_size_that_makes_the_file_fail_is_blamed(samples):
    assert stale(ran(REUSED, *samples)) == [("c", "fails", bool(samples))]


def test_a_stale_shape_in_a_subgraph_is_mended_by_dropping_all():
    found = ran(
        f"""g (float[n, 2] x, bool c) => (float[n, 2] z) {{ z = If(c) <then_branch = a () => (float[?, 2] y) <float[1, 2] h> {{ {FOLDED} }},
        else_branch = b () => (float[?, 2] q) {{ q = Neg(x) }}> }}""",
        {"x": noise(4, 2), "c": True},
    )
    assert [name for name, *_ in stale(found)] == [None] and found.declarations.correction.inner is None


@pytest.mark.parametrize("random", ["r = RandomNormalLike(x)", "r = Dropout(x, half, yes)"])
def test_a_random_models_numbers_show_nothing(random):
    found = ran(
        graph(
            f"g (float[n, 2] x) => (float[n, 2] y, float[n, 2] r) <float[1, 2] h> {{ {FOLDED} {random} }}",
            half=0.5,
            yes=True,
        )
    )
    assert not found.has_faults and found.declarations.was_shipped


def test_a_dropout_that_is_off_is_not_random():
    found = ran(f"g (float[n, 2] x) => (float[n, 2] y, float[n, 2] r) <float[1, 2] h> {{ {FOLDED} r = Dropout(x) }}")
    assert found.has_faults


@pytest.mark.parametrize(
    ("samples", "crashes", "not_run"), [([{"x": noise(2)}], True, None), ([], False, FailureCause.RUN_FAILED)]
)
def test_a_failure_of_the_shipped_file_alone_counts_only_on_a_sample(samples, crashes, not_run):
    text = "g (float[2] x) => (float[2] y) { y = Neg(x) i = Cast<to = 7>(x) j = Add(i, far) unused = Gather(x, j) }"
    found = ran(graph(text, far=np.array(50)), *samples)
    assert (bool(found.crash), found.not_run and found.not_run.cause, stale(found)) == (crashes, not_run, [])


@pytest.mark.parametrize("type_", ["float", "float16"])
def test_a_file_that_does_not_load_as_it_is_shipped_has_no_verdict(type_):
    found = ran(
        f"g ({type_}[n] x) => ({type_}[n] y) <{type_}[64] h> {{ h = Mul(x, x) y = Neg(h) u = Neg<nonsense = 1>(x) }}"
    )
    assert (found.not_run.cause, found.has_faults) == (FailureCause.REFUSED, False)


def test_any_other_model_that_it_has_no_kernel_for_has_no_verdict():
    found = ran("g (float[1, 1, n] x) => (float[1, 1, n] y) { y = Neg(x) d = Cast<to = 11>(x) unused = Conv(d, d) }")
    assert found.not_run.cause is FailureCause.NO_KERNEL


def test_a_16_bit_model_that_the_cpu_has_no_kernel_for_is_no_loss():
    found = ran(
        "g (float[n] x) => (float[n] y) <bfloat16[64] h> { b = Cast<to = 16>(x) h = Mul(b, b) y = Cast<to = 1>(h) }"
    )
    assert (found.not_run, found.has_faults, found.declarations.was_shipped) == (None, False, False)
