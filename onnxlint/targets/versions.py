"""The newest IR version and opsets that a version of a runtime loads, as in `ort-cpu@1.17` or `opset@15`."""

import re
from typing import NamedTuple

from onnxlint.targets.registry import ANY_RUNTIME

# From each minor version of ONNX Runtime 1 on: the IR version, and the opsets of ai.onnx and ai.onnx.ml.
# `benchmarks/old_runtimes.py` puts each row to the real releases.
ORT_RELEASES = {
    15: (9, 19, 3),
    17: (9, 20, 4),
    18: (10, 21, 5),
    21: (10, 22, 5),
    23: (11, 23, 5),
    24: (13, 25, 5),
    25: (13, 26, 5),
    32: (14, 28, 5),
}


class Ceiling(NamedTuple):
    runtime: str  # in words
    opsets: dict[str, int]  # by domain
    ir_version: int | None = None
    assumed: str | None = None  # the newest version that is known, if it stands for a later one


def ceiling_of(target: str) -> Ceiling | None:
    """What a target refuses past, or None if it names no version."""
    runtime, _, version = target.partition("@")
    if not version:
        return None
    if runtime == ANY_RUNTIME:
        return Ceiling(f"a runtime for opset {int(version)}", {"": int(version)})
    major, minor = map(int, version.split(".")[:2])
    row = max(since for since in ORT_RELEASES if (1, since) <= (major, minor))
    ir_version, opset, ml_opset = ORT_RELEASES[row]
    assumed = f"1.{row}" if (major, minor) > (1, max(ORT_RELEASES)) else None
    return Ceiling(f"ONNX Runtime {version}", {"": opset, "ai.onnx.ml": ml_opset}, ir_version, assumed)


def why_malformed(target: str) -> str | None:
    """What is wrong with the version of a target whose runtime is known."""
    runtime, _, version = target.partition("@")
    if runtime == ANY_RUNTIME:
        return None if re.fullmatch(r"[1-9][0-9]{0,2}", version) else "needs the newest opset, as in `opset@15`"
    if not runtime.startswith("ort-"):
        return "takes no version; to bound the opset, add a target such as `opset@15`"
    if not (numbers := re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})(\.[0-9]{1,3})?", version)):
        return f"needs a version of ONNX Runtime, as in `{runtime}@1.17`"
    if (int(numbers[1]), int(numbers[2])) < (1, min(ORT_RELEASES)):
        return f"is older than 1.{min(ORT_RELEASES)}, the first that is known; name its newest opset, as in `opset@15`"
    return None
