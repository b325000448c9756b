"""Sets of ops that share a trait. They derive from `catalog.py`, and `record.py` says what each trait means."""

from onnxlint.ops.catalog import OPS
from onnxlint.ops.record import Op, Trait

_NO_RECORD = Op()
_BY_TRAIT: dict[Trait, set[str]] = {}
for _name, _record in OPS.items():
    for _trait in _record.traits:
        _BY_TRAIT.setdefault(_trait, set()).add(_name)


def record(op: str) -> Op:
    """The op's record in the catalogue, or an empty record if it has none."""
    return OPS.get(op, _NO_RECORD)


def having(*traits: Trait) -> frozenset[str]:
    """The ops that have any of these traits."""
    return frozenset().union(*(_BY_TRAIT[trait] for trait in traits))


def _with_transfer(*functions: str) -> frozenset[str]:
    return frozenset(name for name, op in OPS.items() if op.transfer in functions)


CASTS = having("casts")
COPIES = having("copies")
IGNORES_TYPE = having("measures")
CONTROL_FLOW = having("control flow")
COMPARISONS = having("compares")
ROUNDS_TO_WHOLE = having("rounds")
LOGIC = having("logic")
MOVES = having("moves")
SELECTS = having("selects")
WRAPPERS = having("wraps")
FILLS = having("fills")
LIMITS = having("limits")
SUMS = having("sums")
MULTIPLIES = having("multiplies")
COUNTS = having("totals")
AVERAGES = having("averages")
PHASES = having("phase")
SOFTMAXES = having("softmax")
NORMS = having("normalizes")
RANDOM = having("random")
QUANTIZERS = having("quantizes")
HEAVY = having("heavy")
QUANTIZED_HEAVY = having("quantized heavy")
ANY_HEAVY = HEAVY | QUANTIZED_HEAVY
QUANTIZED_WEIGHTS = having("quantized weights", "packs weights")
LAYOUTS = {name: op.layout for name, op in OPS.items() if op.layout}
QDQ_FUSIONS = {name: op.qdq_fusion for name, op in OPS.items() if op.qdq_fusion}
PRODUCTS = having("product")
ATTENTION = having("attention")
CONVOLUTIONS = having("convolution")
FILTERS = having("filters")
STEPWISE = having("stepwise")
COMMUTES_WITH_ROUNDING = having("commutes")
KEEPS_RELATIVE_ERROR = having("relative error")
KEEPS_ABSOLUTE_ERROR = having("absolute error")
DECIDES = having("decides")
STEPS = having("decides", "steps")
KEEPS_INTEGERS = having("whole")
MODULAR = having("modular")
DIVIDES = having("divides")
NEVER_ENLARGES_INTEGERS = having("never enlarges")
SHRINKS = having("shrinks")
ELEMENTWISE = having("elementwise")
LACKS_FLOAT64 = having("no float64")
MIXES_FLOATS = having("mixes floats")

SCALED = frozenset(name for name, op in OPS.items() if op.scales)
ADDS_ZEROS = _with_transfer("padded")
# The result is one of the operands' numbers, whichever way they are rounded.
PICKS = _with_transfer("picked", "padded", "clipped")
OFFSETS = SUMS | _with_transfer("positions")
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
SAME_IN_ANY_TYPE = KEEPS_INTEGERS | DECIDES | CASTS | IGNORES_TYPE | _with_transfer("index")
SAME_IN_INTEGERS = SAME_IN_ANY_TYPE | having("divides", "integer")
# These may relate every position to every other. So does a product of two tensors that are both data.
PAIRS_POSITIONS = having("attention", "pairs positions")

ARITHMETIC = {name: op.compute for name, op in OPS.items() if op.compute}
TYPE_ATTRIBUTES = {name: op.type_attribute for name, op in OPS.items() if op.type_attribute}
# Every attribute that holds a type.
TYPE_VALUED_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type")


def has(op: str, trait: Trait) -> bool:
    """Whether the op has this trait."""
    return op in _BY_TRAIT[trait]


def has_float64_kernel(op: str) -> bool:
    return has(op, "float64") and op not in LACKS_FLOAT64


def keeps_integers(op: str, dtype: str) -> bool:
    """Whether an op gives in this integer type what it gives in float. Small and unsigned ones wrap too soon."""
    return op in (KEEPS_INTEGERS if dtype in ("int32", "int64") else MOVES | (LIMITS & ELEMENTWISE))
