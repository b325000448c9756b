"""A deployment target refuses these nodes, at load or at run time.

**Why:** ONNX allows many more types and versions than any runtime implements.

**Example:** with `--target ort-cpu`,

```onnx
g (int16[4] x) => (int16[4] y) <int16 cap = {300}> { y = Min(x, cap) }
```

**Fix:** the nodes compute in a type that suits all named [targets](targets.md), or the IR version is lowered.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.model.proto import ModelProto
from onnxlint.precision.requirements import Change
from onnxlint.rules.base import Context, Diagnostic, Fix

if TYPE_CHECKING:
    from onnxlint.analysis.targets.versions import ExceededVersionLimit


def check(context: Context) -> Iterator[Diagnostic]:
    if context.options.versioned_targets:
        from onnxlint.analysis.targets.versions import find_exceeded_version_limits

        found = find_exceeded_version_limits(context.typing, context.options.versioned_targets)
        yield from (
            _ir_version_diagnostic(context, each) if each.domain is None else _opset_version_diagnostic(context, each)
            for each in found
        )
    if any(placement.troubles.refused for placement in context.placements):
        from onnxlint.rules.target_findings import target_diagnostics

        yield from target_diagnostics(context, refusals=True)


def _ir_version_diagnostic(context: Context, breach: "ExceededVersionLimit") -> Diagnostic:
    from onnxlint.analysis.targets.versions import feature_needing_newer_ir_version

    newest = breach.ceiling.ir_version
    assert newest

    def lower_ir_version(model: ModelProto) -> None:
        model.ir_version = min(model.ir_version, newest)

    diagnostic = _version_limit_diagnostic(context, breach, "IR version", newest)
    if feature := feature_needing_newer_ir_version(context.typing, newest):
        return diagnostic._replace(no_fix=f"the model has {feature}, which IR version {newest} lacks")
    return diagnostic._replace(fix=Fix(f"set the IR version to {newest}", Change(amend=lower_ir_version), unsafe=None))


def _opset_version_diagnostic(context: Context, breach: "ExceededVersionLimit") -> Diagnostic:
    domain = breach.domain or ""
    newest = breach.ceiling.opsets[domain]

    def drop_opset_import(model: ModelProto) -> None:
        for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
            for entry in [entry for entry in imports if entry.domain == domain]:
                imports.remove(entry)

    diagnostic = _version_limit_diagnostic(context, breach, f"`{domain}` opset" if domain else "opset", newest)
    if domain and all(node.proto.domain != domain for node in context.program.nodes()):
        return diagnostic._replace(
            fix=Fix("drop the import, which no node uses", Change(amend=drop_opset_import), unsafe=None)
        )
    return diagnostic._replace(no_fix=f"ops change between opsets; export again at opset {newest} or below")


def _version_limit_diagnostic(context: Context, breach: "ExceededVersionLimit", what: str, newest: int) -> Diagnostic:
    ceiling = breach.ceiling
    return Diagnostic(
        f"{ceiling.runtime} loads up to {what} {newest}, and the model has {breach.version}",
        context.program.main,
        subject=breach.target,
        aspect=what,
        notes=(f"that is the limit of {ceiling.assumed}, the newest version that is known",) if ceiling.assumed else (),
    )
