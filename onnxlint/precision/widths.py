"""Give each op that a repair touches the narrowest type that is shown to be harmless.

The type checker has said which types were meant. Starting where the file departs from them, this pass goes
downstream, and keeps an op as wide as its operands unless the file leaves no choice or nothing can go wrong.
"""

import heapq
from collections.abc import Iterable, Mapping

from onnxlint.analysis.facts.narrowing import NarrowingJudge, NarrowingRisk, make_narrowing_judge
from onnxlint.analysis.typecheck.conflicts import TypeConflict
from onnxlint.ir.constraints import accepts_any_type, constraint_of_use, node_constraints
from onnxlint.ir.graph import OPERATOR, TypeConstraint, Use, Value, operand
from onnxlint.model.dtypes import BITS, FLOATS, HALVES, INTS, NUMBERS, common_supertype, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.precision.assignment import Assignment, WideningLevel

_TiedConstraints = list[TypeConstraint]  # of one node, which runtimes have kernels for only in one type


class NarrowestTypeChooser:
    """Chooses the narrowest safe type for each op downstream of a type mismatch."""

    def __init__(
        self,
        assignment: Assignment,
        width: WideningLevel,
        proposed: Mapping[TypeConstraint, str],
        mismatched: Mapping[Use, str],
        read_wide: Iterable[Use],
    ) -> None:
        """Set up a search that starts at the `mismatched` node inputs, each given with the type that it needs.

        The types in `proposed` override those that the type checker chose. `read_wide` are the inputs that the model
        treats as float32, although their values are narrower.
        """
        self._assignment, self._width, self._proposed = assignment, width, proposed
        self._mismatched, self._read_wide = mismatched, dict.fromkeys(read_wide, "float32")
        self._narrowings: dict[str, NarrowingJudge] = {}
        self._widened_data: dict[TypeConflict, set[str | None]] = {}
        self._decided: dict[TypeConstraint, str] = {}
        self._cast_up: dict[Value, str] = {}  # narrow results that their readers take as wide
        self._queue: list[tuple[int, int, TypeConstraint]] = []
        self._queued: set[TypeConstraint] = set()
        self._turns = 0

    def assign_types(self) -> None:
        """Choose the narrowest safe type for each op downstream of the mismatches, and record it in the assignment."""
        assignment = self._assignment
        self._enqueue_constraints([*map(constraint_of_use, [*self._mismatched, *self._read_wide]), *self._proposed])
        for node in assignment.program.nodes_with_op(
            *traits.ATTENTION
        ):  # a wide query and a narrow cache are no conflict
            if not assignment.typing.taints.keys().isdisjoint(node.inputs):
                self._enqueue_constraints(node_constraints(node))
        while self._queue:
            constraint = heapq.heappop(self._queue)[-1]
            self._queued.remove(constraint)
            self._assign_type_to_tied_constraints(self._node_constraints_sharing_type(constraint))

    def _enqueue_constraints(self, constraints: Iterable[TypeConstraint | None]) -> None:
        for constraint in constraints:
            if constraint and constraint not in self._queued and not accepts_any_type(constraint.uses[0]):
                self._queued.add(constraint)
                self._turns += 1
                heapq.heappush(self._queue, (self._topological_position(constraint), self._turns, constraint))

    def _topological_position(self, constraint: TypeConstraint) -> int:
        order = self._assignment.program.topological_index_by_value
        places = constraint.outputs or constraint.node.outputs or constraint.operands
        return min(order.get(value, 0) for value in places)

    def _intended_type(self, constraint: TypeConstraint) -> str | None:
        if constraint in self._proposed:
            return self._proposed[constraint]
        types = (self._mismatched.get(use) or self._assignment.before.intended(operand(use)) for use in constraint.uses)
        return self._half_type_of_weights(constraint) or next(filter(None, types), None)

    def _half_type_of_weights(self, constraint: TypeConstraint) -> str | None:
        """The 16-bit type of the weights of a MatMul, Conv or the like, if the op should compute in it; else None.

        The op should compute in it if its data input is wider only because of a type conflict upstream.
        """
        assignment = self._assignment
        if constraint.op not in traits.HEAVY or constraint in assignment.frozen:
            return None
        weights = {
            assignment.before.actual_type(value)
            for value in constraint.operands
            if assignment.facts.constants.known(value)
        }
        causes = {taint.conflict for value in constraint.operands if (taint := assignment.typing.taints.get(value))}
        if len(weights) == 1 and any(weights <= self._half_types_widened_by_conflict(conflict) for conflict in causes):
            return weights.pop()
        return None

    def _half_types_widened_by_conflict(self, conflict: TypeConflict) -> set[str | None]:
        """The 16-bit types of the non-constant values that fixing this conflict converts to another type."""
        if conflict not in self._widened_data:
            known = self._assignment.facts.constants.known
            mismatches = self._assignment.typing.mismatches_of(conflict)
            self._widened_data[conflict] = {
                m.found for m in mismatches if m.found in HALVES and not known(operand(m.use))
            }
        return self._widened_data[conflict]

    def _type_seen_by_readers(self, value: Value) -> str | None:
        return self._cast_up.get(value) or self._assignment.type_of(value)

    def _node_constraints_sharing_type(self, constraint: TypeConstraint) -> _TiedConstraints:
        own = self._intended_type(constraint)
        if constraint.kind != OPERATOR or constraint.op in traits.MIXES_FLOATS or own not in FLOATS:
            return [constraint]
        floats = [
            c
            for c in node_constraints(constraint.node)
            if self._intended_type(c) in FLOATS and _allows_several_float_types(c)
        ]
        if constraint not in floats:
            return [constraint]
        if any(map(_is_kv_cache, floats)) and (constraint is floats[0] or _is_kv_cache(constraint)):
            return [other for other in floats if other is floats[0] or _is_kv_cache(other)]
        return [other for other in floats if self._intended_type(other) == own]

    def _assign_type_to_tied_constraints(self, group: _TiedConstraints) -> None:
        assignment = self._assignment
        intended = min(
            filter(None, map(self._intended_type, group)), key=lambda type_: BITS.get(type_, 0), default=None
        )
        if intended not in NUMBERS or any(map(self._must_keep_type, group)):
            return
        type_, harm = self._narrowest_safe_type(group, intended)
        # A loop's state comes round again, and must not swing back and forth.
        type_ = max([type_, *(self._decided[c] for c in group if c in self._decided)], key=BITS.__getitem__)
        is_cast_up = (
            self._width == WideningLevel.AROUND_HEAVY
            and type_ in HALVES
            and self._is_matmul_or_conv_like_layer(group[0])
        )
        for constraint in group:
            changed = [value for value in constraint.outputs if self._type_seen_by_readers(value) != type_]
            self._decided[constraint] = type_
            assignment.retype_constraint(constraint, type_)
            if type_ != intended and holds_all_values_of(type_, intended):
                assignment.kept_wide[constraint] = harm
            if is_cast_up:
                changed = [value for value in constraint.outputs if value not in self._cast_up]
                self._cast_up |= dict.fromkeys(changed, "float32")
            self._enqueue_constraints(constraint_of_use(use) for value in changed for use in value.uses)

    def _must_keep_type(self, constraint: TypeConstraint) -> bool:
        assignment = self._assignment
        if (
            constraint in assignment.frozen
            or constraint in assignment.required
            or not constraint.retyping_spares_other_outputs
        ):
            return True
        is_still_wrong = any(
            value in assignment.frozen and assignment.before.intended_differs_from_actual(value)
            for value in constraint.operands
        )
        return is_still_wrong or not assignment.frozen.isdisjoint(constraint.outputs)

    def _narrowest_safe_type(self, group: _TiedConstraints, intended: str) -> tuple[str, NarrowingRisk | None]:
        """The narrowest safe type for these constraints, and the risk, if any, that rules out a narrower one."""
        arriving = {
            v: type_ for constraint in group for v in constraint.operands if (type_ := self._type_seen_by_readers(v))
        }
        arriving |= {operand(use): self._read_wide[use] for c in group for use in c.uses if use in self._read_wide}
        candidates = self._candidate_types(group, intended, arriving)
        harm = None
        for type_ in candidates[:-1]:
            wide = [value for value, own in arriving.items() if not holds_all_values_of(type_, own)]
            if not wide or self._is_layer_to_keep_narrow(group, type_, wide):
                return type_, harm
            if self._may_try_narrowing(group, type_, arriving, wide):
                found = next(filter(None, (self._risk_of_narrowing(constraint, type_) for constraint in group)), None)
                if found is None:
                    return type_, harm
                harm = found
        return candidates[-1], harm

    def _candidate_types(self, group: _TiedConstraints, intended: str, arriving: dict[Value, str]) -> list[str]:
        """The types in which the op could compute, narrowest first, given the `arriving` types of its operands."""
        if intended in FLOATS:
            narrowest = self._narrowest_float_to_try(intended, arriving)
            ladder = [narrowest, *(type_ for type_ in ("float32", "float64") if BITS[type_] > BITS[narrowest])]
        else:
            holder = common_supertype([intended, *arriving.values()]) if set(arriving.values()) <= INTS else None
            ladder = [intended, holder] if holder in INTS else [intended]
        usable = [type_ for type_ in ladder if type_ == intended or all(_op_supports_type(c, type_) for c in group)]
        return list(dict.fromkeys(usable))

    def _narrowest_float_to_try(self, intended: str, arriving: dict[Value, str]) -> str:
        """The narrowest float type worth trying for an op whose operands have the `arriving` types.

        That is normally `intended`. It is the type of a narrower operand if that operand has just been narrowed, or if
        each other operand is a constant that holds one repeated number.
        """
        before, constants = self._assignment.before, self._assignment.facts.constants
        narrower = {v: type_ for v, type_ in arriving.items() if type_ in FLOATS and BITS[type_] < BITS[intended]}
        data = {type_ for value, type_ in narrower.items() if not constants.known(value)}
        if len(data) != 1:
            return intended
        others = [value for value in arriving if value not in narrower]
        was_narrowed = any(before.actual_type(value) == intended for value in narrower)
        are_uniform = bool(others) and all(constants.uniform_number(value) is not None for value in others)
        return data.pop() if was_narrowed or are_uniform else intended

    def _is_matmul_or_conv_like_layer(self, constraint: TypeConstraint) -> bool:
        return constraint.op in traits.HEAVY and self._assignment.facts.idiom_finder.is_heavy_op_on_activations(
            constraint.node
        )

    def _is_layer_to_keep_narrow(self, group: _TiedConstraints, type_: str, wide: list[Value]) -> bool:
        """Whether the op is a MatMul, Conv or the like that should keep the narrow `type_` for speed.

        It should not if one of its `wide` operands provably overflows that type, or the widening level rules it out.
        """
        if (
            not self._is_matmul_or_conv_like_layer(group[0])
            or type_ not in FLOATS
            or (self._width == WideningLevel.WIDEST and type_ in HALVES)
        ):
            return False
        has_wide_weights = type_ in HALVES and any(map(self._assignment.facts.constants.known, wide))
        if (
            has_wide_weights and self._width > WideningLevel.LATE
        ):  # the file does leave a choice, and the first was wrong
            return False
        return not any(map(self._narrowing_analysis(type_).is_provably_out_of_range, wide))

    def _may_try_narrowing(
        self, group: _TiedConstraints, type_: str, arriving: dict[Value, str], wide: list[Value]
    ) -> bool:
        """Whether this narrower type may be considered for the op at all. Its risks are checked separately."""
        own = set(arriving.values())
        # Moving wide values is left wide, so that the op that computes with them decides.
        if group[0].op in traits.COMMUTES_WITH_ROUNDING and len(own) == 1 and (own <= FLOATS) == (type_ in FLOATS):
            return False
        if type_ == "float32" and self._width == WideningLevel.WIDEST:
            return all(
                self._assignment.typing.narrowing_to_float32_judge.is_exact_in_narrow_type(value)
                or self._assignment.facts.constants.known(value)
                for value in wide
            )
        return type_ == "float32" or self._width == WideningLevel.LATE

    def _risk_of_narrowing(self, constraint: TypeConstraint, type_: str) -> NarrowingRisk | None:
        if type_ != "float32":
            return self._narrowing_analysis(type_).risk_including_downstream(constraint)
        # The type checker has shown that rounding cannot change how such a comparison ends.
        is_shown = constraint.op in traits.COMPARISONS and any(
            self._type_seen_by_readers(v) in INTS for v in constraint.operands
        )
        if is_shown and self._intended_type(constraint) == type_:
            return None
        return self._assignment.typing.narrowing_to_float32_judge.risk_including_downstream(constraint)

    def _narrowing_analysis(self, type_: str) -> NarrowingJudge:
        def is_heavy_layer_of_type(constraint: TypeConstraint) -> bool:
            return self._is_matmul_or_conv_like_layer(constraint) and self._intended_type(constraint) == type_

        if type_ not in self._narrowings:
            self._narrowings[type_] = make_narrowing_judge(
                type_, self._assignment.typing.ranges_after_widening, is_heavy_layer_of_type
            )
        return self._narrowings[type_]


def _allows_several_float_types(constraint: TypeConstraint) -> bool:
    return constraint.kind == OPERATOR and (constraint.allowed is None or len(constraint.allowed & FLOATS) > 1)


def _is_kv_cache(constraint: TypeConstraint) -> bool:
    node, slot = constraint.uses[0]
    parameter = node.signature.input_parameter(slot) if node.signature and node.op in traits.ATTENTION else None
    return parameter is not None and (parameter.name.startswith("past") or parameter.name.endswith("cache"))


def _op_supports_type(constraint: TypeConstraint, type_: str) -> bool:
    return constraint.accepts_type(type_) and (type_ != "float64" or traits.has_float64_kernel(constraint.op))
