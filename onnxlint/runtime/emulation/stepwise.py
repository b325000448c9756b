"""Emulate 16-bit kernels whose error grows step by step. Each function adds nodes, and returns the result's name."""

from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import AttributeProto, GraphProto
from onnxlint.runtime.emulation.builder import EmulatedNode
from onnxlint.runtime.emulation.halves import LARGEST_HALF_VALUES

_FIRST_OPSET_WITH_BROADCAST_MAX, _FIRST_OPSET_WITH_RANGE = 8, 11


def emulate_16_bit_cumsum(kernel: EmulatedNode) -> str:
    """Add nodes that emulate a CumSum which rounds its running sum to 16 bits after each term.

    Such a sum stops growing once each term is less than half the gap to the next 16-bit number.
    """
    if (number := kernel.constants.uniform_number(kernel.node.inputs[-1])) is None:
        return kernel.result
    builder, data, axis = kernel.builder, kernel.inputs[0], int(number)
    step = GraphProto(name=builder.new_value_name())
    before, term = builder.new_value_name(), builder.new_value_name()
    after = builder.add_rounding_to_type(step, builder.add_node(step, "Add", before, term), kernel.half)
    given = builder.add_node(step, "Identity", before if kernel.node.int_attribute("exclusive") else after)
    for ports, names in ((step.input, (before, term)), (step.output, (after, given))):
        for name in names:
            ports.add(name=name).type.tensor_type.elem_type = CODES["float32"]
    start = builder.add_reduction(kernel.graph, "ReduceMax", kernel.add_node("Sub", data, data), axis, keepdims=0)
    way, result = [kernel.node.int_attribute("reverse")], builder.new_value_name()
    settings = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    builder.add_node(
        kernel.graph,
        "Scan",
        start,
        data,
        num_scan_inputs=1,
        scan_input_directions=way,
        scan_output_directions=way,
        **settings,
    )
    kernel.graph.node[-1].attribute.add(name="body", type=AttributeProto.GRAPH, g=step)
    kernel.graph.node[-1].output.append(result)
    return result


def emulate_16_bit_conv_transpose(kernel: EmulatedNode) -> str:
    """Add nodes that emulate a ConvTranspose kernel which computes its indices as 16-bit floats.

    Indices above 2,048 get rounded, so such a kernel reads the wrong elements there.
    """
    builder, graph, result = kernel.builder, kernel.graph, kernel.result
    if builder.opset < _FIRST_OPSET_WITH_RANGE:
        return result

    strides = attribute.ints if (attribute := kernel.node.attribute("strides")) else [1]
    for axis, stride in enumerate(strides, start=-len(strides)):
        # Only multiples of the stride have to be exact, so each factor of two in it, but for one, doubles the reach.
        unit = kernel.add_scalar(max((stride & -stride) // 2, 1))
        size = kernel.add_axis_length(result, axis)
        positions = kernel.add_node("Range", kernel.add_scalar(0), size, kernel.add_scalar(1))
        units = kernel.add_node("Floor", kernel.add_node("Div", positions, unit))
        slip = kernel.add_node(
            "Mul", kernel.add_node("Sub", builder.add_rounding_to_type(graph, units, kernel.half), units), unit
        )
        taken = kernel.add_node(
            "Min", kernel.add_node("Add", positions, slip), kernel.add_node("Sub", size, kernel.add_scalar(1))
        )
        result = builder.add_node(graph, "Gather", result, builder.add_cast(graph, taken, "int64"), axis=axis)
    return result


def estimate_16_bit_matmul_or_conv(kernel: EmulatedNode) -> str:
    """Add nodes that estimate the result of a MatMul, Gemm or Conv which accumulates its sums in 16 bits.

    Such a kernel rounds after each of its n terms. With terms of both signs those errors are independent, and add up to
    sqrt(n / 2) times the error of rounding the result once. On whole models that factor can be twice too large, so half
    of it is used, to avoid false alarms.
    """
    if kernel.builder.opset < _FIRST_OPSET_WITH_BROADCAST_MAX:
        return kernel.result
    half_estimate = kernel.add_node(
        "Sqrt", kernel.add_node("Div", _add_dot_product_length(kernel), kernel.add_scalar(8))
    )
    # A mask's infinity has no rounding error.
    limit = LARGEST_HALF_VALUES[kernel.half]
    finite = kernel.add_node(
        "Max", kernel.add_node("Min", kernel.result, kernel.add_scalar(limit)), kernel.add_scalar(-limit)
    )
    error = kernel.add_node("Sub", kernel.builder.add_rounding_to_type(kernel.graph, finite, kernel.half), finite)
    return kernel.add_node(
        "Add", kernel.result, kernel.add_node("Mul", error, kernel.add_node("Max", half_estimate, kernel.add_scalar(1)))
    )


def _add_dot_product_length(product: EmulatedNode) -> str:
    """Add nodes that give the number of additions behind each result element of a MatMul, Gemm or Conv.

    With `transB` it is a quarter of the number of terms, as the kernel then adds four at a time.
    """
    node, (data, weights) = product.node, product.inputs[:2]
    if node.op == "Conv":
        size = product.builder.add_cast(product.graph, product.add_node("Size", weights), "float32")
        return product.add_node("Div", size, product.add_axis_length(weights, 0))
    count = product.add_axis_length(data, 0 if node.int_attribute("transA") else -1)
    if node.int_attribute("transB"):  # then four terms are taken at a time
        return product.add_node("Div", count, product.add_scalar(4))
    return count
