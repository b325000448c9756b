"""The errors for a model that cannot be read or written, and the size limits that raise them."""

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_NODES = 1_000_000  # with every function call expanded
MAX_FIELDS = 5 * MAX_NODES  # nodes, initializers, annotations and the like in one message
MAX_SUBGRAPH_DEPTH = 30  # protobuf's parser gives up a little further down
MAX_SCOPE_DEPTH = 100  # subgraphs and function calls together

# An empty entry takes two bytes of a file, and a kilobyte of memory once it is linked, so their number is bounded.
FREE_ENTRIES = 20_000
BYTES_PER_ENTRY = 8  # a node, an initializer or an annotation that means something takes a dozen or more
MAX_DEFECTS = 10_000  # each is a finding, which costs some thirty times as much as a sound node


class ModelError(Exception):
    """A model could not be read or written. The message gives the cause and what to do about it."""


class MeasurementInputError(ModelError):
    """A sample or reference model that was given for measuring cannot be read, or does not fit the model."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"cannot be measured: {problem}")
        self.problem = problem


class LimitError(ModelError):
    """The file is well formed, but larger or more deeply nested than onnxlint accepts."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, which is past onnxlint's limit; skip the file with --exclude")


def too_many_nodes_error() -> LimitError:
    return LimitError(f"has more than {MAX_NODES:,} nodes")


def too_many_protobuf_fields_error() -> LimitError:
    return LimitError(f"has more than {MAX_FIELDS:,} entries in one message")


def subgraph_depth_error() -> LimitError:
    return LimitError(f"nests subgraphs more than {MAX_SUBGRAPH_DEPTH} deep")


def too_many_entries_for_size_error() -> LimitError:
    """The error for a file that has suspiciously many nodes, values and attributes for its size in bytes."""
    return LimitError(f"has more than one entry for every {BYTES_PER_ENTRY} bytes")


class GraphSizeBudget:
    """Limits a model's nodes, values and attributes by its file size, so that a small file cannot exhaust memory."""

    def __init__(self, file_bytes: int) -> None:
        self._left = FREE_ENTRIES + file_bytes // BYTES_PER_ENTRY
        self._damage = 0

    def spend(self, entries: int) -> None:
        """Deduct `entries` nodes, values or attributes from the budget. Raises `LimitError` if it runs out."""
        self._left -= entries
        if self._left < 0:
            raise too_many_entries_for_size_error()

    def count_defect(self) -> None:
        """Count one defect, such as an undefined name. Raises `LimitError` above `MAX_DEFECTS` defects."""
        self._damage += 1
        if self._damage > MAX_DEFECTS:
            raise LimitError(f"has more than {MAX_DEFECTS:,} broken names or initializers")
