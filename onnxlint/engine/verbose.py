"""`--verbose`: write what the package logs to stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from onnxlint.report.text import plain


class _Formatter(logging.Formatter):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def format(self, record: logging.LogRecord) -> str:
        """Each line names the model, since several may be checked at once. A name from a model stays text."""
        traceback = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        return "\n".join(plain(f"{self._path}: {line}") for line in (record.getMessage(), *traceback))


@contextmanager
def logging_to_stderr(path: str) -> Iterator[None]:
    """Print onnxlint's log while one model is checked."""
    log, handler = logging.getLogger("onnxlint"), logging.StreamHandler(sys.stderr)
    level = log.level
    handler.setFormatter(_Formatter(path))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
