"""The yardstick repair: cast every collision up, let types flow forward, and cast the outputs to their declared types."""

import itertools

import onnx
from onnx import TensorProto, helper

from tests.differential import protos
from tests.differential.protos import DOUBLE, FLOAT, FLOATS, HALF

# ONNX Runtime has no float64 kernel for these.
_AT_MOST_FLOAT = {"Atanh", "Conv", "Erf"}
# What each type needs of a float to be held exactly; a larger number is a wider type.
_BITS = {TensorProto.BOOL: 1, TensorProto.INT8: 8, TensorProto.UINT8: 8, HALF: 16, FLOAT: 32}
_BITS |= {TensorProto.INT32: 40, TensorProto.INT64: 53, DOUBLE: 64}


def cast_up(model):
    """A valid model, with its functions inlined and no value_info."""
    model = protos.inlined(model)
    opset = next(entry.version for entry in model.opset_import if entry.domain == "")
    flow = _Flow(opset, {name for node in protos.nodes(model) for name in node.output})
    declared = [protos.element_type(value) for value in model.graph.output]
    flow.finish(model.graph, flow.graph(model.graph, {}), declared)
    return model


def _holding(codes):
    widest = max(codes, key=_BITS.get)
    return DOUBLE if widest not in FLOATS and any(code in FLOATS for code in codes) else widest


def _allowed(schema, variable):
    listed = next((c.allowed_type_strs for c in schema.type_constraints if c.type_param_str == variable), [variable])
    return [code for code in _BITS if f"tensor({protos.type_name(code)})" in listed]


class _Flow:
    def __init__(self, opset, taken):
        self.opset = opset
        self.names = (name for number in itertools.count() if (name := f"up{number}") not in taken)

    def graph(self, graph, outer):
        """Mend the nodes of a graph, and return the types of the values that it can see."""
        types = outer | {value.name: protos.element_type(value) for value in graph.input}
        types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        mended = []
        for node in graph.node:
            mend = {"If": self._branches, "Loop": self._loop, "Scan": self._loop}.get(node.op_type, self._plain)
            operands, results = mend(node, types)
            for slot, code in operands.items():
                if types[node.input[slot]] != code:
                    mended.append(helper.make_node("Cast", [node.input[slot]], [next(self.names)], to=code))
                    node.input[slot] = mended[-1].output[0]
            mended.append(node)
            types.update(zip(node.output, results, strict=True))
        protos.set_nodes(graph, mended)
        return types

    def finish(self, graph, types, wanted):
        """Make a mended graph return the `wanted` types, under the same names."""
        for value, code in zip(graph.output, wanted, strict=True):
            value.type.tensor_type.elem_type = code
            if types[value.name] != code:
                inner = next(self.names)
                for node in (node for scope in protos.within(graph) for node in scope.node):
                    for names in (node.input, node.output):
                        names[:] = [inner if name == value.name else name for name in names]
                graph.node.append(helper.make_node("Cast", [inner], [value.name], to=code))

    def _plain(self, node, types):
        """Like the two below, returns the type that each input slot needs, and the types of the results."""
        if node.op_type == "Constant":
            return {}, [node.attribute[0].t.data_type]
        if node.op_type == "Cast":
            return {}, [helper.get_node_attr_value(node, "to")]
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        variables = [schema.inputs[min(slot, len(schema.inputs) - 1)].type_str for slot in range(len(node.input))]
        if node.op_type == "Pow" and types[node.input[0]] not in FLOATS:
            variables[1] = variables[0]  # an integer base would truncate the result
        bound = {}
        for variable in variables:
            code = _holding([types[name] for name, own in zip(node.input, variables, strict=True) if own == variable])
            allowed = _allowed(schema, variable)
            code = code if code in allowed else allowed[-1]
            bound[variable] = FLOAT if code == DOUBLE and node.op_type in _AT_MOST_FLOAT else code
        results = [schema.outputs[min(slot, len(schema.outputs) - 1)].type_str for slot in range(len(node.output))]
        return dict(enumerate(map(bound.get, variables))), [bound.get(v) or _allowed(schema, v)[0] for v in results]

    def _branches(self, node, types):
        mended = [(branch, self.graph(branch, types)) for branch in protos.subgraphs(node)]
        returned = [[inner[value.name] for value in branch.output] for branch, inner in mended]
        results = [_holding(codes) for codes in zip(*returned, strict=True)]
        for branch, inner in mended:
            self.finish(branch, inner, results)
        return {}, results

    def _loop(self, node, types):
        """A Loop or a Scan whose results are all states. A state widens until it holds what the body gives back."""
        (body,) = protos.subgraphs(node)
        taken = [_holding([types[n], protos.element_type(v)]) for n, v in zip(node.input, body.input, strict=True)]
        first = 1 if node.op_type == "Loop" else 0  # the trip count is the one input that has no output
        states = slice(first, first + len(body.output))
        while True:
            trial = protos.copy(body)
            for value, code in zip(trial.input, taken, strict=True):
                value.type.tensor_type.elem_type = code
            inner = self.graph(trial, types)
            held = [_holding([code, inner[v.name]]) for code, v in zip(taken[states], trial.output, strict=True)]
            if held == taken[states]:
                break
            taken[states] = held
        self.finish(trial, inner, held)
        body.CopyFrom(trial)
        return dict(enumerate(taken)), held[first:]
