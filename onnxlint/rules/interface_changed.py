"""The inputs or outputs have changed, so that a caller of the last version would break.

It fires if an input or output is gone, renamed, retyped, reordered or of another rank; if a new input has no
default; if an input's open axis is now fixed; or if a fixed size differs. An opened or renamed axis, and an output
that is added at the end, are no finding. It also fires on a variant that has not followed such a change to its
reference, or lacks the reference's new output.

**Why:** an exporter takes names, types and shapes from the example that it traced, so they change unnoticed, and
the diff of a binary does not show it.

**Fix:** none. Export it as before, or [accept the change](review.md#accept-a-change).
"""

from collections.abc import Iterator

from onnxlint.history.breaks import Break, breaks
from onnxlint.history.interface import interface_of
from onnxlint.history.staleness import not_followed
from onnxlint.rules.accepting import how_to_accept
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if (previous := context.evidence.previous) and previous.interface:
        for change in breaks(previous.interface, interface_of(context.typing)):
            yield _diagnose(context, change, _words(change), f"callers of {previous.place} would break")
    if source := context.evidence.source_change:
        for change in not_followed(interface_of(context.typing), source):
            message = f"it has not followed its reference, where {_words(change)}"
            # With an origin of its own, the `allow` entry that accepts the source's change does not hide this.
            yield _diagnose(context, change, message, f"it is stale; make it from {source.path} again", "reference.")


def _words(change: Break) -> str:
    side, name, what, _ = change
    return f"the {side}s {what}" if name is None else f"the {side} `{name}` {what}"


def _diagnose(context: Context, change: Break, message: str, note: str, prefix: str = "") -> Diagnostic:
    subject = prefix + (f"{change.side}s" if change.name is None else change.name)
    return Diagnostic(
        message,
        context.program.main,
        subject=subject,
        aspect=f"{change.side} {change.outcome}",
        notes=(note, how_to_accept(context, "interface-changed", subject)),
    )
