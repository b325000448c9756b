"""Each threshold of the repair policy, with a model on either side of it."""

import numpy as np
import pytest

import onnxlint
from onnxlint.evaluate.judge.verdict import Verdict
from onnxlint.evaluate.repair_outputs import ComparedModelPart, RepairCaseOutcome, RepairComparer, RepairComparison
from onnxlint.repair import rounds
from onnxlint.repair.outputs import OutputComparison, compare_outputs
from onnxlint.repair.verify import RepairVerifier, Verification
from onnxlint.runtime import checks
from onnxlint.runtime.inputs.draws import GeneratedInputKind
from tests.rules.cases import found, only, table
from tests.support import FAULTY, half, model, typing_of


def narrows(text):
    """Whether the plan, before any run could widen it, converts the wide constant."""
    return only(text).fix_summary.startswith(("store", "have"))


def scaled(factor, rest="y = Add(t, z)"):
    return f"g (float16[2] x, float16[2] z) => (float16[2] y) <float c = {{{factor}}}> {{ t = Mul(x, c)  {rest} }}"


def then(number, op):
    return scaled(0.3, f"k = Constant<value = float16 {{{half(number)}}}>()  y = {op}(t, k)")


def raised(exponent):
    return f"""g (float16[2] x) => (float16[2] y) <float c = {{0.9}}, float16 k = {{{half(exponent)}}}> {{
        s = Tanh(x)  t = Mul(s, c)  y = Pow(t, k) }}"""


def added_mask(number):
    return f"g (float16[2] x) => (float16[2] y) <float[2] c = {{0, {number}}}> {{ t = Add(x, c)  y = Softmax(t) }}"


def masked(number):
    return f"""g (float16[2] x, int64[2] m) => (float16[2] y) <float16 k = {{{half(number)}}}, float16[2] f> {{
        f = Cast<to = 1>(m)  bias = Mul(f, k)  t = Add(x, bias)  y = Softmax(t) }}"""


def shifted(offset):
    return f"""g (float16[2] x, float16[2] z) => (float16[2] y) <float c = {{{offset}}}> {{
        s = Tanh(x)  t = Add(s, c)  y = Sub(t, z) }}"""


def in_phase(number):
    return f"g (float[2] x) => (float[2] y) <double c = {{{number}}}> {{ t = Sub(x, c)  y = Sin(t) }}"


# The first model of each pair is narrowed, and the second is not.
WIDTHS = {
    "data may grow by a sixteenth": (scaled(1.06), scaled(1.07)),
    "data may shrink by the root of a size": (scaled(2**-12), scaled(2**-12 * 0.99)),
    "a small offset leaves data": (shifted(16), shifted(16.5)),
    "cancelling against a small offset": (then(16, "Sub"), then(17, "Sub")),
    "a low power": (raised(4), raised(5)),
    "the least mask": (masked(-1000), masked(-999)),
    "a mask that leaves room for the scores": (added_mask(-32752), added_mask(-32768)),
    "a float64 offset of ordinary size": (in_phase(1023.1), in_phase(1024.1)),
}


@table(WIDTHS)
def test_the_width_changes_at_the_threshold(case):
    assert list(map(narrows, case)) == [True, False]


def buffer(integer, float_, number):
    return f"g ({float_}[2] x) => ({float_}[2] y) <{integer}[2] c = {{1, {number}}}> {{ y = Mul(x, c) }}"


def bytes_of(count):
    return f"g (float[{count}] x) => (float[{count}] y) <int8[{count}] w = {set(range(count))}> {{ y = Mul(x, w) }}"


def float_mod(opset):
    return model("g (float[2] x) => (float[2] y) <int64 c = {2}> { y = Mod(x, c) }", opset)


FIXES = {
    "16-bit patterns": (buffer("uint16", "float16", 1023), "safe", buffer("uint16", "float16", 1024), None),
    "32-bit patterns": (buffer("int32", "float", 2**23 - 1), "safe", buffer("int32", "float", 2**23), None),
    "quantised bytes": (bytes_of(16), "safe", bytes_of(17), "unsafe"),
    "a float Mod": (float_mod(28), "safe", float_mod(27), None),
}


@table(FIXES)
def test_the_fix_changes_at_the_threshold(case):
    assert [only(case[0]).fix, only(case[2]).fix] == [case[1], case[3]]


@pytest.mark.parametrize(("count", "rules"), [(4, ["scalar-upcast"]), (5, [])])
def test_an_op_with_many_operands_is_no_meeting_with_a_scalar(count, rules):
    text = f"""g (float16[2] x) => (float16[2] y) <float s = {{0.5}}> {{
        w = Cast<to = 1>(x)  t = Max(w{", s" * (count - 1)})  y = Cast<to = 10>(t) }}"""
    assert [rule for rule, _ in found(text)] == rules


