"""`--verbose`: write what the package logs to stderr."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from onnxlint.report.text import sanitize_text


class _ModelLogFormatter(logging.Formatter):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def format(self, record: logging.LogRecord) -> str:
        """Format a record as escaped lines that each start with the model's path, as several may run at once."""
        traceback = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        return "\n".join(sanitize_text(f"{self._path}: {line}") for line in (record.getMessage(), *traceback))


@contextmanager
def logging_to_stderr(path: str) -> Iterator[None]:
    """Print onnxlint's log while one model is checked."""
    log, handler = logging.getLogger("onnxlint"), logging.StreamHandler(sys.stderr)
    level = log.level
    handler.setFormatter(_ModelLogFormatter(path))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
