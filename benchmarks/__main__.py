"""Run the speed benchmarks on the onnxlint that is installed beside this Python: `python -m benchmarks`."""

import argparse
import os
import platform
import sys
from importlib.metadata import version

from benchmarks import scaling, speed

PARTS = ("processes", "imports", "tools", "growth")

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append", help="run this part, and not all")
parser.add_argument("--repeats", type=int, default=5, help="runs of each command")
arguments = parser.parse_args()
parts = arguments.only or PARTS
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

libraries = ", ".join(f"{name} {version(name)}" for name in ("onnxlint", "onnx", "onnxruntime", "protobuf"))
print(
    f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"
)
holds = "processes" not in parts or speed.whole_processes(arguments.repeats)
if "imports" in parts:
    speed.without_imports()
if "tools" in parts:
    speed.other_tools(arguments.repeats)
if "growth" in parts:
    holds &= scaling.scaling(min(arguments.repeats, 3))
sys.exit(int(not holds))
