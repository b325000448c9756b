"""Find the nodes that a conversion leaves in float32 before its draft is measured, each with its reason."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.idioms.idiom import Float32Reason
from onnxlint.analysis.facts.idioms.paths import floats_up_to_heavy_or_bounded_op, producer_nodes, reader_nodes
from onnxlint.analysis.facts.quantized.quantizers import producing_dequantizer, quantized_input_layout
from onnxlint.analysis.targets import placement, registry
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.engine.conversion import growth
from onnxlint.engine.conversion.constants import ConvertedConstant
from onnxlint.engine.conversion.survey import SumAndBranchFindings
from onnxlint.ir.constraints import accepts_any_type, node_constraints
from onnxlint.ir.graph import Node, TypeConstraint, Value, operand
from onnxlint.model.errors import ModelError
from onnxlint.ops import traits
from onnxlint.ops.catalog import OPS
from onnxlint.ops.value_range import overflow_limit
from onnxlint.runtime.emulation.cuts import stored_tensors_read_by, total_weight_bytes, with_nested_nodes
from onnxlint.runtime.emulation.inner_sums import KNOWN_TARGETS, ops_summing_in_16_bits

# With no target named, none of these may refuse a node that it ran before. The CPU has next to no bfloat16 kernels.
_USUAL_TARGETS = {"float16": ("ort-cpu", "ort-webgpu"), "bfloat16": ("ort-cuda",)}
# A decision that hangs on more of the weights, as a detector's number of boxes does, is left to measuring.
_MOST_STEERING_SHARE = 0.6


class KeepFloat32Reason(StrEnum):
    """A reason why a conversion leaves a node in float32, in the words of the report."""

    USER = "what --keep-float32 names"
    OPERATOR = "ops that cannot compute in 16 bits at this opset"
    UNKNOWN = "ops that onnxlint does not know, or that draw random numbers"
    QUANTIZED = "quantised arithmetic"
    TARGET = "ops that a target has no 16-bit kernel for"
    FRAGILE = "ops that need float32 whatever their data, such as CumSum"
    SQUARES = "norms and sums of squares"
    POSITIONS = "positions, counts and indices"
    STEERING = "what goes into a size, a duration or a phase"
    CONSTANT = "what computes with a constant that does not fit"
    RAW_FEATURES = "the first steps on inputs that the constants or the samples show to be large"
    GROWTH = "sums and states that grow with an open axis"
    KERNEL = "ops that a known target gets wrong in 16 bits on long inputs"
    BRANCH = "branches that could not be run and found right in 16 bits"
    FRONT_END = "the first layers, whose weights need more digits than 16 bits have"
    OPTIMIZER = "Transposes that ONNX Runtime's optimiser fails on in 16 bits"
    MEASURED = "what measuring found too large or too fine"
    PROVIDER = "what the provider gets wrong in 16 bits"


_FOR_IDIOMS = {Float32Reason.SQUARES: KeepFloat32Reason.SQUARES, Float32Reason.PRODUCTS: KeepFloat32Reason.QUANTIZED}


def convertible_type_constraints(facts: ProgramFacts, node: Node) -> list[TypeConstraint]:
    """The node's type constraints (such as `T`) that are float32 now and allow another type.

    Those of inputs that have to stay float32, such as coordinates and scales, are left out.
    """
    kept = traits.op_record(node.op).float32_inputs

    def is_narrowable(constraint: TypeConstraint) -> bool:
        use = constraint.uses[0]
        is_free = constraint.allowed != frozenset({"float32"}) and not (use.node is node and use.slot in kept)
        return is_free and facts.types.actual_type(operand(use)) == "float32" and not accepts_any_type(use)

    return list(filter(is_narrowable, node_constraints(node)))


def unconvertible_nodes(typing: TypeCheckResult, half: str, targets: Sequence[str]) -> dict[Node, KeepFloat32Reason]:
    """The nodes that not even a naive conversion can make 16-bit, each with its reason."""
    facts, found = typing.facts, {}
    names = targets or _USUAL_TARGETS[half]
    placements = [placement.place_model(typing, registry.load(name)) for name in names]
    for node in typing.program.nodes():
        if not (constraints := convertible_type_constraints(facts, node)):
            continue
        # A generator in 16 bits has no kernel unless its input has that type too.
        is_known = (node.op in OPS and node.op not in traits.RANDOM) or node.is_call
        if not is_known:
            found[node] = KeepFloat32Reason.UNKNOWN
        elif not all(each.retyping_spares_other_outputs and each.accepts_type(half) for each in constraints):
            found[node] = KeepFloat32Reason.OPERATOR
        elif _is_fused_with_quantizers(node, half):
            found[node] = KeepFloat32Reason.QUANTIZED
        for each in placements if node not in found else ():
            before = each.placement_with_types(node, {})
            after = each.placement_with_types(node, dict.fromkeys(constraints, half))
            if after.severity > before.severity and (targets or after.is_refusal):
                found[node] = KeepFloat32Reason.TARGET
    return found


def nodes_matching_globs(facts: ProgramFacts, globs: Sequence[str]) -> list[Node]:
    """The nodes that match one of these globs by name or by op. Raises `ModelError` for one that matches none."""
    found: list[Node] = []
    for glob in globs:
        matching = [
            node
            for node in facts.program.nodes()
            if any(glob == word or fnmatchcase(word, glob) for word in (node.name, node.op) if word)
        ]
        if not matching:
            raise ModelError(f"has no node whose name or op matches `{glob}`, which is to be kept in float32")
        found += with_nested_nodes(matching)
    return found


def _is_fused_with_quantizers(node: Node, half: str) -> bool:
    """Whether the node is a quantised op, or one that a runtime fuses with its Q/DQ nodes.

    Such a node has to stay float32, as a Cast would prevent the fusion. A weight's DequantizeLinear that can give the
    type `half` does not count.
    """
    if node.op in traits.HEAVY:
        data, weights = (producing_dequantizer(value) if value else None for value in map(node.input, (0, 1)))
        is_fused = (
            weights is not None
            and traits.has_trait(node.op, "matmul")
            and not _can_dequantize_to_half(weights.node, half)
        )
        return is_fused or (data is not None and weights is not None)
    if _is_weight_only_dequantizer(node):
        return not _can_dequantize_to_half(node, half)
    results = [reader for value in node.outputs for reader, _ in value.uses]
    is_between = any(map(producing_dequantizer, node.inputs)) and all(
        reader.op in traits.QUANTIZERS for reader in results
    )
    return quantized_input_layout(node) is not None or node.op in traits.QUANTIZED_HEAVY or is_between


def _is_weight_only_dequantizer(node: Node) -> bool:
    """Whether this is a DequantizeLinear of a weight, for layers whose data is not quantised."""
    if node.op != "DequantizeLinear":
        return False
    if not all(value.full_stored_tensor is not None for value in node.inputs if value.name):
        return False
    uses = [use for value in node.outputs for use in value.uses]
    return all(
        layer.op in traits.HEAVY and slot == 1 and not producing_dequantizer(layer.inputs[0]) for layer, slot in uses
    )


def _can_dequantize_to_half(dequantizer: Node, half: str) -> bool:
    """Whether a weight's DequantizeLinear can be made to give this 16-bit type, by retyping its scale."""
    scales = [constraint for constraint in node_constraints(dequantizer) if constraint.uses[0].slot == 1]
    can_retype_scale = any(each.accepts_type(half) and each.retyping_spares_other_outputs for each in scales)
    return can_retype_scale and _is_weight_only_dequantizer(dequantizer)


