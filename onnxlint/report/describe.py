"""Turn a problem, which points into the program, into a finding, which stands alone."""

import hashlib

from onnxlint.model.model import Model
from onnxlint.report.finding import Details, Finding
from onnxlint.report.text import unicode
from onnxlint.report.trace import trace
from onnxlint.rules.lint import Problem


def fingerprint(problem: Problem) -> str:
    return hashlib.sha256("\0".join(problem.key).encode("utf-8", "surrogateescape")).hexdigest()[:20]


def describe(problem: Problem, model: Model) -> Finding:
    diagnosis, fixes = problem.diagnosis, problem.fixes
    node = diagnosis.node
    return Finding(
        rule=problem.rule,
        severity=problem.severity,
        message=unicode(diagnosis.message),
        graph=tuple(map(unicode, diagnosis.scope.path)),
        node=unicode(node.name) if node and node.name else None,
        node_index=node.index if node else None,
        op=unicode(node.op) if node else None,
        origin=problem.origin and unicode(problem.origin),
        fix=None if not fixes else "unsafe" if problem.unsafe else "safe",
        fingerprint=fingerprint(problem),
        fix_summary=unicode(fixes[0].summary) if fixes else None,
        unsafe_reason=problem.unsafe and unicode(problem.unsafe),
        affected_nodes=problem.affected,
        notes=tuple(map(unicode, problem.notes)),
        _details=Details(_place(problem), trace(problem, model)),
    )


def _place(problem: Problem) -> str:
    """Words that find the node in Netron, which can search for a node's name or a value's."""
    node, path = problem.diagnosis.node, problem.diagnosis.scope.path
    inside = f"in {' > '.join(path)}" if path else ""
    if node is None:
        return inside
    if node.name:
        return f"node {node.name} {inside}".rstrip()
    output = next((f", output `{value.name}`" for value in node.outputs if value.name), "")
    return f"node #{node.index} ({node.op}{output}) {inside}".rstrip()
