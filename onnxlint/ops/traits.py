"""Sets of ops that share a trait. They derive from `catalog.py`, and `record.py` says what each trait means."""

from onnxlint.ops.catalog import OPS
from onnxlint.ops.record import OpRecord, Trait

_NO_RECORD = OpRecord()
_BY_TRAIT: dict[Trait, set[str]] = {}
for _name, _record in OPS.items():
    for _trait in _record.traits:
        _BY_TRAIT.setdefault(_trait, set()).add(_name)


def op_record(op: str) -> OpRecord:
    """What `catalog.py` records about the op, such as its traits. An op that is not listed gets a blank record."""
    return OPS.get(op, _NO_RECORD)


def ops_with_any_trait(*traits: Trait) -> frozenset[str]:
    """The ops that have any of these traits."""
    return frozenset().union(*(_BY_TRAIT[trait] for trait in traits))


def _ops_with_named_range_functions(*functions: str) -> frozenset[str]:
    return frozenset(name for name, op in OPS.items() if op.transfer in functions)


CASTS = ops_with_any_trait("casts")
COPIES = ops_with_any_trait("copies")
IGNORES_TYPE = ops_with_any_trait("measures")
CONTROL_FLOW = ops_with_any_trait("control flow")
COMPARISONS = ops_with_any_trait("compares")
ROUNDS_TO_WHOLE = ops_with_any_trait("rounds")
LOGIC = ops_with_any_trait("logic")
MOVES = ops_with_any_trait("moves")
SELECTS = ops_with_any_trait("selects")
WRAPPERS = ops_with_any_trait("wraps")
FILLS = ops_with_any_trait("fills")
LIMITS = ops_with_any_trait("limits")
SUMS = ops_with_any_trait("sums")
MULTIPLIES = ops_with_any_trait("multiplies")
COUNTS = ops_with_any_trait("totals")
AVERAGES = ops_with_any_trait("averages")
PHASES = ops_with_any_trait("phase")
SOFTMAXES = ops_with_any_trait("softmax")
NORMS = ops_with_any_trait("normalizes")
RANDOM = ops_with_any_trait("random")
QUANTIZERS = ops_with_any_trait("quantizes")
HEAVY = ops_with_any_trait("heavy")
QUANTIZED_HEAVY = ops_with_any_trait("quantized heavy")
ANY_HEAVY = HEAVY | QUANTIZED_HEAVY
QUANTIZED_WEIGHTS = ops_with_any_trait("quantized weights", "packs weights")
LAYOUTS = {name: op.layout for name, op in OPS.items() if op.layout}
QDQ_FUSIONS = {name: op.qdq_fusion for name, op in OPS.items() if op.qdq_fusion}
PRODUCTS = ops_with_any_trait("product")
ATTENTION = ops_with_any_trait("attention")
CONVOLUTIONS = ops_with_any_trait("convolution")
FILTERS = ops_with_any_trait("filters")
STEPWISE = ops_with_any_trait("stepwise")
COMMUTES_WITH_ROUNDING = ops_with_any_trait("commutes")
KEEPS_RELATIVE_ERROR = ops_with_any_trait("relative error")
KEEPS_ABSOLUTE_ERROR = ops_with_any_trait("absolute error")
DECIDES = ops_with_any_trait("decides")
STEPS = ops_with_any_trait("decides", "steps")
KEEPS_INTEGERS = ops_with_any_trait("whole")
MODULAR = ops_with_any_trait("modular")
DIVIDES = ops_with_any_trait("divides")
NEVER_ENLARGES_INTEGERS = ops_with_any_trait("never enlarges")
SHRINKS = ops_with_any_trait("shrinks")
ELEMENTWISE = ops_with_any_trait("elementwise")
LACKS_FLOAT64 = ops_with_any_trait("no float64")
MIXES_FLOATS = ops_with_any_trait("mixes floats")

SCALED = frozenset(name for name, op in OPS.items() if op.scales)
ADDS_ZEROS = _ops_with_named_range_functions("padded")
# The result is one of the operands' numbers, whichever way they are rounded.
PICKS = _ops_with_named_range_functions("picked", "padded", "clipped")
OFFSETS = SUMS | _ops_with_named_range_functions("positions")
# These turn a float into a whole number or a choice.
DISCRETE = STEPS - PHASES
# These neither compute with numbers nor choose between them.
NO_ARITHMETIC = (MOVES - (FILLS & ELEMENTWISE)) | CASTS | IGNORES_TYPE
# A mask is added or taken as a bound, and there its size does not matter.
APPLIES_MASK = SUMS | (LIMITS & ELEMENTWISE)
# An infinite operand gives no NaN.
TAKES_INFINITY = APPLIES_MASK | FILLS | IGNORES_TYPE
# The result is of ordinary size, however large or small the operand.
BOUNDS_RESULT = NORMS | SOFTMAXES | {name for name, op in OPS.items() if op.bounds}
# These make the same of whole numbers whatever type holds them, or whatever integer type.
SAME_IN_ANY_TYPE = KEEPS_INTEGERS | DECIDES | CASTS | IGNORES_TYPE | _ops_with_named_range_functions("index")
SAME_IN_INTEGERS = SAME_IN_ANY_TYPE | ops_with_any_trait("divides", "integer")
# These may relate every position to every other. So does a product of two tensors that are both data.
PAIRS_POSITIONS = ops_with_any_trait("attention", "pairs positions")

ARITHMETIC = {name: op.compute for name, op in OPS.items() if op.compute}
TYPE_ATTRIBUTES = {name: op.type_attribute for name, op in OPS.items() if op.type_attribute}
# Every attribute that holds a type.
TYPE_VALUED_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type")


def has_trait(op: str, trait: Trait) -> bool:
    """Whether `catalog.py` lists this trait, such as "elementwise", for the op. `record.py` defines them."""
    return op in _BY_TRAIT[trait]


def has_float64_kernel(op: str) -> bool:
    return has_trait(op, "float64") and op not in LACKS_FLOAT64


def same_result_in_integer_type(op: str, dtype: str) -> bool:
    """Whether the op gives the same results in this integer type as in floats.

    Fewer ops do in small or unsigned types, which wrap around too soon.
    """
    return op in (KEEPS_INTEGERS if dtype in ("int32", "int64") else MOVES | (LIMITS & ELEMENTWISE))
