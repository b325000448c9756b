"""What `--convert` has made, as plain data and in words."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.report.text import plural


class Kept(NamedTuple):
    """Nodes that stay in float32."""

    reason: str
    nodes: tuple[str, ...]


class Conversion(NamedTuple):
    """What `--convert` has done to one model."""

    type: str
    is_plain: bool = False  # it was only tried, with no care taken
    was_converted: bool = False  # the model had that type already
    failure: str | None = None  # why nothing was written
    kept: tuple[Kept, ...] = ()
    narrow_layers: int = 0
    layers: int = 0
    bytes_before: int = 0  # with the data files
    bytes_after: int = 0
    size_note: str | None = None  # why the file has not halved, if the nodes that are kept do not say

    def public(self) -> dict[str, object]:
        """The keys of `conversion` in the JSON report."""
        figures = {"heavy_ops": self.layers, "heavy_ops_converted": self.narrow_layers}
        sizes = {"bytes_before": self.bytes_before, "bytes_after": self.bytes_after}
        kept = {each.reason: each.nodes for each in self.kept}
        return {"type": self.type, "failure": self.failure, "kept_float32": kept, **figures, **sizes}

    def lines(self) -> Iterator[str]:
        """The lines that tell of the conversion. The first one follows the model's name."""
        if self.failure:
            yield f"was not converted to {self.type}, and nothing was written: {self.failure}"
        elif self.was_converted:
            yield f"is {self.type} already, so it is only checked and mended"
        elif self.is_plain:
            yield f"was tried in plain {self.type}, and nothing was written; --fix-to PATH writes a careful conversion"
        else:
            sizes = f"{_size(self.bytes_before)} became {_size(self.bytes_after)}"
            yield f"is now {self.type} in {self.narrow_layers:,} of {plural(self.layers, 'heavy op')}; {sizes}"
        yield from (f"kept float32: {reason} ({plural(len(nodes), 'node')})" for reason, nodes in self.kept)
        yield from filter(None, [self.size_note])


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"
