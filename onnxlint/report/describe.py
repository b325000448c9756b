"""Turn a problem, which holds references into the program, into a finding, which is plain data."""

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.repair.safety import FixSafety
from onnxlint.repair.summary import summarize_fix
from onnxlint.report.context import fingerprint, origin_neighbors_of
from onnxlint.report.finding import Finding, FindingDetails
from onnxlint.report.text import escape_invalid_utf8
from onnxlint.report.trace import trace_from_origin
from onnxlint.rules.lint import Problem


def finding_from_problem(problem: Problem, typing: TypeCheckResult, safety: FixSafety) -> Finding:
    """Convert a problem, which refers into the graph, to a `Finding`, which is plain data for the reports."""
    diagnostic, fixes = problem.diagnostic, problem.fixes
    node, unsafe = diagnostic.node, safety.why_unsafe(problem)
    notes = tuple(map(escape_invalid_utf8, problem.notes))
    no_fix = problem.no_fix and escape_invalid_utf8(problem.no_fix)
    context = origin_neighbors_of(problem, typing.program.model)
    return Finding(
        rule=problem.rule,
        severity=problem.severity,
        message=escape_invalid_utf8(diagnostic.message),
        graph=tuple(map(escape_invalid_utf8, diagnostic.scope.path_from_main_graph)),
        node=escape_invalid_utf8(node.name) if node and node.name else None,
        node_index=node.index if node else None,
        op=escape_invalid_utf8(node.op) if node else None,
        origin=problem.origin and escape_invalid_utf8(problem.origin),
        fix=None if not fixes else "unsafe" if unsafe else "safe",
        fingerprint=fingerprint(problem),
        fix_summary=escape_invalid_utf8(summarize_fix(fixes[0], safety)) if fixes else None,
        unsafe_reason=unsafe and escape_invalid_utf8(unsafe),
        affected_nodes=problem.affected,
        notes=(*notes, f"no fix: {no_fix}") if no_fix else notes,
        _details=FindingDetails(
            _describe_node_location(problem),
            trace_from_origin(problem, typing),
            notes=notes,
            no_fix=no_fix,
            context=context,
            cause=escape_invalid_utf8(diagnostic.cause),
            cost=diagnostic.cost,
            change=diagnostic.change
            and (escape_invalid_utf8(diagnostic.change[0]), escape_invalid_utf8(diagnostic.change[1])),
            error=diagnostic.error,
        ),
    )


def _describe_node_location(problem: Problem) -> str:
    """Say where a problem's node is, by a node's or a value's name that can be searched for in Netron."""
    node, path = problem.diagnostic.node, problem.diagnostic.scope.path_from_main_graph
    inside = f"in {' > '.join(path)}" if path else ""
    if node is None:
        return inside
    if node.name:
        return f"node {node.name} {inside}".rstrip()
    output = next((f", output `{value.name}`" for value in node.outputs if value.name), "")
    return f"node #{node.index} ({node.op}{output}) {inside}".rstrip()