def nodes_at_risk_on_other_inputs(
    facts: ProgramFacts, half: str, found: SumAndBranchFindings, targets: Sequence[str]
) -> Iterator[tuple[Node, KeepFloat32Reason]]:
    """Yield (node, reason) for the nodes to keep in float32 because measuring would miss their risk.

    They would go wrong on longer or larger inputs than are measured, or lie in branches that could not be run.
    """
    states = list(growth.loop_state_updates(facts))
    sums = [*(node.outputs[0] for node in found.growing), *(value for _, values in states for value in values)]
    nodes = [*(node for nodes, _ in states for node in nodes), *growth.nodes_carrying_large_values(facts, sums)]
    yield from ((node, KeepFloat32Reason.GROWTH) for node in nodes)
    if half == "float16":
        in_16_bits = ops_summing_in_16_bits(targets or KNOWN_TARGETS)
        long = (*found.long, *growth.layers_with_long_same_sign_sums(facts))
        yield from ((node, KeepFloat32Reason.KERNEL) for node in long if node.op in in_16_bits)
        yield from ((node, KeepFloat32Reason.RAW_FEATURES) for node in growth.first_nodes_on_large_inputs(facts))
    for scope in found.unreached:
        yield from ((node, KeepFloat32Reason.BRANCH) for node in with_nested_nodes(scope.nodes))


