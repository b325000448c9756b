"""Run a model as its users do: the file as it is, with ONNX Runtime's default optimisations."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.model.dtypes import declare, element
from onnxlint.model.errors import ModelError
from onnxlint.model.proto import ModelProto, TensorProto, ValueInfoProto, set_text, text
from onnxlint.model.walk import all_tensors
from onnxlint.runtime.emulation.cuts import Cut, values_named, whole
from onnxlint.runtime.emulation.halves import carrier
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs, Session, serialized
from onnxlint.runtime.emulation.weights import Weights
from onnxlint.runtime.failures import Cause, RunError
from onnxlint.runtime.worker.sandbox import SECONDS, sandbox


@contextmanager
def open_as_shipped(
    typing: Typing,
    amend: Callable[[ModelProto], None] | None = None,
    provider: str | None = None,
    cut: Cut | None = None,
) -> Iterator["ShippedRunner"]:
    """A runner for the model, or for what `amend` makes of it. This and its `run` raise `RunError`.

    A `cut` may name inner values of the main graph, which are then returned too, or fed.
    """
    model, main = typing.program.model, typing.program.main
    for value in (*main.inputs, *main.exit.inputs):
        type_ = element(typing.types.actual(value) or "")
        if carrier(type_) != type_ and type_ != "float16" and not value.stored_type:
            raise RunError(Cause.NO_INPUTS, f"NumPy has no {type_}, the type of `{value.name}`")
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    if amend:
        amend(proto)
    cut = cut or whole(typing.program)
    _expose(typing, cut, proto)
    with sandbox.lock, closing(Weights(model)) as weights:
        try:
            for tensor in all_tensors(proto):
                if tensor.data_location == TensorProto.EXTERNAL or model.payloads.of(tensor):
                    name = text(tensor.name)
                    tensor.CopyFrom(weights.as_stored(tensor))
                    set_text(tensor, "name", name)
        except ModelError as error:
            raise RunError(Cause.MISSING_DATA, f"the model {error}") from error
        except OSError as error:
            raise RunError(Cause.UNAVAILABLE, f"weights cannot be copied to a temporary file: {error}") from error
        with closing(ShippedRunner(typing, cut, proto, weights, provider)) as runner:
            yield runner


def _expose(typing: Typing, cut: Cut, proto: ModelProto) -> None:
    """Make inputs and outputs of the cut's inner values."""
    graph, main = proto.graph, typing.program.main
    for value in values_named(typing.program, (*cut.inputs, *cut.outputs)):
        if value.scope is not main:
            raise RunError(Cause.REFUSED, f"`{value.name}` lies in a function")
    for name in (name for name in cut.inputs if not main.values[name].is_input):
        producer = main.values[name].node
        assert producer
        outputs = graph.node[producer.index].output
        outputs[list(outputs).index(name)] = f"{name} (not used)"
        declare(graph.input.add(name=name).type, typing.types.actual(main.values[name]) or "")
    returned = {value.name for value in main.exit.inputs}
    graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(cut.outputs) if name not in returned)


class ShippedRunner(Session):
    def __init__(self, typing: Typing, cut: Cut, proto: ModelProto, weights: Weights, provider: str | None) -> None:
        super().__init__(weights, provider)
        self._typing, self._cut, self._proto = typing, cut, proto

    def run(self, feeds: Feeds, seconds: float = SECONDS) -> Outputs:
        """As in an emulation, float16 goes in and comes out as float32."""
        if not self.is_open():
            task = "providers.open_on" if self._provider else "sessions.open_as_shipped"
            setting = self._provider or self._weights.are_worth_prepacking
            self.open(task, serialized(self._proto), setting, seconds=seconds)
        names = list(dict.fromkeys(self._cut.outputs))
        results = self.call(
            "sessions.run", {name: self._fed(name, feeds[name]) for name in feeds}, names, seconds=seconds
        )
        return {
            name: [array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays]
            for name, arrays in zip(names, results, strict=True)
        }

    def _fed(self, name: str, feed: Feed) -> Feed:
        if element(self._typing.types.actual(self._typing.program.main.values[name]) or "") != "float16":
            return feed
        with np.errstate(over="ignore"):
            return [part.astype(np.float16) for part in feed] if isinstance(feed, list) else feed.astype(np.float16)
