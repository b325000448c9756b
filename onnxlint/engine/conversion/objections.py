"""The nodes that a conversion leaves in float32 before anything is run, each with its reason."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase

from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.idioms.idiom import Fragility
from onnxlint.analysis.facts.idioms.paths import onward, producers, readers
from onnxlint.analysis.facts.quantized.quantizers import dequantizer_of, layout
from onnxlint.analysis.targets import placement, registry
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.engine.conversion import growth
from onnxlint.engine.conversion.constants import Converted
from onnxlint.engine.conversion.survey import Survey
from onnxlint.ir.constraints import constraints_of, ignores_type
from onnxlint.ir.graph import Constraint, Node, Value, operand
from onnxlint.model.errors import ModelError
from onnxlint.ops import traits
from onnxlint.ops.catalog import OPS
from onnxlint.ops.value_range import largest
from onnxlint.runtime.emulation.cuts import bytes_of, weights_of, with_nested
from onnxlint.runtime.emulation.inner_sums import KNOWN_TARGETS, sums_in_16_bits

# With no target named, none of these may refuse a node that it ran before. The CPU has next to no bfloat16 kernels.
_USUAL_TARGETS = {"float16": ("ort-cpu", "ort-webgpu"), "bfloat16": ("ort-cuda",)}
# A decision that hangs on more of the weights, as a detector's number of boxes does, is left to measuring.
_MOST_STEERING_SHARE = 0.6


class Objection(StrEnum):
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


_FOR_IDIOMS = {Fragility.SQUARES: Objection.SQUARES, Fragility.PRODUCTS: Objection.QUANTIZED}


def narrowable(facts: Facts, node: Node) -> list[Constraint]:
    """The node's float32 constraints that have a choice of type, but for those of coordinates and scales."""
    kept = traits.record(node.op).float32_inputs

    def has_choice(constraint: Constraint) -> bool:
        use = constraint.uses[0]
        is_free = constraint.allowed != frozenset({"float32"}) and not (use.node is node and use.slot in kept)
        return is_free and facts.types.actual(operand(use)) == "float32" and not ignores_type(use)

    return list(filter(has_choice, constraints_of(node)))


def necessary(typing: Typing, half: str, targets: Sequence[str]) -> dict[Node, Objection]:
    """The nodes that no conversion can narrow, however plain, each with its reason."""
    facts, found = typing.facts, {}
    names = targets or _USUAL_TARGETS[half]
    placements = [placement.place(typing, registry.load(name)) for name in names]
    for node in typing.program.nodes():
        if not (constraints := narrowable(facts, node)):
            continue
        # A generator in 16 bits has no kernel unless its input has that type too.
        is_known = (node.op in OPS and node.op not in traits.RANDOM) or node.is_call
        if not is_known:
            found[node] = Objection.UNKNOWN
        elif not all(each.can_change_type and each.accepts(half) for each in constraints):
            found[node] = Objection.OPERATOR
        elif _is_quantized(node, half):
            found[node] = Objection.QUANTIZED
        for each in placements if node not in found else ():
            before, after = (
                each.place_with_types(node, {}),
                each.place_with_types(node, dict.fromkeys(constraints, half)),
            )
            if after.severity > before.severity and (targets or after.is_refusal):
                found[node] = Objection.TARGET
    return found


def named(facts: Facts, globs: Sequence[str]) -> list[Node]:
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
        found += with_nested(matching)
    return found


def _is_quantized(node: Node, half: str) -> bool:
    """Whether a runtime fuses the node with its quantisers, which a Cast between them would prevent."""
    if node.op in traits.HEAVY:
        data, weights = (dequantizer_of(value) if value else None for value in map(node.input, (0, 1)))
        is_fused = weights is not None and traits.has(node.op, "matmul") and not _can_give(weights.node, half)
        return is_fused or (data is not None and weights is not None)
    if _dequantizes_weights_alone(node):
        return not _can_give(node, half)
    results = [reader for value in node.outputs for reader, _ in value.uses]
    is_between = any(map(dequantizer_of, node.inputs)) and all(reader.op in traits.QUANTIZERS for reader in results)
    return layout(node) is not None or node.op in traits.QUANTIZED_HEAVY or is_between


def _dequantizes_weights_alone(node: Node) -> bool:
    """Whether this is a DequantizeLinear of a weight, for layers whose data is not quantised."""
    if node.op != "DequantizeLinear" or not all(value.contents is not None for value in node.inputs if value.name):
        return False
    uses = [use for value in node.outputs for use in value.uses]
    return all(layer.op in traits.HEAVY and slot == 1 and not dequantizer_of(layer.inputs[0]) for layer, slot in uses)


