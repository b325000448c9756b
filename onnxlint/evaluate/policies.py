"""The tolerance and the excuses for each kind of comparison."""

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.quantized.quantizers import is_quantized, producing_dequantizer
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, Excuse
from onnxlint.evaluate.request import QUANTIZED_TOLERANCE, TOLERANCES, MeasureRequest
from onnxlint.ir.flow import pass_through_inputs, reachable_from
from onnxlint.ir.graph import Value

# The error that rounding alone stays within, by the narrowest float in a repaired model.
_ROUNDING_ERRORS = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-4}
_ALWAYS = frozenset({Excuse.MASKED, Excuse.NEAR_TIES})


def float_rounding_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The policy for a model's float arithmetic, against its own exact run or a reference."""
    chains = HalfArithmeticGraph(typing.program, typing.types)
    types = {typing.types.actual(value) or "" for node in chains.nodes for value in (*node.inputs, *node.outputs)}
    default = max((TOLERANCES[type_] for type_ in types if type_ in TOLERANCES), default=TOLERANCES["float16"])
    return ComparisonPolicy(request.tolerance_or_default(default), _ALWAYS | {Excuse.OWN_NOISE, Excuse.REDRAWN_NOISE})


def quantization_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The policy for a model's quantisation, against its run with float activations or a reference."""
    steps = {value.name: _output_quantization_step(typing.facts, value) for value in typing.program.main.exit.inputs}
    policy = ComparisonPolicy(
        request.tolerance_or_default(QUANTIZED_TOLERANCE), _ALWAYS | {Excuse.QUANTIZATION_NOISE}, steps=steps
    )
    return _allow_unaligned_outputs(policy, typing)


def last_version_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The policy for comparing a model with its last version, in which quantisation noise is no excuse."""
    policy = (
        quantization_policy(typing, request)
        if is_quantized_without_halves(typing)
        else float_rounding_policy(typing, request)
    )
    return _allow_unaligned_outputs(policy._replace(excuses=_ALWAYS | (policy.excuses & {Excuse.OWN_NOISE})), typing)


def repair_policy(repaired: TypeCheckResult) -> ComparisonPolicy:
    """The policy for a repair against the original, from which it may differ by rounding alone."""
    types = _ROUNDING_ERRORS.keys() & {*repaired.types.table.values(), "float32"}
    excuses = _ALWAYS | {Excuse.REDRAWN_NOISE, Excuse.EXACT_ARITHMETIC, Excuse.BASELINE_NOISE}
    return ComparisonPolicy(max(_ROUNDING_ERRORS[name] for name in types), excuses)


def fusion_policy(typing: TypeCheckResult) -> ComparisonPolicy:
    """The policy for a quantised model with ONNX Runtime's optimisations, against itself without them.

    Fused kernels round some steps the other way, which may draw all of the model's noise anew, but no more. The
    tolerance is not 0, since a fused product with float data may quantise that data itself.
    """
    excuses = frozenset({Excuse.MASKED, Excuse.BASELINE_NOISE})
    return _allow_unaligned_outputs(ComparisonPolicy(TOLERANCES["float16"], excuses), typing)


def is_quantized_without_halves(typing: TypeCheckResult) -> bool:
    """Whether the model is quantised, and has no 16-bit arithmetic."""
    return is_quantized(typing.program) and not computes_in_16_bits(typing.program, typing.types)


def _allow_unaligned_outputs(policy: ComparisonPolicy, typing: TypeCheckResult) -> ComparisonPolicy:
    """The policy, marking the outputs whose length or timing depends on the data as free to resize or shift."""
    facts, outputs = typing.facts, typing.program.main.exit.inputs
    resized, shifted = steering.values_with_computed_size(facts), steering.timing_sensitive_values(facts)
    return policy._replace(
        may_resize=frozenset(value.name for value in outputs if value in resized),
        may_shift=frozenset(value.name for value in outputs if value in shifted),
    )


def _output_quantization_step(facts: ProgramFacts, output: Value) -> float | None:
    """The step of the one quantiser that an output comes out of: None if that is dynamic, and 0 if there is none."""
    ends = [value for value in reachable_from([output], pass_through_inputs) if not pass_through_inputs(value)]
    if len(ends) != 1 or (dequantizer := producing_dequantizer(ends[0])) is None or dequantizer.scale is None:
        return 0.0
    if dequantizer.scale.producer_op == "DynamicQuantizeLinear":
        return None
    scales = facts.quant_parameters.read_numbers(dequantizer.scale) or ()
    return abs(scales[0]) if len(scales) == 1 else 0.0
