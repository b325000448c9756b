"""Generate seeded random inputs for a model, of several kinds that each make narrow types fail in another way."""

import math
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.model.dtypes import ALL_FLOATS, BITS, HALVES, INT_RANGES, INTS, innermost_type, type_inside_container
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES, numpy_stand_in_type, round_to_half
from onnxlint.runtime.emulation.runner import Feed, Feeds
from onnxlint.runtime.failures import FailureCause, RunError
from onnxlint.runtime.inputs.axes import AxisKind, AxisSizes, InputShapePlanner, PortAxes
from onnxlint.runtime.inputs.ports import InputSpec
from onnxlint.runtime.inputs.roles import SAMPLE_RATE, InputMeaning, InputRole, guess_input_role

ANY_RANK = 3

_PITCHES = (100, 180)  # in hertz, from start to end
_SYLLABLES = 3  # in a second, each followed by a pause
# The first three resonances of the vowels in "father", "heed", "who" and "head", in hertz.
_VOWELS = np.array([(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480)])
_BANDWIDTH = 100  # of a resonance
_OVERTONES = 40  # of the highest pitch, that stay below half the sample rate


class GeneratedInputKind(StrEnum):
    """The kinds of generated input, such as large numbers or long sequences, that test low-precision types."""

    ORDINARY = "ordinary"
    LARGE = "large"
    LONG = "long"
    LARGE_ID = "large-id"
    EMPTY = "empty"  # a cache, or another input that is only measured or appended to


class RandomInputRecipe(NamedTuple):
    """All the settings that determine one set of generated inputs."""

    kind: GeneratedInputKind
    sizes: AxisSizes
    offset: int = 0  # of ids and timestamps
    is_fraction: bool = False  # floats lie between 0 and 1, or are such numbers scaled
    has_fractional_pictures: bool = False  # only pictures do
    is_shifted: bool = False  # normal noise has a mean of one deviation, so that its sums grow with their length
    is_padded: bool = False  # masks end in zeros
    flag: bool = True
    has_mixed_flags: bool = False  # every second one is the opposite
    is_textlike: bool = False  # low ids are the most frequent
    draw: int = 0  # other numbers of the same kind


LARGE_SCALE = 300  # its square overflows float16, and a linear layer's output does not
# Past the integers of float16 but in its range; past those of float32; past int32, as a time in milliseconds is.
OFFSETS = (30_000, 100_000_000, 1_700_000_000_000)
MOST_ELEMENTS = 1 << 24  # in all inputs together: a batch of large images
_MOST_AXES = 32  # that every version of NumPy allows
_SPREAD = 100  # of ordinary integers, and of ids and timestamps above their offset
_DEVIATIONS = 3  # how far normal noise reaches, for all practical purposes
_MARGIN = 2**-8  # keeps a fraction from rounding to 0 or 1, even in bfloat16
_USUAL_SETTING = (0.5, 1)
_SEQUENCE_LENGTH = 2
_PICTURE_CHANNELS, _LEAST_SIDE = (1, 3, 4), 16
# Where tokenizers keep the marks of a text's start and end: WordPiece, then SentencePiece and RoBERTa's, then GPT-2's.
_SPECIAL_TOKENS = (101, 1, 2, -1, 102)
_SMALLEST_VOCABULARY = 1000  # a smaller table holds positions, types or characters


