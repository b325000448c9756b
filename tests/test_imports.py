"""A clean check stays quick by leaving the heavy libraries alone."""

import graphlib
import subprocess
import sys

import grimp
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
late = ("repair", "runtime", "evaluate", "quantization", "api", "report.finding", "ops.transfer")
late += ("analysis.facts.ranges", "analysis.typecheck.intent.resolver", "analysis.targets.")
late = tuple(f"onnxlint.{name}" for name in late)
print(*sorted(name for name in new - {"onnxlint.analysis.targets.registry"} if name.startswith(late)), file=sys.stderr)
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


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("onnxlint", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)
