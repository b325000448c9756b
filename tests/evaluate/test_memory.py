import numpy as np
import pytest

from onnxlint.evaluate.memory import cache_outputs, cached_outputs
from onnxlint.model.model import open_model
from tests.evaluate.support import graph, outputs
from tests.runtime.support import typed
from tests.samples import write_with_data
from tests.support import CLEAN

FEEDS = {"x": np.float32([1, 2])}


def test_a_run_is_recalled_only_for_the_same_model_feeds_rounding_and_values():
    typing = graph(CLEAN)
    cache_outputs(typing, FEEDS, outputs(y=[1], h=[2]))
    assert list(cached_outputs(typing, FEEDS, ["y"])) == ["y"] and cached_outputs(typing, FEEDS, ["y", "h"])
    assert cached_outputs(typing, FEEDS, ["y", "other"]) is cached_outputs(typing, FEEDS, ["y"], rounds=True) is None
    assert cached_outputs(typing, {"x": np.float32([1, 3])}, []) is cached_outputs(graph(CLEAN), FEEDS, ["y"]) is None


def test_asking_for_what_is_not_known_forgets_nothing():
    typing = graph(CLEAN)
    cache_outputs(typing, FEEDS, outputs(y=[1]))
    assert not any(cached_outputs(typing, {"x": np.float32([number])}, ["y"]) for number in range(40))
    cache_outputs(typing, {}, outputs(y=[2]))
    assert cached_outputs(typing, FEEDS, ["y"])


def test_what_is_in_use_is_forgotten_last():
    typing = graph(CLEAN)
    for number in range(40):
        cache_outputs(typing, {"x": np.float32([number])}, outputs(y=[number]))
        assert cached_outputs(typing, {"x": np.float32([0])}, ["y"])
    assert [bool(cached_outputs(typing, {"x": np.float32([number])}, ["y"])) for number in (1, 32)] == [False, True]


@pytest.mark.parametrize(
    ("change", "is_recalled"),
    [
        (lambda data: None, True),
        (lambda data: data.write_bytes(bytes(300)), False),
        (lambda data: data.unlink(), False),
    ],
)
def test_a_file_that_is_opened_again_is_the_same_model_unless_its_data_has_changed(change, is_recalled):
    data = write_with_data("m.onnx", "m.data")
    with open_model("m.onnx") as first:
        cache_outputs(typed(first), FEEDS, outputs(y=[1]))
    change(data)
    with open_model("m.onnx") as second:
        assert bool(cached_outputs(typed(second), FEEDS, ["y"])) == is_recalled
