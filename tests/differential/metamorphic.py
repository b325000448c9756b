"""The same graph, written another way, must get the same verdict."""

import random
from typing import NamedTuple

import onnxlint
from tests.differential import cases, computing, judge
from tests.differential.transforms import TRANSFORMS, grow_constants


class Verdict(NamedTuple):
    outcome: str  # "clean", "repaired" or "unrepaired"
    types: dict[str, tuple[str, ...]]  # what each arithmetic node computes in after `fix`; empty if that does not load


class Difference(NamedTuple):
    seed: int
    transform: str
    line: str


def verdict(model):
    result = onnxlint.fix(model)
    outcome = "clean" if not result.findings else "repaired" if result.ok else "unrepaired"
    return Verdict(outcome, {} if judge.load_failure(result.model) else computing.arithmetic_types(result.model))


def transformed(case, transform):
    return transform(case.broken, random.Random(f"{transform.__name__} {case.seed}"))


def differences(seeds, transforms=TRANSFORMS):
    found = []
    for case in map(cases.case, seeds):
        before = verdict(case.broken)
        for transform in transforms:
            if transform is grow_constants and "scalar_upcast" in case.breakages:
                continue  # it would take away the scalar, and so the fault
            model = transformed(case, transform)
            if model != case.broken and (after := verdict(model)) != before:
                line = f"{transform.__name__}: {case}: {_describe(before, after)}"
                found.append(Difference(case.seed, transform.__name__, line))
    return found


def _describe(before, after):
    if before.outcome != after.outcome:
        return f"{before.outcome} -> {after.outcome}"
    if not (before.types and after.types):
        return "only one of the two loads"
    pairs = {name: (before.types.get(name, ()), after.types.get(name, ())) for name in before.types | after.types}
    return ", ".join(f"{name} {'/'.join(old)} -> {'/'.join(new)}" for name, (old, new) in pairs.items() if old != new)
