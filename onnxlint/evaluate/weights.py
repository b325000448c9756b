"""Match a model's constants with those of its source, by content, and say how each has come from its match.

Tools rename, transpose, pack and rescale weights, so names and readers only suggest which tensor to look at first.
"""

import math
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from onnxlint.analysis.facts.idioms.masks import CONVERTED_MASK
from onnxlint.analysis.facts.quantized.weights import DequantizedArray, QuantizedWeightReader, quantized_constants
from onnxlint.analysis.facts.rounding import CONVERTER_CLAMP_LIMITS
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.judge.errors import Array, root_mean_square
from onnxlint.evaluate.pairing import ValuePairing
from onnxlint.evaluate.stored_floats import StoredFloats
from onnxlint.ir.graph import Use, Value
from onnxlint.model import arrays, tensors
from onnxlint.model.dtypes import CODES, FLOATS, HALVES, SIGNIFICANT_BITS
from onnxlint.model.proto import TensorProto
from onnxlint.ops import traits
from onnxlint.runtime.emulation.builder import Disturbance
from onnxlint.runtime.emulation.disturbances import (
    MAX_HAND_WRITTEN_ELEMENTS,
    add_rounding_to_multiple,
    constant_rounding_perturbations,
)

# Tables of positions or frequencies fit. Beyond it lie weights, which would make the file grow.
_MOST_RESTORED_ELEMENTS = 1 << 17
_TINY = 1e-6  # converters lift what is smaller to 1e-7, or to float16's least number
_LEAST_STEP = 2.0**-24  # between float16's smallest numbers
_HALF_STEP = 0.51  # with room for the rounding of the scale itself
_LEAST_WEIGHT, _FEWEST_OFF = 64, 16  # numbers in a weight, and those of them that have to be off for it to be stale
_LEAST_LIKENESS = 0.9  # the cosine from which a weight is its source's, trained on; unrelated ones have about 0.2
_BEYOND_CHANCE = 3  # standard deviations
_CORNER = 16  # rows and columns, by which a wrong candidate is told
_FIRST_OPSET_WITH_ROUND = 11
Constant = DequantizedArray | StoredFloats  # the real numbers of one of the variant's tensors


class WeightRelation(Enum):
    """How a constant relates to its best match in the source model: rounded, rescaled, stale or unrelated."""

    ROUNDED = auto()  # or copied, clamped or flushed to zero
    RESCALED = auto()  # each channel has a factor of its own, as after an optimiser has folded a norm into it
    STALE = auto()  # it is much like its match, and no rounding of it
    FOREIGN = auto()  # the source has tensors of its shape, and none is like it


class SourceTensorCandidate(NamedTuple):
    """A tensor of the source model that a constant may have been made from, possibly by transposing it."""

    value: Value  # a float constant of the source
    is_transposed: bool = False


class WeightMatch(NamedTuple):
    """A constant's counterpart in the source, and how far the two differ."""

    kinship: WeightRelation
    source: SourceTensorCandidate
    off: int = 0  # how many numbers are no rounding of the source's
    step: float = 0.0  # the coarseness of the quantiser that would do as much to the source
    factors: Array | None = None  # by which the source's channels were rescaled


