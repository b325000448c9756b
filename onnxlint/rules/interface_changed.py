"""The inputs or outputs have changed, so that a caller of the last version would break.

It fires if an input or output is gone, renamed, retyped, reordered or of another rank; if a new input has no
default; if an input's open axis is now fixed; or if a fixed size differs. An opened or renamed axis, and an output
that is added at the end, are no finding.

**Why:** an exporter takes names, types and shapes from the example that it traced, so they change unnoticed, and
the diff of a binary does not show it.

**Fix:** none. Export it as before, or [accept the change](review.md#accept-a-change).
"""

from collections.abc import Iterator

from onnxlint.history.breaks import breaks
from onnxlint.history.interface import interface_of
from onnxlint.rules.accepting import how_to_accept
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if (previous := context.evidence.previous) is None or previous.interface is None:
        return
    for side, name, what, outcome in breaks(previous.interface, interface_of(context.typing)):
        subject = f"{side}s" if name is None else name
        yield Diagnostic(
            f"the {subject} {what}" if name is None else f"the {side} `{name}` {what}",
            context.program.main,
            subject=subject,
            aspect=f"{side} {outcome}",
            notes=(
                f"callers of {previous.place} would break",
                how_to_accept(context, "interface-changed", subject),
            ),
        )
