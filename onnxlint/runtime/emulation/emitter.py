"""Rewrite a model so that ONNX Runtime on the CPU rounds as 16-bit hardware does.

Left alone, it computes float16 in float32 and drops the Casts in between, so nothing ever overflows. Here every
16-bit value is a float32, and a Cast down and a Cast up follow each node that gives one. With no 16-bit arithmetic
left, ONNX Runtime keeps those pairs. Without them, the same graph is the model's exact *twin*.

Every value gets a new name, and each call of a function is replaced by its body, which may have other types at each.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import is_quantized
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.build import normalize_domain
from onnxlint.ir.constraints import is_model_output
from onnxlint.ir.flow import draws_random_numbers, source_before_identities
from onnxlint.ir.graph import Node, Scope, Use, Value
from onnxlint.model import tensors
from onnxlint.model.dtypes import (
    CODES,
    FIRST_OPSET_WITH_TYPE_CODES,
    HALVES,
    NAMES,
    set_type_proto,
    type_proto_to_string,
)
from onnxlint.model.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    field_as_str,
)
from onnxlint.model.walk import attribute_tensors
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.runtime.emulation import packed
from onnxlint.runtime.emulation.builder import EmulatedNode, GraphBuilder
from onnxlint.runtime.emulation.cuts import (
    GraphSlice,
    call_qualified_name,
    is_custom_op,
    is_stored_tensor,
    nodes_in_slice,
    values_named,
)
from onnxlint.runtime.emulation.halves import numpy_stand_in_type, widen_half_type
from onnxlint.runtime.emulation.inner_sums import (
    add_kernel_accumulator,
    add_softmax_axis_length,
    emulate_16_bit_accumulation,
)
from onnxlint.runtime.emulation.overrides import NO_OVERRIDES, EmulationOverrides, Rounding, round_every_node
from onnxlint.runtime.emulation.packed import LargeHalfWeight
from onnxlint.runtime.emulation.probes import KernelInternalValueKey, MaxAbsProbes, MaxAbsVector
from onnxlint.runtime.emulation.quantizers import RUNTIME_ATTRIBUTES, QuantizedOpEmitter
from onnxlint.runtime.emulation.weights import WeightCopier
from onnxlint.runtime.extensions import libraries
from onnxlint.runtime.failures import FailureCause, RunError

_TYPE_ATTRIBUTES = frozenset({*traits.TYPE_VALUED_ATTRIBUTES, "softmax_precision", "precision"})
# It lets MatMulNBits choose a kernel, and the fastest returns zeros if its scales come out of a Cast.
_ACCURACY_LEVEL = "accuracy_level"
MOST_TRIPS = 1 << 17  # of a Loop that may stick; twice as far as float16 reaches
_FIRST_IR_WITH_CONSTANTS = 4  # before it, every initializer has to be an input too
_FIRST_OPSET_WITH_FLOAT64_CLIP = 12


class EmulationModel(NamedTuple):
    """A copy of a model that emulates its 16-bit arithmetic in float32, with maps to the original's names."""

    model: ModelProto
    inputs: list[str]  # the new names, in the order of the cut
    outputs: list[str]
    roundings: int  # with none, the emulation is its own twin
    is_random: bool
    peaks: MaxAbsVector | None
    shapes: dict[Value, str]  # the outputs that hold the shapes which were asked for
    nodes: dict[str, Node]  # by the names of their copies


def build_emulation_model(
    typing: TypeCheckResult,
    cut: GraphSlice,
    weights: WeightCopier,
    rounding: Rounding = round_every_node,
    overrides: EmulationOverrides = NO_OVERRIDES,
) -> EmulationModel:
    """Build a float32 model that emulates the 16-bit arithmetic of `cut`, a part of a model's graph.

    Results are rounded to 16 bits after the nodes that `rounding` selects. The new model's inputs and outputs have the
    types that `numpy_stand_in_type` gives.
    """
    return _EmulationEmitter(typing, weights, rounding, overrides).emit_model(cut)


