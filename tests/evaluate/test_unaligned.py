"""Outputs that do not line up are judged by what needs no alignment, and never left out."""

import numpy as np
import pytest

import onnxlint
from onnxlint.evaluate.judge.unaligned import error_between_unaligned_outputs
from onnxlint.runtime.inputs.draws import synthesize_speech
from tests.runtime.support import INF, with_weights

RANDOM = np.random.default_rng(0)
SOUND = synthesize_speech(16_000)
BOXES = RANDOM.uniform(0, 300, (12, 4))


@pytest.mark.parametrize("other", [np.roll(SOUND, 333), -SOUND, SOUND[:15_500], 1.1 * SOUND])
def test_a_sound_that_has_only_moved_agrees(other):
    assert error_between_unaligned_outputs(SOUND[None], other[None]) < 0.2


@pytest.mark.parametrize(
    "other",
    [0 * SOUND, SOUND / 2, SOUND + 0.2 * RANDOM.standard_normal(16_000), RANDOM.permutation(SOUND), np.sign(SOUND)],
)
def test_a_wrecked_sound_does_not(other):
    assert error_between_unaligned_outputs(SOUND[None], other[None]) > 0.5


@pytest.mark.parametrize(("length", "is_judged"), [(12_000, True), (11_999, False)])
def test_a_length_may_be_off_by_a_quarter(length, is_judged):
    assert (error_between_unaligned_outputs(SOUND, SOUND[:length]) < INF) == is_judged


def test_detections_are_matched_with_the_nearest():
    assert (
        error_between_unaligned_outputs(BOXES, BOXES[::-1])
        == 0
        < error_between_unaligned_outputs(BOXES, BOXES[1:])
        < 0.15
    )
    assert error_between_unaligned_outputs(BOXES, BOXES[1:] / 100) > 0.5
    assert error_between_unaligned_outputs(np.arange(8), np.arange(1, 8)) == pytest.approx(1 / 15)


def speaker(level, is_quantized):
    """Its input sets how long it speaks, and the quantiser rounds that."""
    length = "q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)" if is_quantized else "d = Abs(x)"
    text = f"""g (float[4] x) => (float[n] y) {{ {length}  a = Abs(d)  t = ReduceSum<keepdims = 0>(a)  k = Mul(t, rate)
        count = Cast<to = 7>(k)  times = Range(zero, count, one)  wave = Gather(sound, times)  y = Mul(wave, level) }}"""
    numbers = {"step": 0.02, "rate": 1000, "sound": SOUND, "level": level}
    return with_weights(
        text, zero=np.array(0), one=np.array(1), **{name: np.float32(each) for name, each in numbers.items()}
    )


@pytest.mark.parametrize(("level", "is_right"), [(1, True), (0.01, False), (0, False)])
def test_a_variant_of_another_length_is_judged_with_a_sample(level, is_right):
    result = onnxlint.check(speaker(level, True), reference=speaker(1, False), inputs={"x": [2.008] * 4})
    assert result.ok == is_right and (is_right or "needs no alignment" in str(result))


def test_and_is_not_measured_without_one():
    [finding] = onnxlint.check(speaker(1, True), reference=speaker(1, False)).findings
    assert finding.rule == "not-measured" and "needs real inputs" in finding.notes[0]


def test_a_short_list_may_have_one_row_more_but_not_two():
    assert error_between_unaligned_outputs(np.arange(2), np.arange(3)) == pytest.approx(1 / 5)
    assert error_between_unaligned_outputs(np.arange(2), np.arange(4)) == INF
