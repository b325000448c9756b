"""Fix each one-node model that the CPU refuses, and run the result: `python -m benchmarks.targets.fixes`.

The source does not load, so its outputs come from onnx's reference evaluator.
"""

import sys
import warnings
from collections import Counter
from enum import StrEnum
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxlint
from benchmarks.targets.cases import Case, cases, with_defaults
from benchmarks.targets.operators import placement_of
from onnxlint.analysis.targets import registry
from onnxlint.ops import traits
from scripts.targets.samples import operator_tests

# The reference evaluator rounds at each step, and the fixed model only at the end.
_TOLERANCES = {TensorProto.BFLOAT16: 5e-2, TensorProto.FLOAT16: 1e-2}
_TOLERANCE = 1e-4
_MOST_ELEMENTS = 5_000  # the evaluator takes minutes over a larger pooling
_RANDOM = traits.RANDOM | {"Dropout"}


class Outcome(StrEnum):
    AGREES = "load and agree"
    LOADS = "load, with nothing to compare"
    RUNTIME_DIFFERS = "load, and agree in the evaluator, from which the runtime departs"
    UNSAFE = "have only an unsafe fix"
    NO_FIX = "have no fix"
    DROPPED = "have a fix that verification drops"
    REFUSED = "are fixed and still refused"
    DIFFERS = "are fixed and differ"


FAILURES = (Outcome.REFUSED, Outcome.DIFFERS)


def is_refused(case: Case) -> bool:
    return bool(placement_of(case.model, "ort-cpu").troubles.refused)


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """With bfloat16 outputs cast to float32, since ONNX Runtime cannot hand them to NumPy."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for output in model.graph.output:
        if output.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            model.graph.node.append(helper.make_node("Cast", [output.name], [f"{output.name}!"], to=TensorProto.FLOAT))
            output.name, output.type.tensor_type.elem_type = f"{output.name}!", TensorProto.FLOAT
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _run(case: Case) -> list[Any] | None:
    try:
        return session_of(with_defaults(case)).run(None, {})
    except Exception:  # the runtime does not take the test's shapes or attributes
        return None


def _evaluated(case: Case) -> list[Any] | None:
    model = with_defaults(case)
    if model is None or model.graph.node[0].op_type in _RANDOM:
        return None
    if model.graph.node[0].op_type == "MaxPool" and len(model.graph.output) > 1:
        return None  # in bfloat16, the evaluator gives negative indices
    feeds = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    if any(feed.size > _MOST_ELEMENTS for feed in feeds.values()):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ReferenceEvaluator(case.model).run(None, feeds))
    except Exception:  # it has no implementation for this type
        return None


def _agrees(got: Any, expected: Any, tolerance: float) -> bool:
    got, expected = np.asarray(got), np.asarray(expected)
    if got.dtype.kind != "f" and got.dtype.name != "bfloat16":
        return np.array_equal(got, expected)
    got, expected = got.astype("f8"), expected.astype("f8")
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    return got.shape == expected.shape and np.allclose(got, expected, tolerance, tolerance * scale, equal_nan=True)


def outcome_of(case: Case) -> tuple[Outcome, str]:
    result = onnxlint.fix(case.model, target="ort-cpu")
    if not result.changed:
        fixes = {finding.fix for finding in result.findings}
        return (Outcome.DROPPED if "safe" in fixes else Outcome.UNSAFE if any(fixes) else Outcome.NO_FIX), str(result)
    fixed = case._replace(model=result.model)
    try:
        session_of(fixed.model)
    except Exception as error:  # its error types share no base
        return Outcome.REFUSED, str(error)
    if (expected := _evaluated(case)) is None:
        return Outcome.LOADS, ""
    tolerance = max(_TOLERANCES.get(value.type.tensor_type.elem_type, _TOLERANCE) for value in case.model.graph.input)
    for outcome, outputs_of in ((Outcome.AGREES, _run), (Outcome.RUNTIME_DIFFERS, _evaluated)):
        if (got := outputs_of(fixed)) and all(_agrees(*pair, tolerance) for pair in zip(got, expected, strict=True)):
            return outcome, ""
    return Outcome.DIFFERS, f"{got} for {expected}"


def main() -> int:
    counts: Counter[Outcome] = Counter()
    for case in filter(is_refused, cases(operator_tests(), registry.load("ort-cpu").newest_opsets)):
        outcome, detail = outcome_of(case)
        counts[outcome] += 1
        if outcome in (*FAILURES, Outcome.DROPPED, Outcome.RUNTIME_DIFFERS):
            print(f"{case.name}: {outcome.name}: {' '.join(detail.split())[:300]}", flush=True)
    print(f"Of {counts.total():,} refused models:", ", ".join(f"{n:,} {what}" for what, n in counts.most_common()))
    return int(any(counts[failure] for failure in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
