"""Replace a file atomically, so that a crash leaves either the whole old file or the whole new one."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress


def replace_file(path: str, chunks: Iterable[bytes], before_rename: Callable[[], None] = lambda: None) -> None:
    """Write a temporary file beside `path` and rename it over `path`. Other hard links keep the old bytes."""
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".onnxlint-{os.urandom(6).hex()}.tmp")
    try:
        write_new_file(temporary, chunks, like=path)
        before_rename()
        rename_and_sync_folder(temporary, path)
    finally:
        with suppress(OSError):
            remove_even_if_read_only(temporary)


def write_new_file(path: str, chunks: Iterable[bytes], like: str | None = None) -> None:
    """Create a file from `chunks` and flush it to disk. It gets the mode and owner of the file `like`, if any."""
    file = None
    try:
        file = open(path, "xb")  # noqa: SIM115 (a signal can land between a `with` block and its exit)
        if like:
            _copy_permissions(like, path)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
        file.close()
    finally:
        if file:
            with suppress(OSError):
                file.close()  # Windows cannot delete an open file


def remove_even_if_read_only(path: str) -> None:
    """Delete a file, even a read-only one on Windows."""
    with _read_only_flag_cleared(path):
        os.unlink(path)


def rename_and_sync_folder(temporary: str, path: str) -> None:
    """Rename `temporary` over `path`, and sync the folder so that renames reach the disk in order."""
    with _read_only_flag_cleared(path):
        os.replace(temporary, path)
    with suppress(OSError):  # Windows and some file systems cannot sync a folder
        descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _read_only_flag_cleared(path: str) -> Iterator[None]:
    """Clear a Windows file's read-only flag so that it can be replaced or deleted, and restore the flag on failure."""
    if not _can_clear_read_only_flag(path):
        yield
        return
    try:
        os.chmod(path, stat.S_IWRITE)
        yield
    except BaseException:
        os.chmod(path, stat.S_IREAD)
        raise


def _can_clear_read_only_flag(path: str) -> bool:
    """Whether the path is a read-only file on Windows that has no other hard link.

    Another link, such as a cache's, would share the flag, which must then stay set.
    """
    return os.name == "nt" and os.path.exists(path) and not os.access(path, os.W_OK) and os.stat(path).st_nlink == 1


def _copy_permissions(path: str, temporary: str) -> None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return
    if not stat.S_ISREG(status.st_mode):
        raise OSError("it is not a regular file")
    if hasattr(os, "chown"):
        with suppress(OSError):  # any member may set the group, but only root may give a file away
            os.chown(temporary, -1, status.st_gid)
            os.chown(temporary, status.st_uid, -1)
    # Some mounts give every file one mode, and refuse to set even that.
    if os.stat(temporary).st_mode != status.st_mode:
        os.chmod(temporary, stat.S_IMODE(status.st_mode))
