"""Turn a problem, which points into the program, into a finding, which stands alone."""

from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.repair.safety import Safety
from onnxlint.repair.summary import summarize
from onnxlint.report.context import context_of, fingerprint
from onnxlint.report.finding import Details, Finding
from onnxlint.report.text import unicode
from onnxlint.report.trace import trace
from onnxlint.rules.lint import Problem


def describe(problem: Problem, typing: Typing, safety: Safety) -> Finding:
    """Make the finding for a problem, with its fix's summary and safety."""
    diagnostic, fixes = problem.diagnostic, problem.fixes
    node, unsafe = diagnostic.node, safety.why_unsafe(problem)
    notes, no_fix = tuple(map(unicode, problem.notes)), problem.no_fix and unicode(problem.no_fix)
    context = context_of(problem, typing.program.model)
    return Finding(
        rule=problem.rule,
        severity=problem.severity,
        message=unicode(diagnostic.message),
        graph=tuple(map(unicode, diagnostic.scope.path)),
        node=unicode(node.name) if node and node.name else None,
        node_index=node.index if node else None,
        op=unicode(node.op) if node else None,
        origin=problem.origin and unicode(problem.origin),
        fix=None if not fixes else "unsafe" if unsafe else "safe",
        fingerprint=fingerprint(problem),
        fix_summary=unicode(summarize(fixes[0], safety)) if fixes else None,
        unsafe_reason=unsafe and unicode(unsafe),
        affected_nodes=problem.affected,
        notes=(*notes, f"no fix: {no_fix}") if no_fix else notes,
        _details=Details(
            _place(problem),
            trace(problem, typing),
            notes=notes,
            no_fix=no_fix,
            context=context,
            cause=unicode(diagnostic.cause),
            cost=diagnostic.cost,
            change=diagnostic.change and (unicode(diagnostic.change[0]), unicode(diagnostic.change[1])),
            error=diagnostic.error,
        ),
    )


def _place(problem: Problem) -> str:
    """Words that find the node in Netron, which can search for a node's name or a value's."""
    node, path = problem.diagnostic.node, problem.diagnostic.scope.path
    inside = f"in {' > '.join(path)}" if path else ""
    if node is None:
        return inside
    if node.name:
        return f"node {node.name} {inside}".rstrip()
    output = next((f", output `{value.name}`" for value in node.outputs if value.name), "")
    return f"node #{node.index} ({node.op}{output}) {inside}".rstrip()
