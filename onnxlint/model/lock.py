"""Let one writer at a time change the models and data files of a folder."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NAME = ".onnxlint.lock"
PATIENCE_SECONDS = 600.0
_POLL_SECONDS = 0.02


@contextmanager
def lock_folder(folder: str) -> Iterator[bool]:
    """Wait for the folder's lock, and hold it during the `with` block. Yields False on a file system without locks.

    The system releases the lock of a process that is killed, so a lock file that is left over blocks nobody.
    """
    path, deadline = os.path.join(folder, NAME), time.monotonic() + PATIENCE_SECONDS
    while True:
        descriptor, is_busy = _open_lock_file(path), False
        try:
            try:
                _try_lock(descriptor)
            except (BlockingIOError, PermissionError):
                is_busy = True
            except OSError:
                yield False
                return
            # The last holder may have deleted the file that this one opened.
            if not is_busy and _path_still_names_open_file(path, descriptor):
                yield True
                return
        finally:
            _release(path, descriptor)
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, f"another run of onnxlint still holds {path}")
        time.sleep(_POLL_SECONDS)


def _open_lock_file(path: str) -> int:
    flags = os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    try:
        return os.open(path, flags | os.O_RDWR, 0o666)
    except PermissionError:  # another user's file, which a local disk locks all the same
        return os.open(path, flags | os.O_RDONLY, 0o666)


def _path_still_names_open_file(path: str, descriptor: int) -> bool:
    """Whether `path` still names the file that `descriptor` has open."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False


if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _release(path: str, descriptor: int) -> None:
        with suppress(OSError):
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        os.close(descriptor)
        with suppress(OSError):  # it fails while another writer has the file open
            os.unlink(path)

else:
    import fcntl

    def _try_lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(path: str, descriptor: int) -> None:
        try:
            with suppress(OSError):
                if not _is_held_by_another(descriptor) and _path_still_names_open_file(path, descriptor):
                    os.unlink(path)
        finally:
            os.close(descriptor)

    def _is_held_by_another(descriptor: int) -> bool:
        try:
            _try_lock(descriptor)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
        return False
