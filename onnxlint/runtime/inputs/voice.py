"""A made-up voice. Speech drives a few of a model's filters far harder than noise of the same loudness does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE_RATE = 16_000  # what speech models are trained on
_PITCHES = (100, 180)  # in hertz, from start to end
_SYLLABLES = 3  # in a second, each followed by a pause
# The first three resonances of the vowels in "father", "heed", "who" and "head", in hertz.
_VOWELS = np.array([(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)])
_BANDWIDTH = 100  # of a resonance
_OVERTONES = 40  # of the highest pitch, that stay below half the sample rate


def voice(length: int) -> NDArray[Any]:
    """So many samples of a gliding sawtooth, shaped into vowels and syllables. Their root mean square is 1."""
    syllables, pitch = np.arange(length) * _SYLLABLES / _SAMPLE_RATE, np.linspace(*_PITCHES, length)
    phase, resonances = 2 * np.pi * np.cumsum(pitch) / _SAMPLE_RATE, _VOWELS[syllables.astype(int) % len(_VOWELS)].T
    wave = np.zeros(length)
    for overtone in range(1, _OVERTONES):
        gain = (1 / (1 + np.square((overtone * pitch - resonances) / _BANDWIDTH))).sum(axis=0)
        wave += gain * np.sin(overtone * phase) / overtone
    wave *= np.maximum(np.sin(2 * np.pi * syllables), 0)
    return np.asarray(wave / np.sqrt(np.square(wave).mean()))
