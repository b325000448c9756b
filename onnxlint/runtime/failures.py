"""Why a model was not run, as data that a caller can act on."""

from enum import Enum
from typing import NamedTuple


class FailureCause(Enum):
    """The kinds of reason for which a model was not loaded or run."""

    # ONNX Runtime's answers about a model.
    REFUSED = "ONNX Runtime does not load the model"
    NO_KERNEL = "ONNX Runtime lacks a kernel"
    RUN_FAILED = "the model fails to run"
    NO_RESULT = "the model gives nothing to compare on these inputs"
    # What is known without asking it.
    UNKNOWN_OP = "the model has a custom op"
    MISSING_DATA = "a weight cannot be read"
    NO_INPUTS = "the model's inputs cannot be guessed"
    LARGE = "the model is large"
    UNCHANGED = "no computation changed"
    # The model gave no answer.
    TIMEOUT = "the run takes too long"
    SEARCH_OVER = "it has had all its runs"
    OUT_OF_MEMORY = "the run needs too much memory"
    CRASHED = "the worker process crashed"
    UNAVAILABLE = "nothing can be run here"


class RunFailure(NamedTuple):
    """Why a model was not loaded or run."""

    cause: FailureCause
    detail: str = ""  # for people only

    @property
    def is_machine_dependent(self) -> bool:
        """Whether the same model might run on another machine, or with more time or memory."""
        return self.cause in (
            FailureCause.TIMEOUT,
            FailureCause.OUT_OF_MEMORY,
            FailureCause.CRASHED,
            FailureCause.UNAVAILABLE,
        )

    def __str__(self) -> str:
        return f"{self.cause.value}: {self.detail}" if self.detail else self.cause.value


class RunError(Exception):
    """A model could not be loaded or run. `failure` says why."""

    def __init__(self, cause: FailureCause, detail: str = "") -> None:
        self.failure = RunFailure(cause, detail)
        super().__init__(str(self.failure))
