"""An operator does not accept this type in this slot at the model's opset.

**Why:** each opset fixes the types of every input, and converters do not always check.

**Example:**

```onnx
g (float[6] x) => (float[2, 3] y) <int32[2] shape = {2, 3}> { y = Reshape(x, shape) }
```

**Fix:** the input is converted to an accepted type. The message also names an opset that accepts it as it is.
"""

from collections.abc import Iterator

from onnxlint.analysis.typecheck.conflicts import ConflictKind, ConflictSite, TypeConflict
from onnxlint.ir.constraints import constraint_of_use
from onnxlint.ir.graph import Node, Use
from onnxlint.ops import signatures
from onnxlint.ops.signatures import Parameter, Signature
from onnxlint.rules.base import Context, Diagnostic, Fix, quantizer_rewrite_fix
from onnxlint.rules.wording import conflict_diagnostic


def check(context: Context) -> Iterator[Diagnostic]:
    conflicts = context.conflicts_of_kind(ConflictKind.UNSUPPORTED)
    first_opsets = {conflict: _first_opset_accepting_type(conflict.site) for conflict in conflicts}
    # One export mends them all, so those of one type and domain are one cause.
    enough: dict[tuple[str, str], int] = {}
    for conflict, first in first_opsets.items():
        enough[_refused_type_and_op_domain(conflict.site)] = max(
            enough.get(_refused_type_and_op_domain(conflict.site), 0), first or 0
        )
    for conflict, first in first_opsets.items():
        yield _unsupported_type_diagnostic(context, conflict, first, enough[_refused_type_and_op_domain(conflict.site)])


def _refused_type_and_op_domain(site: ConflictSite) -> tuple[str, str]:
    return site.found, site.node.signature.domain if site.node and site.node.signature else ""


def _unsupported_type_diagnostic(
    context: Context, conflict: TypeConflict, first_opset: int | None, enough: int
) -> Diagnostic:
    site, node = conflict.site, conflict.site.node
    parameter = _signature_parameter_at(site, node, node.signature) if node and node.signature else None
    if site.detail or not node or not node.signature or not parameter:
        return conflict_diagnostic(conflict, site.detail or f"`{site.value.name}` cannot be {site.found}")
    verb, opset = "give" if site.slot is None else "accept", node.scope.opsets.get(node.signature.domain, 1)
    message, cause = f"{node.op} does not {verb} {site.found} as `{parameter.name}` at opset {opset}", ""
    if first_opset:
        message += f"; opset {first_opset} is the first that does"
        cause = f"some ops lack {site.found} at opset {opset}; export at opset {enough}"
    allowed = sorted(node.signature.allowed[parameter.variable])
    takes = f"`{parameter.name}` can be {', '.join(allowed[:12])}{', ...' if len(allowed) > 12 else ''}"
    converter = "fp16 converters change this input too, unless the op is in their `op_block_list`"
    is_converter_work = site.found == "float16" and context.shows_signs_of_fp16_converter
    diagnostic = conflict_diagnostic(conflict, message, takes, converter if is_converter_work else None, cause=cause)
    unpacking = None if diagnostic.fix else _unpack_to_8_bit_fix(context, site, allowed)
    return diagnostic._replace(fix=unpacking, no_fix=None) if unpacking else diagnostic


def _unpack_to_8_bit_fix(context: Context, site: ConflictSite, allowed: list[str]) -> Fix | None:
    """Build the fix that stores 4-bit or 2-bit integer constants as 8-bit, for an op that needs that; or None.

    ONNX Runtime's `quantize_dynamic` can write such models.
    """
    from onnxlint.analysis.facts.quantized.parameters import PACKED_RANGES
    from onnxlint.precision.rewrites import UnpackSubByteConstant

    byte = site.found.rstrip("24") + "8"
    constraint = constraint_of_use(Use(site.node, site.slot)) if site.node and site.slot is not None else None
    if site.found not in PACKED_RANGES or byte not in allowed or constraint is None or constraint.outputs:
        return None
    if not all(
        context.types.actual_type(v) == site.found and context.quantization_parameters.is_constant_safe_for_rewrites(v)
        for v in constraint.operands
    ):
        return None
    return quantizer_rewrite_fix(f"store it as {byte}", *map(UnpackSubByteConstant, constraint.uses))


def _signature_parameter_at(site: ConflictSite, node: Node, signature: Signature) -> Parameter | None:
    if site.slot is not None:
        return signature.input_parameter(site.slot)
    return signature.output_parameter(node.outputs.index(site.value))


def _first_opset_accepting_type(site: ConflictSite) -> int | None:
    if site.detail or (node := site.node) is None or (current := node.signature) is None:
        return None
    for signature in signatures.standard_op_signatures(current.domain, current.op):
        parameter = _signature_parameter_at(site, node, signature)
        if signature.since > current.since and parameter and signature.parameter_accepts_type(parameter, site.found):
            return signature.since
    return None
