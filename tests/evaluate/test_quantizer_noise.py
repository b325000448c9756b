import numpy as np
import pytest

from onnxlint.evaluate.quantizer_noise import QuantizerNoiseCheck
from tests.evaluate.support import NAN, graph, names, outputs


def noise_of(body="q = QuantizeLinear(h, step)"):
    typing = graph(f"g (float[n] x) => (uint8[n] q) {{ h = Neg(x) {body} }}", step=1.0)
    return QuantizerNoiseCheck(typing.program.main.nodes)


@pytest.mark.parametrize(
    ("body", "watched"),
    [
        ("q = QuantizeLinear(h, step)", ["q", "h"]),
        ('q, s, "" = DynamicQuantizeLinear(h)', ["q", "s", "h"]),
        ("q = QuantizeLinear(x, step)", []),
        ("q = Cast<to = 2>(h)", []),
    ],
)
def test_the_quantisers_of_computed_values_are_watched(body, watched):
    assert names(noise_of(body).watched) == watched


def test_results_are_known_only_from_a_baseline_that_has_the_operands_too():
    assert list(noise_of().baseline_quantizer_outputs(outputs(q=[1], h=[1.0]))) == ["q"]
    assert noise_of().baseline_quantizer_outputs(outputs(q=[1])) == {}


@pytest.mark.parametrize(
    ("levels", "old", "new", "is_drowned"),
    [
        pytest.param([0, 10], [0.0, 20.0], [0.57, 20.57], True, id="less than rounding to steps of 2 adds"),
        pytest.param([0, 10], [0.0, 20.0], [0.58, 20.58], False, id="more"),
        pytest.param([3, 3], [0.0, 1.0], [0.2, 1.2], True, id="within one step"),
        pytest.param([3, 3], [1.0, 1.0], [1.0, 1.0], True, id="the same constant"),
        pytest.param([0, 10], [0.0, 20.0], [NAN, 20.0], False, id="NaN"),
        pytest.param([0], [0.0], [0.0, 0.0], False, id="another shape"),
        pytest.param([], [], [], True, id="nothing"),
    ],
)
def test_a_quantiser_drowns_an_error_below_its_own_noise(levels, old, new, is_drowned):
    assert noise_of().are_input_errors_below_noise(outputs(q=np.uint8(levels), h=old), outputs(h=new)) == is_drowned
