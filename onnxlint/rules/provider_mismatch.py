"""The model is wrong on the execution provider that `--provider` names, or the provider refuses it.

If it is as wrong there in float32, the provider is at fault.

**Why:** no emulation knows every real kernel.

**Fix:** the node where it begins, and the same node in other layers, compute in float32.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlint.analysis.facts.chains import HalfArithmeticGraph, is_heavy_float_op
from onnxlint.ir.flow import pass_through_inputs, reachable_from
from onnxlint.ir.graph import Node, Value
from onnxlint.precision.requirements import widen_to_float32_change
from onnxlint.rules.base import Context, Diagnostic, Fix
from onnxlint.rules.lost_constants import describe_widening_fix

if TYPE_CHECKING:
    from onnxlint.evaluate.provider import ProviderRunResult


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
        yield _wrong_outputs_diagnostic(context, run)


def _wrong_outputs_diagnostic(context: Context, run: "ProviderRunResult") -> Diagnostic:
    from onnxlint.rules.measured_findings import describe_output_error

    node = run.origin.node if run.origin else None
    emulated = f", where the emulated error is {context.measurement.error:.2g}" if context.measurement else ""
    nodes = [] if run.is_wrong_in_float32 or run.origin is None else _nodes_to_compute_in_float32(context, run.origin)
    no_fix = "no 16-bit node was found to be the cause"
    if run.is_wrong_in_float32:
        no_fix = "it is as wrong there in float32, so the provider is at fault; report that, or use another"
    summary = describe_widening_fix(len(nodes), sum(map(is_heavy_float_op, nodes)), [])
    return Diagnostic(
        f"on {run.provider}, {describe_output_error(run.verdict)}{emulated}"
        + (f"; that begins at {node.op} `{node.display_name}`" if node else ""),
        context.program.main,
        node,
        origin=run.origin,
        aspect=run.provider,
        fix=Fix(summary, widen_to_float32_change(nodes), unsafe=None) if nodes else None,
        no_fix=None if nodes else no_fix,
    )


def _nodes_to_compute_in_float32(context: Context, origin: Value) -> list[Node]:
    """Return the nodes to compute in float32, to mend an error that begins at the value `origin`.

    It starts from the nearest 16-bit node at or before `origin`, and adds all 16-bit nodes with the same op. For a
    MatMul, Conv or the like, it adds only those with the same role in other layers. Any other node brings along the
    16-bit nodes connected to it, as far as a MatMul, a Conv or an op with a bounded result.
    """
    chains = HalfArithmeticGraph(context.program, context.types)

    def is_computed_in_16_bits(value: Value) -> bool:
        return chains.is_half_arithmetic_node(value.node) and value.producer_op != "Cast"

    earlier = reachable_from(
        [origin], lambda value: pass_through_inputs(value) or (value.node.inputs if value.node else ())
    )
    node = next((value.node for value in earlier if is_computed_in_16_bits(value)), None)
    return chains.expand_to_whole_chains(
        other
        for other in chains.nodes
        if node
        and other.op == node.op
        and (not is_heavy_float_op(node) or other in chains.same_role_nodes_in_all_layers(node))
    )
