"""Chain idioms into a valid graph, some of them inside an If, a Loop, a Scan or a function."""

import itertools
import random
import re
from typing import NamedTuple

import numpy as np
import onnx

from tests import support
from tests.differential import inputs, protos
from tests.differential.idioms import IDIOMS, WIDTH

_STREAM = f"T[N, {WIDTH}]"
_TYPES = "T|float|double|int64|int8|bool"
_LITERAL = re.compile(rf"\b({_TYPES})(\[[\d, ]+\])?\(([^()]*)\)")
_ATTRIBUTES = ("to", "axis", "fmod", "keepdims", "pads", "body", "num_outputs", "num_scan_inputs")
_NOT_LOCAL = {*_TYPES.split("|"), *_ATTRIBUTES, *inputs.DECLARED, "lowest", "inf"}
_PLACES = {"plain": 12, "If": 1, "Loop": 1, "Scan": 1, "function": 1.5}


class Recipe(NamedTuple):
    """A graph whose float type `T` is still open. Its values have the same names in every type."""

    text: str
    idioms: tuple[str, ...]
    initializers: bool  # or else Constant nodes

    def build(self, code):
        text = re.sub(r"\bT\b", protos.type_name(code), self.text)
        text = re.sub(r"to = (\w+)", lambda to: f"to = {onnx.TensorProto.DataType.Value(to[1].upper())}", text)
        text = text.replace("lowest", str(float(np.finfo(onnx.helper.tensor_dtype_to_np_dtype(code)).min)))
        model = support.model(re.sub(r"(value = float16[^{]*)\{(.*?)\}", _as_bit_patterns, text))
        for node in protos.nodes(model):
            node.name = f"{node.op_type}@{node.output[0]}"
        if self.initializers:
            _lift_constants(model)
        return model


def _as_bit_patterns(constant):
    return f"{constant[1]}{{{', '.join(str(support.half(float(number))) for number in constant[2].split(','))}}}"


def _lift_constants(model):
    for graph in reversed(protos.within(model.graph)):  # inner graphs first, since `set_nodes` copies them
        for node in graph.node:
            if node.op_type == "Constant":
                graph.initializer.append(node.attribute[0].t)
                graph.initializer[-1].name = node.output[0]
        protos.set_nodes(graph, [node for node in graph.node if node.op_type != "Constant"])


def recipe(seed):
    chance = random.Random(f"graph {seed}")
    writer = _Writer(chance)
    stream = ["x", *(f"y{i}" for i in range(chance.randint(1, 4)))]
    body = "\n".join(writer.stage(source, result) for source, result in itertools.pairwise(stream))
    outputs = [name for name in stream[1:-1] if chance.random() < 0.3] + stream[-1:]
    taken = "".join(f", {inputs.DECLARED[name]} {name}" for name in _inputs_of(body))
    text = f"g ({_STREAM} x{taken}) => ({', '.join(f'{_STREAM} {name}' for name in outputs)}) {{ {body} }}"
    rows = chance.choices(["N", inputs.MEDIUM, inputs.LONG], [7, 2.5, 0.5])[0]
    text = re.sub(r"\bN\b", str(rows), "\n".join([text, *writer.functions]))
    return Recipe(text, tuple(writer.idioms), initializers=chance.random() < 0.6)


def _inputs_of(text):
    return [name for name in inputs.DECLARED if re.search(rf"\b{name}\b", text)]


class _Writer:
    def __init__(self, chance):
        self.chance = chance
        self.idioms = []
        self.functions = []
        self.numbers = itertools.count()

    def stage(self, source, result, around=()):
        """Nodes that take `source` to `result`, inside the places listed in `around`."""
        place = self.chance.choices(list(_PLACES), list(_PLACES.values()))[0] if len(around) < 2 else "plain"
        s = f"s{next(self.numbers)}"
        if place == "plain":
            return self._idiom(s, source, result, around)
        around = (*around, place)
        if place == "If":
            yes, no = self.stage(source, f"{s}_yes", around), self.stage(source, f"{s}_no", around)
            return f"""{result} = If(flag) <
                then_branch = {s}_then () => ({_STREAM} {s}_yes) {{ {yes} }},
                else_branch = {s}_else () => ({_STREAM} {s}_no) {{ {no} }}>"""
        inner = self.stage(f"{s}_in", f"{s}_out", around)
        if place == "Loop":
            return f"""{s}_trips = Constant<value = int64 {{2}}>()  {s}_go = Constant<value = bool {{1}}>()
                {result} = Loop({s}_trips, {s}_go, {source}) <
                body = {s}_body (int64 {s}_i, bool {s}_c, {_STREAM} {s}_in) => (bool {s}_more, {_STREAM} {s}_out) {{
                    {s}_more = Identity({s}_c)  {inner} }}>"""
        if place == "Scan":
            return f"""{s}_gains = Constant<value = T[2] {{1, 0.5}}>()
                {result} = Scan({source}, {s}_gains) <num_scan_inputs = 1,
                body = {s}_body ({_STREAM} {s}_state, T {s}_gain) => ({_STREAM} {s}_out) {{
                    {s}_in = Mul({s}_state, {s}_gain)  {inner} }}>"""
        others = "".join(f", {name}" for name in _inputs_of(inner))
        header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        self.functions.append(f"{header} F{s} ({s}_in{others}) => ({s}_out) {{ {inner} }}")
        if self.chance.random() < 0.3:  # two calls may need different repairs of the one body
            return f"{s}_once = local.F{s}({source}{others})  {result} = local.F{s}({s}_once{others})"
        return f"{result} = local.F{s}({source}{others})"

    def _idiom(self, s, source, result, around):
        name = self.chance.choice([*IDIOMS, "linear", "linear", "linear"])  # most layers of a real model are linear
        self.idioms.append("/".join([*around, name]))
        names = {word: word for word in _NOT_LOCAL} | {"h": source, "r": result}
        text = re.sub(r"\b[a-z]\w*", lambda word: names.get(word[0], f"{s}_{word[0]}"), IDIOMS[name](self.chance))
        constants = []

        def hoist(literal):
            constant = f"{s}_k{len(constants)}"
            constants.append(f"{constant} = Constant<value = {literal[1]}{literal[2] or ''} {{{literal[3]}}}>()")
            return constant

        text = _LITERAL.sub(hoist, text)
        return "\n".join([*constants, text])
