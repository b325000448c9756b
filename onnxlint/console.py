"""Write to stdout, stderr and report files, whatever state they are in."""

import io
import os
import sys

from onnxlint.baseline import SettingsError
from onnxlint.report.text import plain


def wants_color(choice: str, *, to_file: bool) -> bool:
    if choice != "auto":
        return choice == "always"
    if to_file or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # Windows' old console prints the escape codes.
    return sys.stdout is not None and sys.stdout.isatty() and (os.name != "nt" or "WT_SESSION" in os.environ)


def tell(message: str) -> None:
    log(f"onnxlint: {message}")


def log(line: str) -> None:
    if sys.stderr is not None:
        print(plain(line), file=sys.stderr)


def write(text: str, path: str | None = None, *, as_utf8: bool = False) -> None:
    """Text for people takes the console's encoding, and text for programs is UTF-8."""
    try:
        if path:
            os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
            with open(path, "w", encoding="utf-8", newline="\n") as file:
                file.write(text)
        elif sys.stdout is not None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8" if as_utf8 else None, errors="backslashreplace")
            sys.stdout.write(text)
            sys.stdout.flush()
    except OSError as error:
        if not path:  # or the flush at exit fails again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SettingsError(f"{path or 'stdout'}: cannot be written: {error.strerror}") from error
