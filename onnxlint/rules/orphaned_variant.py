"""A variant had a source in the last version, and has none now, or none that is wider than itself.

**Why:** without its source, a variant can be neither checked nor made again.

**Fix:** none. Restore the source, move the variant with it, or [accept the change](review.md#accept-a-change).
"""

from collections.abc import Iterator

from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if (lost := context.evidence.lost_source) is None:
        return
    if lost.is_gone:
        message = f"it was made from {lost.path}, and now has no source"
        no_fix = "restore the source, or delete or rename the two together"
        no_fix += "" if lost.is_by_name else "; to keep it alone, give it `[]` under the config's key `reference`"
    else:
        message = f"its source {lost.path} is no longer wider than it is"
        no_fix = "one may have been written over the other; restore that one"
    now = "no source" if lost.is_gone else "no wider source"
    yield Diagnostic(message, context.program.main, aspect=now, no_fix=no_fix, change=("a source", now))
