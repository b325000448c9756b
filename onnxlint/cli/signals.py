"""Turn a request to end into an exception, so that a fix still removes its temporary file."""

import signal
import sys


def exit_on_termination() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and under nohup it must stay ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, exit_once)


def exit_once(number: int, _: object) -> None:
    signal.signal(number, lambda *_: None)  # a repeat must not cut the clean-up short
    sys.exit(128 + number)
