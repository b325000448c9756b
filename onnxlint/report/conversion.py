"""The result of `--convert`, as plain data and as lines of text."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxlint.report.text import count_with_noun


class KeptFloat32Nodes(NamedTuple):
    """Nodes that a conversion leaves in float32, and the reason."""

    reason: str
    nodes: tuple[str, ...]


class ConversionReport(NamedTuple):
    """What `--convert` has done to one model."""

    type: str
    is_plain: bool = False  # it was only tried, with no care taken
    was_converted: bool = False  # the model had that type already
    failure: str | None = None  # why nothing was written
    kept: tuple[KeptFloat32Nodes, ...] = ()
    narrow_layers: int = 0
    layers: int = 0
    bytes_before: int = 0  # with the data files
    bytes_after: int = 0
    size_note: str | None = None  # why the file has not halved, if the nodes that are kept do not say

    def to_json_dict(self) -> dict[str, object]:
        """The `conversion` object of the JSON report."""
        figures = {"heavy_ops": self.layers, "heavy_ops_converted": self.narrow_layers}
        sizes = {"bytes_before": self.bytes_before, "bytes_after": self.bytes_after}
        kept = {each.reason: each.nodes for each in self.kept}
        return {"type": self.type, "failure": self.failure, "kept_float32": kept, **figures, **sizes}

    def summary_lines(self) -> Iterator[str]:
        """Yield the lines that describe the conversion.

        The first is worded to follow the model's path, as in "is now float16 in 10 of 12 heavy ops".
        """
        if self.failure:
            yield f"was not converted to {self.type}, and nothing was written: {self.failure}"
        elif self.was_converted:
            yield f"is {self.type} already, so it is only checked and mended"
        elif self.is_plain:
            yield f"was tried in plain {self.type}, and nothing was written; --fix-to PATH writes a careful conversion"
        else:
            sizes = f"{_format_byte_count(self.bytes_before)} became {_format_byte_count(self.bytes_after)}"
            yield f"is now {self.type} in {self.narrow_layers:,} of {count_with_noun(self.layers, 'heavy op')}; {sizes}"
        yield from (f"kept float32: {reason} ({count_with_noun(len(nodes), 'node')})" for reason, nodes in self.kept)
        yield from filter(None, [self.size_note])


def _format_byte_count(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"
