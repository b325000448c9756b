"""Fix random graphs, and compare bit for bit: `python -m benchmarks.targets.random_graphs [COUNT [FIRST_SEED]]`.

The graphs compute with integers, and only move and compare floats, so a safe fix may change nothing at all. They get
the extremes of each type as inputs. Verification is left out, as its generated inputs would catch a fault only by luck.
"""

import random
import sys
import warnings
from collections import Counter
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnxlint.analysis.targets.registry import NAMES
from onnxlint.model.dtypes import CODES, INT_RANGES
from onnxlint.model.model import model_from_bytes
from onnxlint.ops import signatures
from onnxlint.precision.solver import SolverOptions
from onnxlint.repair.rounds import FixOptions, apply_fixes
from onnxlint.repair.safety import FixSafety
from onnxlint.repair.verify import count_target_refusals_and_problems
from onnxlint.rules.base import RuleOptions
from onnxlint.rules.passes import PASSES, ModelChecker
from onnxlint.rules.registry import TARGET_RULES

_OPSET = 18
_DRAWS = 6  # of inputs, for each graph
_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_TYPES = (*_INTEGERS, "int16", "uint8", "int64", "bool", "float32", "float64")
_IN_TEXT = {"float32": "float", "float64": "double"}
_EDGES = [
    0,
    1,
    2,
    3,
    7,
    100,
    *(2**bits + step for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 0, 1)),
]
# Every value is a 2 by 2 matrix. {a} and {b} are of one type, {k} is a positive constant in it, and {m} is a bool.
_FOR_ANY_TYPE = (
    *(f"{op}({{a}})" for op in ("Identity", "Transpose", "Trilu", "Neg", "Abs", "Relu", "Sign")),
    *(f"{op}({{a}}, {{b}})" for op in ("Min", "Max", "Equal", "Less")),
    "Where({m}, {a}, {b})",
    "Min({a}, {k})",
    "Clip({a}, , {k})",
    "local.Twist({a})",
    "If(flag) <then_branch = t () => ({T}[2, 2] {y}t) {{ {y}t = Transpose({a}) }},"
    " else_branch = e () => ({T}[2, 2] {y}e) {{ {y}e = Trilu({b}) }}>",
)
_FOR_INTEGERS = (
    *(f"{op}({{a}}, {{b}})" for op in ("Add", "Sub", "Mul", "MatMul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(f"{op}({{a}}, {{k}})" for op in ("Add", "Sub", "Mul", "Div", "Mod", "BitwiseAnd")),
    *(f'BitShift<direction = "{way}">({{a}}, {{three}})' for way in ("LEFT", "RIGHT")),
    "BitwiseNot({a})",
    "CumSum({a}, axis)",
    'Einsum<equation = "ij,jk->ik">({a}, {b})',
    "local.Square({a})",
    "Loop(turns, , {a}) <body = l (int64 {y}i, bool {y}c, {T}[2, 2] {y}s) => (bool {y}d, {T}[2, 2] {y}n)"
    " {{ {y}d = Identity({y}c)  {y}p = Add({y}s, {b})  {y}n = Max({y}p, {b}) }}>",
)
_FUNCTIONS = "".join(
    f'<domain: "local", opset_import: ["": {_OPSET}]> {text}'
    for text in ("Twist (p) => (q) { q = Trilu(p) }", "Square (p) => (q) { r = Mul(p, p)  q = Max(r, p) }")
)


class Outcome(StrEnum):
    NO_FIX = "need or have no safe fix"
    AGREES = "are fixed and agree"
    UNDEFINED = "are fixed, and have no defined result to compare"
    INVALID = "are fixed and invalid"
    DIFFERS = "are fixed and differ"
    NO_GAIN = "have a fix that leaves as much trouble, which verification drops"
    UNSETTLED = "would be changed by a second run"


FAILURES = (Outcome.INVALID, Outcome.DIFFERS, Outcome.UNSETTLED)


class Graph(NamedTuple):
    text: str
    targets: tuple[str, ...]


def _numbers(type_: str) -> list[float]:
    signed = [*_EDGES, *(-edge for edge in _EDGES)]
    if type_ in _INTEGERS:
        low, high = INT_RANGES[type_]
        return [number for number in (*signed, high) if low <= number <= high]
    return [0, 1] if type_ == "bool" else [*signed, 0.1, -0.5, 1 - 2**-30, 1e-60]


def _declared(name: str, type_: str, shape: str = "[2, 2]") -> str:
    return f"{_IN_TEXT.get(type_, type_)}{shape} {name}"


def _takes(template: str, type_: str) -> bool:
    signature = signatures.find_signature("", template.partition("(")[0].partition("<")[0], _OPSET)
    if signature is None or signature.op in ("If", "Loop", "Where"):
        return True
    return type_ in signature.allowed[signature.inputs[0].variable]


def random_graph(draw: random.Random) -> Graph:
    types = {"mask": "bool", "x": draw.choice(_TYPES)}
    inputs = ", ".join(_declared(*item) for item in types.items())
    nodes, constants = [], ["int64 axis = {0}", "int64 turns = {2}"]
    for number in range(draw.randint(2, 8)):
        name, a = f"v{number}", draw.choice([*types, *list(types)[-1:] * 4])
        type_ = types[a]
        if draw.random() < 0.35:
            types[name] = draw.choice(_TYPES)
            like = [other for other in types if types[other] == types[name] and other != name]
            cast = f"CastLike({a}, {like[0]})" if like and draw.random() < 0.2 else None
            nodes.append(f"{name} = {cast or f'Cast<to = {CODES[types[name]]}>({a})'}")
            continue
        templates = _FOR_ANY_TYPE + _FOR_INTEGERS * (type_ in _INTEGERS)
        template = draw.choice([each for each in templates if _takes(each, type_)])
        b, m = (draw.choice([other for other in types if types[other] == wanted]) for wanted in (type_, "bool"))
        for key, value in (("k", draw.choice([n for n in _numbers(type_) if 1 <= n < 2**63])), ("three", 3)):
            constants += [f"{_declared(name + key, type_, '')} = {{{value}}}"] * (f"{{{key}}}" in template)
        parts = {"y": name, "k": f"{name}k", "three": f"{name}three", "T": _IN_TEXT.get(type_, type_)}
        nodes.append(f"{name} = {template.format(a=a, b=b, m=m, **parts)}")
        types[name] = "bool" if template.startswith(("Equal", "Less")) else type_
    body = "\n  ".join(nodes)
    unread = (name for name in list(types)[2:] if not any(f"{name}{end}" in body for end in ",)"))
    outputs = ", ".join(_declared(name, types[name]) for name in unread)
    text = f"g (bool flag, {inputs}) => ({outputs}) <{', '.join(constants)}> {{\n  {body} }}"
    return Graph(text, tuple(draw.sample(NAMES, draw.choice((1, 1, 2)))))


class UndefinedError(Exception):
    """ONNX does not say what a float becomes in an integer type that is too small for it."""


def _converted(x: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray]:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not all(limits.min - 1 < number < limits.max + 1 for number in x.ravel().tolist()):
            raise UndefinedError
    return (x.astype(dtype),)


class Cast(OpRun):
    def _run(self, x, to=None, **_):
        return _converted(x, helper.tensor_dtype_to_np_dtype(to))


class CastLike(OpRun):
    def _run(self, x, like, **_):
        return _converted(x, like.dtype)


def _outputs(evaluator: ReferenceEvaluator, feeds: dict[str, np.ndarray]) -> list[object] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # integers wrap around on purpose
            return [output.tolist() for output in evaluator.run(None, feeds)]
    except UndefinedError:
        return None


def _feeds(model: onnx.ModelProto, draw: random.Random) -> dict[str, np.ndarray]:
    feeds, count = {}, draw.choice((6, 1000))  # the first few are small, and defined in any type
    for value in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        numbers = np.array(draw.choices(_numbers(dtype.name)[:count], k=4), dtype)
        feeds[value.name] = numbers.reshape(2, 2) if value.type.tensor_type.shape.dim else np.array(numbers[0])
    return feeds


def _fixed(source: bytes, targets: tuple[str, ...]) -> tuple[bytes | None, bool]:
    """The model after its safe fixes, if it has any, and whether the targets then have less trouble."""

    (moving,) = (each for each in PASSES if each.rules == TARGET_RULES)
    options = FixOptions(ModelChecker(TARGET_RULES, RuleOptions(targets=targets)), pass_=moving)
    before = options.lint_repaired_model(model_from_bytes(source))
    after = apply_fixes(before, FixSafety(before), options, set(), SolverOptions())
    content = after.lint.model.proto.SerializeToString() if after.applied else None
    return content, count_target_refusals_and_problems(after.lint) < count_target_refusals_and_problems(before)


def outcome_of(seed: int) -> tuple[Outcome, Graph]:
    draw = random.Random(seed)
    graph = random_graph(draw)
    head = f'<ir_version: 10, opset_import: ["": {_OPSET}, "local": 1]>'
    source = onnx.parser.parse_model(f"{head} {graph.text} {_FUNCTIONS}")
    content, is_gain = _fixed(source.SerializeToString(), graph.targets)
    if content is None or not is_gain:
        return (Outcome.NO_GAIN if content else Outcome.NO_FIX), graph
    fixed = onnx.load_from_string(content)
    try:
        onnx.checker.check_model(fixed, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return Outcome.INVALID, graph
    if _fixed(content, graph.targets)[1]:
        return Outcome.UNSETTLED, graph
    before, after = (ReferenceEvaluator(model, new_ops=[Cast, CastLike]) for model in (source, fixed))
    runs = ((feeds, _outputs(before, feeds)) for feeds in (_feeds(source, draw) for _ in range(_DRAWS)))
    agreements = [_outputs(after, feeds) == expected for feeds, expected in runs if expected is not None]
    return (Outcome.DIFFERS if not all(agreements) else Outcome.AGREES if agreements else Outcome.UNDEFINED), graph


def main(count: int = 20_000, first_seed: int = 0) -> int:
    counts: Counter[Outcome] = Counter()
    for seed in range(first_seed, first_seed + count):
        outcome, graph = outcome_of(seed)
        counts[outcome] += 1
        if outcome in (*FAILURES, Outcome.NO_GAIN):
            print(f"Seed {seed}, for {','.join(graph.targets)}: {outcome.name}\n{graph.text}", flush=True)
    print(f"Of {count:,} graphs:", ", ".join(f"{n:,} {what}" for what, n in counts.most_common()))
    return int(any(counts[failure] for failure in FAILURES))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
