"""Type a model, and run it as the verifier does."""

import numpy as np
from onnx import numpy_helper

from onnxlint.analysis.typecheck.checker import typecheck
from onnxlint.ir.build import build_program
from onnxlint.model.model import Model, model_from_bytes
from onnxlint.runtime.emulation.overrides import round_every_node
from onnxlint.runtime.emulation.runner import open_emulation_session
from tests.support import model

INF = float("inf")


def typed(source, **options):
    """From text, a ModelProto or an open model."""
    source = model(source, **options) if isinstance(source, str) else source
    return typecheck(
        build_program(source if isinstance(source, Model) else model_from_bytes(source.SerializeToString()))
    )


def with_weights(text, opset=18, **weights):
    proto = model(text, opset)
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto


def emulated(typing, rounding=round_every_node, **feeds):
    """The first array of each output, as lists. A feed that is no array is float32."""
    feeds = {name: feed if isinstance(feed, np.ndarray) else np.array(feed, np.float32) for name, feed in feeds.items()}
    with open_emulation_session(typing, rounding=rounding) as runner:
        return [arrays[0].tolist() for arrays in runner.run(feeds).values()]
