"""Write to stdout, stderr and report files, even closed or unusual ones, and handle signals to terminate."""

import atexit
import errno
import io
import os
import signal
import sys
from contextlib import suppress
from typing import TextIO

from onnxlint.model.atomic import replace_file
from onnxlint.report.text import sanitize_text
from onnxlint.repository.errors import SettingsError


def wants_color(choice: str, *, to_file: bool) -> bool:
    """Whether to use colours: as `--color` says, or for `auto`, only on a terminal and without `NO_COLOR`."""
    if choice != "auto":
        return choice == "always"
    if to_file or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # Windows' old console prints the escape codes.
    return sys.stdout is not None and sys.stdout.isatty() and (os.name != "nt" or "WT_SESSION" in os.environ)


def print_notice(message: str) -> None:
    """Print a message on stderr, after "onnxlint: "."""
    print_to_stderr(f"onnxlint: {message}")


def print_warning(message: str) -> None:
    print_notice(f"warning: {message}")


def print_to_stderr(line: str) -> None:
    if sys.stderr is not None:
        with suppress(OSError):  # there is nowhere left to say so
            _write_and_flush(sys.stderr, sanitize_text(line) + "\n")


@atexit.register
def _flush_streams_at_exit() -> None:
    """Flush stdout and stderr at exit, such as argparse's help, and ignore a closed pipe.

    If Python's own final flush met the closed pipe, the exit status would be 120.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            _write_and_flush(stream, "")


def write_report(text: str, path: str | None = None, *, as_utf8: bool = False) -> None:
    """Write a report to the file at `path`, or else to stdout.

    A file is always UTF-8. Stdout keeps the console's encoding, unless `as_utf8` is set.
    """
    try:
        if path:
            _write_file(path, text.encode())
        elif sys.stdout is not None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8" if as_utf8 else None, errors="backslashreplace")
            _write_and_flush(sys.stdout, text)
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        if path or error.errno not in (errno.EPIPE, errno.EINVAL):
            raise SettingsError(f"{path or 'stdout'}: cannot be written: {error.strerror or error}") from error


def _write_file(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    if _can_replace_by_rename(path):
        replace_file(path, [data])
    else:
        with open(path, "wb") as file:
            file.write(data)


def _can_replace_by_rename(path: str) -> bool:
    """Whether the path can be written by renaming a temporary file onto it.

    A pipe, a device, a mount point and a file in a read-only folder cannot.
    """
    if not os.path.exists(path):
        return True
    is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/")) or not os.path.isfile(path)
    target = os.path.realpath(path)
    return not is_stream and not os.path.ismount(target) and os.access(os.path.dirname(target), os.W_OK)


def _write_and_flush(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        with open(os.devnull, "wb") as nowhere:  # or the flush at exit fails again
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


def install_termination_handlers() -> None:
    """Turn a request to terminate into an ordinary exit, so that temporary files are removed."""
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and under nohup it must stay ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, exit_on_first_signal)


def exit_on_first_signal(number: int, _: object) -> None:
    signal.signal(number, lambda *_: None)  # a repeat must not cut the clean-up short
    sys.exit(128 + number)
