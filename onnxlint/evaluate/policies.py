"""The tolerance and the excuses for each kind of comparison."""

from onnxlint.analysis.facts.chains import HalfArithmeticGraph
from onnxlint.analysis.facts.facts import ProgramFacts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.quantized.quantizers import is_quantized, producing_dequantizer
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.evaluate.judge.verdict import ComparisonPolicy, DifferenceExcuse
from onnxlint.evaluate.request import QUANTIZED_TOLERANCE, TOLERANCES, MeasureRequest
from onnxlint.ir.flow import pass_through_inputs, reachable_from
from onnxlint.ir.graph import Value

# The error that rounding alone stays within, by the narrowest float in a repaired model.
_ROUNDING_ERRORS = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-4}
_ALWAYS = frozenset({DifferenceExcuse.MASKED, DifferenceExcuse.NEAR_TIES})


def float_rounding_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The settings for comparing a model's float arithmetic with its unrounded run or a reference."""
    chains = HalfArithmeticGraph(typing.program, typing.types)
    types = {typing.types.actual_type(value) or "" for node in chains.nodes for value in (*node.inputs, *node.outputs)}
    default = max((TOLERANCES[type_] for type_ in types if type_ in TOLERANCES), default=TOLERANCES["float16"])
    return ComparisonPolicy(
        request.tolerance_or_default(default), _ALWAYS | {DifferenceExcuse.OWN_NOISE, DifferenceExcuse.REDRAWN_NOISE}
    )


def quantization_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The settings for comparing a quantised model with its run with float activations, or a reference."""
    steps = {value.name: _output_quantization_step(typing.facts, value) for value in typing.program.main.exit.inputs}
    policy = ComparisonPolicy(
        request.tolerance_or_default(QUANTIZED_TOLERANCE), _ALWAYS | {DifferenceExcuse.QUANTIZATION_NOISE}, steps=steps
    )
    return _allow_unaligned_outputs(policy, typing)


def last_version_policy(typing: TypeCheckResult, request: MeasureRequest) -> ComparisonPolicy:
    """The settings for comparing a model with its last version. Quantisation noise counts as an error."""
    policy = (
        quantization_policy(typing, request)
        if is_quantized_without_16_bit_math(typing)
        else float_rounding_policy(typing, request)
    )
    return _allow_unaligned_outputs(
        policy._replace(excuses=_ALWAYS | (policy.excuses & {DifferenceExcuse.OWN_NOISE})), typing
    )


def repair_policy(repaired: TypeCheckResult) -> ComparisonPolicy:
    """The settings for comparing a repaired model with the original. They allow only rounding errors."""
    types = _ROUNDING_ERRORS.keys() & {*repaired.types.table.values(), "float32"}
    excuses = _ALWAYS | {
        DifferenceExcuse.REDRAWN_NOISE,
        DifferenceExcuse.EXACT_ARITHMETIC,
        DifferenceExcuse.BASELINE_NOISE,
    }
    return ComparisonPolicy(max(_ROUNDING_ERRORS[name] for name in types), excuses)


def graph_optimization_policy(typing: TypeCheckResult) -> ComparisonPolicy:
    """The settings for comparing a quantised model with and without ONNX Runtime's optimisations.

    Fused kernels round some numbers the other way. That may change all of the quantisation noise, but must not make it
    larger. The tolerance is not 0, since a fused MatMul may itself quantise float data.
    """
    excuses = frozenset({DifferenceExcuse.MASKED, DifferenceExcuse.BASELINE_NOISE})
    return _allow_unaligned_outputs(ComparisonPolicy(TOLERANCES["float16"], excuses), typing)


def is_quantized_without_16_bit_math(typing: TypeCheckResult) -> bool:
    """Whether the model is quantised, and has no 16-bit arithmetic."""
    return is_quantized(typing.program) and not computes_in_16_bits(typing.program, typing.types)


def _allow_unaligned_outputs(policy: ComparisonPolicy, typing: TypeCheckResult) -> ComparisonPolicy:
    """A copy of the policy that tolerates a changed length or a shift in time, in outputs prone to that.

    They are the outputs whose length or timing depends on computed numbers, such as detections or speech.
    """
    facts, outputs = typing.facts, typing.program.main.exit.inputs
    resized, shifted = steering.values_sized_by_computed_numbers(facts), steering.timing_sensitive_values(facts)
    return policy._replace(
        may_resize=frozenset(value.name for value in outputs if value in resized),
        may_shift=frozenset(value.name for value in outputs if value in shifted),
    )


def _output_quantization_step(facts: ProgramFacts, output: Value) -> float | None:
    """The scale of the quantiser that produces a model output.

    It is None if the scale is computed at run time, and 0 if there is no single quantiser with one scale.
    """
    ends = [value for value in reachable_from([output], pass_through_inputs) if not pass_through_inputs(value)]
    if len(ends) != 1 or (dequantizer := producing_dequantizer(ends[0])) is None or dequantizer.scale is None:
        return 0.0
    if dequantizer.scale.producer_op == "DynamicQuantizeLinear":
        return None
    scales = facts.quant_parameter_reader.read_numbers(dequantizer.scale) or ()
    return abs(scales[0]) if len(scales) == 1 else 0.0
