"""The inputs or outputs have changed, so that a caller of the last version would break.

An input or output is gone, renamed, retyped, reordered or resized; a new input has no default; an input's open axis
is fixed; or class labels differ. With `--measure`, a variant is held to its source in the same way, float widths
aside.

**Why:** an exporter takes the interface from the example that it traced, so it changes unnoticed.

**Fix:** none. Export it as before, or [accept the change](review.md#accept-a-change).
"""

import json
import re
from collections.abc import Iterator

from onnxlint.analysis.interface.breaks import Break, breaks
from onnxlint.analysis.interface.ports import Interface, interface_of, with_any_float
from onnxlint.rules.base import Context, Diagnostic

OF_SOURCE = "reference."  # starts the origin of a difference from the source, which the source's own `allow` lacks


def check(context: Context) -> Iterator[Diagnostic]:
    previous, source = context.evidence.previous, context.evidence.source
    if previous and previous.interface:
        for change in breaks(previous.interface, interface_of(context.typing)):
            yield Diagnostic(
                change.words,
                context.program.main,
                subject=_subject(change),
                aspect=_aspect(change),
                notes=(f"callers of {previous.place} would break",),
                change=change.states,
            )
    if source and source.typing and source.binds_interface:
        own, theirs = (with_any_float(interface_of(typing)) for typing in (context.typing, source.typing))
        yield from _against_source(context, source.path, own, theirs)


def _against_source(context: Context, path: str, own: Interface, theirs: Interface) -> Iterator[Diagnostic]:
    # A converter folds the defaults of inputs into the weights.
    names = {each.name for each in own.inputs}
    theirs = theirs._replace(inputs=tuple(e for e in theirs.inputs if e.name in names or not e.has_default))
    for change in breaks(theirs, own):
        # A renamed input or output goes by the variant's name for it.
        subject = OF_SOURCE + (change.outcome if change.what.startswith("is renamed") else _subject(change))
        # Earlier releases told it as the source's change, which the variant had not followed.
        aspects = ("output added", *map(_aspect, breaks(own, theirs)))
        yield Diagnostic(
            f"it cannot serve the callers of its source: compared with {path}, {change.words}",
            context.program.main,
            subject=subject,
            aspect=f"from {_aspect(change)}",
            notes=("make it from the source again", *_how_to_allow(context, subject)),
            former_keys=[(subject, aspect) for aspect in aspects],
        )


def _subject(change: Break) -> str:
    return change.noun or (f"{change.side}s" if change.name is None else change.name)


def _aspect(change: Break) -> str:
    return f"{change.side} {change.outcome}"


def _how_to_allow(context: Context, origin: str) -> Iterator[str]:
    if path := context.options.config_glob:
        entry = f"{{rule: interface-changed, path: {_as_yaml(path)}, origin: {_as_yaml(origin)}}}"
        yield f"if the two are always to differ, add `{entry}` to the config's `allow` list"


def _as_yaml(text: str) -> str:
    return text if re.fullmatch(r"[\w/][\w./-]*", text) else json.dumps(text, ensure_ascii=False)
