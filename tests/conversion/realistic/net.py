"""Write a network in ONNX text syntax, with random weights at the scale of trained ones."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from tests.runtime.support import with_weights


class Design(NamedTuple):
    inputs: str  # as the graph's signature declares them
    outputs: dict[str, str]  # the type of each value
    draw: Callable  # from a random generator and a size to feeds
    small: int  # the size of a sample
    large: int  # the size of the unseen input
    has_large_outputs: bool = False  # they may pass float16's range, so nobody would ask for float16 outputs


class Net:
    """Each method that adds nodes or a weight returns the name of the result."""

    def __init__(self, random):
        self.random = random
        self._nodes, self._weights, self._numbers = [], {}, count()

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def name(self):
        return f"v{next(self._numbers)}"

    def op(self, head, *inputs, outputs=1):
        """Add a node such as `Softmax<axis = 1>`. An input that is no name becomes a constant."""
        names = [self.name() for _ in range(outputs)]
        given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self._nodes.append(f"{', '.join(names)} = {head}({', '.join(given)})")
        return names[0] if outputs == 1 else names

    def constant(self, numbers):
        array, name = np.asarray(numbers), f"w{next(self._numbers)}"
        self._weights[name] = array.astype({"f": "f4", "i": "i8", "b": "?"}[array.dtype.kind])
        return name

    def normal(self, *shape, scale=1.0):
        return scale * self.random.standard_normal(shape)

    def gains(self, *shape, spread=0.3):
        return np.exp(self.normal(*shape, scale=spread))

    def body(self, inputs, build):
        """The text of a subgraph. `build` adds its nodes, and returns the type of each output."""
        outer, self._nodes = self._nodes, []
        outputs = build()
        text, self._nodes = self._graph(inputs, outputs), outer
        return text

    def model(self, design):
        outputs = {}
        for number, (value, kind) in enumerate(design.outputs.items()):
            self._nodes.append(f"output{number} = Identity({value})")
            outputs[f"output{number}"] = kind
        return with_weights(self._graph(design.inputs, outputs), **self._weights)

    def _graph(self, inputs, outputs):
        declared = ", ".join(f"{kind} {value}" for value, kind in outputs.items())
        return f"{self.name()} ({inputs}) => ({declared}) {{ {'  '.join(self._nodes)} }}"
