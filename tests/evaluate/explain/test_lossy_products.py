"""A remedy that has to survive products which a target may sum in 16 bits."""

import pytest

from tests.evaluate.support import graph, measured, noise, widened

TERMS = 3072


def widened_layers(layers, tolerance, ops=("MatMul",), wants_headroom=True, has_sample=True):
    """A `D` sums so many terms that it loses about 0.4%. A `.` has one term, and adds little to the output."""
    nodes = [
        f"m{n} = MatMul({'x, deep' if layer == 'D' else 't, thin'})  p{n} = Neg(m{n})" for n, layer in enumerate(layers)
    ]
    text = f"""g (float16[8, {TERMS}] x, float16[8, 1] t) => (float16[] y) {{ {" ".join(nodes)}
        y = Concat<axis = 0>({", ".join(f"p{n}" for n in range(len(layers)))}) }}"""
    typing = graph(text, deep=noise(TERMS, 8).astype("f2"), thin=noise(1, 8).astype("f2"))
    choices = {"tolerance": tolerance, "wants_headroom": wants_headroom, "lossy_products": frozenset(ops)}
    result = measured(typing, {"x": noise(8, TERMS, seed=1), "t": noise(8, 1)} if has_sample else None, **choices)
    return result.remedy and "".join("W" if f"m{n}" in widened(result) else "." for n in range(len(layers)))


@pytest.mark.parametrize(
    ("layers", "tolerance", "expected"),
    [
        pytest.param(".D.", 0.01, None, id="within half of the tolerance"),
        pytest.param(".D.", 0.006, ".W.", id="past it"),
        pytest.param("D..", 0.006, "W..", id="the first layer"),
        pytest.param("..D", 0.006, "..W", id="the last layer"),
        pytest.param(".D.D.", 0.006, ".WWW.", id="a run of layers"),
        pytest.param("D...D.", 0.006, "......", id="most layers, for a mere risk"),
        pytest.param("D...D.", 0.003, "WWWWW.", id="most layers, past the tolerance"),
    ],
)
def test_the_shortest_run_of_layers_is_widened_that_makes_up_for_the_loss(layers, tolerance, expected):
    assert widened_layers(layers, tolerance) == expected


@pytest.mark.parametrize("options", [{"ops": ["Conv"]}, {"wants_headroom": False}])
def test_only_the_named_products_count_and_only_if_room_is_wanted(options):
    assert widened_layers(".D.", 0.006, **options) is None


def test_without_a_sample_the_generated_inputs_decide():
    assert widened_layers(".D", 0.006, has_sample=False) == ".W"
