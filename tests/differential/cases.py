"""A seed's case: a valid graph, and what the tools made of it."""

import random
from typing import NamedTuple

import onnx

from tests.differential import breakages, generator, protos
from tests.differential.protos import FLOAT, HALF

# A breakage may find nothing to break, such as a subgraph to forget; another is then drawn.
_DRAWS = 20


class Case(NamedTuple):
    seed: int
    idioms: tuple[str, ...]
    breakages: tuple[str, ...]
    source: onnx.ModelProto  # in float32, with the author's float64: it gives the exact outputs
    unbroken: onnx.ModelProto  # in the case's own float type
    broken: onnx.ModelProto

    def __str__(self):
        kind = protos.type_name(protos.element_type(self.unbroken.graph.input[0]))
        return f"seed {self.seed} {kind} [{' '.join(self.idioms)}] {'+'.join(self.breakages)}"


def case(seed):
    chance = random.Random(f"breakage {seed}")
    recipe = generator.recipe(seed)
    code = HALF if chance.random() < 0.8 else FLOAT
    source, unbroken = recipe.build(FLOAT), recipe.build(code)
    if chance.random() < 0.5:
        unbroken = protos.annotated(unbroken)
    broken, applied = unbroken, []
    wanted = 2 if chance.random() < 0.25 else 1
    for _ in range(_DRAWS):
        choices = breakages.ANY_TIME[code] | ({} if applied else breakages.FIRST[code])
        (breakage,) = chance.choices(list(choices), list(choices.values()))
        result = breakage(protos.copy(broken), source, chance)
        if result != broken:
            broken = result
            applied.append(breakage.__name__)
        if len(applied) == wanted:
            break
    return Case(seed, recipe.idioms, tuple(applied), source, unbroken, broken)