class InputGenerator:
    """Generates arrays for a model's inputs. The same recipe always gives the same arrays."""

    def __init__(self, facts: ProgramFacts, ports: list[InputSpec]) -> None:
        self.ports = ports
        self.roles = [guess_input_role(facts, port) for port in ports]
        self.layouts = InputShapePlanner(ports, self.roles)

    def has_input_with_meaning(self, meaning: InputMeaning) -> bool:
        """Whether any model input was guessed to have this meaning, such as a mask or an index."""
        return any(role.meaning is meaning for role in self.roles)

    def image_inputs(self, rank: int) -> list[InputSpec]:
        """The float inputs that are laid out as a batch of pictures, with their few channels first or last."""
        entries = zip(self.ports, self.roles, self.layouts.axis_sizes_or_kinds(rank), strict=True)
        return [port for port, role, axes in entries if _is_float_data(port, role) and _is_laid_out_as_picture(axes)]

    def has_float_data(self) -> bool:
        """Whether any input is plain float data, not a mask or a setting, and so can be tried with large values."""
        return any(map(_is_float_data, self.ports, self.roles))

    def has_input_for_large_id(self, offset: int) -> bool:
        """Whether any model input may be an id or a timestamp, and can hold numbers as large as `offset`."""
        return any(_can_hold_large_id(port, role, offset) for port, role in zip(self.ports, self.roles, strict=True))

    def total_element_count(self, sizes: AxisSizes) -> int:
        """How many numbers all inputs hold together at these sizes."""
        return sum(map(math.prod, self.layouts.input_shapes(sizes)))

    def generate_feeds(self, recipe: RandomInputRecipe) -> dict[str, Feed]:
        """Generate every input, by name.

        Raises `RunError` if they are too large, or of a type that cannot be generated.
        """
        if (elements := self.total_element_count(recipe.sizes)) > MOST_ELEMENTS:
            raise RunError(FailureCause.NO_INPUTS, f"they would hold {elements:,} numbers")
        if (rank := max(map(len, self.layouts.input_shapes(recipe.sizes)), default=0)) > _MOST_AXES:
            raise RunError(FailureCause.NO_INPUTS, f"one of them has {rank} axes")
        flags = [port for port, role in zip(self.ports, self.roles, strict=True) if role.meaning is InputMeaning.FLAG]
        opposed = flags[1::2] if recipe.has_mixed_flags else []
        fractions = self.image_inputs(recipe.sizes.rank) if recipe.has_fractional_pictures else []
        feeds: dict[str, Feed] = {}
        entries = zip(self.ports, self.roles, self.layouts.input_shapes(recipe.sizes), strict=True)
        for seed, (port, role, shape) in enumerate(entries):
            random = np.random.default_rng(seed + recipe.draw * len(self.ports))
            is_fraction = recipe.is_fraction or port in fractions
            own = recipe._replace(flag=recipe.flag != (port in opposed), is_fraction=is_fraction)
            draw = _ArrayGenerator(port, role, shape, own, random)
            type_ = type_inside_container(port.type, "optional") or port.type
            if type_inside_container(type_, "seq") in BITS:
                feeds[port.value.name] = [draw.generate_array() for _ in range(_SEQUENCE_LENGTH)]
            elif type_ in BITS:
                feeds[port.value.name] = draw.generate_array()
            else:
                raise RunError(FailureCause.NO_INPUTS, f"`{port.value.name}` is a {port.type}")
        return feeds


def _is_float_data(port: InputSpec, role: InputRole) -> bool:
    return role.meaning is InputMeaning.DATA and innermost_type(port.type) in ALL_FLOATS


def _is_laid_out_as_picture(axes: PortAxes) -> bool:
    if len(axes) != 4:
        return False
    layouts = ((axes[1], axes[2:]), (axes[3], axes[1:3]))
    return any(
        channels in _PICTURE_CHANNELS and all(not isinstance(side, int) or side >= _LEAST_SIDE for side in sides)
        for channels, sides in layouts
    )


def _allowed_value_range(port: InputSpec) -> tuple[float, float]:
    dtype = innermost_type(port.type)
    largest = LARGEST_HALF_VALUES.get(dtype, math.inf)
    of_type = INT_RANGES.get(dtype, (-largest, largest))
    low, high = max(of_type[0], port.bounds.low), min(of_type[1], port.bounds.high)
    # A producer that always overflows leaves no stretch to draw from.
    has_finite_numbers = low <= high and low < math.inf and high > -math.inf
    return (low, high) if has_finite_numbers else of_type


def _can_hold_large_id(port: InputSpec, role: InputRole, offset: int) -> bool:
    """Whether this input may be an id or a timestamp, and can hold numbers as large as `offset`."""
    dtype = innermost_type(port.type)
    is_free = role.meaning is InputMeaning.DATA or role == InputRole(InputMeaning.POSITION)
    holds_ids = dtype in INTS or dtype == "float64" or port.bounds.integral
    return is_free and holds_ids and offset + _SPREAD <= _allowed_value_range(port)[1]