class _EmulationEmitter:
    """Copies part of a model into a new float32 model, node by node.

    On request it adds nodes that round results to 16 bits, and nodes that record their largest magnitudes.
    """

    def __init__(
        self, typing: TypeCheckResult, weights: WeightCopier, rounding: Rounding, overrides: EmulationOverrides
    ) -> None:
        self.assignment = overrides.assignment or Assignment(typing)
        self.program, self.type_of, self.constants = typing.program, self.assignment.type_of, typing.facts.constants
        self.types, self.weights, self.rounding, self.overrides = typing.types, weights, rounding, overrides
        self.model = ModelProto(ir_version=max(self.program.model.proto.ir_version, _FIRST_IR_WITH_CONSTANTS))
        self.opsets = {"": self.program.main.opsets.get("", FIRST_OPSET_WITH_TYPE_CODES + 1)}
        self.builder = GraphBuilder(self.opsets[""])
        self._fresh, self._cast = self.builder.new_value_name, self.builder.add_cast
        self.names: dict[Value, str] = {self.program.absent: ""}
        self.graphs: dict[Scope, GraphProto] = {self.program.main: self.model.graph}  # where a scope's nodes go
        self.probes: dict[Scope, MaxAbsProbes] = {self.program.main: MaxAbsProbes(self.builder, self.model.graph)}
        self.inner_peaks: dict[Scope, MaxAbsVector | None] = {}
        self.packed: dict[Value, LargeHalfWeight] = {}
        self.roundings = self.seeds = 0
        self.copied: dict[str, Node] = {}
        self.quantized = None
        if is_quantized(self.program):
            self.quantized = QuantizedOpEmitter(
                typing.facts,
                self.builder,
                overrides.unquantized,
                keeps_ranges=overrides.keeps_ranges,
                saturates=overrides.saturates,
                is_fused=overrides.is_optimized,
            )

    def emit_model(self, cut: GraphSlice) -> EmulationModel:
        main, graph = self.program.main, self.model.graph
        fed, returned = values_named(self.program, cut.inputs), values_named(self.program, cut.outputs)
        graph.name = "emulation"
        inputs = [self._add_input(value) for value in fed]
        watched = self.overrides.shapes_of
        needed = cut if cut.outputs else cut._replace(outputs=tuple(map(call_qualified_name, watched)))
        self._add_nodes(nodes_in_slice(self.program, needed))
        if watched and not cut.outputs and not self.overrides.is_probed:
            # The rest of a function's body would run too, and may fail.
            names = {self.names.get(value) for value in watched}
            del graph.node[max((at + 1 for at, n in enumerate(graph.node) if names & {*n.output}), default=0) :]
        shapes = {v: self.builder.add_node(graph, "Shape", self.names[v]) for v in watched if self.names.get(v)}
        outputs = [self._add_output(value) for value in returned]
        peaks = self.probes[main].add_concat_of_maxima()
        graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys((*outputs, *shapes.values())))
        if peaks:
            graph.output.add(name=peaks.name)
        for domain, version in self.opsets.items():
            self.model.opset_import.add(domain=domain, version=version)
        return EmulationModel(self.model, inputs, outputs, self.roundings, self.seeds > 0, peaks, shapes, self.copied)

    def _add_input(self, value: Value) -> str:
        if (type_ := self.type_of(value)) is None:
            raise RunError(FailureCause.NO_INPUTS, f"the type of `{value.name}` is unknown")
        graph, name = self.model.graph, self._fresh()
        graph.input.append(
            _make_value_info(name, numpy_stand_in_type(type_), value.declaration if value.is_input else None)
        )
        self.names[value] = (
            name if numpy_stand_in_type(type_) == widen_half_type(type_) else self._cast(graph, name, type_)
        )
        return name

    def _add_output(self, value: Value) -> str:
        type_, returned = self.type_of(value) or "", next(filter(is_model_output, value.uses), None)
        name = (
            self._emit_input_with_wanted_cast(returned)
            if returned
            else self._get_or_emit_value(value, self.model.graph)
        )
        return (
            name
            if numpy_stand_in_type(type_) == widen_half_type(type_)
            else self._cast(self.model.graph, name, numpy_stand_in_type(type_))
        )

    def _emit_input_with_wanted_cast(self, use: Use) -> str:
        """Add any Cast that the planned types need at this node input, and return the name for the node to read."""
        graph, value = self.graphs[use.node.scope], use.node.input(use.slot) or self.program.absent
        wanted = self.assignment.wants.get(use)
        if wanted is None or wanted == self.type_of(value):
            return self._get_or_emit_value(value, graph)
        source = self.assignment.source_value_for_new_cast(use)
        name, held = self._get_or_emit_value(source, graph), self.type_of(source) or wanted
        if widen_half_type(held) != widen_half_type(wanted):
            name = self._cast(graph, name, widen_half_type(wanted))
        return self.builder.add_rounding_to_type(graph, name, wanted) if wanted in HALVES and held != wanted else name

    def _get_or_emit_value(self, value: Value, graph: GraphProto) -> str:
        # Widening a weight anew for each reader is quick, and means that none stays in memory for a later one.
        if weight := self._as_large_half_weight(value):
            return weight.add_cast_to_float32(self.builder, graph)
        if value not in self.names:
            self.names[value] = self._add_initializer(value)
        return self.names[value]

    def _as_large_half_weight(self, value: Value | None) -> LargeHalfWeight | None:
        """If the value is a large 16-bit weight, return its `LargeHalfWeight`; otherwise None.

        The weight's initializer is added to the emulated model at the first call.
        """
        if value is None or value in self.names or value in self.assignment.restores:
            return None
        is_new_half = value not in self.packed and value.stored_type in HALVES
        if (
            is_new_half
            and value.stored_tensor is not None
            and tensors.element_count(value.stored_tensor) > tensors.SMALL
        ):
            self.packed[value] = LargeHalfWeight(self._add_initializer(value), tuple(value.stored_tensor.dims))
        return self.packed.get(value)

    def _add_initializer(self, value: Value) -> str:
        graph, name = self.graphs[value.scope], self._fresh()
        if value.stored_tensor is not None:
            restored = self.assignment.restores.get(value)
            graph.initializer.append(
                self.weights.copy_for_initializer(value.stored_tensor) if restored is None else restored
            )
            graph.initializer[-1].name = name
            return name
        source = value.scope.proto
        for sparse in source.sparse_initializer if isinstance(source, GraphProto) else ():
            if field_as_str(sparse.values.name) == value.name:
                graph.sparse_initializer.append(sparse)
                copy = graph.sparse_initializer[-1]
                self._widen_half_tensors_in_place([copy.values, copy.indices])
                copy.values.name = name
                return name
        raise RunError(FailureCause.REFUSED, f"`{value.name}` is used before it is defined")

    def _add_nodes(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.is_call:
                self._inline_function_call(node)
            elif is_custom_op(node) and not libraries.get():
                raise RunError(FailureCause.UNKNOWN_OP, node.op)
            elif not (node.outputs and is_stored_tensor(node.outputs[0])):
                self._add_operator(node)

    def _inline_function_call(self, call: Node) -> None:
        (body,) = call.bodies.values()
        self.graphs[body], self.probes[body] = self.graphs[call.scope], self.probes[call.scope]
        for slot, parameter in enumerate(body.inputs):
            self._bind_call_argument_or_result(Use(call, slot), parameter)
        self._add_nodes(body.nodes)
        for slot, output in enumerate(call.outputs[: len(body.exit.inputs)]):
            self._bind_call_argument_or_result(Use(body.exit, slot), output)

    def _bind_call_argument_or_result(self, use: Use, target: Value) -> None:
        if weight := self._as_large_half_weight(use.node.input(use.slot)):
            self.packed[target] = weight
        else:
            self.names.setdefault(target, self._emit_input_with_wanted_cast(use))

    def _try_add_op_on_large_half_weight(self, node: Node) -> bool:
        """Add a Gather, MatMul or Gemm so that it widens only a part of its large 16-bit weight at a time.

        For an Identity, Cast or Transpose of such a weight, it only records that the result is that weight. Returns
        False if the node is none of these, and has to be added in the usual way.
        """
        if node.op not in packed.OPS or len(node.outputs) != 1 or node.outputs[0] in self.names:
            return False
        (result,), graph = node.outputs, self.graphs[node.scope]
        first, second = self._as_large_half_weight(node.input(0)), self._as_large_half_weight(node.input(1))
        if first and (moved := first.after_pass_through_node(node)):
            self.packed[result] = moved
            return True
        if first and node.op == "Gather" and not first.is_transposed and node.input(1):
            name = packed.add_gather_from_half_table(
                self.builder, graph, node, first, self._emit_cast_and_perturbed_input(Use(node, 1))
            )
        elif second and packed.needs_sliced_matmul(self.builder, node, second):
            data, bias = (self._emit_cast_and_perturbed_input(Use(node, slot)) for slot in (0, 2))
            name = packed.add_sliced_matmul(self.builder, graph, node, data, second, bias)
        else:
            return False
        self.names[result] = self._cast_probe_and_round_output(node, result, name)
        return True

    def _add_operator(self, node: Node) -> None:
        if self._try_add_op_on_large_half_weight(node):
            return
        graph = self.graphs[node.scope]
        inputs = [self._emit_cast_and_perturbed_input(Use(node, slot)) for slot in range(len(node.inputs))]
        copy = partial(self._copy_node, node)
        outputs = self.quantized.add_node(node, inputs, graph, copy) if self.quantized else copy(inputs)
        if node.bodies and node.op != "SequenceMap":  # whose outputs are sequences
            inner = {role: peaks for role, body in node.bodies.items() if (peaks := self.inner_peaks.get(body))}
            self.probes[node.scope].add_outputs_for_subgraph_maxima(graph.node[-1], inner)
        if outputs and outputs[0] and (half := self.type_of(node.outputs[0])) in HALVES:
            outputs[0] = self._probe_or_round_accumulator(
                EmulatedNode(self.builder, graph, node, inputs, outputs[0], half, self.constants)
            )
        if self.overrides.observe and outputs and outputs[0]:
            kernel = EmulatedNode(self.builder, graph, node, inputs, outputs[0], "", self.constants)
            for what, name in self.overrides.observe(kernel):
                self._add_max_abs_probe(node, KernelInternalValueKey(node.outputs[0], what), name)
        for value, name in zip(node.outputs, outputs, strict=True):
            if name:
                self.names.setdefault(value, self._cast_probe_and_round_output(node, value, name))

    def _copy_node(self, node: Node, inputs: list[str], op: str | None = None) -> list[str]:
        """Add a copy of the node with these inputs, as the standard op `op` if given. Returns the outputs' names."""
        domain = "" if op else normalize_domain(node.proto.domain)
        self.opsets.setdefault(domain, node.scope.opsets.get(domain, 1))
        outputs = [value.name and self._fresh() for value in node.outputs]
        proto = NodeProto(op_type=op or node.proto.op_type, domain=domain, input=inputs, output=outputs)
        proto.name = f"node_{len(self.copied)}"
        self.copied[proto.name] = node
        for written in node.proto.attribute:
            attribute = node.scope.resolve_attribute_reference(written)  # a caller may leave one out
            is_dropped = written.name == _ACCURACY_LEVEL or (op and written.name in RUNTIME_ATTRIBUTES)
            if attribute is not None and not is_dropped:
                proto.attribute.append(
                    self._copy_attribute_widening_halves(node, field_as_str(written.name), attribute)
                )
        self._add_seed_if_random_op(node, proto)
        self.graphs[node.scope].node.append(proto)
        return outputs

    def _probe_or_round_accumulator(self, kernel: EmulatedNode) -> str:
        """If requested, add nodes that measure the kernel's internal sum, and nodes that round it to 16 bits.

        Returns the name of the value to use as the op's first result.
        """
        node = kernel.node
        if self.overrides.is_probed and (inner := add_kernel_accumulator(kernel)):
            self._add_max_abs_probe(node, KernelInternalValueKey(node.outputs[0]), inner.total)
            if node.op == "Softmax" and "MatMul" in self.overrides.sums_in_16_bits:
                self._add_max_abs_probe(
                    node, KernelInternalValueKey(node.outputs[0], "count"), add_softmax_axis_length(kernel)
                )
        if node.op in self.overrides.sums_in_16_bits and self.rounding(node):
            return emulate_16_bit_accumulation(kernel)
        return kernel.result

    def _emit_cast_and_perturbed_input(self, use: Use) -> str:
        """Add the Casts and any requested perturbation for a node input, and return the name for the node to read."""
        node = use.node
        name = self._emit_input_with_wanted_cast(use)
        type_ = self.assignment.wants.get(use) or self.type_of(node.input(use.slot) or self.program.absent)
        if disturb := self.overrides.disturbances.get(use):
            name = disturb(self.builder, self.graphs[node.scope], name)
        if name and type_ and (computed := self._emulated_compute_type(node, type_)) != widen_half_type(type_):
            return self._cast(self.graphs[node.scope], name, computed)
        return name

    def _cast_probe_and_round_output(self, node: Node, value: Value, name: str) -> str:
        """Add the nodes that follow an output: a Cast, a record of its largest magnitude, a rounding to 16 bits.

        Each is added only if needed. Returns the name that the output's readers should use.
        """
        graph, type_ = self.graphs[node.scope], self.type_of(value)
        if type_ and self._emulated_compute_type(node, type_) != widen_half_type(type_):
            return self._cast(graph, name, widen_half_type(type_))
        if self.overrides.is_probed and (type_ in HALVES or type_ == "float32") and node.op not in traits.MOVES:
            self._add_max_abs_probe(node, value, name)
        if type_ in HALVES and not node.bodies and self.rounding(node):  # a body has rounded its own
            self.roundings += 1
            return self.builder.add_rounding_to_type(graph, name, type_)
        return name

    def _add_max_abs_probe(self, node: Node, value: Value | KernelInternalValueKey, name: str) -> None:
        self.probes[node.scope].add_probe(value, name, skips_infinities=value in self.overrides.not_finite)

    def _emulated_compute_type(self, node: Node, type_: str) -> str:
        """The type that the emulated node computes in where the original has `type_`."""
        if node.op == "BitCast":
            return type_
        if type_ == "float64" and self._must_emulate_float64_as_float32(node):
            return "float32"
        return widen_half_type(type_)

    def _must_emulate_float64_as_float32(self, node: Node) -> bool:
        """Whether a float64 op has to be emulated in float32.

        That is so if it has no float64 kernel, or is a random op, whose seed gives other numbers in float64.
        """
        if node.op == "Clip":
            return self.opsets[""] < _FIRST_OPSET_WITH_FLOAT64_CLIP
        return node.op in traits.RANDOM or node.op in traits.LACKS_FLOAT64

    def _copy_attribute_widening_halves(self, node: Node, name: str, source: AttributeProto) -> AttributeProto:
        attribute = AttributeProto(type=source.type)
        if source.HasField("g"):
            if name not in node.bodies:
                raise RunError(FailureCause.UNKNOWN_OP, f"{node.op}, whose `{name}` is an attribute of a function")
            self._emit_subgraph(node.bodies[name], attribute.g)
        else:
            attribute.CopyFrom(source)
            self._widen_half_tensors_in_place(attribute_tensors(attribute))
            if attribute.HasField("tp") and (type_ := type_proto_to_string(attribute.tp)):
                set_type_proto(attribute.tp, widen_half_type(type_))
            elif name in _TYPE_ATTRIBUTES and attribute.i in NAMES:
                attribute.i = CODES[self._emulated_compute_type(node, NAMES[attribute.i])]
            elif name in _TYPE_ATTRIBUTES and attribute.s == b"FLOAT16":
                attribute.s = b"FLOAT"
        attribute.name = name.encode(errors="replace").decode()
        return attribute

    def _widen_half_tensors_in_place(self, stored: Iterable[TensorProto]) -> None:
        for tensor in stored:
            tensor.CopyFrom(self.weights.copy_with_halves_widened(tensor))

    def _add_seed_if_random_op(self, node: Node, proto: NodeProto) -> None:
        """Give a random op that has no seed a fixed one: its ordinal number among the model's random ops.

        A fix may rename nodes but keeps their order, so the fixed model draws the same numbers.
        """
        if not draws_random_numbers(node):
            return
        self.seeds += 1
        if node.attribute("seed") is None and node.op == "Dropout":
            proto.attribute.add(name="seed", type=AttributeProto.INT, i=self.seeds)
        elif node.attribute("seed") is None:
            proto.attribute.add(name="seed", type=AttributeProto.FLOAT, f=self.seeds)

    def _may_loop_forever(self, body: Scope) -> bool:
        """Whether this is the body of a Loop that 16-bit rounding might keep from ever ending.

        That is assumed if its stop condition is computed, and the model has 16-bit values.
        """
        if body.owner is None or body.owner.op != "Loop" or len(body.inputs) < 2 or not body.exit.inputs:
            return False
        condition = source_before_identities(body.exit.inputs[0])
        is_computed = condition.node is not None and not is_stored_tensor(condition)
        return is_computed and not HALVES.isdisjoint(self.types.table.values())

    def _emit_subgraph(self, scope: Scope, graph: GraphProto) -> None:
        assert isinstance(scope.proto, GraphProto)
        self.graphs[scope], self.probes[scope], graph.name = graph, MaxAbsProbes(self.builder, graph), self._fresh()
        for value, declared in zip(scope.inputs, scope.proto.input, strict=True):
            if not value.stored_type:  # before IR 4, initializers are listed here too
                self.names[value] = self._fresh()
                graph.input.append(_make_value_info(self.names[value], self.type_of(value), declared))
        self._add_nodes(scope.nodes)
        results = [self._emit_input_with_wanted_cast(Use(scope.exit, slot)) for slot in range(len(scope.exit.inputs))]
        if self._may_loop_forever(scope):
            results[0] = _add_loop_trip_limit(self.builder, graph, results[0])
        self.inner_peaks[scope] = self.probes[scope].add_concat_of_maxima()
        unused = {name for node in graph.node for name in node.output} | {entry.name for entry in graph.input}
        for name, value, declared in zip(results, scope.exit.inputs, scope.proto.output, strict=True):
            if name in unused:
                unused.remove(name)
            else:  # a subgraph cannot return an outer value, as an inlined function may leave it to, nor one twice
                name = graph.node.add(op_type="Identity", input=[name], output=[self._fresh()]).output[0]
            graph.output.append(_make_value_info(name, self.type_of(value), declared))


def _add_loop_trip_limit(builder: GraphBuilder, body: GraphProto, condition: str) -> str:
    """Add nodes that make a Loop fail after `MOST_TRIPS` iterations, and return its new condition's name.

    A 16-bit counter can get too large for adding 1 to change it, and then its Loop never ends. Unlike a timeout, a
    limit on iterations detects that in the same way on every machine.
    """
    overrun = builder.add_node(body, "Div", body.input[0].name, builder.add_constant(body, "int64", [MOST_TRIPS], []))
    yes = builder.add_node(body, "Gather", builder.add_constant(body, "bool", [True]), overrun)
    body.node[-1].name = f"a Loop does not end within {MOST_TRIPS:,} trips ({yes})"
    return builder.add_node(body, "And", condition, yes)


def _make_value_info(name: str, type_: str | None, source: ValueInfoProto | None) -> ValueInfoProto:
    """Make the `ValueInfoProto` of a graph's input or output, with float32 in place of 16-bit floats.

    It keeps the shape in `source`, since a Loop with zero iterations needs it to shape its outputs.
    """
    entry = ValueInfoProto(name=name)
    if source is not None and source.HasField("type"):
        entry.type.CopyFrom(source.type)
    if type_:
        set_type_proto(entry.type, widen_half_type(type_))
    return entry
