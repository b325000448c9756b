"""How a baseline recognises a finding: by a fingerprint of its key, and by the producer and readers of its origin.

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
from onnxlint.rules.lint import Problem, ProblemKey

_MAX_DIMS = 8


class FaultOriginNeighbors(NamedTuple):
    """What produces the value where a fault begins, and which ops read it.

    A baseline stores this, to tell an accepted fault from a new one at a value that has the same name.
    """

    source: str = ""  # what makes the origin
    readers: tuple[str, ...] = ()  # the ops that read it

    def is_same_fault_as(self, other: FaultOriginNeighbors) -> bool:
        """Whether `other` has the same producer as this, and the same reading ops or at least one in common."""
        shares_a_reader = self.readers == other.readers or not set(self.readers).isdisjoint(other.readers)
        return self.source == other.source and shares_a_reader


def origin_neighbors_of(problem: Problem, model: Model) -> FaultOriginNeighbors:
    """Return what produces and what reads the value where a problem begins, so that a baseline recognises it."""
    origin, node = problem.diagnostic.origin, problem.diagnostic.node
    if origin is None:
        return FaultOriginNeighbors(readers=(node.op,) if node else ())
    return FaultOriginNeighbors(
        _describe_producer(origin, model), tuple(sorted({reader.op for reader, _ in origin.uses}))
    )


def _describe_producer(value: Value, model: Model) -> str:
    if value.full_stored_tensor is not None:
        return _describe_constant(value.full_stored_tensor, model)
    return value.producer_op or "input"


def _describe_constant(tensor: TensorProto, model: Model) -> str:
    """Return a tensor's type and shape as text, with its value if it has only one element.

    Larger tensors' values are left out, since weights change with each training.
    """
    kind = f"{NAMES.get(tensor.data_type, tensor.data_type)}{tensor.dims[:_MAX_DIMS]}"
    is_lone = tensors.element_count(tensor) == 1 and tensor.data_location != TensorProto.EXTERNAL
    numbers = tensors.read_small_tensor(model, tensor) if is_lone else None
    return f"{kind} = {numbers[0]!r}" if numbers else kind


def fingerprint(problem: Problem) -> str:
    """A hash that names a problem in baselines and in reports, and survives edits elsewhere in the model."""
    return fingerprint_of_key(problem.key)


def fingerprint_of_key(key: ProblemKey) -> str:
    """Hash a problem's key (its rule, origin name and so on) into the 20 hex digits that identify it."""
    return hashlib.sha256("\0".join(key).encode("utf-8", "surrogateescape")).hexdigest()[:20]
