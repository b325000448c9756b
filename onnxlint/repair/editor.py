"""Carry out a plan on the program: convert constants, retarget and insert Casts, and clear up."""

from onnxlint.facts.precision import KEPT_WIDE_NOTE, is_kept_wide
from onnxlint.facts.producers import KEPT_CAST_NOTE
from onnxlint.facts.quantized import has_output_dtype
from onnxlint.facts.retypable import can_retarget
from onnxlint.ir.constraints import cast_source, constraint_at, is_converted
from onnxlint.ir.graph import Node, Scope, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import CODES, FLOATS, HALVES, element, holds
from onnxlint.model.proto import TensorProto, set_text, text
from onnxlint.ops import traits
from onnxlint.repair.edits import Edits
from onnxlint.repair.plan import Plan

_DISPOSABLE = traits.CASTS | {"Constant", "Identity"}


def apply_plan(plan: Plan) -> Edits:
    return _Editor(plan).run()


class _Editor:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.program = plan, plan.program
        self.edits = Edits(plan.program)
        self.variants: dict[tuple[Value, str], Value] = {}

    def run(self) -> Edits:
        plan, edits, order = self.plan, self.edits, self.program.order
        conversions = [
            (use, type_, self._best_source(use, type_))
            for use, type_ in plan.wants.items()
            if self._type_of(operand(use)) not in (None, type_)
        ]
        copies = {(value, t) for _, t, value in conversions if self._is_cheap_to_copy(value, t)}
        for use, type_, source in conversions:
            edits.set_input(use, self._variant(source, type_, (source, type_) in copies))
        for use, narrow in plan.wraps.items():
            wrapped = self._variant(operand(use), narrow, copy=False)
            edits.set_input(use, wrapped if is_converted(use) else self._variant(wrapped, plan.wants[use], copy=False))
        for value, type_ in plan.sources.items():
            self._retype_source(value, type_)
        for use, cast in sorted(plan.bypasses.items(), key=lambda item: order[item[1].outputs[0]]):
            self._redirect(use, edits.inputs(cast)[0])
        self._drop_idle_casts()
        self._mark_kept_casts()
        self._mark_widened_layers()
        for node in plan.renames:
            set_text(edits.proto(node), "name", edits.node_names(node.scope).fresh(node.name))
        self._drop_orphans()
        for scope in self.program.scopes:
            if scope.exit in edits.protos:
                self._mend_outputs(scope)
        return edits

    def _type_of(self, value: Value) -> str | None:
        return self.edits.new_types.get(value) or self.plan.type_of(value)

    def _best_source(self, use: Use, type_: str) -> Value:
        """What to convert: a Cast of a Cast's result can usually be made from its input."""
        value, plan = operand(use), self.plan
        source = cast_source(value)
        if (
            source is None
            or plan.casts_only
            or plan.before.is_overruled(source)
            or not plan.frozen.isdisjoint((value, source))
        ):
            return value
        retargets = can_retarget(plan.type_of(source), plan.type_of(value), type_)
        return (
            source
            if retargets and plan.facts.is_retypable.is_source(value, type_) and _sees(use.node, source)
            else value
        )

    def _is_cheap_to_copy(self, value: Value, type_: str) -> bool:
        small = value.tensor is not None and tensors.count(value.tensor) <= tensors.SMALL
        return small and value.contents is not None and self.plan.can_store(value, type_)

    def _variant(self, value: Value, type_: str, copy: bool) -> Value:
        """The value in another type: a copy of a small constant, or else the result of a Cast."""
        if self.plan.type_of(value) == type_:
            return value
        if (value, type_) not in self.variants:
            self.variants[value, type_] = self._copy(value, type_) if copy else self._cast(value, type_)
        return self.variants[value, type_]

    def _cast(self, value: Value, type_: str) -> Value:
        edits, plan = self.edits, self.plan
        for node, slot in value.uses:
            if node.op == "Cast" and node.scope is value.scope and node.outputs and edits.inputs(node)[slot] is value:
                result = node.outputs[0]
                is_unique = edits.value_names(node.scope).counts[result.name] == 1
                if plan.type_of(result) == type_ and result not in plan.frozen and is_unique:
                    return result
        result = edits.add_value(value.scope, f"{value.name}_{type_}", type_)
        edits.set_type_attribute(edits.add_node("Cast", [value], result), "to", type_)
        return result

    def _copy(self, value: Value, type_: str) -> Value:
        edits = self.edits
        copy = edits.add_value(value.scope, f"{value.name}_{type_}", type_)
        if value.node:
            edits.add_node("Constant", [], copy)
        else:
            edits.new_initializers.setdefault(value.scope, []).append(copy)
            copy.is_input = value.is_input  # before IR 4, every initializer is listed as an input
        tensor = self._converted(value, type_)
        set_text(tensor, "name", *([] if value.node else [copy.name]))
        edits.set_tensor(copy, tensor)
        return copy

    def _converted(self, value: Value, type_: str) -> TensorProto:
        from onnxlint.model.arrays import convert

        assert value.tensor is not None
        return convert(self.program.model, value.tensor, type_)

    def _retype_source(self, value: Value, type_: str) -> None:
        node, edits = value.node, self.edits
        if value in self.plan.restores:
            tensor = TensorProto.FromString(self.plan.restores[value].SerializeToString())
            set_text(tensor, "name", *([] if node else [value.name]))
            edits.set_tensor(value, tensor)
        elif value.tensor is not None:
            edits.set_tensor(value, self._converted(value, type_))
        elif node and node.op == "QuantizeLinear":
            self._requantize(value, node, type_)
        elif node and node.op in traits.CASTS:
            edits.make_cast(node, type_)
        elif node:
            edits.set_type_attribute(node, traits.TYPE_ATTRIBUTES[node.op], element(type_))

    def _requantize(self, value: Value, node: Node, type_: str) -> None:
        edits, scale = self.edits, node.inputs[1].tensor
        if has_output_dtype(value) or scale is None:
            edits.set_type_attribute(node, "output_dtype", type_)
            return
        zero_point = edits.add_value(node.scope, f"{value.name}_zero_point", type_)
        edits.add_node("Constant", [], zero_point)
        zeros = bytes(tensors.count(scale))
        edits.set_tensor(zero_point, TensorProto(data_type=CODES[type_], dims=scale.dims, raw_data=zeros))
        edits.add_input(node, 2, zero_point)

    def _mark_kept_casts(self) -> None:
        """The repair has found these upcasts to be needed, so no later check should take them for accidents."""
        plan = self.plan
        readers = (*plan.kept_wide, *(constraint for c in plan.typing.conflicts for constraint in c.constraints))
        for value in dict.fromkeys(
            value for reader in readers if reader not in plan.frozen for value in reader.operands
        ):
            node, source = value.node, cast_source(value)
            if node and source and value not in plan.frozen and not node.proto.doc_string:
                narrow, wide = plan.type_of(source), plan.type_of(value)
                if narrow in FLOATS and narrow != wide and holds(wide or "", narrow):
                    self.edits.proto(node).doc_string = KEPT_CAST_NOTE

    def _mark_widened_layers(self) -> None:
        """So that `--expect` does not ask to narrow what the repair has widened."""
        plan = self.plan
        wide = (use for use, type_ in plan.wants.items() if type_ == "float32" and use.node.op in traits.HEAVY)
        for layer in dict.fromkeys(filter(None, map(constraint_at, wide))):
            was_narrow = all(plan.before.actual(value) in HALVES for value in layer.operands)
            if (was_narrow or layer in plan.kept_wide) and not is_kept_wide(layer.node):
                own_words = text(layer.node.proto.doc_string)
                self.edits.proto(layer.node).doc_string = f"{own_words}\n{KEPT_WIDE_NOTE}".lstrip()

    def _redirect(self, use: Use, value: Value) -> None:
        if value in self.edits.new_types or _sees(use.node, value):
            self.edits.set_input(use, value)

    def _drop_idle_casts(self) -> None:
        """Skip the Casts that this repair has left with nothing to do."""
        plan, order = self.plan, self.program.order
        results = {
            use.node.outputs[0] for value in plan.types for use in self.edits.readers(value) if is_converted(use)
        }
        results |= {value for value in plan.types if cast_source(value)}
        for result in sorted(results & order.keys(), key=order.__getitem__):
            source = self.edits.inputs(result.node)[0] if result.node else result
            if source.name and result not in plan.frozen and self._type_of(source) == plan.type_of(result):
                for use in self.edits.readers(result):
                    self._redirect(use, source)

    def _drop_orphans(self) -> None:
        edits = self.edits
        while edits.released:
            value = edits.released.pop()
            if value.name and value not in edits.removed and not edits.is_read(value):
                stored = value.stored_type and not value.node and not self.plan.is_pinned(value)
                if stored or (value.node and value.op in _DISPOSABLE and len(value.node.outputs) == 1):
                    edits.remove(value)

    def _mend_outputs(self, scope: Scope) -> None:
        """Each output must come from a node of its own scope, and a model's outputs keep their names."""
        edits, exit_ = self.edits, scope.exit
        names = [text(output if isinstance(output, str | bytes) else output.name) for output in scope.proto.output]
        taken = {value for value, name in zip(edits.inputs(exit_), names, strict=True) if edits.name(value) == name}
        for slot, name in enumerate(names):
            value, former = edits.inputs(exit_)[slot], scope.values.get(name)
            if edits.name(value) == name:
                continue
            shadowed = scope.owner is None and edits.value_names(scope).counts[name] > 1
            if value.node is None or value.scope is not scope or value in taken or shadowed:
                copy = edits.add_value(scope, f"{edits.name(value)}_output", self._type_of(value))
                edits.add_node("Identity", [value], copy)
                edits.set_input(Use(exit_, slot), copy)
                value = copy
            taken.add(value)
            if scope.owner is None and former:
                if former not in edits.removed:
                    self._give_up_name(former)
                edits.rename(value, name)

    def _give_up_name(self, value: Value) -> None:
        edits = self.edits
        name = edits.value_names(value.scope).fresh(f"{edits.name(value)}_{self.plan.type_of(value)}")
        if value.node is None and value.tensor is not None:
            tensor = edits.tensors.setdefault(value, TensorProto.FromString(value.tensor.SerializeToString()))
            set_text(tensor, "name", name)
        edits.rename(value, name)


def _sees(node: Node, value: Value) -> bool:
    """A subgraph's own input may hide an outer value of the same name."""
    return node.scope.lookup(value.name) is value
