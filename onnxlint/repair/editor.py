"""Work out the edits that give a program its assigned types: convert constants, change and insert Casts, clean up."""

from collections.abc import Sequence

from onnxlint.analysis.facts.precision import KEPT_WIDE_NOTE, is_marked_as_widened_on_purpose
from onnxlint.analysis.facts.producers import KEPT_CAST_NOTE
from onnxlint.analysis.facts.quantized.quantizers import supports_output_dtype
from onnxlint.ir.constraints import cast_source, constraint_of_use, is_cast_input
from onnxlint.ir.graph import Node, Scope, Use, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import CODES, FLOATS, HALVES, holds_all_values_of, innermost_type
from onnxlint.model.proto import TensorProto, copy_of, field_as_str, set_string_field
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment
from onnxlint.precision.requirements import Change
from onnxlint.repair.edits import PendingEdits

_REMOVABLE_OPS = traits.CASTS | {"Constant", "Identity"}


def build_edits(assignment: Assignment, changes: Sequence[Change]) -> PendingEdits:
    """The graph edits that give each tensor its type in `assignment`, and make the fixes' other `changes`."""
    return _EditBuilder(assignment, changes).build()


class _EditBuilder:
    """Records the graph edits that give each tensor its assigned type, and make the fixes' other changes."""

    def __init__(self, assignment: Assignment, changes: Sequence[Change]) -> None:
        self.assignment, self.program, self.changes = assignment, assignment.program, changes
        self.edits = PendingEdits(assignment.program)
        self.converted_values: dict[tuple[Value, str], Value] = {}

    def build(self) -> PendingEdits:
        assignment, edits, order = self.assignment, self.edits, self.program.topological_index_by_value
        conversions = [
            (use, type_, assignment.source_value_for_new_cast(use))
            for use, type_ in assignment.wants.items()
            if self._type_after_edits(operand(use)) not in (None, type_)
        ]
        copies = {(value, t) for _, t, value in conversions if self._is_small_convertible_constant(value, t)}
        for use, type_, source in conversions:
            edits.set_input(use, self._convert_value(source, type_, (source, type_) in copies))
        for use, narrow in assignment.wraps.items():
            wrapped = self._convert_value(operand(use), narrow, copy=False)
            if not is_cast_input(use):
                wrapped = self._convert_value(wrapped, assignment.wants[use], copy=False)
            edits.set_input(use, wrapped)
        for value, type_ in assignment.sources.items():
            self._retype_producer(value, type_)
        bypasses = {use: cast for change in self.changes for use, cast in change.bypasses.items()}
        for use, cast in sorted(bypasses.items(), key=lambda item: order[item[1].outputs[0]]):
            self._set_input_if_in_scope(use, edits.current_inputs(cast)[0])
        self._bypass_no_op_casts()
        self._annotate_necessary_upcasts()
        self._annotate_widened_layers()
        edits.imports = {domain: version for change in self.changes for domain, version in change.imports.items()}
        for node in (node for change in self.changes for node in change.renames):
            set_string_field(
                edits.editable_proto(node), "name", edits.node_name_allocator(node.scope).reserve_name(node.name)
            )
        self._replace_operands_and_remove_values()
        if rewrites := [rewrite for change in self.changes for rewrite in change.rewrites]:
            from onnxlint.repair.requantize import apply_quantizer_rewrites

            apply_quantizer_rewrites(edits, assignment, rewrites)
        self._drop_unread_constants_and_casts()
        for scope in self.program.scopes:
            if scope.exit in edits.protos:
                self._fix_output_names_and_producers(scope)
        return edits

    def _replace_operands_and_remove_values(self) -> None:
        edits = self.edits
        for use, new in {use: new for change in self.changes for use, new in change.operands.items()}.items():
            if not isinstance(new, Value):
                tensor = copy_of(new)
                new = edits.add_constant(use.node.scope, operand(use).name, tensor)
            edits.set_input(use, new)
        for value in (value for change in self.changes for value in change.removes):
            edits.remove_value_and_producer(value)

    def _type_after_edits(self, value: Value) -> str | None:
        return self.edits.new_types.get(value) or self.assignment.type_of(value)

    def _is_small_convertible_constant(self, value: Value, type_: str) -> bool:
        small = value.stored_tensor is not None and tensors.element_count(value.stored_tensor) <= tensors.SMALL
        return small and value.full_stored_tensor is not None and self.assignment.can_store_constant_as(value, type_)

    def _convert_value(self, value: Value, type_: str, copy: bool) -> Value:
        """Return the value in `type_`: itself, a converted copy of a constant if `copy` is set, or a Cast's result."""
        if self.assignment.type_of(value) == type_:
            return value
        if (value, type_) not in self.converted_values:
            self.converted_values[value, type_] = (
                self._add_converted_constant(value, type_) if copy else self._reuse_or_add_cast(value, type_)
            )
        return self.converted_values[value, type_]

    def _reuse_or_add_cast(self, value: Value, type_: str) -> Value:
        edits, assignment = self.edits, self.assignment
        for node, slot in value.uses:
            if (
                node.op == "Cast"
                and node.scope is value.scope
                and node.outputs
                and edits.current_inputs(node)[slot] is value
            ):
                result = node.outputs[0]
                is_unique = edits.value_name_allocator(node.scope).counts[result.name] == 1
                if assignment.type_of(result) == type_ and result not in assignment.frozen and is_unique:
                    return result
        return edits.add_cast(value, type_)

    def _add_converted_constant(self, value: Value, type_: str) -> Value:
        edits = self.edits
        copy = edits.add_value(value.scope, f"{value.name}_{type_}", type_)
        if value.node:
            edits.add_node("Constant", [], copy)
        else:
            edits.new_initializers.setdefault(value.scope, []).append(copy)
            copy.is_input = value.is_input  # before IR 4, every initializer is listed as an input
        tensor = self._converted_tensor(value, type_)
        set_string_field(tensor, "name", *([] if value.node else [copy.name]))
        edits.set_tensor(copy, tensor)
        return copy

    def _converted_tensor(self, value: Value, type_: str) -> TensorProto:
        from onnxlint.model.arrays import convert_tensor

        assert value.stored_tensor is not None
        return convert_tensor(self.program.model, value.stored_tensor, type_)

    def _retype_producer(self, value: Value, type_: str) -> None:
        """Edit the constant, Cast or type attribute that sets a value's type, so that it gives `type_`."""
        node, edits = value.node, self.edits
        if value in self.assignment.restores:
            tensor = copy_of(self.assignment.restores[value])
            set_string_field(tensor, "name", *([] if node else [value.name]))
            edits.set_tensor(value, tensor)
        elif value.stored_tensor is not None:
            edits.set_tensor(value, self._converted_tensor(value, type_))
        elif node and node.op == "QuantizeLinear":
            self._set_quantize_output_type(value, node, type_)
        elif node and node.op in traits.CASTS:
            edits.turn_into_cast(node, type_)
        elif node:
            edits.set_type_attribute(node, traits.TYPE_ATTRIBUTES[node.op], innermost_type(type_))

    def _set_quantize_output_type(self, value: Value, node: Node, type_: str) -> None:
        edits, scale = self.edits, node.inputs[1].stored_tensor
        if supports_output_dtype(value) or scale is None:
            edits.set_type_attribute(node, "output_dtype", type_)
            return
        zero_point = edits.add_value(node.scope, f"{value.name}_zero_point", type_)
        edits.add_node("Constant", [], zero_point)
        zeros = bytes(tensors.element_count(scale))
        edits.set_tensor(zero_point, TensorProto(data_type=CODES[type_], dims=scale.dims, raw_data=zeros))
        edits.set_input(Use(node, 2), zero_point)

    def _annotate_necessary_upcasts(self) -> None:
        """Put a note in the doc string of each widening Cast that has to stay, so that no later check reports it."""
        assignment = self.assignment
        in_conflict = [constraint for conflict in assignment.typing.conflicts for constraint in conflict.constraints]
        readers = [reader for reader in (*assignment.kept_wide, *in_conflict) if reader not in assignment.frozen]
        for value in dict.fromkeys(value for reader in readers for value in reader.operands):
            node, source = value.node, cast_source(value)
            if node and source and value not in assignment.frozen and not node.proto.doc_string:
                narrow, wide = assignment.type_of(source), assignment.type_of(value)
                if narrow in FLOATS and narrow != wide and holds_all_values_of(wide or "", narrow):
                    self.edits.editable_proto(node).doc_string = KEPT_CAST_NOTE

    def _annotate_widened_layers(self) -> None:
        """Put a note in the doc string of each layer moved to float32, so that `--expect` does not report it."""
        assignment = self.assignment
        wide = (use for use, type_ in assignment.wants.items() if type_ == "float32" and use.node.op in traits.HEAVY)
        for layer in dict.fromkeys(filter(None, map(constraint_of_use, wide))):
            was_narrow = all(assignment.before.actual_type(value) in HALVES for value in layer.operands)
            if (was_narrow or layer in assignment.kept_wide) and not is_marked_as_widened_on_purpose(layer.node):
                own_words = field_as_str(layer.node.proto.doc_string)
                self.edits.editable_proto(layer.node).doc_string = f"{own_words}\n{KEPT_WIDE_NOTE}".lstrip()

    def _set_input_if_in_scope(self, use: Use, value: Value) -> None:
        if value in self.edits.new_types or use.node.can_refer_to_by_name(value):
            self.edits.set_input(use, value)

    def _bypass_no_op_casts(self) -> None:
        """Make the readers of each Cast that this repair has turned into a no-op read its input instead."""
        assignment, order = self.assignment, self.program.topological_index_by_value
        results = {
            use.node.outputs[0]
            for value in assignment.types
            for use in self.edits.current_uses(value)
            if is_cast_input(use)
        }
        results |= {value for value in assignment.types if cast_source(value)}
        for result in sorted(results & order.keys(), key=order.__getitem__):
            source = self.edits.current_inputs(result.node)[0] if result.node else result
            if (
                source.name
                and result not in assignment.frozen
                and self._type_after_edits(source) == assignment.type_of(result)
            ):
                for use in self.edits.current_uses(result):
                    self._set_input_if_in_scope(use, source)

    def _drop_unread_constants_and_casts(self) -> None:
        edits = self.edits
        while edits.released:
            value = edits.released.pop()
            if value.name and value not in edits.removed and not edits.is_still_read(value):
                stored = (
                    value.stored_type and not value.node and not self.assignment.must_constant_stay_unchanged(value)
                )
                if stored or (value.node and value.producer_op in _REMOVABLE_OPS and len(value.node.outputs) == 1):
                    edits.remove_value_and_producer(value)

    def _fix_output_names_and_producers(self, scope: Scope) -> None:
        """Make each output of a graph or function come from a node inside it, adding an Identity if needed.

        The model's own outputs also get their old names back.
        """
        edits, exit_ = self.edits, scope.exit
        names = [
            field_as_str(output if isinstance(output, str | bytes) else output.name) for output in scope.proto.output
        ]
        taken = {
            value
            for value, name in zip(edits.current_inputs(exit_), names, strict=True)
            if edits.current_name(value) == name
        }
        for slot, name in enumerate(names):
            value, former = edits.current_inputs(exit_)[slot], scope.values.get(name)
            if edits.current_name(value) == name:
                continue
            shadowed = scope.owner is None and edits.value_name_allocator(scope).counts[name] > 1
            if value.node is None or value.scope is not scope or value in taken or shadowed:
                copy = edits.add_value(scope, f"{edits.current_name(value)}_output", self._type_after_edits(value))
                edits.add_node("Identity", [value], copy)
                edits.set_input(Use(exit_, slot), copy)
                value = copy
            taken.add(value)
            if scope.owner is None and former:
                if former not in edits.removed:
                    self._rename_to_free_its_name(former)
                edits.rename_value(value, name)

    def _rename_to_free_its_name(self, value: Value) -> None:
        edits = self.edits
        name = edits.value_name_allocator(value.scope).reserve_name(
            f"{edits.current_name(value)}_{self.assignment.type_of(value)}"
        )
        if value.node is None and value.stored_tensor is not None:
            tensor = edits.tensors.setdefault(value, copy_of(value.stored_tensor))
            set_string_field(tensor, "name", name)
        edits.rename_value(value, name)