class WeightMatcher:
    """Pairs the constants of a converted or quantised model with those of its source model, by content.

    It also says how each was derived, for example by rounding.
    """

    def __init__(self, typing: TypeCheckResult, source: TypeCheckResult, pairing: ValuePairing) -> None:
        self.typing, self._source, self._pairing = typing, source, pairing
        self._own = QuantizedWeightReader(typing.facts.quant_parameter_reader)
        self._quantized = dict(quantized_constants(typing.facts.quant_parameter_reader, typing.program))
        has_bfloat16 = "bfloat16" in {*typing.program.stored_tensor_types, *typing.types.table.values()}
        # A whole step, since float16 may lie between a source and its int8 weights too.
        self._relative_step = 2.0 ** (1 - SIGNIFICANT_BITS["bfloat16" if has_bfloat16 else "float16"])
        self._matches: dict[Value, list[WeightMatch]] = {}
        self._corners: dict[tuple[int, ...], Array] = {}

    def find_source_matches(self, value: Value) -> list[WeightMatch]:
        """The source model's tensors that best match a constant.

        There is usually one, three for attention's packed Q, K and V weights, and none if no shape fits.
        """
        if value not in self._matches:
            stored = self._read_dequantized(value)
            parts = [] if stored is None else self._split_packed_qkv(value, stored)
            self._matches[value] = [self._find_best_match(value, part) for part in parts]
        return self._matches[value]

    @cached_property
    def relations_to_source(self) -> dict[Value, WeightRelation]:
        """Map each constant to how it was derived from the source model. This reads all weights.

        A constant that packs several tensors gets the relation of its least similar part.
        """
        parameters = {used for each in self._quantized.values() for used in each.scale_and_zero_point_inputs}
        floats = (value for value in _readable_float_constants(self.typing) if value not in parameters)
        matched = ((value, self.find_source_matches(value)) for value in (*floats, *self._quantized))
        return {
            value: max((each.kinship for each in found), key=lambda k: k.value) for value, found in matched if found
        }

    def constants_with_relation(self, *kinships: WeightRelation) -> list[Value]:
        """The constants that have one of these relations to the source."""
        return [value for value, kinship in self.relations_to_source.items() if kinship in kinships]

    def weights_from_other_training(self) -> list[Value]:
        """The constants that show, without a run, that the model was not made from this source.

        They are those that resemble a source tensor but differ by more than rounding. If there are none, and no weight
        resembles any of the source's, all the weights are returned.
        """
        weights = [value for value in self.relations_to_source if _is_weight_shape(_shape_of(value))]
        is_foreign = (
            all(self.relations_to_source[value] is WeightRelation.FOREIGN for value in weights)
            and not self.has_undecodable_weights
        )
        return self.constants_with_relation(WeightRelation.STALE) or (weights if is_foreign else [])

    @property
    def are_most_weights_unlike_source(self) -> bool:
        """Whether over half of the comparable weights resemble no tensor of the source model."""
        kinships = [
            kinship for value, kinship in self.relations_to_source.items() if _is_weight_shape(_shape_of(value))
        ]
        return 2 * kinships.count(WeightRelation.FOREIGN) > len(kinships)

    @property
    def has_rescaled_quantized_weights(self) -> bool:
        """Whether some quantised weights are the source's times a factor for each channel."""
        return any(value in self._quantized for value in self.constants_with_relation(WeightRelation.RESCALED))

    @property
    def has_undecodable_weights(self) -> bool:
        """Whether some quantised weights are stored in a format that onnxlint cannot dequantise."""
        return any(
            self._read_dequantized(value) is None for value in self._quantized if not self.find_source_matches(value)
        )

    def is_rounded_from_source(self, value: Value) -> bool:
        """Whether a constant equals one whole tensor of the source model, apart from rounding."""
        return [match.kinship for match in self.find_source_matches(value)] == [WeightRelation.ROUNDED]

    def floats_before_rounding(self, value: Value) -> Array | None:
        """The source model's floats that a constant was rounded from, in the constant's layout; or None."""
        return (
            self._stored_floats_of_candidate(self.find_source_matches(value)[0].source).numbers.astype(np.float32)
            if self.is_rounded_from_source(value)
            else None
        )

    def replacements_for_source_tensors(self, value: Value, most_bytes: int) -> dict[Value, TensorProto]:
        """Map each source tensor that this constant matches to a replacement that has the constant's changes.

        A rescaled match gets the source's numbers times the channel factors, and so stays free of the constant's
        rounding. Any other match gets the constant's numbers, if it is unambiguous and differs by more than rounding.
        Empty if the constant takes more than `most_bytes` as float32.
        """
        stored, changed = self._read_dequantized(value), {}
        if stored is None or 4 * math.prod(stored.shape) > most_bytes:
            return {}
        for part, match in zip(self._split_packed_qkv(value, stored), self.find_source_matches(value), strict=True):
            if match.source.value.stored_type == "float64":
                continue
            if match.factors is not None:
                numbers = self._stored_floats_of_candidate(match.source).numbers * match.factors
            elif match.kinship is not WeightRelation.ROUNDED and self._is_match_unambiguous(value, match, part):
                numbers = part.numbers
            else:
                continue
            changed[match.source.value] = _float32_tensor(numbers.T if match.source.is_transposed else numbers)
        return changed

    def _is_match_unambiguous(self, value: Value, match: WeightMatch, stored: Constant) -> bool:
        """Whether the matched source tensor surely corresponds to the constant `value`.

        That holds if it has the same name or reader, or if it is the source's only tensor of that shape and no scalar.
        """
        others = {candidate.value for candidate in self._source_tensors_by_shape[stored.shape]}
        return match.source.value in self._pairing.find_counterparts(value) or (len(others) == 1 and bool(stored.shape))

    def original_float32_tensor(self, constant: Value) -> tuple[TensorProto, bool] | None:
        """The source's float32 tensor for a small constant, and whether their numbers are equal; None if unknown.

        The constant's own type says nothing, since a repair may have stored its rounded numbers in float32.
        """
        if not self._may_restore_constant(constant) or len(found := self.find_source_matches(constant)) != 1:
            return None
        (match,), stored = found, self._own.read_array(constant)
        assert stored is not None
        # Many small constants round to 0 or to a clamp, so for those only the graph can tell which it was.
        is_certain = stored.size > MAX_HAND_WRITTEN_ELEMENTS or match.source.value in self._pairing.find_counterparts(
            constant
        )
        if match.kinship is not WeightRelation.ROUNDED or match.off or not is_certain:
            return None
        with np.errstate(over="ignore"):
            numbers = self._stored_floats_of_candidate(match.source).numbers.astype("<f4")
        return _float32_tensor(numbers), np.array_equal(numbers, stored, equal_nan=True)

    @cached_property
    def originals_of_changed_constants(self) -> dict[Value, TensorProto]:
        """The source's tensor for each small constant whose numbers a conversion has changed."""
        originals = ((value, self.original_float32_tensor(value)) for value in _readable_float_constants(self.typing))
        return {value: found[0] for value, found in originals if found and not found[1]}

    def hooks_rounding_source_constants(self) -> dict[Use, Disturbance]:
        """Run-time hooks that round the source model's constants about as coarsely as this model stores them.

        They are keyed by the node input that reads the constant.
        """
        roundings: dict[Use, Disturbance] = {}
        for half in sorted(HALVES.intersection(self.typing.program.stored_tensor_types), reverse=True):
            roundings |= constant_rounding_perturbations(self._source, half)
        can_round = self._source.program.main.opsets.get("", 0) >= _FIRST_OPSET_WITH_ROUND
        for match in (
            match for value in self._quantized if can_round for match in self.find_source_matches(value) if match.step
        ):
            uses = (use for use in match.source.value.uses if not use.node.is_scope_output_node)
            roundings |= dict.fromkeys(uses, partial(add_rounding_to_multiple, match.step))
        return roundings

    def _may_restore_constant(self, value: Value) -> bool:
        """Whether a fix may replace this constant with the source model's original.

        False for a model input's default, a very large tensor, and all but small weights of an op such as MatMul or
        Conv.
        """
        if value.full_stored_tensor is None or value.stored_type not in FLOATS - {"float64"} or not value.uses:
            return False
        count = tensors.element_count(value.full_stored_tensor)
        is_weight = count > tensors.SMALL and any(node.op in traits.HEAVY for node, _ in value.uses)
        is_interface = value.is_input and self.typing.program.model.allows_overriding_initializers
        return count <= _MOST_RESTORED_ELEMENTS and not is_weight and not is_interface

    def _read_dequantized(self, value: Value) -> Constant | None:
        if value in self._quantized:
            return self._own.dequantize(self._quantized[value])
        if (
            value in self._correctly_typed_float_constants
            and value.full_stored_tensor is not None
            and _is_weight_shape(_shape_of(value))
        ):
            return StoredFloats(self.typing.program.model, value.full_stored_tensor)
        numbers = self._own.read_array(value)
        return None if numbers is None else DequantizedArray(numbers)

    def _split_packed_qkv(self, value: Value, stored: Constant) -> list[Constant]:
        """Split an attention op's packed constant into its query, key and value parts.

        Any other constant is returned whole. The list is empty if the source has no tensor of a fitting shape.
        """
        shape = stored.shape
        if 0 in shape:
            return []
        is_packed = any(node.op in traits.ATTENTION for node, _ in value.uses) and shape and shape[-1] % 3 == 0
        if (
            is_packed
            and shape not in self._source_tensors_by_shape
            and (*shape[:-1], third := shape[-1] // 3) in self._source_tensors_by_shape
        ):
            return [stored.select_elements((..., slice(start, start + third))) for start in range(0, shape[-1], third)]
        return [stored] if shape in self._source_tensors_by_shape else []

    @cached_property
    def _source_tensors_by_shape(self) -> dict[tuple[int, ...], list[SourceTensorCandidate]]:
        by_shape: dict[tuple[int, ...], list[SourceTensorCandidate]] = {}
        for value in _readable_float_constants(self._source):
            shape = _shape_of(value)
            by_shape.setdefault(shape, []).append(SourceTensorCandidate(value))
            if len(shape) == 2:
                by_shape.setdefault(shape[::-1], []).append(SourceTensorCandidate(value, is_transposed=True))
        return by_shape

    @cached_property
    def _correctly_typed_float_constants(self) -> dict[Value, None]:
        """The model's readable float constants that are used in the type in which they are stored."""
        intended = self.typing.types.intended
        return dict.fromkeys(
            value for value in _readable_float_constants(self.typing) if intended(value) == value.stored_type
        )

    @cached_property
    def _readable_source_constants(self) -> set[Value]:
        return set(_readable_float_constants(self._source))

    def _find_best_match(self, value: Value, stored: Constant) -> WeightMatch:
        tried: dict[SourceTensorCandidate, WeightMatch] = {}
        for candidate in self._candidate_source_tensors(value, stored):
            if candidate not in tried:
                tried[candidate] = self._compare_with_candidate(stored, candidate)
                if tried[candidate].kinship is WeightRelation.ROUNDED:
                    break
        return min(tried.values(), key=lambda match: match.kinship.value)

    def _candidate_source_tensors(self, value: Value, stored: Constant) -> Iterator[SourceTensorCandidate]:
        """Yield the source model's tensors that a constant may have been made from, the likeliest first.

        Matches by name or by reader come first. Then come the tensors of the same shape whose first numbers are
        nearest, by distance and then by cosine.
        """
        for other in self._pairing.find_counterparts(value):
            if other in self._readable_source_constants and _shape_of(other) == stored.shape:
                yield SourceTensorCandidate(other)
        start = stored.select_elements(slice(_CORNER)) if len(stored.shape) > 1 else stored
        candidates, corner = self._source_tensors_by_shape[stored.shape], _top_left_block(start.numbers)
        if stored.shape not in self._corners:
            self._corners[stored.shape] = np.stack([self._read_top_left_block(each) for each in candidates])
        corners = self._corners[stored.shape]
        distances = np.square(corners - corner).sum(axis=(1, 2))
        # Tensors that begin alike, as with a row of zeros, are told apart only by the rest.
        yield from (candidates[index] for index in np.flatnonzero(distances == distances.min())[:_CORNER])
        yield candidates[int(np.argmax(_mean_cosine_similarities(corners, corner)))]

    def _read_top_left_block(self, candidate: SourceTensorCandidate) -> Array:
        """Read a small block from the start of a source tensor, by which to rank candidates cheaply."""
        shape = _shape_of(candidate.value)
        rows = min(shape[0], _CORNER) if len(shape) > 1 else 1
        needed = rows * math.prod(shape[1:]) if len(shape) > 1 else min(math.prod(shape), _CORNER**2)
        start = self._stored_floats_of_candidate(candidate).first_numbers(needed)
        corner = _top_left_block(start.reshape(rows, -1) if len(shape) > 1 else start)
        return corner.T if candidate.is_transposed else corner

    def _stored_floats_of_candidate(self, candidate: SourceTensorCandidate) -> StoredFloats:
        tensor = candidate.value.full_stored_tensor
        assert tensor is not None  # only readable constants are candidates
        return StoredFloats(self._source.program.model, tensor, is_transposed=candidate.is_transposed)

    def _compare_with_candidate(self, stored: Constant, candidate: SourceTensorCandidate) -> WeightMatch:
        source = self._stored_floats_of_candidate(candidate)
        is_weight = _is_weight_shape(source.shape)
        off, step = self._count_mismatches_and_fit_scale(stored, source)
        if off < (_FEWEST_OFF if is_weight else 1):
            return WeightMatch(WeightRelation.ROUNDED, candidate, off, step)
        with np.errstate(all="ignore"):
            fits = list(_fit_per_channel_factors(stored.numbers, source.numbers)) if is_weight else []
        if not _is_layer_output_scaled(candidate.value):  # a factor for each single number would explain anything
            fits = [factors for factors in fits if factors.size < math.prod(source.shape)]
        for factors in fits:
            left, finer_step = self._count_mismatches_and_fit_scale(stored, source, factors)
            if left < _FEWEST_OFF:
                return WeightMatch(WeightRelation.RESCALED, candidate, off, finer_step, factors)
        if is_weight and _cosine_similarity(stored.numbers, source.numbers) >= _LEAST_LIKENESS:
            return WeightMatch(WeightRelation.STALE, candidate, off)
        return WeightMatch(WeightRelation.FOREIGN, candidate, off)

    def _count_mismatches_and_fit_scale(
        self, stored: Constant, source: StoredFloats, factors: Array | None = None
    ) -> tuple[int, float]:
        """Count the elements that differ from the source's by more than rounding, and estimate a scale.

        The scale is that of a quantiser which would add as much error as was found. Returns (count, scale).
        """
        off, squares, share, size = 0, 0.0, _HALF_STEP, math.prod(source.shape)
        if factors is not None:  # a fitted factor is itself a little off, the more so the fewer numbers it has
            share += _BEYOND_CHANCE * math.sqrt(factors.size / size)
        with np.errstate(all="ignore"):
            for rows in source.blocks():
                part, scaled = stored.select_elements(rows), source.rows(rows)
                gain = None if factors is None else np.broadcast_to(factors, source.shape)[rows]
                scaled = scaled if gain is None else scaled * gain
                gaps = np.asarray(arrays.as_float32(part.numbers) - scaled)
                if not stored.has_step_sizes and not (gaps != 0).any():  # copied, as tools do with some weights
                    continue
                np.abs(gaps, out=gaps)
                off += self._count_gaps_larger_than_rounding(part, scaled, gaps, share)
                if stored.has_step_sizes:
                    squares += _sum_of_squares(gaps if gain is None else gaps / gain)
        step = math.sqrt(12 * squares / size)  # rounding to steps adds noise of a step over the root of 12
        return off, step if math.isfinite(step) else 0.0

    def _count_gaps_larger_than_rounding(
        self, stored: DequantizedArray, source: Array, gaps: Array, share: float
    ) -> int:
        """Count the elements that differ from the source's by more than `share` of a quantisation step.

        Differences that float rounding, clipping or a converter's clamping explains are not counted.
        """
        slack = share * stored.step_sizes + _LEAST_STEP
        if stored.has_step_sizes and ((is_near := gaps <= slack).all() or (is_near | stored.is_at_extreme_level).all()):
            return 0  # the usual case, told with less work
        if (is_near := gaps <= np.abs(source) * self._relative_step + slack).all():
            return 0
        if not (is_off := np.logical_not(is_near | stored.is_at_extreme_level)).any():
            return 0
        return int(np.count_nonzero(~_mask_of_equal_or_clamped(source[is_off], np.asarray(stored.numbers)[is_off])))


def _readable_float_constants(typing: TypeCheckResult) -> list[Value]:
    """The model's float constants that some node reads, and whose data is available."""
    stored = (
        value for _, value, _ in typing.program.stored_tensors if value and value.uses and value.stored_type in FLOATS
    )
    model = typing.program.model
    return [
        value
        for value in stored
        if value.full_stored_tensor is not None and tensors.is_readable(model, value.full_stored_tensor)
    ]


def _float32_tensor(numbers: Array) -> TensorProto:
    return TensorProto(
        data_type=CODES["float32"], dims=numbers.shape, raw_data=arrays.encode_raw_data(numbers, "float32")
    )


def _shape_of(value: Value) -> tuple[int, ...]:
    return tuple(value.full_stored_tensor.dims) if value.full_stored_tensor is not None else ()


def _sum_of_squares(gaps: Array) -> float:
    """The sum of the squares of the finite numbers."""
    total = float(np.einsum("i,i", gaps.ravel(), gaps.ravel()))
    return total if math.isfinite(total) else float(np.square(np.nan_to_num(gaps, posinf=0)).sum())


def _is_weight_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and math.prod(shape) >= _LEAST_WEIGHT


def _top_left_block(numbers: Array) -> Array:
    """A small block from the start of a tensor, as a matrix with NaN and infinity replaced by finite numbers."""
    if numbers.ndim < 2:
        corner = numbers.reshape(1, -1)[:, : _CORNER**2]
    else:
        corner = numbers[:_CORNER].reshape(min(len(numbers), _CORNER), -1)[:, :_CORNER]
    return np.asarray(np.nan_to_num(corner.astype(np.float64).clip(-(2.0**100), 2.0**100)))


def _mean_cosine_similarities(corners: Array, corner: Array) -> Array:
    """How similar each matrix in `corners` is to the matrix `corner`, as a mean absolute cosine.

    The mean is over rows or over columns, whichever gives more, so that a scale per row or per column does not hide a
    match.
    """

    def mean_cosine_along(axis: int) -> Array:
        sizes = np.sqrt(np.square(corners).sum(axis) * np.square(corner).sum(axis))
        return np.asarray((np.abs((corners * corner).sum(axis)) / np.where(sizes > 0, sizes, 1)).mean(-1))

    axes = [axis for axis in (-1, -2) if corner.shape[axis] > 1] or [-1]
    return np.asarray(np.max([mean_cosine_along(axis) for axis in axes], axis=0))


def _is_layer_output_scaled(weight: Value) -> bool:
    """Whether the layer that reads this weight is followed by a Mul, Div or BatchNormalization.

    An Add of a bias may lie between them. An optimiser could fold such factors into the weight.
    """
    results = [value for layer, _ in weight.uses for value in layer.outputs]
    results += [value for result in results for node, _ in result.uses if node.op == "Add" for value in node.outputs]
    return any(node.op in ("BatchNormalization", "Mul", "Div") for result in results for node, _ in result.uses)


def _fit_per_channel_factors(stored: Array, source: Array) -> Iterator[Array]:
    """Yield the per-channel factors that best scale `source` to `stored`, for each possible channel axis.

    An axis is skipped unless most of its factors clearly differ from 1. Channels lie along the first axis or the last,
    or the second for a ConvTranspose.
    """
    own, theirs = (np.nan_to_num(np.asarray(each, np.float32), posinf=0, neginf=0) for each in (stored, source))
    for axis in dict.fromkeys((0, source.ndim - 1, 1)):
        others = tuple(other for other in range(source.ndim) if other != axis)
        products, own_sizes, sizes = (
            np.sum(one * other, axis=others, dtype=np.float64)
            for one, other in ((own, theirs), (own, own), (theirs, theirs))
        )
        sizes = np.maximum(sizes, np.finfo(np.float32).tiny)
        factors, count = products / sizes, source.size // source.shape[axis]
        by_chance = np.sqrt(np.maximum(own_sizes - factors * products, 0) / (count * sizes))
        if np.mean(np.abs(factors - 1) > _BEYOND_CHANCE * by_chance) > 0.5:
            yield np.expand_dims(factors.astype(np.float32), others)


def _cosine_similarity(one: Array, other: Array) -> float:
    with np.errstate(all="ignore"):
        one, other = (np.nan_to_num(np.asarray(each, np.float32), posinf=0, neginf=0) for each in (one, other))
        sizes = root_mean_square(one) * root_mean_square(other)
        return float(np.mean(one * other, dtype=np.float64) / sizes) if sizes else 0.0


def _mask_of_equal_or_clamped(source: Array, stored: Array) -> Array:
    """A mask of the stored numbers that equal the source's, or are a converter's stand-in for a huge or tiny one."""
    stored = stored.astype(np.float32)
    is_same = (source == stored) | (np.isnan(source) & np.isnan(stored))
    is_limit = np.isin(np.abs(stored), CONVERTER_CLAMP_LIMITS) | (stored == CONVERTED_MASK)
    is_clamped = (is_limit & (np.abs(source) >= np.abs(stored))) | (
        np.isinf(stored) & (np.abs(source) > max(CONVERTER_CLAMP_LIMITS))
    )
    is_flushed = (np.abs(source) < _TINY) & (np.abs(stored) < _TINY)
    return np.asarray(is_same | is_flushed | (is_clamped & (np.sign(source) == np.sign(stored))))
