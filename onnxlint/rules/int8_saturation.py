"""On x86 CPUs without VNNI, products of uint8 data and int8 weights are clipped to 16 bits.

It is opt-in, and reads every weight. The weights alone show only that it *can* happen, and in many models it does
no harm. `--measure` turns the rule on, emulates those kernels on any CPU, and fires only for harm.

**Why:** ONNX Runtime's quantisers give these types by default. The model is right on a recent server or on Arm,
and wrong on many laptops and cloud machines.

**Example:** 255 * 127 + 255 * 127 comes out as 32,767.

```onnx
g (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) }
```

**Fix:** the weights and their zero points are stored as uint8, 128 higher, and so are signed activations. That is
exact, so it is safe. Those kernels are slower, by a third or so.
"""

from collections.abc import Iterator

from onnxlint.facts.idioms.products import Product, products
from onnxlint.facts.idioms.quantizers import Quantizer, all_quantizers, is_quantized
from onnxlint.ir.graph import Value
from onnxlint.precision.rewrites import MakeUnsigned
from onnxlint.rules.base import Context, Diagnostic, Fix, rewriting

_NOTE = "to avoid it, quantise with `weight_type=QuantType.QUInt8`, or with `reduce_range=True`"


def check(context: Context) -> Iterator[Diagnostic]:
    if not is_quantized(context.program):
        return
    from onnxlint.facts.saturation import count_risky_pairs
    from onnxlint.facts.weights import Weights

    weights, every = Weights(context.parameters), list(products(context.program))
    if risky := [product for product in every if count_risky_pairs(product, weights)]:
        first, fix = risky[0], unsigned_fix(context, risky)
        others = f" and {len(risky) - 1:,} more" if len(risky) > 1 else ""
        yield Diagnostic(
            f"products with the int8 weights `{first.source.name}`{others} can saturate on x86 CPUs without VNNI",
            first.node.scope,
            first.node,
            first.source,
            fix=fix,
            no_fix=None if fix else "other nodes read these weights as signed numbers; quantise the model again",
            notes=(_NOTE, "`--measure` shows whether it does harm"),
            affected=len(risky) - 1,
        )


def unsigned_fix(context: Context, risky: list[Product]) -> Fix | None:
    parameters = context.parameters
    by_tensor: dict[Value, list[Quantizer]] = {}
    for quantizer in all_quantizers(context.program):
        by_tensor.setdefault(quantizer.integers, []).append(quantizer)

    def can_shift(integers: Value) -> bool:
        """Whether its sign is known only to quantisers, whose zero points can make up for it."""
        quantizers = by_tensor[integers]
        is_made_here = parameters.is_fixed(integers) or integers.op == "QuantizeLinear"
        has_known_zeros = all(parameters.is_fixed(each.zero_point or each.scale or integers) for each in quantizers)
        return is_made_here and has_known_zeros and {each.integers_at for each in quantizers} >= {*integers.uses}

    tensors = dict.fromkeys(product.weights.integers for product in risky)
    if not all(map(can_shift, tensors)):
        return None
    if any(product.data and parameters.type_of(product.data.integers) == "int8" for product in risky):
        # No kernel takes signed data with unsigned weights, and all of an op's pairs need one type to be fused.
        signed = (integers for integers in by_tensor if parameters.type_of(integers) == "int8")
        tensors |= dict.fromkeys(filter(can_shift, signed))
    return rewriting("store them as uint8", *(MakeUnsigned(tuple(by_tensor[integers])) for integers in tensors))
