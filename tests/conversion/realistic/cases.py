"""Make the case of a seed: a network, how it is converted, and the inputs that the result is judged on."""

from typing import NamedTuple

import numpy as np
import onnx

from tests.conversion.realistic.audio import audio
from tests.conversion.realistic.control_flow import branches, recurrent
from tests.conversion.realistic.net import Net
from tests.conversion.realistic.tabular import tabular
from tests.conversion.realistic.transformers import transformer
from tests.conversion.realistic.vision import convolutional, detector, segmenter

FAMILIES = {
    build.__name__: build
    for build in (convolutional, transformer, recurrent, branches, detector, tabular, audio, segmenter)
}


class Case(NamedTuple):
    family: str
    seed: int
    model: onnx.ModelProto
    sample: dict[str, np.ndarray] | None
    convert_io: bool
    unseen: list[dict[str, np.ndarray]]  # one of a sample's size, and one many times larger


def family_of(seed):
    return list(FAMILIES)[seed % len(FAMILIES)]


def case(seed):
    net = Net(random := np.random.default_rng(seed))
    has_sample, convert_io = net.chance(), net.chance(0.3)
    design = FAMILIES[family_of(seed)](net)
    sample, *unseen = (design.draw(random, size) for size in (design.small, design.small, design.large))
    convert_io = convert_io and not design.has_large_outputs
    return Case(family_of(seed), seed, net.model(design), sample if has_sample else None, convert_io, unseen)
