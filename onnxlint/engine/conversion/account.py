"""Explain a conversion's result: why each float32 node was kept, and why the file has not halved."""

from collections import Counter
from collections.abc import Mapping

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.engine.conversion.objections import Objection
from onnxlint.ir.graph import Node
from onnxlint.model import data_file
from onnxlint.ops import traits
from onnxlint.report.conversion import KeptFloat32Nodes
from onnxlint.report.text import escape_invalid_utf8
from onnxlint.runtime.emulation.cuts import total_weight_bytes

_WORTH_A_NOTE = 0.1  # of the result's size

Place = tuple[str, int]  # an op, and how many of its kind come before: edits add and drop only nodes that move values


def group_wide_nodes_by_reason(
    source: TypeCheckResult,
    objections: Mapping[Node, Objection],
    drafted: TypeCheckResult,
    measured: TypeCheckResult,
    result: TypeCheckResult,
) -> tuple[KeptFloat32Nodes, ...]:
    """The nodes that still compute in float32 in the result, grouped by the reason why.

    A node's reason is that of the first step after which it was wide: the draft, measuring, or the provider.
    """
    originals, in_draft, after_measuring = _arithmetic_nodes(source), _float32_nodes(drafted), _float32_nodes(measured)
    names: dict[Objection, list[str]] = {objection: [] for objection in Objection}
    for place, node in _float32_nodes(result).items():
        if place not in in_draft:
            reason = Objection.MEASURED if place in after_measuring else Objection.PROVIDER
        elif place in originals and originals[place] in objections:
            reason = objections[originals[place]]
        elif node.op in traits.MOVES:
            continue  # it only follows the nodes around it
        else:
            reason = Objection.OPERATOR
        names[reason].append(escape_invalid_utf8(node.name or originals.get(place, node).outputs[0].name))
    return tuple(
        KeptFloat32Nodes(str(objection), tuple(dict.fromkeys(nodes))) for objection, nodes in names.items() if nodes
    )


def _arithmetic_nodes(typing: TypeCheckResult) -> dict[Place, Node]:
    seen, nodes = Counter[str](), {}
    for node in typing.program.nodes():
        if node.outputs and node.op not in traits.NO_ARITHMETIC and not node.constant_type and not node.bodies:
            nodes[node.op, seen[node.op]] = node
            seen[node.op] += 1
    return nodes


def _float32_nodes(typing: TypeCheckResult) -> dict[Place, Node]:
    """The nodes that compute in float32. Only the first result counts, as a 16-bit norm may give wide statistics."""
    return {
        place: node
        for place, node in _arithmetic_nodes(typing).items()
        if typing.types.actual(node.outputs[0]) == "float32"
    }


def explain_file_size(source: TypeCheckResult, result: TypeCheckResult) -> str | None:
    """Explain a result that is too large for a reason other than its wide nodes, or return None."""
    before, after = (data_file.encoded_size_with_data(typing.program.model) for typing in (source, result))
    inputs = [value for value in result.program.main.inputs if value.stored_type == "float32"]
    if result.program.model.has_overridable_inputs and total_weight_bytes(inputs) > _WORTH_A_NOTE * after:
        return (
            f"{len(inputs):,} weights are still stored in float32, as they are listed as inputs; to halve them, first "
            "repair the source with `--select initializer-input --fix --unsafe-fixes`"
        )
    return "it has grown, since its Casts take more room than its few weights save" if after > before else None
