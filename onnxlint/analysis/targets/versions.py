"""The newest IR version and opsets that a version of a runtime loads, as in `ort-cpu@1.17` or `opset@15`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from onnxlint.analysis.targets.registry import ANY_RUNTIME
from onnxlint.analysis.typecheck.checker import Typing
from onnxlint.ir.build import domain_of
from onnxlint.model.dtypes import NAMES, element
from onnxlint.model.walk import all_tensors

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
# The newest release that is known, which a target with no version stands for. Its kernels are in the stored table.
NEWEST_RELEASES = {"ort-cpu": "1.32", "ort-cuda": "1.32", "ort-webgpu": "1.32", "ort-web": "1.31"}


# The IR version that added the types whose names begin so. The first that fits counts.
_IR_OF_TYPES = {
    "float8e8m0": 12,
    "float8": 9,
    "int4": 10,
    "uint4": 10,
    "float4": 11,
    "int2": 13,
    "uint2": 13,
    "float6e": 14,
}


class Ceiling(NamedTuple):
    runtime: str  # in words
    opsets: dict[str, int]  # by domain
    ir_version: int | None = None
    assumed: str | None = None  # the newest version that is known, if it stands for a later one


class Breach(NamedTuple):
    """A version of the model's that is past a ceiling."""

    target: str
    ceiling: Ceiling
    domain: str | None  # None for the IR version
    version: int


def breaches(typing: Typing, targets: Iterable[str]) -> list[Breach]:
    """An import counts even if no node uses it, as it does for ONNX Runtime."""
    proto, found = typing.program.model.proto, []
    imports = (*proto.opset_import, *(entry for function in proto.functions for entry in function.opset_import))
    newest: dict[str, int] = {}
    for entry in imports:
        newest[domain_of(entry.domain)] = max(entry.version, newest.get(domain_of(entry.domain), 0))
    for target in targets:
        if ceiling := ceiling_of(target):
            if proto.ir_version > (ceiling.ir_version or proto.ir_version):
                found.append(Breach(target, ceiling, None, proto.ir_version))
            too_new = (domain for domain, most in ceiling.opsets.items() if newest.get(domain, 0) > most)
            found += (Breach(target, ceiling, domain, newest[domain]) for domain in too_new)
    return found


def newer_feature(typing: Typing, ir_version: int) -> str | None:
    """Words for something in the model that this IR version lacks, if there is any."""
    proto = typing.program.model.proto
    types = {*typing.types.table.values(), *(NAMES.get(tensor.data_type) for tensor in all_tensors(proto))}
    features = [
        (since, type_)
        for type_ in sorted(element(type_) for type_ in types if type_)
        for since in [next((since for prefix, since in _IR_OF_TYPES.items() if type_.startswith(prefix)), 0)]
    ]
    features += [(10, "overloaded functions")] * any(function.overload for function in proto.functions)
    features += [(11, "a device configuration")] * bool(proto.configuration)
    return next((words for since, words in features if since > ir_version), None)


def ceiling_of(target: str) -> Ceiling | None:
    """What a target refuses past, or None if that is unknown."""
    runtime, _, version = target.partition("@")
    if not version:
        newest = ceiling_of(f"{runtime}@{NEWEST_RELEASES[runtime]}") if runtime in NEWEST_RELEASES else None
        words = f"{runtime} {NEWEST_RELEASES.get(runtime)}, the newest release that is known,"
        return newest and newest._replace(runtime=words)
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