class _ArrayGenerator(NamedTuple):
    """Generates the array for one input, from what the input means, such as a mask, and the recipe's settings."""

    port: InputSpec
    role: InputRole
    shape: tuple[int, ...]
    recipe: RandomInputRecipe
    random: "np.random.Generator"

    def generate_array(self) -> NDArray[Any]:
        dtype = innermost_type(self.port.type)
        numbers = self._redraw_out_of_bounds(np.asarray(self._generate_numbers_for_role()))
        if dtype == "string":
            return np.asarray(numbers.astype(str), object)
        array = numbers.astype(numpy_stand_in_type(dtype))
        return round_to_half(array, dtype) if dtype in HALVES else array

    def _generate_numbers_for_role(self) -> Any:
        sizes, number, shape = self.recipe.sizes, self.role.number, self.shape
        match self.role.meaning:
            case InputMeaning.INDEX if self.recipe.is_textlike:
                return self._generate_token_ids(number or 1)
            case InputMeaning.INDEX:
                return self.random.integers(0, number or 1, shape)
            case InputMeaning.POSITION:
                positions = np.broadcast_to(
                    self._last_axis_indices() + sizes.past + self._base_value_for_large_ids(), shape
                )
                return positions % number if number else positions
            case InputMeaning.MASK:
                return 1 - self._generate_attention_mask() if number else self._generate_attention_mask()
            case InputMeaning.FLAG:
                return np.full(shape, self.recipe.flag)
            case InputMeaning.COUNT:
                return np.full(shape, sizes.trips)
            case InputMeaning.LENGTH:
                return np.full(shape, sizes.length + (number or 0))
            case InputMeaning.TOTAL_LENGTH:
                return np.full(shape, sizes.past + sizes.length + (number or 0))
            case InputMeaning.SHAPE:  # every element in the first dimension fits any tensor
                return np.where(self._last_axis_indices() == 0, -1, np.ones(shape, int))
            case InputMeaning.SETTINGS:
                return self.random.uniform(*_USUAL_SETTING, shape)
            case InputMeaning.FIXED:
                return np.full(shape, number)
        return self._generate_generic_random_numbers()

    def _generate_token_ids(self, vocabulary: int) -> NDArray[Any]:
        """Generate token ids like those of real text: mostly low ids, with some special tokens among them.

        Low ids and special tokens tend to cause a model's largest activations.
        """
        ids = np.asarray(np.floor((vocabulary + 1) ** self.random.uniform(0, 1, self.shape)) - 1)
        if vocabulary >= _SMALLEST_VOCABULARY and self.shape:
            # Spread over the first half of each row, which is never padding.
            places = np.linspace(0, self.shape[-1] // 2, len(_SPECIAL_TOKENS), endpoint=False).astype(int)
            if len(set(places)) == len(places):
                ids[..., places] = np.mod(_SPECIAL_TOKENS, vocabulary)
        return ids

    def _last_axis_indices(self) -> NDArray[Any]:
        return np.arange(self.shape[-1]) if self.shape else np.array(0)

    def _base_value_for_large_ids(self) -> int:
        """The number to add to generated ids or timestamps to make them large, or 0.

        It is the largest of `OFFSETS` that the input can hold and the recipe allows.
        """
        wanted = (offset for offset in OFFSETS if offset <= self.recipe.offset)
        return max((offset for offset in wanted if _can_hold_large_id(self.port, self.role, offset)), default=0)

    def _generate_attention_mask(self) -> NDArray[Any]:
        """An attention mask, padded at the end of each row if the recipe asks. A row's first half is never padding."""
        if not self.recipe.is_padded or not self.shape or self.shape[-1] < 2:
            return np.ones(self.shape, int)
        kept = self.random.integers(self.shape[-1] // 2, self.shape[-1], (*self.shape[:-1], 1))
        return np.asarray(self._last_axis_indices() < kept, int)

    def _generate_generic_random_numbers(self) -> Any:
        dtype, offset = innermost_type(self.port.type), self._base_value_for_large_ids() or self.role.number or 0
        if dtype in ("uint8", "int8"):  # pixels, or quantised numbers
            return self.random.integers(*INT_RANGES[dtype], self.shape, endpoint=True)
        if dtype not in ALL_FLOATS:  # not zero, which would crash an integer division
            return offset + self.random.integers(1, _SPREAD, self.shape)
        if offset:
            return offset + self.random.uniform(0, _SPREAD, self.shape)
        if math.prod(self.shape) == 1:  # a scale, a rate or a threshold
            return self._scale_factor_for_large_inputs() * self.random.uniform(*_USUAL_SETTING, self.shape)
        if self.recipe.is_fraction:
            return self._scale_factor_for_large_inputs() * self.random.uniform(_MARGIN, 1 - _MARGIN, self.shape)
        noise = self.random.standard_normal(self.shape, np.float64 if dtype == "float64" else np.float32)
        return self._scale_factor_for_large_inputs() * (noise + 1 if self.recipe.is_shifted else noise)

    def _scale_factor_for_large_inputs(self) -> int:
        return LARGE_SCALE if self.recipe.kind is GeneratedInputKind.LARGE else 1

    def _redraw_out_of_bounds(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Replace numbers outside the input's allowed range by random ones inside it, drawn near to zero.

        The numbers are also rounded if the input takes only whole numbers.
        """
        low, high = _allowed_value_range(self.port)
        if (outside := (numbers < low) | (numbers > high)).any():
            width = 2 * _DEVIATIONS * self._scale_factor_for_large_inputs()
            start = max(low, min(-width / 2, high - width))
            numbers = np.where(outside, self.random.uniform(start, min(high, start + width), self.shape), numbers)
        if numbers.dtype.kind == "f" and (self.port.bounds.integral or innermost_type(self.port.type) in INT_RANGES):
            return np.asarray(np.rint(numbers))
        return numbers


def axis_sizes_in_feeds(inputs: InputGenerator, given: Feeds, length: int = 1) -> AxisSizes:
    """Work out the batch size, sequence length and other dynamic sizes from the arrays in `given`.

    The KV cache's length is 0 unless those arrays show otherwise.
    """
    found: dict[AxisKind | int, int] = {}
    for port, layout in zip(inputs.ports, inputs.layouts.axis_sizes_or_kinds(ANY_RANK), strict=True):
        if isinstance(feed := given.get(port.value.name), np.ndarray):
            found = dict(zip(layout, feed.shape, strict=False)) | found
    if AxisKind.TOTAL in found:
        length = found[AxisKind.TOTAL] - found.get(AxisKind.PAST, 0)
    length = found.get(AxisKind.LENGTH, length)
    past = found.get(AxisKind.PAST, max(found.get(AxisKind.TOTAL, 0) - length, 0))
    return AxisSizes(found.get(AxisKind.BATCH, 1), length, found.get(AxisKind.OTHER, length), past, ANY_RANK)


def fill_missing_inputs(inputs: InputGenerator, given: Feeds, length: int = 1) -> dict[str, Feed]:
    """The given inputs, plus generated arrays of matching sizes for the model's other inputs.

    `length` is the sequence length to use if no given input shows one. Boolean inputs such as `use_cache` are true,
    unless the model has a KV cache and that is empty.
    """
    sizes = axis_sizes_in_feeds(inputs, given, length)
    is_first_step = not sizes.past and any(
        AxisKind.PAST in layout for layout in inputs.layouts.axis_sizes_or_kinds(sizes.rank)
    )
    recipe = RandomInputRecipe(GeneratedInputKind.ORDINARY, sizes, flag=not is_first_step, is_textlike=True)
    return inputs.generate_feeds(recipe) | dict(given)


def synthesize_speech(length: int) -> NDArray[Any]:
    """Generate `length` samples of synthetic speech, with a root mean square of 1.

    It is a sawtooth wave of rising pitch, shaped into vowels and syllables. Speech causes far larger activations in
    some of a model's filters than noise of the same loudness does.
    """
    syllables, pitch = np.arange(length) * _SYLLABLES / SAMPLE_RATE, np.linspace(*_PITCHES, length)
    phase, resonances = 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE, _VOWELS[syllables.astype(int) % len(_VOWELS)].T
    wave = np.zeros(length)
    for overtone in range(1, _OVERTONES):
        gain = (1 / (1 + np.square((overtone * pitch - resonances) / _BANDWIDTH))).sum(axis=0)
        wave += gain * np.sin(overtone * phase) / overtone
    wave *= np.maximum(np.sin(2 * np.pi * syllables), 0)
    return np.asarray(wave / np.sqrt(np.square(wave).mean()))
