"""The float32 model that a 16-bit one was converted from: its outputs, and the constants that were lost."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.facts.rounding import CLAMPS
from onnxlint.ir.build import build
from onnxlint.ir.constraints import cast_source
from onnxlint.ir.graph import Value
from onnxlint.measure.trials import Trials
from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, CODES, HALVES
from onnxlint.model.errors import MisfitError, ModelError
from onnxlint.model.model import Model, from_bytes, open_model
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits
from onnxlint.runtime.emulation.cuts import Cut, is_stored, whole
from onnxlint.runtime.emulation.emitter import carrier, nowhere
from onnxlint.runtime.emulation.halves import rounded
from onnxlint.runtime.emulation.runner import Feed, Feeds, Outputs, open_runner
from onnxlint.runtime.failures import RunError
from onnxlint.typecheck.checker import Typing, typecheck

# Tables of positions or frequencies fit. Beyond it lie weights, which would make the file grow.
MOST_RESTORED_ELEMENTS = 1 << 17
_TINY = 1e-6  # converters lift what is smaller to 1e-7, or to float16's least number


class Original(NamedTuple):
    tensor: TensorProto  # in float32
    is_unchanged: bool


@contextmanager
def open_source(reference: str | bytes) -> Iterator["Source"]:
    label = reference if isinstance(reference, str) else "in memory"
    with ExitStack() as stack:
        try:
            model = stack.enter_context(open_model(reference)) if isinstance(reference, str) else from_bytes(reference)
            typing = typecheck(build(model))
        except ModelError as error:
            raise MisfitError(f"the reference {label} {error}") from error
        yield Source(typing, label)


class Source:
    def __init__(self, typing: Typing, label: str) -> None:
        self.typing, self.label = typing, label
        scopes = typing.program.scopes
        self._values = {(scope.definition, name): value for scope in scopes for name, value in scope.values.items()}

    def outputs(self, trials: Trials, samples: Sequence[Feeds]) -> list[Outputs]:
        """Its exact outputs under the converted model's names, with those decisions that it has too."""
        main, own = self.typing.program.main, whole(self.typing.program)
        if lacking := [name for name in own.inputs if name not in trials.cut.inputs]:
            raise MisfitError(f"the reference {self.label} takes `{lacking[0]}`, and the model does not")
        names = {name: name for name in trials.cut.outputs if name in main.values} | self._output_names(trials, own)
        cut = Cut(tuple(name for name in trials.cut.inputs if name in main.values), tuple(names.values()))
        try:
            with open_runner(self.typing, cut, nowhere) as runner:
                results = [trials.run_exactly(runner, self._adapted(feeds, cut)) for feeds in samples]
        except RunError as error:
            if error.failure.is_about_machine:
                raise
            raise MisfitError(f"the reference {self.label} does not run on the same inputs: {error}") from error
        return [{name: result[source] for name, source in names.items()} for result in results]

    def _output_names(self, trials: Trials, own: Cut) -> dict[str, str]:
        if set(trials.outputs) <= set(own.outputs):
            return {}
        if len(trials.outputs) != len(own.outputs):
            lacking = next(name for name in trials.outputs if name not in own.outputs)
            raise MisfitError(f"the reference {self.label} has no output `{lacking}`")
        return dict(zip(trials.outputs, own.outputs, strict=True))

    def _adapted(self, feeds: Feeds, cut: Cut) -> dict[str, Feed]:
        """The numbers stay rounded as the model's inputs have them, since no repair can change that."""
        adapted = dict(feeds)
        for name in cut.inputs:
            type_, feed = self.typing.types.actual(self.typing.program.main.values[name]), feeds[name]
            if isinstance(feed, np.ndarray) and type_ and BITS.get(type_):
                adapted[name] = feed.astype(carrier(type_))
        return adapted

    def original(self, converted: Model, constant: Value) -> Original | None:
        """What a 16-bit constant was converted from, if that can be found here and put back."""
        if constant.stored_type not in HALVES or not _can_be_restored(converted, constant):
            return None
        if (stored := numbers_of(converted, constant)) is None:
            return None
        for candidate in self._counterparts(constant):
            numbers = numbers_of(self.typing.program.model, candidate)
            if numbers is not None and _converts_to(numbers, stored, constant.stored_type):
                return Original(_as_tensor(numbers), np.array_equal(numbers, stored, equal_nan=True))
        return None

    def lost_constants(self, converted: Typing) -> dict[Value, TensorProto]:
        """The small 16-bit constants that differ here, as float32 tensors."""
        program = converted.program
        originals = {value: self.original(program.model, value) for _, value, _ in program.stored if value}
        return {value: found.tensor for value, found in originals.items() if found and not found.is_unchanged}

    def _counterparts(self, constant: Value) -> Iterator[Value]:
        """A converter keeps a constant's name as a rule, and otherwise that of its reader's result."""
        if same := self._values.get((constant.scope.definition, constant.name)):
            yield same
        for node, slot in constant.uses:
            result = self._values.get((node.scope.definition, node.outputs[0].name)) if node.outputs else None
            if result and result.node and result.op == node.op and (operand := result.node.input(slot)):
                yield cast_source(operand) or operand


def _as_tensor(numbers: NDArray[Any]) -> TensorProto:
    return TensorProto(data_type=CODES["float32"], dims=numbers.shape, raw_data=numbers.astype("<f4").tobytes())


def numbers_of(model: Model, value: Value) -> NDArray[Any] | None:
    """Of a stored float of restorable size, as float32."""
    tensor, dtype = value.tensor, value.stored_type or ""
    if tensor is None or not is_stored(value) or "float" not in dtype:
        return None
    if tensors.count(tensor) > MOST_RESTORED_ELEMENTS or not tensors.is_readable(model, tensor):
        return None
    array = np.frombuffer(b"".join(tensors.raw_chunks(model, tensor)), "<" + tensors.STRUCT_CODES[dtype])
    with np.errstate(over="ignore"):
        floats = (array.astype("<u4") << 16).view("<f4") if dtype == "bfloat16" else array.astype(np.float32)
    return floats.reshape(tensor.dims)


def _can_be_restored(model: Model, value: Value) -> bool:
    """An input's default belongs to the interface, and a heavy op keeps its weights."""
    is_large = value.tensor is not None and tensors.count(value.tensor) > tensors.SMALL
    is_weight = is_large and any(node.op in traits.HEAVY for node, _ in value.uses)
    return bool(value.uses) and not is_weight and not (value.is_input and model.has_overridable_inputs)


def _converts_to(source: NDArray[Any], stored: NDArray[Any], dtype: str) -> bool:
    """Whether each number was rounded, clamped or flushed. If not, the two are different constants."""
    if source.shape != stored.shape:
        return False
    is_rounded = (rounded(source, dtype) == stored) | (np.isnan(source) & np.isnan(stored))
    is_clamped = np.isin(np.abs(stored), CLAMPS) & (np.abs(source) >= np.abs(stored))
    is_flushed = (np.abs(source) < _TINY) & (np.abs(stored) < _TINY)
    return bool((is_rounded | is_flushed | (is_clamped & (np.sign(source) == np.sign(stored)))).all())
