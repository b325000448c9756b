import numpy as np
import pytest

from onnxlint.evaluate.reference import ReferenceModel, open_reference
from onnxlint.evaluate.run import DEPLOYED, EXACT, RunConfiguration, RunCounter
from onnxlint.model.errors import MeasurementInputError
from onnxlint.runtime.emulation.overrides import EmulationOverrides
from onnxlint.runtime.failures import RunError
from tests.evaluate.support import evaluator_of, graph, sample
from tests.support import CLEAN, model, write

TWO = "g (float[1] x) => (float[1] a, float[1] b) { a = Neg(x) b = Abs(x) }"
LOSES = "g (float16[1] x) => (float16[1] y) { s = Add(x, big) y = Sub(s, big) }"


def baseline(own, theirs, *version):
    (found,) = (
        ReferenceModel(graph(theirs), "r")
        .run_as_baseline(evaluator_of(graph(own)), [sample(x=[1.0])], *version)
        .outputs
    )
    return {name: arrays[0].item() for name, arrays in found.items()}


def test_a_reference_is_a_path_or_bytes_and_one_that_cannot_be_read_is_named():
    for source, label in ((str(write("m.onnx", CLEAN)), "m.onnx"), (model(CLEAN).SerializeToString(), "in memory")):
        with open_reference(source) as reference:
            assert (reference.label, reference.as_deployed) == (label, EXACT)
    with pytest.raises(MeasurementInputError, match=r"the reference gone\.onnx"), open_reference("gone.onnx"):
        pass


@pytest.mark.parametrize(
    ("outputs", "expected"), [("b, a", {"b": 1, "a": -1}), ("b", {"b": 1}), ("p, q", {"p": -1, "q": 1})]
)
def test_outputs_are_paired_by_name_or_else_by_place(outputs, expected):
    names = outputs.split(", ")
    own = f"g (float[1] x) => ({', '.join(f'float[1] {name}' for name in names)}) {{ {' '.join(f'{name} = Neg(x)' for name in names)} }}"
    assert baseline(own, TWO) == expected


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (TWO.replace("float[1] x", "float[1] x, float[1] more"), "takes `more`, and the model does not"),
        ("g (float[1] x) => (float[1] a) { a = Neg(x) }", "has no output `b`"),
        (TWO.replace("Neg", "Neg<nonsense = 1>"), "does not load, so mend that first"),
        (TWO.replace("a = Neg(x)", "i = Cast<to = 7>(x) a = Gather(x, i)"), "does not run on the same inputs"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused_with_the_reason(theirs, words):
    with pytest.raises(MeasurementInputError, match=words):
        baseline(TWO, theirs)


def test_a_changed_run_that_fails_is_not_the_references_fault():
    with pytest.raises(RunError):
        baseline(
            TWO, TWO.replace("Neg", "Neg<nonsense = 1>"), RunConfiguration((), EmulationOverrides(is_optimized=True))
        )


def test_feeds_are_cast_to_its_types_and_those_that_it_lacks_left_out():
    reference = ReferenceModel(
        graph("g (int32[1] i, string[1] s, seq(float[1]) q) => (int32[1] y) { y = Neg(i) }"), "r"
    )
    feeds = {"i": np.int64([3]), "s": np.array(["a"], object), "q": [np.float32([1])], "other": np.ones(1)}
    assert reference.run([feeds], ["y"], RunCounter())[0]["y"][0].tolist() == [-3]


def test_each_run_is_made_once_and_exact_and_rounded_ones_are_kept_apart():
    reference, counter = ReferenceModel(graph(LOSES, big=2048.0), "r"), RunCounter()

    def run(version, *xs):
        found = reference.run([{"x": np.float32([x])} for x in xs], ["y"], counter, version)
        return [each["y"][0].item() for each in found], counter.runs

    some = RunConfiguration(reference.typing.program.main.nodes)
    assert [run(some, 0.5), run(EXACT, 0.5), run(DEPLOYED, 0.5), run(EXACT, 0.25, 0.5), run(some, 0.5)] == [
        ([0], 1), ([0.5], 2), ([0], 3), ([0.25, 0.5], 4), ([0], 5),
    ]  # fmt: skip


def test_weights_are_matched_once_for_each_variant():
    reference, first, second = ReferenceModel(graph(CLEAN), "r"), graph(CLEAN), graph(CLEAN)
    assert (
        reference.weight_matcher_for(first) is reference.weight_matcher_for(first)
        and reference.weight_matcher_for(second).typing is second
    )
