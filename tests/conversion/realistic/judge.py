"""Convert a case, and compare the result in true float16 with its source, on inputs that the conversion never saw."""

from typing import NamedTuple

import numpy as np

import onnxlint
from tests.differential import true_half
from tests.support import session

TOLERANCE = 0.05


class Verdict(NamedTuple):
    outcome: str  # right, wrong or refused
    detail: str  # the error, or the reason
    heavy_ops: int = 0
    heavy_ops_converted: int = 0


def judge(case):
    try:
        result = onnxlint.convert(case.model, "float16", inputs=case.sample, convert_io=case.convert_io)
    except onnxlint.ModelError as error:
        return Verdict("refused", str(error))
    summary = result.conversion
    if not result.ok:
        return Verdict("refused", summary["failure"])
    source, converted = session(case.model), true_half.runner(result.model)
    with np.errstate(over="ignore"):  # an input that does not fit float16 shows in the error
        errors = [true_half.error(converted(feeds), source.run(None, feeds)) for feeds in case.unseen]
    outcome = "right" if all(error <= TOLERANCE for error in errors) else "wrong"
    detail = "error {:.2g} on a small input, {:.2g} on a large one".format(*errors)
    return Verdict(outcome, detail, summary["heavy_ops"], summary["heavy_ops_converted"])
