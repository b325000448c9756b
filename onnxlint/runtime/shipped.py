"""Run a model as its users do: the file as it is, with ONNX Runtime's default optimisations."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.model.dtypes import innermost_type, set_type_proto
from onnxlint.model.errors import ModelError
from onnxlint.model.proto import ModelProto, TensorProto, ValueInfoProto, field_as_str, set_string_field
from onnxlint.model.walk import all_tensors
from onnxlint.runtime.emulation.cuts import GraphSlice, values_named, whole_model_slice
from onnxlint.runtime.emulation.halves import numpy_stand_in_type
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs, WorkerSession, serialize_model
from onnxlint.runtime.emulation.weights import WeightCopier
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.worker.sandbox import SECONDS, sandbox


@contextmanager
def open_unemulated_session(
    typing: TypeCheckResult,
    amend: Callable[[ModelProto], None] | None = None,
    provider: str | None = None,
    cut: GraphSlice | None = None,
) -> Iterator["UnemulatedSession"]:
    """Open a session that runs the model as its users do: with default optimisations and no emulation.

    `amend` may edit a copy of the model first. `cut` may name intermediate values of the main graph, to be fed or
    returned. This function and the session's `run` raise `RunError`.
    """
    model, main = typing.program.model, typing.program.main
    for value in (*main.inputs, *main.exit.inputs):
        type_ = innermost_type(typing.types.actual_type(value) or "")
        if numpy_stand_in_type(type_) != type_ and type_ != "float16" and not value.stored_type:
            raise RunError(FailureCause.NO_INPUTS, f"NumPy has no {type_}, the type of `{value.name}`")
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    if amend:
        amend(proto)
    cut = cut or whole_model_slice(typing.program)
    _expose_slice_inputs_and_outputs(typing, cut, proto)
    with sandbox.lock, closing(WeightCopier(model)) as weights:
        try:
            for tensor in all_tensors(proto):
                if tensor.data_location == TensorProto.EXTERNAL or model.payloads.find_for_tensor(tensor):
                    name = field_as_str(tensor.name)
                    tensor.CopyFrom(weights.copy_in_stored_type(tensor))
                    set_string_field(tensor, "name", name)
        except ModelError as error:
            raise RunError(FailureCause.MISSING_DATA, f"the model {error}") from error
        except OSError as error:
            raise RunError(
                FailureCause.UNAVAILABLE, f"weights cannot be copied to a temporary file: {error}"
            ) from error
        with closing(UnemulatedSession(typing, cut, proto, weights, provider)) as runner:
            yield runner


def _expose_slice_inputs_and_outputs(typing: TypeCheckResult, cut: GraphSlice, proto: ModelProto) -> None:
    """Edit `proto` so that the intermediate values named in `cut` become inputs and outputs of the graph."""
    graph, main = proto.graph, typing.program.main
    for value in values_named(typing.program, (*cut.inputs, *cut.outputs)):
        if value.scope is not main:
            raise RunError(FailureCause.REFUSED, f"`{value.name}` lies in a function")
    for name in (name for name in cut.inputs if not main.values[name].is_input):
        producer = main.values[name].node
        assert producer
        outputs = graph.node[producer.index].output
        outputs[list(outputs).index(name)] = f"{name} (not used)"
        set_type_proto(graph.input.add(name=name).type, typing.types.actual_type(main.values[name]) or "")
    returned = {value.name for value in main.exit.inputs}
    graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys(cut.outputs) if name not in returned)


class UnemulatedSession(WorkerSession):
    """Runs a model as its users do: without emulation, and with ONNX Runtime's default optimisations."""

    def __init__(
        self, typing: TypeCheckResult, cut: GraphSlice, proto: ModelProto, weights: WeightCopier, provider: str | None
    ) -> None:
        super().__init__(weights, provider)
        self._typing, self._cut, self._proto = typing, cut, proto

    def run(self, feeds: Feeds, seconds: float = SECONDS) -> Outputs:
        """Run the model. As in an emulation, float16 values go in and come out as float32."""
        if not self.is_open():
            task = "providers.open_on" if self._provider else "sessions.open_as_shipped"
            setting = self._provider or self._weights.should_prepack_weights
            self.open(task, serialize_model(self._proto), setting, seconds=seconds)
        names = list(dict.fromkeys(self._cut.outputs))
        results = self.call_worker(
            "sessions.run",
            {name: self._cast_feed_if_float16(name, feeds[name]) for name in feeds},
            names,
            seconds=seconds,
        )
        return {
            name: [array.astype(np.float32) if array.dtype == np.float16 else array for array in arrays]
            for name, arrays in zip(names, results, strict=True)
        }

    def _cast_feed_if_float16(self, name: str, feed: Feed) -> Feed:
        if innermost_type(self._typing.types.actual_type(self._typing.program.main.values[name]) or "") != "float16":
            return feed
        with np.errstate(over="ignore"):
            return [part.astype(np.float16) for part in feed] if isinstance(feed, list) else feed.astype(np.float16)
