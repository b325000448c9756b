"""Tensors are read and widened to exactly the numbers that NumPy would give."""

import numpy as np
import pytest

from onnxlint.evaluate.stored_floats import StoredFloats
from onnxlint.model import arrays, wire
from tests.runtime.support import typed, with_weights

EVERY_HALF = np.arange(1 << 16, dtype="u2").view("f2")


@pytest.mark.parametrize("halves", [EVERY_HALF, EVERY_HALF[np.isfinite(EVERY_HALF)]], ids=["all", "finite"])
def test_float16_is_widened_bit_for_bit(halves):
    strided = halves.reshape(2, -1).T
    assert arrays.as_float32(strided).tobytes() == strided.astype("f4").tobytes()


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_weights_blocks_of_rows_make_up_the_whole(dtype, is_transposed, monkeypatch):
    monkeypatch.setattr(wire, "CHUNK", 1 << 12)
    w = np.random.default_rng(0).standard_normal((700, 300)).astype(dtype)
    program = typed(with_weights("g () => (float[700, 300] y) { y = Cast<to = 1>(w) }", w=w)).program
    floats = StoredFloats(program.model, program.main.values["w"].full_stored_tensor, is_transposed=is_transposed)
    blocks = [floats.rows(rows) for rows in floats.blocks()]
    assert len(blocks) > 1
    assert np.array_equal(np.concatenate(blocks), (w.T if is_transposed else w).astype("f4"))
    assert np.array_equal(floats.first_numbers(5000), w.ravel()[:5000])
