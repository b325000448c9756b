"""Keep the cost of a check in step with the size of the file.

An empty entry takes two bytes of a file, and a kilobyte of memory once it is linked.
"""

from onnxlint.model.errors import LimitError

FREE_ENTRIES = 20_000
BYTES_PER_ENTRY = 8  # a node, an initializer or an annotation that means something takes a dozen or more
MOST_DAMAGE = 10_000  # each is a finding, which costs some thirty times as much as a sound node


def too_dense() -> LimitError:
    return LimitError(f"has more than one entry for every {BYTES_PER_ENTRY} bytes")


class Budget:
    """How many more nodes, values, attributes and the like a file of this size may hold."""

    def __init__(self, file_bytes: int) -> None:
        self._left = FREE_ENTRIES + file_bytes // BYTES_PER_ENTRY
        self._damage = 0

    def spend(self, entries: int) -> None:
        self._left -= entries
        if self._left < 0:
            raise too_dense()

    def note_damage(self) -> None:
        self._damage += 1
        if self._damage > MOST_DAMAGE:
            raise LimitError(f"has more than {MOST_DAMAGE:,} broken names or initializers")
