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

from onnxlint.analysis.interface.breaks import BreakingChange, find_breaking_changes
from onnxlint.analysis.interface.ports import ModelInterface, read_interface, with_float_types_unified
from onnxlint.rules.base import Context, Diagnostic

SOURCE_ORIGIN_PREFIX = (
    "reference."  # starts the origin of a difference from the source, which the source's own `allow` lacks
)


def check(context: Context) -> Iterator[Diagnostic]:
    previous, source = context.evidence.previous, context.evidence.source
    if previous and previous.interface:
        for change in find_breaking_changes(previous.interface, read_interface(context.typing)):
            yield Diagnostic(
                change.description,
                context.program.main,
                subject=_name_of_changed_interface_item(change),
                aspect=_change_side_and_outcome_text(change),
                notes=(f"callers of {previous.description} would break",),
                change=change.states,
            )
    if source and source.typing and source.binds_interface:
        own, theirs = (with_float_types_unified(read_interface(typing)) for typing in (context.typing, source.typing))
        yield from _check_against_source_model(context, source.path, own, theirs)


def _check_against_source_model(
    context: Context, path: str, own: ModelInterface, theirs: ModelInterface
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each input or output difference that stops a model from replacing its source.

    The source is the model that it was made from, and `theirs` is that model's interface.
    """
    # A converter folds the defaults of inputs into the weights.
    names = {each.name for each in own.inputs}
    theirs = theirs._replace(inputs=tuple(e for e in theirs.inputs if e.name in names or not e.has_default))
    for change in find_breaking_changes(theirs, own):
        # A renamed input or output goes by the variant's name for it.
        subject = SOURCE_ORIGIN_PREFIX + (
            change.outcome if change.change_phrase.startswith("is renamed") else _name_of_changed_interface_item(change)
        )
        # Earlier releases told it as the source's change, which the variant had not followed.
        aspects = ("output added", *map(_change_side_and_outcome_text, find_breaking_changes(own, theirs)))
        yield Diagnostic(
            f"it cannot serve the callers of its source: compared with {path}, {change.description}",
            context.program.main,
            subject=subject,
            aspect=f"from {_change_side_and_outcome_text(change)}",
            notes=("make it from the source again", *_advice_to_add_allow_entry(context, subject)),
            former_keys=[(subject, aspect) for aspect in aspects],
        )


def _name_of_changed_interface_item(change: BreakingChange) -> str:
    return change.noun or (f"{change.side}s" if change.name is None else change.name)


def _change_side_and_outcome_text(change: BreakingChange) -> str:
    return f"{change.side} {change.outcome}"


def _advice_to_add_allow_entry(context: Context, origin: str) -> Iterator[str]:
    if path := context.options.config_glob:
        entry = f"{{rule: interface-changed, path: {_quote_for_yaml(path)}, origin: {_quote_for_yaml(origin)}}}"
        yield f"if the two are always to differ, add `{entry}` to the config's `allow` list"


def _quote_for_yaml(text: str) -> str:
    return text if re.fullmatch(r"[\w/][\w./-]*", text) else json.dumps(text, ensure_ascii=False)
