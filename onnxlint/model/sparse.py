"""Make a file of zeros that takes no room on the disk."""

import sys

_FSCTL_SET_SPARSE = 0x900C4


def write_zeros(path: str, size: int) -> None:
    """On a file system with no sparse files, such as FAT, the zeros are stored."""
    with open(path, "wb") as file:
        _allow_holes(file.fileno())
        if size:  # not `truncate`, which on Windows writes every zero
            file.seek(size - 1)
            file.write(b"\0")


def _allow_holes(descriptor: int) -> None:
    """Windows fills a gap unless the file is marked as sparse."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes.wintypes import DWORD, HANDLE

        handle, returned = HANDLE(msvcrt.get_osfhandle(descriptor)), ctypes.byref(DWORD())
        ctypes.windll.kernel32.DeviceIoControl(handle, _FSCTL_SET_SPARSE, None, 0, None, 0, returned, None)
