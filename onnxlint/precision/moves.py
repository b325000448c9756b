"""Choose a type in which all named targets can run a group of nodes. `borders.py` places the Casts."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from onnxlint.analysis.facts.quantized.quantizers import (
    is_quantized_data,
    is_zero_point_input,
    upstream_quantized_output,
)
from onnxlint.analysis.targets.decisions import NodePlacement
from onnxlint.analysis.targets.groups import ProblemNodeGroup
from onnxlint.analysis.targets.placement import ModelPlacement, TypeCarrier, carriers_of_type_variable
from onnxlint.ir.constraints import (
    cast_source,
    constraint_of_use,
    is_cast_input,
    is_model_output,
    node_constraints,
    producing_constraint,
    type_sensitive_uses,
)
from onnxlint.ir.graph import Node, TypeConstraint, Value, operand
from onnxlint.model import tensors
from onnxlint.model.dtypes import BITS, FLOATS, NUMBERS, holds_all_values_of
from onnxlint.ops import traits
from onnxlint.precision.numbers import Moves, TypeChangeSafety, cast_target_type, output_values_of

# Best first: the types with the most kernels, and then the cheapest.
_FLOAT_CANDIDATES = ("float32", "float64", "float16", "bfloat16")
_INTEGER_CANDIDATES = ("int32", "int64", "float32", "float64")
_SAFE, _UNSAFE, _NONE = range(3)


class RetypingPlan(NamedTuple):
    """New types for a group of nodes that a target does not support well in its present types.

    `unsafe` says how the change could alter the model's results, or is None if it cannot.
    """

    types: Moves
    unsafe: str | None
    problem_node_count: int  # the nodes that some target still has trouble with


class RetypingObstacle(NamedTuple):
    """Why a group of nodes cannot change to another type."""

    reason: str


class _GroupBoundaryCast(NamedTuple):
    """A Cast that would be needed where a value enters or leaves the retyped nodes."""

    value: Value
    source: str
    to: str
    is_at_interface: bool
    is_inward: bool


def best_retyping_plan(
    group: ProblemNodeGroup, placements: Sequence[ModelPlacement], numbers: TypeChangeSafety
) -> RetypingPlan | RetypingObstacle:
    """Find the best new types for nodes that a target cannot run as they are, or the reason why there are none.

    If no safe change is found for the whole group, a change of only its refused nodes is tried too.
    """
    whole = _RetypingSearch(group, placements, numbers).find_best_plan()
    if _safety_rank(whole) == _SAFE or len(group.worst) == len(group.nodes):
        return whole
    return min(
        whole,
        _RetypingSearch(group._replace(nodes=group.worst), placements, numbers).find_best_plan(),
        key=_safety_rank,
    )


def _safety_rank(result: RetypingPlan | RetypingObstacle) -> int:
    if isinstance(result, RetypingObstacle):
        return _NONE
    return _UNSAFE if result.unsafe else _SAFE


def _are_no_wider_than_plan(types: Sequence[str], move: RetypingPlan) -> bool:
    """Whether all `types` are floats that fit in each type of the plan `move`, and so cannot be safer than it."""
    tried = set(move.types.values())
    return all(new in FLOATS and holds_all_values_of(other, new) for new in types for other in tried)


def can_cast_both_ways(placements: Sequence[ModelPlacement], old: str, new: str) -> bool:
    """Whether every target supports Casts from `old` to `new` and back, with no fallback or narrowing."""
    ways = ((old, new), (new, old))
    return not any(placement.placement_of_new_cast(*way).is_problem for placement in placements for way in ways)


def handles_quantized_integers(subject: TypeCarrier) -> bool:
    """Whether this value or type constraint involves quantised integers or their zero points."""
    uses = [use for value in output_values_of(subject) for use in value.uses]
    uses += subject.uses if isinstance(subject, TypeConstraint) else []
    return any(map(upstream_quantized_output, output_values_of(subject))) or any(
        is_quantized_data(u) or is_zero_point_input(u) for u in uses
    )


class _RetypingSearch:
    """Tries other types for a group of nodes, and picks the safest that a target supports better."""

    def __init__(
        self, group: ProblemNodeGroup, placements: Sequence[ModelPlacement], numbers: TypeChangeSafety
    ) -> None:
        self._group, self._placements, self._numbers = group, placements, numbers
        self._own, self._typing = group.placement, group.placement.typing
        self._subjects: dict[TypeCarrier, Node] = {}
        for node in group.nodes:
            for culprit in self._own.decision_for_node(node).culprits:
                holders = carriers_of_type_variable(node, culprit.variable)
                self._subjects |= {each: node for each in holders if numbers.present_type_of(each) == culprit.type}

    def find_best_plan(self) -> RetypingPlan | RetypingObstacle:
        if reason := next(self._reasons_against_retyping(), None):
            return RetypingObstacle(reason)
        olds = list(dict.fromkeys(map(self._numbers.present_type_of, self._subjects)))
        best: RetypingPlan | None = None
        obstacle = None
        for news in product(*map(self._candidate_types, olds)):
            if best and not best.problem_node_count and _are_no_wider_than_plan(news, best):
                continue
            result = self._plan_for_new_types(dict(zip(olds, news, strict=True)))
            if isinstance(result, RetypingPlan):
                best = min(best or result, result, key=lambda move: (_safety_rank(move), move.problem_node_count))
                # The floats after the first safe one have fewer kernels, and trying them may read all weights.
                if not best.unsafe and (not best.problem_node_count or FLOATS.issuperset(olds)):
                    break
            obstacle = obstacle or (result if isinstance(result, RetypingObstacle) else None)
        everywhere = " on all of the targets" if len(self._placements) > 1 else ""
        return best or obstacle or RetypingObstacle(f"no other type does the same work{everywhere}")

    def _reasons_against_retyping(self) -> Iterator[str]:
        for subject, node in self._subjects.items():
            old = self._numbers.present_type_of(subject)
            if old not in NUMBERS:
                yield f"onnxlint does not convert {old}"
            elif old not in FLOATS and handles_quantized_integers(subject):
                yield f"the {old} values are quantised, and a Cast would change their meaning; quantise to another type"
            elif not _is_retypable_op_or_value(subject):
                yield f"onnxlint cannot change the type of {node.op}"

    def _candidate_types(self, old: str) -> list[str]:
        if old in FLOATS:
            return [new for new in _FLOAT_CANDIDATES if new != old]
        # If the results are all cast to one type, computing in it saves a Cast.
        uses = (use for subject in self._subjects for value in output_values_of(subject) for use in value.uses)
        next_types = {cast_target_type(self._typing, use) for use in uses} - {None}
        saving = [new for new in ("float32", "float16") if next_types == {new}]
        return [new for new in dict.fromkeys((*saving, *_INTEGER_CANDIDATES)) if new != old]

    def _plan_for_new_types(self, types: dict[str, str]) -> RetypingPlan | RetypingObstacle | None:
        """Plan to retype the group of nodes as `types` maps old types to new, or return what prevents that.

        None if the target would not support the nodes any better in the new types, or an op would change its meaning.
        """
        numbers = self._numbers
        moves = {subject: types[numbers.present_type_of(subject)] for subject in self._subjects}
        if not all(numbers.op_keeps_meaning_in_type(subject, new) for subject, new in moves.items()):
            return None
        with_other_floats = moves | self._float_constraints_to_widen(types)
        still_troubled = self._count_problems_after_retyping(with_other_floats)
        if still_troubled is not None:
            moves = with_other_floats
        elif len(with_other_floats) > len(moves):
            still_troubled = self._count_problems_after_retyping(moves)
        if still_troubled is None:
            return None
        for subject, new in moves.items():
            if constant := numbers.overflowing_constant(subject, new):
                return RetypingObstacle(f"`{constant.name}` does not fit {new}")
        casts_freely = all(can_cast_both_ways(self._placements, old, new) for old, new in types.items())
        if not casts_freely and self._typing.program.model.proto.functions:
            _extend_retyping_through_calls(moves)
        if not isinstance(bordered := self._adjust_retyping_for_boundary_casts(moves), dict):
            return bordered
        moves = bordered
        unsafe = numbers.why_unsafe(moves)
        if not casts_freely and (unwrapped := numbers.uses_losing_wraparound(moves)):
            value = operand(unwrapped[0])
            unsafe = (
                unsafe
                or f"`{value.name}` may not fit {numbers.present_type_of(value)}, and would no longer wrap around"
            )
        return RetypingPlan(moves, unsafe, still_troubled)

    def _adjust_retyping_for_boundary_casts(
        self, moves: dict[TypeCarrier, str]
    ) -> dict[TypeCarrier, str] | RetypingObstacle | None:
        """Revise the type changes in `moves` to allow for the Casts where values enter or leave the group.

        An existing Cast of a value from outside keeps its input type. Returns the revised changes, an obstacle if the
        new Casts cost more than is gained, or None if no workable change is left.
        """
        crossings = list(self._casts_needed_at_group_boundary(moves))
        if obstacle := self._obstacle_from_boundary_casts(crossings, len(self._group.nodes)):
            return obstacle
        # A Cast that is handed a value from outside the group is its border already, and stays as it is.
        outside = {crossing.value for crossing in crossings if crossing.is_inward}
        staying = {subject for subject in moves if _input_value_if_cast(subject) in outside}
        if staying:
            moves = {subject: new for subject, new in moves.items() if subject not in staying}
            mended = set(self._group.nodes).difference(subject.node for subject in staying)
            if not mended:
                return None
            boundary_casts = list(self._casts_needed_at_group_boundary(moves))
            if obstacle := self._obstacle_from_boundary_casts(boundary_casts, len(mended)):
                return obstacle
        # Any other Cast can only be handed the new type by whatever makes its input.
        made = {value for subject in moves for value in output_values_of(subject)}
        sources = {
            value: new for each, new in moves.items() if (value := _input_value_if_cast(each)) and value not in made
        }
        return moves | sources if all(map(cast_source, sources)) else None

    def _float_constraints_to_widen(self, types: dict[str, str]) -> dict[TypeCarrier, str]:
        """The new type for each float type constraint in the group whose present type `types` widens.

        This also catches inputs that the target does not object to, such as an attention mask. Runtimes have poor
        support for nodes that mix float types.
        """
        widened = {old: new for old, new in types.items() if old in FLOATS and holds_all_values_of(new, old)}
        inputs = (c for node in self._group.nodes if not node.bodies for c in node_constraints(node))
        return {
            c: new
            for c in inputs
            if (new := widened.get(self._numbers.present_type_of(c))) and _is_retypable_op_or_value(c)
        }

    def _count_problems_after_retyping(self, moves: Moves) -> int | None:
        """Count the group's nodes that are still a problem after the type changes `moves`, over all targets.

        None if a node does not improve on the group's own target, or gets worse on any target.
        """
        count = 0
        for placement, node in product(self._placements, self._group.nodes):
            before, after = placement.placement_with_types(node, {}), placement.placement_with_types(node, moves)
            if after.severity > before.severity:
                return None
            if placement is self._own and (after is NodePlacement.UNCHECKED or after.severity == before.severity):
                return None
            count += after.is_problem
        return count

    def _casts_needed_at_group_boundary(self, moves: Moves) -> Iterator[_GroupBoundaryCast]:
        numbers = self._numbers
        made = {value: new for subject, new in moves.items() for value in output_values_of(subject)}
        read = {
            v: new for subject, new in moves.items() if isinstance(subject, TypeConstraint) for v in subject.operands
        }
        for value, new in read.items():
            if value not in made and not self._can_retype_at_producer(value, new, moves):
                is_given = value.is_model_input or bool(value.stored_type)
                yield _GroupBoundaryCast(value, numbers.present_type_of(value), new, is_given, is_inward=True)
        for value, new in made.items():
            if outside := [use for use in type_sensitive_uses(value) if constraint_of_use(use) not in moves]:
                yield _GroupBoundaryCast(
                    value, new, numbers.present_type_of(value), all(map(is_model_output, outside)), is_inward=False
                )

    def _can_retype_at_producer(self, value: Value, new: str, moves: Moves) -> bool:
        if not self._numbers.retyping_keeps_later_cast_results(value, new):
            return False
        if value.stored_tensor is not None and not self._typing.facts.constants.is_overridable(value):
            return (
                tensors.element_count(value.stored_tensor) <= tensors.SMALL
                or BITS[new] <= BITS[self._numbers.present_type_of(value)]
            )
        return self._numbers.can_change_cast_target(value, new) and all(
            constraint_of_use(use) in moves for use in type_sensitive_uses(value)
        )

    def _obstacle_from_boundary_casts(
        self, crossings: list[_GroupBoundaryCast], mended: int
    ) -> RetypingObstacle | None:
        """Return an obstacle if the new Casts around the group cost a target more than it gains; else None.

        `crossings` are those Casts, and `mended` is the number of nodes that the change of type helps.
        """
        group = self._group
        for placement in self._placements:
            before = [placement.decision_for_node(node).where.severity for node in group.nodes]
            node_placements = {each: _where_boundary_cast_would_run(placement, each) for each in crossings}
            troubled = [each for each in crossings if node_placements[each].is_problem]
            after = [node_placements[each].severity for each in troubled]
            was, now = max(before), max(after, default=0)
            if placement is self._own:
                is_gain = now < was or (len(troubled) < mended and self._is_retyping_worth_cpu_casts(troubled))
                if now > was or not is_gain:
                    return _unsupported_cast_obstacle(
                        placement, max(troubled, key=lambda each: node_placements[each].severity)
                    )
                continue
            # One target may be slowed down so that another can run the model at all.
            is_lesser_evil = (
                group.representative_decision.where.is_refusal and now < group.representative_decision.where.severity
            )
            if (now, after.count(now)) > (was, before.count(was)) and not is_lesser_evil:
                return _unsupported_cast_obstacle(placement, troubled[after.index(now)])
        return None

    def _is_retyping_worth_cpu_casts(self, falling_back: list[_GroupBoundaryCast]) -> bool:
        """Whether running the group on the accelerator is worth new Casts that fall back to the CPU.

        It is not for a group that the target refuses. Nor is it for one that only handles masks or indices, unless the
        new Casts can merge with existing ones.
        """
        if self._group.representative_decision.where.is_refusal:
            return False
        has_layers = any(node.op in traits.HEAVY for node in self._group.nodes)
        has_floats = any(self._numbers.present_type_of(subject) in FLOATS for subject in self._subjects)
        # After another Cast, the new one reads what that reads, and so need not fall back.
        are_avoidable = all(each.is_inward and cast_source(each.value) for each in falling_back)
        return has_layers or has_floats or are_avoidable


def _where_boundary_cast_would_run(placement: ModelPlacement, crossing: _GroupBoundaryCast) -> NodePlacement:
    value = crossing.value
    where = placement.placement_of_new_cast(crossing.source, crossing.to, is_at_interface=crossing.is_at_interface)
    producer = placement.decision_for_node(value.node).where if value.node else None
    is_off_device = producer in (NodePlacement.SHAPE, NodePlacement.FOLDED) or (
        value.stored_type and not value.is_model_input
    )
    return NodePlacement.FOLDED if where is NodePlacement.FALLBACK and is_off_device else where


def _unsupported_cast_obstacle(placement: ModelPlacement, crossing: _GroupBoundaryCast) -> RetypingObstacle:
    value, name = crossing.value, placement.target.name
    old = placement.typing.types.intended(value)
    lack = f"{name} has no Cast {'from' if old == crossing.source else 'to'} {old}"
    if crossing.is_at_interface and not value.stored_type:
        port = "input" if value.is_model_input else "output"
        return RetypingObstacle(f"{lack}, and `{value.name}` is a model {port}; export it in another type")
    return RetypingObstacle(f"{lack}, and `{value.name}` has to stay {old}")


def _is_retypable_op_or_value(subject: TypeCarrier) -> bool:
    if isinstance(subject, TypeConstraint):
        return subject.retyping_spares_other_outputs and subject.op != "BitCast"
    return (
        subject.producer_op in traits.TYPE_ATTRIBUTES
        or subject.stored_tensor is not None
        or cast_source(subject) is not None
    )


def _input_value_if_cast(subject: TypeCarrier) -> Value | None:
    return subject.operands[0] if isinstance(subject, TypeConstraint) and is_cast_input(subject.uses[0]) else None


def _extend_retyping_through_calls(moves: dict[TypeCarrier, str]) -> None:
    """Add to `moves` the same type changes for the function arguments and results that the values pass through.

    No Cast is then needed where a value enters or leaves a function.
    """
    subjects = list(moves)
    for subject in subjects:  # grows as it is read
        before = map(producing_constraint, subject.operands) if isinstance(subject, TypeConstraint) else ()
        after = (constraint_of_use(use) for value in output_values_of(subject) for use in value.uses)
        for passage in (*before, *after):
            if passage and passage.node.is_call and passage not in moves:
                moves[passage] = moves[subject]
                subjects.append(passage)