def _can_give(dequantizer: Node, half: str) -> bool:
    """Whether a DequantizeLinear gives 16 bits if its scale has them."""
    scales = [constraint for constraint in constraints_of(dequantizer) if constraint.uses[0].slot == 1]
    return any(each.accepts(half) and each.can_change_type for each in scales) and _dequantizes_weights_alone(
        dequantizer
    )


def surveyed(facts: Facts, half: str, found: Survey, targets: Sequence[str]) -> Iterator[tuple[Node, Objection]]:
    """The nodes that would go wrong on larger inputs than are measured, or in branches that these do not take."""
    states = list(growth.carried_states(facts))
    sums = [*(node.outputs[0] for node in found.growing), *(value for _, values in states for value in values)]
    nodes = [*(node for nodes, _ in states for node in nodes), *growth.while_large(facts, sums)]
    yield from ((node, Objection.GROWTH) for node in nodes)
    if half == "float16":
        in_16_bits = sums_in_16_bits(targets or KNOWN_TARGETS)
        long = (*found.long, *growth.long_sums_of_one_sign(facts))
        yield from ((node, Objection.KERNEL) for node in long if node.op in in_16_bits)
        yield from ((node, Objection.RAW_FEATURES) for node in growth.on_raw_features(facts))
    for scope in found.unreached:
        yield from ((node, Objection.BRANCH) for node in with_nested(scope.nodes))


def prudent(facts: Facts, half: str, constants: Mapping[Value, Converted]) -> Iterator[tuple[Node, Objection]]:
    """The nodes that the graph alone shows to be at risk in 16 bits, each with its reason."""
    yield from ((node, Objection.FRAGILE) for node in facts.program.with_op(*traits.having("float32 only")))
    for idiom in facts.idioms.needing_float32:
        yield from ((node, _FOR_IDIOMS.get(idiom.reason, Objection.POSITIONS)) for node in idiom.nodes)
    for count in facts.idioms.positions.past(largest(half)):
        light = [node for node in readers([count]) if node.op not in traits.HEAVY]
        # What is divided by such a count is as large.
        totals = (value for node in light for value in node.inputs if traits.has(value.op, "reduces"))
        yield from ((node, Objection.POSITIONS) for node in (*producers([count, *totals]), *light))
    for ends in (steering.durations(facts), steering.phases(facts)):
        yield from ((node, Objection.STEERING) for node in _affordable(facts, ends))
    for lost in (value for value, converted in constants.items() if not converted.survives):
        # An idiom, such as the norm of an epsilon, ends where its numbers are ordinary again.
        carriers = onward(facts, lost, lambda use: facts.idioms.needs_float32(use.node))
        later = (node for node in readers(carriers) if node.op not in traits.HEAVY)
        earlier = growth.back_to_origin(facts, lost) if constants[lost].is_too_large else []
        yield from ((node, Objection.CONSTANT) for node in (*readers([lost]), *later, *earlier))


def front_ends(facts: Facts) -> Iterator[set[Node]]:
    """Ever larger starts of the model: all up to its first layer, its second and its fourth, if it has enough."""
    layers = [node for node in facts.program.main.nodes if facts.idioms.is_layer(node)]
    for count in (1, 2, 4):
        if 2 * count < len(layers):
            yield steering.upstream(node.outputs[0] for node in layers[:count])


def fused_transposes(facts: Facts) -> list[Node]:
    """The Transposes of data that ONNX Runtime fuses into a MatMul. Across its own Casts, that can crash it."""
    products = facts.program.with_op(*traits.having("matmul"))
    operands = (value for node in products for value in node.inputs if not facts.is_constant(value))
    return [value.node for value in operands if value.node and value.op == "Transpose"]


def _affordable(facts: Facts, ends: Iterable[Value]) -> Iterator[Node]:
    """The nodes that go into these values, but for those values that take most of the model's weights."""
    most = _MOST_STEERING_SHARE * bytes_of(weights_of(facts.program.main.nodes))
    taken: set[Node] = set()
    for end in sorted(ends, key=facts.program.order.__getitem__):
        nodes = set() if end.node in taken else steering.upstream([end]) - taken
        is_light = not any(map(facts.idioms.is_layer, nodes))
        if is_light or bytes_of(weights_of(node for node in taken | nodes if not node.bodies)) <= most:
            taken |= nodes
    return filter(taken.__contains__, facts.program.nodes())
