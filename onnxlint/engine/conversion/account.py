"""Explain a conversion's result: why each float32 node was kept, and why the file has not halved."""

from collections import Counter
from collections.abc import Mapping

from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.engine.conversion.objections import KeepFloat32Reason
from onnxlint.ir.graph import Node
from onnxlint.model import data_file
from onnxlint.ops import traits
from onnxlint.report.conversion import KeptFloat32Nodes
from onnxlint.report.text import escape_invalid_utf8
from onnxlint.runtime.emulation.cuts import total_weight_bytes

_WORTH_A_NOTE = 0.1  # of the result's size

Place = tuple[str, int]  # an op, and how many of its kind come before: edits add and drop only nodes that move values


def group_float32_nodes_by_reason(
    source: TypeCheckResult,
    objections: Mapping[Node, KeepFloat32Reason],
    drafted: TypeCheckResult,
    measured: TypeCheckResult,
    result: TypeCheckResult,
) -> tuple[KeptFloat32Nodes, ...]:
    """The nodes that still compute in float32 after a conversion, grouped by the reason why.

    A node's reason comes from the first step that left it in float32: the initial conversion, the repair after
    measuring, or the repair after a run on an execution provider.
    """
    originals = arithmetic_nodes_by_place(source)
    in_draft, after_measuring = _float32_nodes(drafted), _float32_nodes(measured)
    names: dict[KeepFloat32Reason, list[str]] = {objection: [] for objection in KeepFloat32Reason}
    for place, node in _float32_nodes(result).items():
        if place not in in_draft:
            reason = KeepFloat32Reason.MEASURED if place in after_measuring else KeepFloat32Reason.PROVIDER
        elif place in originals and originals[place] in objections:
            reason = objections[originals[place]]
        elif node.op in traits.MOVES:
            continue  # it only follows the nodes around it
        else:
            reason = KeepFloat32Reason.OPERATOR
        names[reason].append(escape_invalid_utf8(node.name or originals.get(place, node).outputs[0].name))
    return tuple(
        KeptFloat32Nodes(str(objection), tuple(dict.fromkeys(nodes))) for objection, nodes in names.items() if nodes
    )


def arithmetic_nodes_by_place(typing: TypeCheckResult) -> dict[Place, Node]:
    """The nodes that do arithmetic, keyed by op type and by how many of that type come before."""
    seen, nodes = Counter[str](), {}
    for node in typing.program.nodes():
        if node.outputs and node.op not in traits.NO_ARITHMETIC and not node.constant_type and not node.bodies:
            nodes[node.op, seen[node.op]] = node
            seen[node.op] += 1
    return nodes


def _float32_nodes(typing: TypeCheckResult) -> dict[Place, Node]:
    """The arithmetic nodes whose first output is float32.

    Other outputs are ignored, as a 16-bit norm may return its statistics in float32.
    """
    return {
        place: node
        for place, node in arithmetic_nodes_by_place(typing).items()
        if typing.types.actual_type(node.outputs[0]) == "float32"
    }


def explain_oversized_result(source: TypeCheckResult, result: TypeCheckResult) -> str | None:
    """Explain why a converted file has shrunk too little, or has grown; None if neither reason below applies.

    Either much of it is float32 weights that are listed as inputs, or the added Casts outweigh the saving.
    """
    before, after = (data_file.encoded_size_with_data(typing.program.model) for typing in (source, result))
    inputs = [value for value in result.program.main.inputs if value.stored_type == "float32"]
    if result.program.model.allows_overriding_initializers and total_weight_bytes(inputs) > _WORTH_A_NOTE * after:
        return (
            f"{len(inputs):,} weights are still stored in float32, as they are listed as inputs; to halve them, first "
            "repair the source with `--select initializer-input --fix --unsafe-fixes`"
        )
    return "it has grown, since its Casts take more room than its few weights save" if after > before else None