@pytest.mark.parametrize(("count", "is_known"), [(16, True), (17, False)])
def test_a_value_made_of_many_constants_counts_as_computed(count, is_known):
    names = [f"c{index}" for index in range(count)]
    constants = ", ".join(f"int64[1] {name} = {{1}}" for name in names)
    typing = typing_of(model(f"g () => (int64[n] y) <{constants}> {{ y = Concat<axis = 0>({', '.join(names)}) }}"))
    assert bool(typing.facts.constants.known(typing.program.main.values["y"])) == is_known


def is_off(dtype, error, own_error=0.0):
    """For a candidate whose output is `error` above the original's, which is itself `own_error` below its exact one."""

    def giving(number):
        text = f"""g ({dtype} x) => (float y, {dtype} z) <float start = {{{number}}}, float lost = {{{own_error}}}, float big = {{4096}}> {{
            z = Identity(x)  y = Add(start, kept)"""
        losing = "s = Add(lost, big)  h = Cast<to = 10>(s)  w = Cast<to = 1>(h)  kept = Sub(big, w)"
        return typing_of(model(f"{text}  {losing if own_error else 'kept = Identity(lost)'} }}"))

    return bool(compare_outputs(RepairComparer(giving(1)), giving(1 + error)).failing)


def accuracy(*outcomes):
    return OutputComparison(RepairComparison(ComparedModelPart.MODEL, 0.01, outcomes))


def trial(error, kind=GeneratedInputKind.ORDINARY):
    return RepairCaseOutcome(kind, Verdict(failed=True, error=error))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float", 1e-4), ("float16", 1e-2), ("bfloat16", 5e-2)])
def test_what_counts_as_rounding(dtype, tolerance):
    assert [is_off(dtype, tolerance * factor) for factor in (0.99, 1.01)] == [False, True]


def test_three_times_the_originals_own_rounding_is_allowed_for():
    assert [is_off("float16", error, 0.02) for error in (0.059, 0.064)] == [False, True]


def test_an_original_that_is_wrong_itself_shows_nothing():
    assert [is_off("float16", 1.0, error) for error in (0.046, 0.05)] == [True, False]


def test_heavy_ops_are_widened_only_for_a_wrong_result_on_inputs_of_ordinary_size():
    trials = [
        trial(0.049),
        trial(0.051),
        trial(np.inf, kind=GeneratedInputKind.LARGE),
        trial(np.inf, kind=GeneratedInputKind.LONG),
    ]
    assert [accuracy(one).justifies_widening_layers for one in trials] == [False, True, False, True]


@pytest.mark.parametrize(("left", "improves"), [(0.79, True), (0.81, False)])
def test_a_wider_repair_has_to_be_clearly_better(left, improves):
    assert accuracy(trial(left)).improves_on(accuracy(trial(np.inf))) == improves


@pytest.mark.parametrize(("threshold", "type_"), [(2**23 - 0.5, "float32"), (2**23, "float64")])
def test_an_integer_is_compared_in_float32_only_with_a_small_fraction(threshold, type_):
    text = f"g (int64[2] n) => (bool[2] y) <float[2] c = {{0.5, {threshold}}}> {{ y = Less(n, c) }}"
    typing = typing_of(onnxlint.fix(model(text)).model)
    assert typing.types.actual_type(typing.program.nodes_with_op("Less")[0].inputs[0]) == type_


def test_a_repair_gives_up_after_24_attempts(monkeypatch):
    attempts = []
    monkeypatch.setattr(RepairVerifier, "verify", lambda *_: attempts.append(1) or Verification(failure="no"))
    constants = ", ".join(f"double c{n} = {{2}}" for n in range(40))
    nodes = " ".join(f"h{n + 1} = Mul(h{n}, c{n})" for n in range(40))
    result = onnxlint.fix(model(f"g (float[2] h0) => (float[2] h40) <{constants}> {{ {nodes} }}"))
    assert len(attempts) == 24 and not result.changed
    assert result.findings[-1]._details.dropped == "too many other fixes failed"


def test_a_fix_that_changes_nothing_is_tried_for_six_rounds(monkeypatch):
    plans = []
    monkeypatch.setattr(rounds, "build_edited_proto", lambda plan, _: plans.append(plan) or plan.program.model.proto)
    assert not onnxlint.fix(model(FAULTY)).changed
    assert len(plans) == 6


@pytest.mark.parametrize(("nodes", "loads"), [(20_000, [False, True]), (20_001, [False])])
def test_a_huge_model_that_never_loaded_is_loaded_once(monkeypatch, nodes, loads):
    asked = []
    monkeypatch.setattr(checks, "find_load_failure", lambda _, optimize=False, meanwhile=None: asked.append(optimize))
    chain = " ".join(f"h{n + 1} = Neg(h{n})" for n in range(1, nodes))
    text = f"g (float[2] x) => (float[2] h{nodes}) <double c = {{2}}> {{ h1 = Mul(x, c)  {chain} }}"
    assert onnxlint.fix(model(text)).changed and asked == loads
