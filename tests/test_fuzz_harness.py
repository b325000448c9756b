"""The fuzzer's seeds and mutations keep working, without atheris."""

from collections import Counter
from random import Random

import onnx
import pytest

from fuzz import target
from fuzz.mutate import mutate
from fuzz.review import review
from fuzz.seeds import seeds


def test_seeds_reach_the_repairs(tmp_path):
    outcomes = Counter(target.exercise(seed, tmp_path) for seed in seeds())
    assert outcomes["refused"] == 0
    assert outcomes["fixed"] > outcomes.total() // 2


def test_seeded_mutations_raise_nothing(tmp_path):
    random, outcomes = Random(0), Counter()
    donors = [onnx.ModelProto.FromString(seed) for seed in seeds() if seed.startswith(b"\x08")]
    for round_ in range(300):
        model = onnx.ModelProto()
        model.CopyFrom(random.choice(donors))
        for _ in range(3):
            mutate(model, donors, random, gently=round_ % 2 == 0)
        outcomes[target.exercise(model.SerializeToString(), tmp_path)] += 1
    assert min(outcomes["fixed"], outcomes["findings"]) > 30


def test_seeds_reach_the_review_gate_and_the_conversion(tmp_path):
    models = list(seeds())
    outcomes = {review(seed, tmp_path, models) for seed in models}
    assert {"review exits 1", "conversion exits 0"} <= outcomes


def test_exception_reaches_the_fuzzer(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxlint.rules.passes.lint", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        target.exercise(next(seeds()), tmp_path)
