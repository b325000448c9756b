"""Tell whether two paths lead to one file."""

import os


def same_file(first: str, second: str) -> bool:
    """Whether both paths exist and lead to the same file, directly or through a link."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
