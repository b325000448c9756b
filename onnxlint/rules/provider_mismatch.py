"""The model is wrong on the execution provider that `--provider` names, or the provider refuses it.

If it is as wrong there in float32, the provider is at fault.

**Why:** no emulation knows every real kernel.

**Fix:** the node where it begins, and the same node in other layers, compute in float32.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.chains import Chains, is_heavy
from onnxlint.ir.flow import carried_from, closure
from onnxlint.ir.graph import Node, Value
from onnxlint.precision.requirements import widening
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.lost_constants import widening_summary

if TYPE_CHECKING:
    from onnxlint.evaluate.provider import ProviderRun


def check(context: Context) -> Iterator[Diagnostic]:
    run, measurement = context.evidence.provider, context.measurement
    if run is None or not run.has_failed:
        return
    if run.refusal:
        no_fix = "`--target` names the ops and types that a runtime lacks"
        yield Diagnostic(
            f"{run.provider} does not run the model: {run.refusal.detail}",
            context.program.main,
            subject=run.provider,
            no_fix=no_fix,
        )
    elif not (measurement and measurement.has_failed):  # which is reported, with its own cause
        yield _diagnostic(context, run)


def _diagnostic(context: Context, run: "ProviderRun") -> Diagnostic:
    from onnxlint.rules.measured_findings import effect_words

    node = run.origin.node if run.origin else None
    emulated = f", where the emulated error is {context.measurement.error:.2g}" if context.measurement else ""
    nodes = [] if run.is_wrong_in_float32 or run.origin is None else _to_widen(context, run.origin)
    no_fix = "no 16-bit node was found to be the cause"
    if run.is_wrong_in_float32:
        no_fix = "it is as wrong there in float32, so the provider is at fault; report that, or use another"
    summary = widening_summary(len(nodes), sum(map(is_heavy, nodes)), [])
    return Diagnostic(
        f"on {run.provider}, {effect_words(run.verdict)}{emulated}"
        + (f"; that begins at {node.op} `{node.label}`" if node else ""),
        context.program.main,
        node,
        origin=run.origin,
        aspect=run.provider,
        fix=Fix(summary, widening(nodes), unsafe=None) if nodes else None,
        no_fix=None if nodes else no_fix,
    )


def _to_widen(context: Context, origin: Value) -> list[Node]:
    """The nearest 16-bit node at or before a value, with its likes and their chains of light nodes."""
    chains = Chains(context.program, context.types)

    def computes(value: Value) -> bool:
        return chains.computes(value.node) and value.op != "Cast"

    earlier = closure([origin], lambda value: carried_from(value) or (value.node.inputs if value.node else ()))
    node = next((value.node for value in earlier if computes(value)), None)
    return chains.whole(
        other
        for other in chains.nodes
        if node and other.op == node.op and (not is_heavy(node) or other in chains.siblings(node))
    )
