"""Count a float tensor's NaNs and infinities, a chunk at a time. Small tensors need no numpy."""

import math
from typing import NamedTuple

from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, NAMES, SIGNIFICANT_BITS
from onnxlint.model.model import Model
from onnxlint.model.proto import TensorProto


class NonFiniteCounts(NamedTuple):
    """How many NaNs and infinities a tensor holds. Its zeros are counted only if it holds one of those."""

    nans: int = 0
    positive: int = 0  # infinities
    negative: int = 0
    zeros: int = 0  # counted only if something is not finite

    @property
    def total_non_finite(self) -> int:
        return self.nans + self.positive + self.negative


def count_non_finite(model: Model, tensor: TensorProto) -> NonFiniteCounts:
    """Count the NaNs and infinities of a readable float tensor."""
    if (numbers := tensors.read_small_tensor(model, tensor)) is not None:
        if all(map(math.isfinite, numbers)):
            return NonFiniteCounts()
        return NonFiniteCounts(sum(map(math.isnan, numbers)), *map(numbers.count, (math.inf, -math.inf, 0)))
    if _is_all_finite(model, tensor):
        return NonFiniteCounts()
    import numpy as np

    from onnxlint.model.arrays import read_array_chunks

    counts = np.zeros(len(NonFiniteCounts._fields), np.int64)
    for chunk in read_array_chunks(model, tensor):
        counts += [np.count_nonzero(found) for found in (chunk != chunk, chunk == np.inf, chunk == -np.inf, chunk == 0)]
    return NonFiniteCounts(*counts.tolist())


def _is_all_finite(model: Model, tensor: TensorProto) -> bool:
    """Whether all of a tensor's numbers are finite. It reads the bits: NumPy is slow on float16 and lacks bfloat16."""
    import numpy as np

    dtype = NAMES[tensor.data_type]
    exponent = (1 << BITS[dtype] - 1) - (1 << SIGNIFICANT_BITS[dtype] - 1)
    sign, width = 1 << BITS[dtype] - 1, BITS[dtype] // 8
    # As signed integers, the positive ones are the greatest; as unsigned ones, the negative.
    return all(
        np.frombuffer(raw, f"<i{width}").max(initial=0) < exponent
        and np.frombuffer(raw, f"<u{width}").max(initial=0) < sign + exponent
        for raw in tensors.raw_data_chunks(model, tensor)
    )
