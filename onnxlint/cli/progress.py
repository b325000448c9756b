"""A progress bar on stderr, for a terminal only, and only once a run has become slow."""

import sys
import time

_DELAY, _INTERVAL, _WIDTH = 0.5, 0.1, 30
_LEFT_AFTER_RUN = 0.85


class ProgressBar:
    """Shows on stderr how far a long run has come."""

    def __init__(self, *, enabled: bool) -> None:
        self.enabled = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._due = time.monotonic() + _DELAY
        self._drawn = 0

    def show_files_done(self, done: int, total: int) -> None:
        """Show how many files are done."""
        if total > 1:
            self._redraw_bar_if_due(done / total, f"{done}/{total} models")

    def show_bytes_written(self, done: int, total: int) -> None:
        """Show how many bytes have been written."""
        self._redraw_bar_if_due(done / total, f"writing {done >> 20}/{total >> 20} MiB")

    def show_model_run_started(self, step: str, runs: int) -> None:
        """Advance the bar as another run of the model starts.

        The number of runs is not known ahead, so each fills a fixed share of the bar's empty part.
        """
        self._due = 0  # the run that starts now may be a long one
        self._redraw_bar_if_due(1 - _LEFT_AFTER_RUN**runs, f"{step}, run {runs}")

    def _redraw_bar_if_due(self, share: float, label: str) -> None:
        if self.enabled and time.monotonic() >= self._due:
            self._due = time.monotonic() + _INTERVAL
            line = f"[{'#' * round(share * _WIDTH):{_WIDTH}}] {label}"
            print(f"\r{line:{self._drawn}}", end="", file=sys.stderr, flush=True)
            self._drawn = len(line)

    def clear(self) -> None:
        if self._drawn:
            print(f"\r{'':{self._drawn}}\r", end="", file=sys.stderr, flush=True)
            self._drawn = 0
