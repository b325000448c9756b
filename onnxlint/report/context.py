"""How a baseline knows a finding again: by a fingerprint of its key, and by what lies around its origin.

The context is needed since a new export may give the origin's name, such as `val_3`, to another value.

Baselines store contexts, so their wording must never change. They are read from the file and not from the diagnosis,
which a later release may improve.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from onnxlint.ir.graph import Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import NAMES
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto
from onnxlint.rules.lint import Key, Problem

_MOST_DIMS = 8


class FaultContext(NamedTuple):
    """What surrounds a fault, by which a baseline tells it from a new fault under the same name."""

    source: str = ""  # what makes the origin
    readers: tuple[str, ...] = ()  # the ops that read it

    def fits(self, other: FaultContext) -> bool:
        """Whether two contexts are of the same fault. A value may gain or lose readers, as long as one stays."""
        shares_a_reader = self.readers == other.readers or not set(self.readers).isdisjoint(other.readers)
        return self.source == other.source and shares_a_reader


def context_of(problem: Problem, model: Model) -> FaultContext:
    """Describe what surrounds a problem in its model, for a baseline."""
    origin, node = problem.diagnostic.origin, problem.diagnostic.node
    if origin is None:
        return FaultContext(readers=(node.op,) if node else ())
    return FaultContext(_source(origin, model), tuple(sorted({reader.op for reader, _ in origin.uses})))


def _source(value: Value, model: Model) -> str:
    if value.contents is not None:
        return _constant(value.contents, model)
    return value.op or "input"


def _constant(tensor: TensorProto, model: Model) -> str:
    """The number that a value stores, if it is a lone one. Weights change with each training, and do not count."""
    kind = f"{NAMES.get(tensor.data_type, tensor.data_type)}{tensor.dims[:_MOST_DIMS]}"
    is_lone = tensors.count(tensor) == 1 and tensor.data_location != TensorProto.EXTERNAL
    numbers = tensors.numbers(model, tensor) if is_lone else None
    return f"{kind} = {numbers[0]!r}" if numbers else kind


def fingerprint(problem: Problem) -> str:
    """A hash that names a problem in baselines and in reports, and survives edits elsewhere in the model."""
    return hashed(problem.key)


def hashed(key: Key) -> str:
    """The fingerprint of a problem's key."""
    return hashlib.sha256("\0".join(key).encode("utf-8", "surrogateescape")).hexdigest()[:20]
