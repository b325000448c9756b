"""Emulate 16-bit kernels whose error grows step by step. Each function adds nodes, and returns the result's name."""

from onnxlint.model.dtypes import CODES
from onnxlint.model.proto import AttributeProto, GraphProto
from onnxlint.runtime.emulation.builder import Kernel
from onnxlint.runtime.emulation.halves import LARGEST

_FIRST_OPSET_WITH_BROADCAST_MAX, _FIRST_OPSET_WITH_RANGE = 8, 11


def running_sum(kernel: Kernel) -> str:
    """Emulate a CumSum that rounds after each term, and so stalls once its terms are below half a step."""
    if (number := kernel.constants.number(kernel.node.inputs[-1])) is None:
        return kernel.result
    builder, data, axis = kernel.builder, kernel.inputs[0], int(number)
    step = GraphProto(name=builder.fresh())
    before, term = builder.fresh(), builder.fresh()
    after = builder.rounded(step, builder.node(step, "Add", before, term), kernel.half)
    given = builder.node(step, "Identity", before if kernel.node.integer("exclusive") else after)
    for ports, names in ((step.input, (before, term)), (step.output, (after, given))):
        for name in names:
            ports.add(name=name).type.tensor_type.elem_type = CODES["float32"]
    start = builder.reduce(kernel.graph, "ReduceMax", kernel.add("Sub", data, data), axis, keepdims=0)
    way, result = [kernel.node.integer("reverse")], builder.fresh()
    settings = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    builder.node(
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


def at_rounded_positions(kernel: Kernel) -> str:
    """Emulate a ConvTranspose that computes positions in 16 bits, and so takes the wrong taps past the first 2,048."""
    builder, graph, result = kernel.builder, kernel.graph, kernel.result
    if builder.opset < _FIRST_OPSET_WITH_RANGE:
        return result

    strides = attribute.ints if (attribute := kernel.node.attribute("strides")) else [1]
    for axis, stride in enumerate(strides, start=-len(strides)):
        # Only multiples of the stride have to be exact, so each factor of two in it, but for one, doubles the reach.
        unit = kernel.scalar(max((stride & -stride) // 2, 1))
        size = kernel.size(result, axis)
        positions = kernel.add("Range", kernel.scalar(0), size, kernel.scalar(1))
        units = kernel.add("Floor", kernel.add("Div", positions, unit))
        slip = kernel.add("Mul", kernel.add("Sub", builder.rounded(graph, units, kernel.half), units), unit)
        taken = kernel.add("Min", kernel.add("Add", positions, slip), kernel.add("Sub", size, kernel.scalar(1)))
        result = builder.node(graph, "Gather", result, builder.cast(graph, taken, "int64"), axis=axis)
    return result


def rounded_at_each_term(kernel: Kernel) -> str:
    """Estimate the result of a product that rounds its sum after each of its n terms, without taking n steps.

    With terms of both signs those errors are independent, and add up to sqrt(n / 2) times that of the last. On
    whole models that estimate can be twice too large, and it must cause no false alarm. So the result's own rounding
    error is magnified by half of it.
    """
    if kernel.builder.opset < _FIRST_OPSET_WITH_BROADCAST_MAX:
        return kernel.result
    half_estimate = kernel.add("Sqrt", kernel.add("Div", _term_count(kernel), kernel.scalar(8)))
    # A mask's infinity has no rounding error.
    limit = LARGEST[kernel.half]
    finite = kernel.add("Max", kernel.add("Min", kernel.result, kernel.scalar(limit)), kernel.scalar(-limit))
    error = kernel.add("Sub", kernel.builder.rounded(kernel.graph, finite, kernel.half), finite)
    return kernel.add(
        "Add", kernel.result, kernel.add("Mul", error, kernel.add("Max", half_estimate, kernel.scalar(1)))
    )


def _term_count(product: Kernel) -> str:
    """Add nodes that give the number of additions behind each element of a product's result."""
    node, (data, weights) = product.node, product.inputs[:2]
    if node.op == "Conv":
        size = product.builder.cast(product.graph, product.add("Size", weights), "float32")
        return product.add("Div", size, product.size(weights, 0))
    count = product.size(data, 0 if node.integer("transA") else -1)
    if node.integer("transB"):  # then four terms are taken at a time
        return product.add("Div", count, product.scalar(4))
    return count
