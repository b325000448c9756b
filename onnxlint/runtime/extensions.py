"""What a caller adds to ONNX Runtime: libraries of custom ops, and an execution provider."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from onnxlint.runtime.failures import RunError
from onnxlint.runtime.worker.sandbox import sandbox

# Every session of one check gets them: those of the model, of its repairs, its source and its last version.
libraries: ContextVar[tuple[str, ...]] = ContextVar("libraries", default=())


@contextmanager
def use_custom_op_libraries(paths: Sequence[str]) -> Iterator[None]:
    token = libraries.set(tuple(paths))
    try:
        yield
    finally:
        libraries.reset(token)


def why_libraries_or_provider_fail(paths: Sequence[str], provider: str | None) -> str | None:
    """Try each custom-op library and the execution provider, and describe the first failure; None if all load.

    Call this before checking any model, so that no model is blamed for such a failure.
    """
    trials = [(f"the library {path} does not load", "sessions.try_library", os.path.abspath(path)) for path in paths]
    if provider:
        trials.append((f"the provider {provider} cannot be used", "providers.try_provider", provider))
    for problem, task, argument in trials:
        try:
            cause = sandbox.call(task, argument)
        except RunError as error:
            cause = str(error)
        if cause:
            return f"{problem}: {cause}"
    return None
