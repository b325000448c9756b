"""Run the speed benchmarks on the onnxlint that is installed beside this Python: `python -m benchmarks`."""

import argparse
import os
import platform
import sys
from importlib.metadata import version

from benchmarks import against, scaling, speed
from benchmarks.timing import Method

PARTS = ("graphs", "chains", "groups", "weights", "against", "imports", "tools", "growth")

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append", help="run this part, and not all")
parser.add_argument("--repeats", type=int, default=5, help="the most runs of each command")
parser.add_argument("--seconds", type=float, default=10, help="start no new run once a row has taken this long")
parser.add_argument("--processor-time", action="store_true", help="for a busy machine, in place of elapsed time")
arguments = parser.parse_args()
parts = arguments.only or PARTS
method = Method(arguments.repeats, arguments.seconds, arguments.processor_time)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxlint", "onnx", "onnxruntime", "protobuf"))
print(
    f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"
)
holds = "graphs" not in parts or speed.graphs(method)
if "chains" in parts:
    holds &= speed.chains(method)
if "groups" in parts:
    holds &= speed.large_groups(method)
if "weights" in parts:
    holds &= speed.weights(method)
if "against" in parts:
    holds &= against.against(method)
if "imports" in parts:
    speed.without_imports()
if "tools" in parts:
    speed.other_tools(method)
if "growth" in parts:
    holds &= scaling.scaling(method._replace(seconds=method.seconds / 2))
sys.exit(int(not holds))
