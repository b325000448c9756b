"""The chain of values from a problem's origin to the node where it shows."""

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.constraints import node_constraints, type_sources
from onnxlint.ir.graph import Node, Value
from onnxlint.ops import traits
from onnxlint.ops.results import type_from_attribute
from onnxlint.report.finding import TraceStep
from onnxlint.report.graph_text import format_small_tensor
from onnxlint.rules.lint import Problem

_MAX_SEARCHED_VALUES = 200  # values; the chain is an aid, and not worth a long search
_MAX_INPUTS_FOLLOWED = 4

_SHOWN_AT_EACH_END = 2  # values that are shown of a long chain


def trace_from_origin(problem: Problem, typing: TypeCheckResult) -> tuple[TraceStep, ...]:
    """List the values that lead from where a problem begins to the node where it shows, as steps to display.

    The middle of a long path is left out.
    """
    node, origin = problem.diagnostic.node, problem.diagnostic.origin
    at_origin = node is not None and origin in node.outputs
    operands = _operands_to_show(node, origin) if node else []
    chain = [] if at_origin or origin is None else _path_from_origin(origin, operands)
    skipped = max(len(chain) - 2 * _SHOWN_AT_EACH_END, 0)
    if skipped:
        chain = [*chain[:_SHOWN_AT_EACH_END], *chain[-_SHOWN_AT_EACH_END:]]
    steps = [
        _trace_step_for_value(value, typing, tuple(v.name for v in chain[max(i - 1, 0) : i]))
        for i, value in enumerate(chain)
    ]
    if skipped:
        steps[_SHOWN_AT_EACH_END] = steps[_SHOWN_AT_EACH_END]._replace(skipped=skipped)
    if steps:
        steps[0] = _trace_step_with_added_remark(steps[0], problem.diagnostic.remark)._replace(is_origin=True)
    others = [value for value in operands if value not in chain][:3]
    shown = [value for value in operands if value in chain][-1:] + others
    for value in others:
        # A Cast says little without the type that it starts from.
        sources = (
            [source for source in value.node.inputs[:1] if source.name]
            if value.node and value.producer_op == "Cast"
            else []
        )
        sources = [source for source in sources if source not in others and source not in chain]
        steps += [
            *(_trace_step_for_value(source, typing, ()) for source in sources),
            _trace_step_for_value(value, typing, tuple(v.name for v in sources)),
        ]
    if node and node.outputs:
        step = _trace_step_for_value(
            origin if at_origin and origin else node.outputs[0], typing, tuple(value.name for value in shown)
        )
        if problem.severity == "error" and not at_origin:
            step = step._replace(type="", remark="", declared="")
        if problem.affected:
            after = f"and {problem.affected:,} {'node' if problem.affected == 1 else 'nodes'} after it"
            step = _trace_step_with_added_remark(step, after)
        steps.append(step._replace(is_collision=True, is_origin=at_origin))
    return tuple(steps)


def _operands_to_show(node: Node, origin: Value | None) -> list[Value]:
    if node.bodies and not node.is_call:
        values = [
            value
            for constraint in node_constraints(node)[: 4 * _MAX_INPUTS_FOLLOWED]
            if constraint.outputs
            for value in constraint.operands
        ]
    else:
        values = node.inputs[: 2 * _MAX_INPUTS_FOLLOWED]
    if origin and any(reader is node for reader, _ in origin.uses[:_MAX_SEARCHED_VALUES]):
        values = [*values, origin]
    return [value for value in dict.fromkeys(values) if value.name]


def _path_from_origin(origin: Value, operands: list[Value]) -> list[Value]:
    """Return a path of values from `origin` to one of `operands`; just `[origin]` if a short search finds none."""
    reader: dict[Value, Value | None] = dict.fromkeys(operands)
    queue = list(operands)
    for value in queue:
        if origin in reader or len(reader) > _MAX_SEARCHED_VALUES:
            break
        for source in (
            value.node.inputs[:_MAX_INPUTS_FOLLOWED] if value.node and not value.node.bodies else type_sources(value)
        ):
            if source not in reader:
                reader[source] = value
                queue.append(source)
    chain = [origin]
    while later := reader.get(chain[-1]):
        chain.append(later)
    return chain


def _trace_step_for_value(value: Value, typing: TypeCheckResult, reads: tuple[str, ...]) -> TraceStep:
    step = _trace_step_showing_producer(value, typing, reads)
    if not value.declared or value.declared == typing.types.actual_type(value):
        return step
    return _trace_step_with_added_remark(step, f"declared as {value.declared}")._replace(declared=value.declared)


def _trace_step_with_added_remark(step: TraceStep, remark: str) -> TraceStep:
    return step._replace(remark=", ".join(filter(None, (step.remark, remark))))


def _trace_step_showing_producer(value: Value, typing: TypeCheckResult, reads: tuple[str, ...]) -> TraceStep:
    type_, node = typing.types.actual_type(value) or "?", value.node
    if (tensor := value.full_stored_tensor) is not None:
        op = "Constant" if node else "initializer"
        dims, definition = str(tensor.dims[:8]), format_small_tensor(typing.program.model, tensor, 4) or "..."
        return TraceStep(value.name, type_ + dims, op, definition, reads, remark=op)
    if node is None:
        return TraceStep(value.name, type_, "input", "", reads, remark="input")
    attribute = "to" if node.op == "Cast" else traits.TYPE_ATTRIBUTES.get(node.op, "")
    chosen = f"<{attribute}={named}>" if attribute and (named := type_from_attribute(node, attribute)) else ""
    arguments = [source.name for source in node.inputs[:_MAX_INPUTS_FOLLOWED]] + ["..."] * (
        len(node.inputs) > _MAX_INPUTS_FOLLOWED
    )
    return TraceStep(value.name, type_, node.op, f"{node.op}{chosen}({', '.join(arguments)})", reads)
