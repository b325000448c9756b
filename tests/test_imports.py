"""A clean check stays quick by leaving the heavy libraries alone."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.oracles import graphs
from tests.support import write

SCRIPT = """
import sys
before = set(sys.modules)
from onnxlint import cli
status = cli.run(sys.argv[1:])
new = set(sys.modules) - before
print(status, *sorted({name.partition(".")[0] for name in new} - sys.stdlib_module_names), file=sys.stderr)
late = ("repair", "runtime", "compare", "measure", "api", "report.finding", "facts.ranges", "ops.transfer", "typecheck.intent.resolver", "targets.")
late = tuple(f"onnxlint.{name}" for name in late)
print(*sorted(name for name in new - {"onnxlint.targets.registry"} if name.startswith(late)), file=sys.stderr)
"""


@pytest.mark.parametrize("flags", [[], ["--fix"], ["--output-format", "json"]])
def test_a_clean_check_imports_only_protobuf(flags):
    for name in graphs.TEMPLATES:
        proto = graphs.build(name, onnx.TensorProto.FLOAT16, annotated=True)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(100_000, np.float16), "weights"))
        write(f"{name}.onnx", proto)
    onnx.save(proto, "external.onnx", save_as_external_data=True)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, "--jobs=1", *flags], capture_output=True, text=True, check=True
    )
    assert set(done.stderr.split()) - {"google"} == {"0", "onnxlint"}
