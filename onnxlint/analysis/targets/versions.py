"""The newest IR version and opsets that a version of a runtime loads, as in `ort-cpu@1.17` or `opset@15`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from onnxlint.analysis.targets.registry import ANY_RUNTIME
from onnxlint.analysis.typecheck.checker import TypeCheckResult
from onnxlint.ir.build import normalize_domain
from onnxlint.model.dtypes import NAMES, innermost_type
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


class RuntimeVersionLimits(NamedTuple):
    """The newest opsets and IR version that a runtime version can load."""

    runtime: str  # in words
    opsets: dict[str, int]  # by domain
    ir_version: int | None = None
    assumed: str | None = None  # the newest version that is known, if it stands for a later one


class ExceededVersionLimit(NamedTuple):
    """An opset or IR version of the model that is newer than a target can load."""

    target: str
    ceiling: RuntimeVersionLimits
    domain: str | None  # None for the IR version
    version: int


def find_exceeded_version_limits(typing: TypeCheckResult, targets: Iterable[str]) -> list[ExceededVersionLimit]:
    """Each opset or IR version of the model that is too new for one of the targets.

    An opset import counts even if no node uses it, as it does for ONNX Runtime.
    """
    proto, found = typing.program.model.proto, []
    imports = (*proto.opset_import, *(entry for function in proto.functions for entry in function.opset_import))
    newest: dict[str, int] = {}
    for entry in imports:
        newest[normalize_domain(entry.domain)] = max(entry.version, newest.get(normalize_domain(entry.domain), 0))
    for target in targets:
        if ceiling := version_limits_of_target(target):
            if proto.ir_version > (ceiling.ir_version or proto.ir_version):
                found.append(ExceededVersionLimit(target, ceiling, None, proto.ir_version))
            too_new = (domain for domain, most in ceiling.opsets.items() if newest.get(domain, 0) > most)
            found += (ExceededVersionLimit(target, ceiling, domain, newest[domain]) for domain in too_new)
    return found


def feature_needing_newer_ir_version(typing: TypeCheckResult, ir_version: int) -> str | None:
    """The name of a type or feature in the model that needs an IR version above `ir_version`, or None."""
    proto = typing.program.model.proto
    types = {*typing.types.table.values(), *(NAMES.get(tensor.data_type) for tensor in all_tensors(proto))}
    features = [
        (since, type_)
        for type_ in sorted(innermost_type(type_) for type_ in types if type_)
        for since in [next((since for prefix, since in _IR_OF_TYPES.items() if type_.startswith(prefix)), 0)]
    ]
    features += [(10, "overloaded functions")] * any(function.overload for function in proto.functions)
    features += [(11, "a device configuration")] * bool(proto.configuration)
    return next((words for since, words in features if since > ir_version), None)


def version_limits_of_target(target: str) -> RuntimeVersionLimits | None:
    """The newest opsets and IR version that a target such as `ort-cpu@1.17` can load.

    An ONNX Runtime target without a version gets the limits of the newest known release. Any other target without a
    version gives None.
    """
    runtime, _, version = target.partition("@")
    if not version:
        newest = (
            version_limits_of_target(f"{runtime}@{NEWEST_RELEASES[runtime]}") if runtime in NEWEST_RELEASES else None
        )
        words = f"{runtime} {NEWEST_RELEASES.get(runtime)}, the newest release that is known,"
        return newest and newest._replace(runtime=words)
    if runtime == ANY_RUNTIME:
        return RuntimeVersionLimits(f"a runtime for opset {int(version)}", {"": int(version)})
    major, minor = map(int, version.split(".")[:2])
    row = max(since for since in ORT_RELEASES if (1, since) <= (major, minor))
    ir_version, opset, ml_opset = ORT_RELEASES[row]
    assumed = f"1.{row}" if (major, minor) > (1, max(ORT_RELEASES)) else None
    return RuntimeVersionLimits(f"ONNX Runtime {version}", {"": opset, "ai.onnx.ml": ml_opset}, ir_version, assumed)


def describe_bad_target_version(target: str) -> str | None:
    """A phrase that says what is wrong with the version in a target such as `ort-cpu@1.17`; None if valid.

    The runtime's name, before the `@`, must already have been checked.
    """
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