def risky_nodes_from_graph(
    facts: ProgramFacts, half: str, constants: Mapping[Value, ConvertedConstant]
) -> Iterator[tuple[Node, KeepFloat32Reason]]:
    """The nodes that the graph alone shows to be at risk in 16 bits, each with its reason."""
    yield from (
        (node, KeepFloat32Reason.FRAGILE)
        for node in facts.program.nodes_with_op(*traits.ops_with_any_trait("float32 only"))
    )
    for idiom in facts.idiom_finder.patterns_needing_float32:
        yield from ((node, _FOR_IDIOMS.get(idiom.reason, KeepFloat32Reason.POSITIONS)) for node in idiom.nodes)
    for count in facts.idiom_finder.position_analysis.float_positions_that_may_exceed(overflow_limit(half)):
        light = [node for node in reader_nodes([count]) if node.op not in traits.HEAVY]
        # What is divided by such a count is as large.
        totals = (value for node in light for value in node.inputs if traits.has_trait(value.producer_op, "reduces"))
        yield from ((node, KeepFloat32Reason.POSITIONS) for node in (*producer_nodes([count, *totals]), *light))
    for ends in (steering.rounded_floats_setting_shapes(facts), steering.oscillator_phase_values(facts)):
        yield from ((node, KeepFloat32Reason.STEERING) for node in _upstream_within_weight_budget(facts, ends))
    for lost in (value for value, converted in constants.items() if not converted.survives):
        # An idiom, such as the norm of an epsilon, ends where its numbers are ordinary again.
        carriers = floats_up_to_heavy_or_bounded_op(facts, lost, lambda use: facts.idiom_finder.needs_float32(use.node))
        later = (node for node in reader_nodes(carriers) if node.op not in traits.HEAVY)
        earlier = growth.nodes_matching_constant_magnitude(facts, lost) if constants[lost].is_too_large else []
        yield from ((node, KeepFloat32Reason.CONSTANT) for node in (*reader_nodes([lost]), *later, *earlier))


def node_sets_up_to_early_layers(facts: ProgramFacts) -> Iterator[set[Node]]:
    """Yield up to three growing sets: the nodes up to the model's first, second and fourth layer.

    A layer is an op such as MatMul or Conv. A set is left out if it would hold half of the layers or more.
    """
    layers = [node for node in facts.program.main.nodes if facts.idiom_finder.is_heavy_op_on_activations(node)]
    for count in (1, 2, 4):
        if 2 * count < len(layers):
            yield steering.nodes_contributing_numbers_to(node.outputs[0] for node in layers[:count])


def transposes_fused_into_matmul(facts: ProgramFacts) -> list[Node]:
    """The Transposes of non-constant data that feed a MatMul-like op, into which ONNX Runtime may fuse them.

    That fusion can crash ONNX Runtime if it has inserted Casts between the two.
    """
    products = facts.program.nodes_with_op(*traits.ops_with_any_trait("matmul"))
    operands = (value for node in products for value in node.inputs if not facts.is_constant(value))
    return [value.node for value in operands if value.node and value.producer_op == "Transpose"]


def _upstream_within_weight_budget(facts: ProgramFacts, ends: Iterable[Value]) -> Iterator[Node]:
    """The nodes upstream of the tensors `ends`, as long as they read at most 60% of the model's weight bytes.

    A tensor is skipped if the layers upstream of it would exceed that share.
    """
    most = _MOST_STEERING_SHARE * total_weight_bytes(stored_tensors_read_by(facts.program.main.nodes))
    taken: set[Node] = set()
    for end in sorted(ends, key=facts.program.topological_index_by_value.__getitem__):
        nodes = set() if end.node in taken else steering.nodes_contributing_numbers_to([end]) - taken
        is_light = not any(map(facts.idiom_finder.is_heavy_op_on_activations, nodes))
        if (
            is_light
            or total_weight_bytes(stored_tensors_read_by(node for node in taken | nodes if not node.bodies)) <= most
        ):
            taken |= nodes
    return filter(taken.__contains__, facts.program.nodes())
