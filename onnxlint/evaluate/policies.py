"""What counts as agreeing, for each kind of comparison."""

from onnxlint.analysis.facts.chains import Chains
from onnxlint.analysis.facts.facts import Facts
from onnxlint.analysis.facts.idioms import steering
from onnxlint.analysis.facts.quantized.quantizers import dequantizer_of, is_quantized
from onnxlint.analysis.facts.rounding import computes_in_16_bits
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.evaluate.judge.verdict import Excuse, Policy
from onnxlint.evaluate.request import QUANTIZED_TOLERANCE, TOLERANCES, Request
from onnxlint.ir.flow import carried_from, closure
from onnxlint.ir.graph import Value

# The error that rounding alone stays within, by the narrowest float in a repaired model.
_ROUNDING_ERRORS = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 1e-4}
_ALWAYS = frozenset({Excuse.MASKED, Excuse.NEAR_TIES})


def for_floats(typing: Typing, request: Request) -> Policy:
    """The policy for a model's float arithmetic, against its own exact run or a reference."""
    chains = Chains(typing.program, typing.types)
    types = {typing.types.actual(value) or "" for node in chains.nodes for value in (*node.inputs, *node.outputs)}
    default = max((TOLERANCES[type_] for type_ in types if type_ in TOLERANCES), default=TOLERANCES["float16"])
    return Policy(request.tolerance_or(default), _ALWAYS | {Excuse.OWN_NOISE, Excuse.REDRAWN_NOISE})


def for_quantization(typing: Typing, request: Request) -> Policy:
    """The policy for a model's quantisation, against its run with float activations or a reference."""
    steps = {value.name: _step_of(typing.facts, value) for value in typing.program.main.exit.inputs}
    policy = Policy(request.tolerance_or(QUANTIZED_TOLERANCE), _ALWAYS | {Excuse.QUANTIZATION_NOISE}, steps=steps)
    return _without_alignment(policy, typing)


def for_last_version(typing: Typing, request: Request) -> Policy:
    """The policy for a change between two versions, which no quantiser's noise excuses."""
    policy = for_quantization(typing, request) if is_only_quantized(typing) else for_floats(typing, request)
    return _without_alignment(policy._replace(excuses=_ALWAYS | (policy.excuses & {Excuse.OWN_NOISE})), typing)


def for_repair(repaired: Typing) -> Policy:
    """The policy for a repair against the original, from which it may differ by rounding alone."""
    types = _ROUNDING_ERRORS.keys() & {*repaired.types.table.values(), "float32"}
    excuses = _ALWAYS | {Excuse.REDRAWN_NOISE, Excuse.EXACT_ARITHMETIC, Excuse.BASELINE_NOISE}
    return Policy(max(_ROUNDING_ERRORS[name] for name in types), excuses)


def for_fusion(typing: Typing) -> Policy:
    """The policy for a quantised model with ONNX Runtime's optimisations, against itself without them.

    Fused kernels round some steps the other way, which may draw all of the model's noise anew, but no more. The
    tolerance is not 0, since a fused product with float data may quantise that data itself.
    """
    excuses = frozenset({Excuse.MASKED, Excuse.BASELINE_NOISE})
    return _without_alignment(Policy(TOLERANCES["float16"], excuses), typing)


def is_only_quantized(typing: Typing) -> bool:
    """Whether the model is quantised, and has no 16-bit arithmetic."""
    return is_quantized(typing.program) and not computes_in_16_bits(typing.program, typing.types)


def _without_alignment(policy: Policy, typing: Typing) -> Policy:
    """The policy, with the outputs whose length or timing the model's own numbers decide."""
    facts, outputs = typing.facts, typing.program.main.exit.inputs
    resized, shifted = steering.sized_by_data(facts), steering.after_durations_or_phases(facts)
    return policy._replace(
        may_resize=frozenset(value.name for value in outputs if value in resized),
        may_shift=frozenset(value.name for value in outputs if value in shifted),
    )


def _step_of(facts: Facts, output: Value) -> float | None:
    """The step of the one quantiser that an output comes out of: None if that is dynamic, and 0 if there is none."""
    ends = [value for value in closure([output], carried_from) if not carried_from(value)]
    if len(ends) != 1 or (dequantizer := dequantizer_of(ends[0])) is None or dequantizer.scale is None:
        return 0.0
    if dequantizer.scale.op == "DynamicQuantizeLinear":
        return None
    scales = facts.parameters.numbers(dequantizer.scale) or ()
    return abs(scales[0]) if len(scales) == 1 else 0.0
