"""What the user asked to have measured."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

SampleSource = str | Mapping[str, Any]  # a path, or arrays by input name
Progress = Callable[[str, int], None]  # is told the step, and how many runs have been started

# In float16, sound published models measure up to 0.03, and broken ones 0.1 and more. In bfloat16, up to 0.013.
TOLERANCES = {"float16": 0.05, "bfloat16": 0.1}
QUANTIZED_TOLERANCE = 0.5  # no figure parts sound quantised models from bad ones, so this only catches collapse


class MeasureRequest(NamedTuple):
    """The user's choices for measuring one model."""

    inputs: tuple[SampleSource, ...] = ()
    reference: str | bytes | None = None  # a path, or a serialised model
    tolerance: float | None = None
    provider: str | None = None  # a real execution provider, to run on as well
    sums_in_16_bits: frozenset[str] = frozenset()  # the ops whose kernels are emulated so, beside those of the targets
    retype_outputs: bool = False
    is_for_repair: bool = False  # a fault that is found will be repaired, and the result verified
    progress: Progress | None = None
    wants_headroom: bool = False  # a remedy is looked for even if the model is right on these inputs
    lossy_products: frozenset[str] = frozenset()  # ops that a target may sum in 16 bits; headroom allows for that
    runs_any_model: bool = False  # also one with no 16-bit arithmetic
    unfetched: tuple[str, ...] = ()  # the samples and the reference that are left out, as they are only pointers
    untracked: tuple[str, ...] = ()  # the samples that are left out, as the commit that is judged lacks them

    def tolerance_or_default(self, default: float) -> float:
        """The tolerance that the user gave, or else this default."""
        return default if self.tolerance is None else self.tolerance
