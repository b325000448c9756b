"""The model needs a higher opset or IR version than its last version did, or a new domain.

**Why:** a newer exporter writes newer versions, which a deployed runtime may refuse.

**Fix:** none. Export it with the old `opset_version` and `ir_version`, or
[accept the change](review.md#accept-a-change).
"""

from collections.abc import Iterator

from onnxlint.analysis.interface.ports import STANDARD, ModelInterface, read_interface
from onnxlint.rules.base import Context, Diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    if (previous := context.evidence.previous) is None or previous.interface is None:
        return
    for subject, before, version, message in _version_increases(previous.interface, read_interface(context.typing)):
        yield Diagnostic(
            message,
            context.program.main,
            subject=subject,
            aspect=str(version),
            notes=(f"a runtime that loads {previous.description} may refuse this one",),
            change=(f"{subject} {before}" if before else f"no {subject}", f"{subject} {version}"),
        )


def _version_increases(old: ModelInterface, new: ModelInterface) -> Iterator[tuple[str, int | None, int, str]]:
    """Yield (name, old version, new version, message) for each new domain, raised opset or raised IR version."""
    for domain, version in new.opsets.items():
        if domain not in old.opsets and domain != STANDARD:
            yield domain, None, version, f"the model now needs the domain `{domain}`, at version {version}"
        elif version > (before := old.opsets.get(domain, version)):
            opset = "the opset" if domain == STANDARD else f"the opset of `{domain}`"
            yield domain, before, version, f"{opset} has gone from {before} to {version}"
    if (now := new.ir_version) > (was := old.ir_version):
        yield "ir_version", was, now, f"the IR version has gone from {was} to {now}"
