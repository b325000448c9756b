"""A repaired layer norm is fused into a kernel that can run. The CPU takes mixed types there, and WebGPU does not."""

import numpy as np
import onnxruntime
import pytest

import onnxlint
from tests.measure.models import NOISE
from tests.runtime.support import with_weights

NORM = "m = ReduceMean<axes = [-1]>(c)  d = Sub(c, m)  p = Pow(d, two)  v = ReduceMean<axes = [-1]>(p)  e = Add(v, eps)  q = Sqrt(e)  n = Div(d, q)"
BODIES = {
    "a float32 norm whose data is widened": (f"a = Mul(h, big)  s = Add(a, a)  c = Cast<to = 1>(s)  {NORM}  k = Cast<to = 10>(n)", "f4"),
    "a norm that is widened alone": (f"c = MatMul(h, loud)  {NORM}", "f2"),
    "a norm that is widened with its data": (f"a = Mul(h, big)  c = Add(a, a)  {NORM}", "f2"),
    "a norm whose Cast has another reader": (f"c = MatMul(h, loud)  {NORM}  sq = Mul(c, c)  other = Sqrt(sq)", "f2"),
    "a norm behind a Transpose": (f"a = MatMul(h, loud)  c = Transpose(a)  {NORM}", "f2"),
}  # fmt: skip


@pytest.mark.parametrize("opset", [14, 17])
@pytest.mark.parametrize("name", BODIES)
def test_a_norms_scale_has_the_type_that_its_data_arrives_in(name, opset):
    body, dtype = BODIES[name]
    weighting = f"g = Mul({'k' if dtype == 'f4' else 'n'}, gain)  b = Add(g, bias)"
    text = f"g (float16[8, 8] x) => (float16[8, 8] y) {{ h = MatMul(x, w)  {body}  {weighting}  {'z = MatMul(b, w)  y = Add(z, other)' if 'other' in body else 'y = MatMul(b, w)'} }}"
    halves = {"w": NOISE, "loud": 200 * NOISE, "big": np.array(8000), "gain": NOISE[0], "bias": NOISE[1]}
    constants = {key: array.astype("f2") for key, array in halves.items() if key in text}
    result = onnxlint.fix(
        with_weights(text, opset, two=np.array(2, dtype), eps=np.array(1e-4, dtype), **constants), inputs={"x": NOISE}
    )
    assert result.ok and result.changed, str(result)
    # From opset 17 on, ONNX Runtime itself refuses the fused norm if its types are mixed.
    relabelled = result.model
    relabelled.opset_import[0].version = 17
    onnxruntime.InferenceSession(relabelled.SerializeToString())
